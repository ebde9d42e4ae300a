#include "diagnose/stats_text.h"

#include <stdlib.h>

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
    VRK_EACH_STAT(EMIT_FAMILY, EMIT_OVERSIZE, EMIT_COUNTER)
    vrk_emit_count(emitter, "max_split_size", NULL, stats->max_split_size);
}

static void emit_streams(vrk_emitter *emitter, const vrk_stream_row *rows, size_t count)
{
    vrk_emit_columns(emitter, "Streams", (const char *[]){"Reserved", "Cached", NULL});
    vrk_emit_list(emitter, "streams", NULL);
    for (const vrk_stream_row *row = rows; count > 0; row++, count--) {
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

static vrk_status emit_pools(vrk_emitter *emitter, vrk_cache *cache)
{
    vrk_pool_stats *rows;
    size_t count;
    VRK_TRY(vrk_list_pools(cache, &rows, &count));
    if (count > 0) {
        vrk_emit_columns(emitter, "Private pools",
                         (const char *[]){"Allocated", "Reserved", "For graphs", "Limit", NULL});
    }
    vrk_emit_list(emitter, "pools", NULL);
    for (const vrk_pool_stats *row = rows; count > 0; row++, count--) {
        char label[sizeof(vrk_pool_text) + 16];
        snprintf(label, sizeof label, "  %s%s", vrk_pool_label(row->pool, row->name).text,
                 row->is_paused ? " (paused)" : "");
        vrk_emit_row(emitter, NULL, label);
        vrk_emit_count(emitter, "pool", NULL, (int64_t)row->pool);
        vrk_emit_text(emitter, "name", NULL, row->name);
        vrk_emit_bool(emitter, "paused", NULL, row->is_paused);
        vrk_emit_bytes(emitter, "allocated_bytes", "", row->allocated_bytes);
        vrk_emit_bytes(emitter, "reserved_bytes", "", row->reserved_bytes);
        vrk_emit_bytes(emitter, "graph_bytes", "", row->graph_bytes);
        if (row->limit_bytes != VRK_NO_LIMIT) {
            vrk_emit_bytes(emitter, "limit_bytes", "", row->limit_bytes);
        }
        vrk_emit_bytes(emitter, "paused_bytes", NULL, row->paused_bytes);
        vrk_emit_bytes(emitter, "host_bytes", NULL, row->host_bytes);
        vrk_emit_end(emitter);
    }
    vrk_emit_end(emitter);
    free(rows);
    return VRK_OK;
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
    vrk_stream_row *rows;
    size_t row_count;
    VRK_TRY(vrk_allocator_cache(allocator, device, VRK_MEMORY_DEVICE, &cache));
    VRK_TRY(vrk_list_streams(cache, &rows, &row_count));
    vrk_stats stats = vrk_read_stats(allocator, cache);

    vrk_emit_note(emitter, "vramkeep on device %d (%s, %s), %s", device,
                  vrk_cache_facts(cache)->name, vrk_cache_facts(cache)->uuid,
                  vrk_bytes(vrk_cache_facts(cache)->total_bytes).text);
    vrk_emit_count(emitter, "device", NULL, device);
    vrk_emit_text(emitter, "name", NULL, vrk_cache_facts(cache)->name);
    vrk_emit_text(emitter, "uuid", NULL, vrk_cache_facts(cache)->uuid);
    vrk_emit_bool(emitter, "simulated", NULL, vrk_allocator_driver(allocator)->is_simulated);
    vrk_emit_bytes(emitter, "total_bytes", NULL, vrk_cache_facts(cache)->total_bytes);
    emit_stats(emitter, &stats);
    emit_streams(emitter, rows, row_count);
    free(rows);
    VRK_TRY(emit_pools(emitter, cache));
    emit_other_kind(allocator, vrk_allocator_find_cache(allocator, device, VRK_MEMORY_PINNED),
                    "pinned", "Pinned host memory", emitter);
    emit_other_kind(allocator, vrk_allocator_find_cache(allocator, device, VRK_MEMORY_MANAGED),
                    "managed", "Managed memory", emitter);
    return VRK_OK;
}
