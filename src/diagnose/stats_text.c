#include "diagnose/stats_text.h"

#include <stdlib.h>

vrk_stats vrk_read_stats(vrk_allocator *allocator, vrk_cache *cache)
{
    vrk_stats stats = {.struct_size = sizeof stats};
    size_t max_split;
    if (cache) {
        vrk_lock_acquire(&cache->lock);
        vrk_counters_read(cache->counters, &stats);
        max_split = cache->settings.max_split_size;
        vrk_lock_release(&cache->lock);
    } else {
        vrk_mutex_lock(&allocator->mutex);
        max_split = allocator->settings.max_split_size;
        vrk_mutex_unlock(&allocator->mutex);
    }
    stats.max_split_size = max_split == VRK_UNLIMITED ? -1 : (int64_t)max_split;
    return stats;
}

vrk_stream_stats vrk_read_stream_stats(const vrk_stream_state *stream)
{
    vrk_stream_stats stats = {.struct_size = sizeof stats};
    VRK_LIST_EACH (vrk_arena, arena, &stream->arenas, link) {
        stats.reserved_bytes += arena->reserved_bytes;
        stats.cached_bytes +=
            vrk_heap_free_bytes(&arena->heaps[0]) + vrk_heap_free_bytes(&arena->heaps[1]);
    }
    return stats;
}

static void emit_stat(vrk_emitter *emitter, const char *key, const char *label, vrk_stat stat,
                      bool is_bytes)
{
    const struct {
        const char *key;
        int64_t value;
    } fields[] = {{"current", stat.current},
                  {"peak", stat.peak},
                  {"allocated", stat.allocated},
                  {"freed", stat.freed}};
    vrk_emit_row(emitter, key, label);
    for (size_t i = 0; i < VRK_COUNT(fields); i++) {
        if (is_bytes) {
            vrk_emit_bytes(emitter, fields[i].key, "", (size_t)fields[i].value);
        } else {
            vrk_emit_count(emitter, fields[i].key, "", fields[i].value);
        }
    }
    vrk_emit_end(emitter);
}

static void emit_family(vrk_emitter *emitter, const char *key, const char *label,
                        const vrk_stat_family *family, bool is_bytes)
{
    vrk_emit_object(emitter, key, NULL);
    emit_stat(emitter, "all", label, family->all, is_bytes);
    emit_stat(emitter, "large_pool", "  large pool", family->large_pool, is_bytes);
    emit_stat(emitter, "small_pool", "  small pool", family->small_pool, is_bytes);
    vrk_emit_end(emitter);
}

static void emit_stats(vrk_emitter *emitter, const vrk_stats *stats)
{
    vrk_emit_columns(emitter, "",
                     (const char *[]){"Current", "Peak", "Total in", "Total out", NULL});
#define EMIT_FAMILY(name, is_bytes, label) \
    emit_family(emitter, #name, label, &stats->name, is_bytes);
#define EMIT_OVERSIZE(name, label) emit_stat(emitter, #name, label, stats->name, false);
#define EMIT_COUNTER(name, label) vrk_emit_count(emitter, #name, label, stats->name);
    VRK_STAT_FAMILIES(EMIT_FAMILY)
    VRK_STAT_OVERSIZES(EMIT_OVERSIZE)
    VRK_STAT_COUNTERS(EMIT_COUNTER)
    vrk_emit_count(emitter, "max_split_size", NULL, stats->max_split_size);
}

typedef struct stream_row {
    vrk_stream handle;
    bool is_captured;
    bool is_released;
    vrk_stream_stats stats;
} stream_row;

/* The rows are copied out, as writing may block. */
static vrk_status read_stream_rows(vrk_cache *cache, stream_row **rows, size_t *count)
{
    vrk_lock_acquire(&cache->lock);
    size_t most = 1;
    VRK_LIST_EACH (vrk_stream_state, stream, &cache->streams, link) {
        most++;
    }
    *rows = calloc(most, sizeof **rows);
    VRK_LIST_EACH (vrk_stream_state, stream, &cache->streams, link) {
        stream_row row = {stream->handle, vrk_is_capturing_state(stream), stream->is_released,
                          vrk_read_stream_stats(stream)};
        if (*rows && row.stats.reserved_bytes > 0) {
            (*rows)[(*count)++] = row;
        }
    }
    vrk_lock_release(&cache->lock);
    return *rows ? VRK_OK : vrk_fail_host_memory();
}

static void emit_streams(vrk_emitter *emitter, const stream_row *rows, size_t count)
{
    vrk_emit_columns(emitter, "Streams", (const char *[]){"Reserved", "Cached", NULL});
    vrk_emit_list(emitter, "streams", NULL);
    for (const stream_row *row = rows; count > 0; row++, count--) {
        char label[64];
        snprintf(label, sizeof label, "  %p%s%s%s", (void *)row->handle,
                 row->handle == VRK_STREAM_LEGACY       ? " (legacy)"
                 : row->handle == VRK_STREAM_PER_THREAD ? " (per-thread)"
                                                        : "",
                 row->is_captured ? " (graphs)" : "", row->is_released ? " (released)" : "");
        vrk_emit_row(emitter, NULL, label);
        vrk_emit_count(emitter, "stream", NULL, (int64_t)(uintptr_t)row->handle);
        vrk_emit_bool(emitter, "captured", NULL, row->is_captured);
        vrk_emit_bool(emitter, "released", NULL, row->is_released);
        vrk_emit_bytes(emitter, "reserved_bytes", "", row->stats.reserved_bytes);
        vrk_emit_bytes(emitter, "cached_bytes", "", row->stats.cached_bytes);
        vrk_emit_end(emitter);
    }
    vrk_emit_end(emitter);
}

static void emit_other_kind(vrk_allocator *allocator, vrk_cache *cache, const char *key,
                            const char *label, vrk_emitter *emitter)
{
    if (cache) {
        vrk_stats stats = vrk_read_stats(allocator, cache);
        vrk_emit_object(emitter, key, label);
        emit_stats(emitter, &stats);
        vrk_emit_end(emitter);
    }
}

vrk_status vrk_emit_device_stats(vrk_allocator *allocator, int device, vrk_emitter *emitter)
{
    vrk_cache *cache;
    stream_row *rows;
    size_t row_count = 0;
    VRK_TRY(vrk_allocator_cache(allocator, device, VRK_MEMORY_DEVICE, &cache));
    VRK_TRY(read_stream_rows(cache, &rows, &row_count));
    vrk_stats stats = vrk_read_stats(allocator, cache);

    vrk_emit_note(emitter, "vramkeep on device %d (%s, %s), %s", device, cache->facts.name,
                  cache->facts.uuid, vrk_bytes(cache->facts.total_bytes).text);
    vrk_emit_count(emitter, "device", NULL, device);
    vrk_emit_text(emitter, "name", NULL, cache->facts.name);
    vrk_emit_text(emitter, "uuid", NULL, cache->facts.uuid);
    vrk_emit_bool(emitter, "simulated", NULL, allocator->driver->is_simulated);
    vrk_emit_bytes(emitter, "total_bytes", NULL, cache->facts.total_bytes);
    emit_stats(emitter, &stats);
    emit_streams(emitter, rows, row_count);
    free(rows);
    emit_other_kind(allocator, vrk_allocator_find_cache(allocator, device, VRK_MEMORY_PINNED),
                    "pinned", "Pinned host memory", emitter);
    emit_other_kind(allocator, vrk_allocator_find_cache(allocator, device, VRK_MEMORY_MANAGED),
                    "managed", "Managed memory", emitter);
    return VRK_OK;
}
