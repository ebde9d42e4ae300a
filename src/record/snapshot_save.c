#include "record/snapshot_save.h"

#include "base/file.h"
#include "format/snapshot.h"
#include "record/pool_names.h"

#include <stdlib.h>
#include <string.h>

/* The blocks and the history are of one instant, since viewers work back from one by the other. */
typedef struct device_copy {
    const vrk_cache *cache; /* NULL if the device has not been used */
    vrk_block_list list;
    vrk_entries history;
    uint64_t since_us; /* these count if older entries have gone */
    size_t outside;
    VRK_ARRAY(vrk_named_event) pools;
} device_copy;

typedef struct snapshot {
    vrk_snapshot_writer out;
    int device_count;
    bool is_simulated;
    device_copy devices[VRK_MAX_DEVICES];
    uint32_t memos[VRK_MOST_SITES][2];
} snapshot;

vrk_status vrk_markers_add(vrk_markers *markers, uint64_t time_us, const char *text)
{
    char *copy = strdup(text);
    if (!copy) {
        return vrk_fail_host_memory();
    }
    struct vrk_marker *marker = &markers->ring[markers->count++ % VRK_MOST_MARKERS];
    free(marker->text);
    *marker = (struct vrk_marker){time_us, copy};
    return VRK_OK;
}

static int by_address(const void *a, const void *b)
{
    uintptr_t first = ((const vrk_block_copy *)a)->address;
    uintptr_t second = ((const vrk_block_copy *)b)->address;
    return (first > second) - (first < second);
}

static bool sets_limit(const vrk_entries *history, vrk_pool pool)
{
    for (const vrk_entry *e = history->items; e < history->items + history->count; e++) {
        if (e->kind == VRK_ENTRY_NAMED + VRK_NAMED_LIMIT_POOL && e->address == pool) {
            return true;
        }
    }
    return false;
}

/* The entries that described them may have gone. */
static vrk_status describe_pools(vrk_event_log *events, vrk_cache *cache, device_copy *copy)
{
    vrk_pool_stats *pools;
    size_t count;
    VRK_TRY(vrk_list_pools(cache, &pools, &count));
    vrk_status status = VRK_RESERVE(copy->pools, 2 * count);
    for (size_t i = 0; status == VRK_OK && i < count; i++) {
        vrk_pool_stats *pool = &pools[i];
        if (pool->limit_bytes != VRK_NO_LIMIT && sets_limit(&copy->history, pool->pool)) {
            pool->limit_bytes = VRK_NO_LIMIT; /* it had another at the start */
        }
        copy->pools.count +=
            vrk_describe_pool(events->sites, pool, copy->pools.items + copy->pools.count);
    }
    free(pools);
    return status;
}

static vrk_status copy_device(vrk_event_log *events, vrk_cache *cache, device_copy *copy)
{
    vrk_device_copy taken;
    vrk_status status = vrk_event_log_copy(events, cache, &taken);
    *copy = (device_copy){.cache = cache, .list = taken.list, .history = taken.history};
    if (status == VRK_OK) {
        copy->since_us = taken.has_wrapped ? copy->history.items[0].time_us : 0;
        copy->outside = taken.has_wrapped ? taken.outside : 0;
        qsort(copy->list.blocks, copy->list.count, sizeof(vrk_block_copy), by_address);
    }
    return status == VRK_OK && taken.has_wrapped ? describe_pools(events, cache, copy) : status;
}

static vrk_snapshot_frame frame_of(const void *sites, uint32_t id, size_t depth)
{
    const vrk_call_site *site = vrk_site_of(sites, id);
    const vrk_frame *frame = depth < site->frame_count ? site->frames[depth] : NULL;
    return (vrk_snapshot_frame){site->tag, frame ? frame->function : NULL,
                                frame ? frame->file : NULL, frame ? frame->line : 0};
}

static void put_segments(vrk_snapshot_writer *out, int device, const vrk_block_list *list)
{
    for (size_t i = 0; i < list->count;) {
        const vrk_block_copy *first = &list->blocks[i];
        vrk_snapshot_begin_segment(out);
        for (const vrk_block_copy *block = first; i < list->count && block->run == first->run;
             block++, i++) {
            vrk_snapshot_state state = block->state == VRK_BLOCK_FREE   ? VRK_SNAPSHOT_FREE
                                       : block->state == VRK_BLOCK_LIVE ? VRK_SNAPSHOT_LIVE
                                                                        : VRK_SNAPSHOT_PENDING;
            vrk_snapshot_add_block(out, state, block->address, block->size, block->requested,
                                   vrk_site_of(out->sites, block->note & VRK_BLOCK_SITE)->id);
        }
        vrk_snapshot_end_segment(out, (vrk_snapshot_segment){device, first->address, first->stream,
                                                             first->pool_number, first->is_large,
                                                             first->is_expandable,
                                                             first->is_held_by_graph});
    }
}

static void put_history(vrk_snapshot_writer *out, const device_copy *copy)
{
    static const vrk_snapshot_action actions[] = {
        [VRK_EVENT_ALLOC] = VRK_ACTION_ALLOC,
        [VRK_EVENT_FREE_REQUESTED] = VRK_ACTION_FREE_REQUESTED,
        [VRK_EVENT_FREE_COMPLETED] = VRK_ACTION_FREE_COMPLETED,
        [VRK_EVENT_FREED] = VRK_ACTION_FREE_COMPLETED,
        [VRK_EVENT_SEGMENT_ALLOC] = VRK_ACTION_SEGMENT_ALLOC,
        [VRK_EVENT_SEGMENT_FREE] = VRK_ACTION_SEGMENT_FREE,
        [VRK_EVENT_SEGMENT_MAP] = VRK_ACTION_SEGMENT_MAP,
        [VRK_EVENT_SEGMENT_UNMAP] = VRK_ACTION_SEGMENT_UNMAP,
        [VRK_EVENT_OOM] = VRK_ACTION_OOM};
    vrk_snapshot_begin_history(out);
    if (copy->outside) {
        vrk_snapshot_add_named(out, copy->since_us,
                               &(vrk_named_event){VRK_NAMED_OUTSIDE, {copy->outside}});
    }
    for (size_t i = 0; i < copy->pools.count; i++) {
        vrk_snapshot_add_named(out, copy->since_us, &copy->pools.items[i]);
    }
    for (size_t i = 0; i < copy->history.count; i++) {
        const vrk_entry *e = &copy->history.items[i];
        if (e->kind >= VRK_ENTRY_EMPTIED) {
            vrk_named_event named = vrk_named_of_entry(e);
            vrk_snapshot_add_named(out, e->time_us, e->kind == VRK_ENTRY_EMPTIED ? NULL : &named);
            continue;
        }
        vrk_snapshot_event event = {e->time_us,
                                    e->address,
                                    e->size,
                                    e->stream,
                                    vrk_options_of_entry(e),
                                    vrk_site_of(out->sites, e->site)->id};
        if (e->kind == VRK_EVENT_FREED) {
            vrk_snapshot_add_event(out, VRK_ACTION_FREE_REQUESTED, event);
        }
        vrk_snapshot_add_event(out, actions[e->kind], event);
    }
}

static vrk_status put_snapshot(snapshot *s, FILE *file, const vrk_markers *markers)
{
    char spelled[VRK_SETTINGS_MAX_LENGTH];
    VRK_TRY(vrk_settings_spell(s->out.settings, spelled));
    vrk_snapshot_start(&s->out, file);
    for (int device = 0; device < s->device_count; device++) {
        put_segments(&s->out, device, &s->devices[device].list);
    }
    for (int device = 0; device < s->device_count; device++) {
        put_history(&s->out, &s->devices[device]);
    }
    vrk_snapshot_begin_markers(&s->out);
    vrk_snapshot_device used[VRK_MAX_DEVICES];
    size_t used_count = 0;
    for (int device = 0; device < s->device_count; device++) {
        const vrk_cache *cache = s->devices[device].cache;
        if (!cache) {
            continue;
        }
        used[used_count++] =
            (vrk_snapshot_device){device, vrk_cache_facts(cache)->total_bytes, s->is_simulated};
        for (size_t i = vrk_excess(markers->count, VRK_MOST_MARKERS); i < markers->count; i++) {
            const struct vrk_marker *marker = &markers->ring[i % VRK_MOST_MARKERS];
            if (marker->time_us >= s->devices[device].since_us) {
                vrk_snapshot_add_marker(&s->out, device, marker->time_us, marker->text);
            }
        }
    }
    return vrk_snapshot_finish(&s->out, spelled, NULL, used, used_count);
}

static bool has_failure(const snapshot *s)
{
    for (int device = 0; device < s->device_count; device++) {
        const vrk_entries *history = &s->devices[device].history;
        for (size_t i = 0; i < history->count; i++) {
            if (history->items[i].kind == VRK_EVENT_OOM) {
                return true;
            }
        }
    }
    return false;
}

vrk_status vrk_snapshot_save(vrk_event_log *events, const vrk_markers *markers,
                             const vrk_settings *settings, const char *path, bool needs_failure)
{
    snapshot *s = calloc(1, sizeof *s);
    if (!s) {
        return vrk_fail_host_memory();
    }
    s->out = (vrk_snapshot_writer){frame_of, events->sites, s->memos, .settings = settings};
    s->is_simulated = vrk_allocator_driver(events->allocator)->is_simulated;
    s->device_count = vrk_allocator_driver(events->allocator)->device_count;
    vrk_status status = VRK_OK;
    VRK_EACH_CACHE (cache, events->allocator) {
        if (status == VRK_OK && vrk_cache_kind(cache) == VRK_MEMORY_DEVICE) {
            status = copy_device(events, cache, &s->devices[vrk_cache_device(cache)]);
        }
    }
    vrk_output output;
    if (status == VRK_OK && (!needs_failure || has_failure(s)) &&
        (status = vrk_output_open(&output, path, false)) == VRK_OK) {
        status = vrk_output_close(&output, put_snapshot(s, output.stream, markers));
    }
    for (int device = 0; device < s->device_count; device++) {
        free(s->devices[device].list.blocks);
        free(s->devices[device].history.items);
        free(s->devices[device].pools.items);
    }
    free(s);
    return status;
}
