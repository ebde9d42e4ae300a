#include "record/snapshot_save.h"

#include "base/file.h"
#include "format/pickle.h"

#include <stdlib.h>

enum {
    FORMAT_VERSION = 1
};

/* The blocks and the history are of one instant, since viewers work back from one by the other. */
typedef struct device_copy {
    const vrk_cache *cache; /* NULL if the device has not been used */
    vrk_block_list census;
    vrk_entries history;
    uint64_t since_us; /* if older entries have gone */
} device_copy;

typedef struct snapshot {
    vrk_pickle_writer *out;
    const vrk_event_log *events;
    int device_count;
    device_copy devices[VRK_MAX_DEVICES];
    struct {
        uint32_t frames, tag;
    } memos[VRK_MOST_SITES];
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

static vrk_status copy_device(const vrk_event_log *events, vrk_cache *cache, device_copy *copy)
{
    copy->cache = cache;
    vrk_lock_acquire(&cache->lock);
    vrk_status status = vrk_take_census(cache, events->has_notes, &copy->census);
    if (status == VRK_OK) {
        status = vrk_event_log_copy_history(events, cache, &copy->history);
    }
    bool has_wrapped = events->logs[cache->device].has_wrapped;
    vrk_lock_release(&cache->lock);
    if (status == VRK_OK) {
        copy->since_us = has_wrapped ? copy->history.items[0].time_us : 0;
        qsort(copy->census.blocks, copy->census.count, sizeof(vrk_block_copy), by_address);
    }
    return status;
}

static void put_site(snapshot *s, uint32_t id)
{
    vrk_pickle_writer *out = s->out;
    const vrk_call_site *site = vrk_site_of(s->events->sites, id);
    vrk_pickle_key(out, "frames");
    if (s->memos[site->id].frames) {
        vrk_pickle_repeat(out, s->memos[site->id].frames);
        vrk_pickle_key(out, "user_metadata");
        vrk_pickle_repeat(out, s->memos[site->id].tag);
        return;
    }
    vrk_pickle_list(out);
    for (size_t i = 0; i < site->frame_count; i++) {
        vrk_pickle_dict(out);
        vrk_pickle_text_field(out, "name", site->frames[i]->function);
        vrk_pickle_text_field(out, "filename", site->frames[i]->place);
        vrk_pickle_uint_field(out, "line", 0);
        vrk_pickle_end_dict(out);
    }
    vrk_pickle_end_list(out);
    s->memos[site->id].frames = vrk_pickle_remember(out);
    vrk_pickle_text_field(out, "user_metadata", site->tag);
    s->memos[site->id].tag = vrk_pickle_remember(out);
}

static void put_word(vrk_pickle_writer *out, const char *key, const char *constant)
{
    vrk_pickle_key(out, key);
    vrk_pickle_key(out, constant);
}

static void put_block(snapshot *s, const vrk_block_copy *block)
{
    static const char *const states[] = {[VRK_BLOCK_FREE] = "inactive",
                                         [VRK_BLOCK_LIVE] = "active_allocated",
                                         [VRK_BLOCK_PENDING] = "active_pending_free"};
    vrk_pickle_dict(s->out);
    vrk_pickle_uint_field(s->out, "address", block->address);
    vrk_pickle_uint_field(s->out, "size", block->size);
    vrk_pickle_uint_field(s->out, "requested_size", block->requested);
    put_word(s->out, "state", states[block->state]);
    put_site(s, block->note & VRK_BLOCK_SITE);
    vrk_pickle_end_dict(s->out);
}

/* Writes the segment that starts with `first`, and gives the block after it. */
static const vrk_block_copy *put_segment(snapshot *s, int device, const vrk_block_copy *first,
                                         const vrk_block_copy *end)
{
    vrk_pickle_writer *out = s->out;
    size_t total = 0, allocated = 0, active = 0, requested = 0;
    const vrk_block_copy *block = first;
    vrk_pickle_dict(out);
    vrk_pickle_key(out, "blocks");
    vrk_pickle_list(out);
    for (; block < end && block->run == first->run; block++) {
        put_block(s, block);
        total += block->size;
        allocated += block->state == VRK_BLOCK_LIVE ? block->size : 0;
        active += block->state != VRK_BLOCK_FREE ? block->size : 0;
        requested += block->requested;
    }
    vrk_pickle_end_list(out);
    vrk_pickle_uint_field(out, "device", (uint64_t)device);
    vrk_pickle_uint_field(out, "address", first->address);
    vrk_pickle_uint_field(out, "total_size", total);
    vrk_pickle_uint_field(out, "allocated_size", allocated);
    vrk_pickle_uint_field(out, "active_size", active);
    vrk_pickle_uint_field(out, "requested_size", requested);
    vrk_pickle_uint_field(out, "stream", first->stream);
    put_word(out, "segment_type", first->is_large ? "large" : "small");
    vrk_pickle_key(out, "segment_pool_id");
    vrk_pickle_pair(out, 0, first->pool);
    vrk_pickle_key(out, "is_expandable");
    vrk_pickle_bool(out, first->is_expandable);
    put_site(s, VRK_NO_SITE);
    vrk_pickle_end_dict(out);
    return block;
}

static void put_action(snapshot *s, const vrk_entry *entry, vrk_cache_event_kind kind)
{
    static const char *const actions[] = {[VRK_EVENT_ALLOC] = "alloc",
                                          [VRK_EVENT_FREE_REQUESTED] = "free_requested",
                                          [VRK_EVENT_FREE_COMPLETED] = "free_completed",
                                          [VRK_EVENT_SEGMENT_ALLOC] = "segment_alloc",
                                          [VRK_EVENT_SEGMENT_FREE] = "segment_free",
                                          [VRK_EVENT_SEGMENT_MAP] = "segment_map",
                                          [VRK_EVENT_SEGMENT_UNMAP] = "segment_unmap",
                                          [VRK_EVENT_OOM] = "oom"};
    vrk_pickle_writer *out = s->out;
    vrk_pickle_dict(out);
    put_word(out, "action", actions[kind]);
    vrk_pickle_uint_field(out, kind == VRK_EVENT_OOM ? "device_free" : "addr", entry->address);
    vrk_pickle_uint_field(out, "size", entry->size);
    vrk_pickle_uint_field(out, "stream", entry->stream);
    vrk_pickle_uint_field(out, "time_us", entry->time_us);
    vrk_pickle_key(out, "pool_id");
    vrk_pickle_pair(out, 0, entry->pool);
    put_word(out, "compile_context", "N/A");
    put_site(s, entry->site);
    vrk_pickle_end_dict(out);
}

static void put_history(snapshot *s, const vrk_entries *history)
{
    vrk_pickle_list(s->out);
    for (size_t i = 0; i < history->count; i++) {
        const vrk_entry *entry = &history->items[i];
        if (entry->kind == VRK_EVENT_FREED) {
            put_action(s, entry, VRK_EVENT_FREE_REQUESTED);
            put_action(s, entry, VRK_EVENT_FREE_COMPLETED);
        } else if (entry->kind != VRK_ENTRY_EMPTIED) {
            put_action(s, entry, (vrk_cache_event_kind)entry->kind);
        }
    }
    vrk_pickle_end_list(s->out);
}

static void put_markers(snapshot *s, const vrk_markers *markers, int device)
{
    for (size_t i = vrk_excess(markers->count, VRK_MOST_MARKERS); i < markers->count; i++) {
        const struct vrk_marker *marker = &markers->ring[i % VRK_MOST_MARKERS];
        if (s->devices[device].cache && marker->time_us >= s->devices[device].since_us) {
            vrk_pickle_dict(s->out);
            vrk_pickle_text_field(s->out, "name", marker->text);
            vrk_pickle_uint_field(s->out, "time_us", marker->time_us);
            vrk_pickle_uint_field(s->out, "device", (uint64_t)device);
            put_word(s->out, "stage", "START");
            vrk_pickle_end_dict(s->out);
        }
    }
}

static void put_pytorch_settings(vrk_pickle_writer *out, const vrk_settings *settings,
                                 const char *spelled)
{
    vrk_pickle_dict(out);
    vrk_pickle_text_field(out, "PYTORCH_CUDA_ALLOC_CONF", spelled);
    vrk_pickle_key(out, "max_split_size");
    vrk_pickle_int(out, (int64_t)settings->max_split_size);
    vrk_pickle_key(out, "garbage_collection_threshold");
    vrk_pickle_real(out, settings->gc_threshold);
    vrk_pickle_key(out, "expandable_segments");
    vrk_pickle_bool(out, settings->expandable);
    vrk_pickle_key(out, "roundup_power2_divisions");
    vrk_pickle_dict(out);
    for (size_t slot = 0; slot < VRK_DIVISION_SLOTS; slot++) {
        vrk_pickle_text(out, vrk_decimal(1 << slot, 0).text);
        vrk_pickle_uint(out, settings->divisions.slots[slot]);
    }
    vrk_pickle_end_dict(out);
    vrk_pickle_end_dict(out);
}

static void put_own_facts(snapshot *s, const char *spelled)
{
    vrk_pickle_writer *out = s->out;
    vrk_pickle_dict(out);
    vrk_pickle_uint_field(out, "version", FORMAT_VERSION);
    vrk_pickle_text_field(out, "settings", spelled);
    vrk_pickle_key(out, "devices");
    vrk_pickle_list(out);
    for (int device = 0; device < s->device_count; device++) {
        const vrk_cache *cache = s->devices[device].cache;
        if (cache) {
            vrk_pickle_dict(out);
            vrk_pickle_uint_field(out, "device", (uint64_t)device);
            vrk_pickle_uint_field(out, "total_bytes", cache->facts.total_bytes);
            vrk_pickle_key(out, "simulated");
            vrk_pickle_bool(out, cache->driver->is_simulated);
            vrk_pickle_end_dict(out);
        }
    }
    vrk_pickle_end_list(out);
    vrk_pickle_end_dict(out);
}

static vrk_status put_snapshot(snapshot *s, FILE *file, const vrk_markers *markers,
                               const vrk_settings *settings)
{
    char spelled[VRK_SETTINGS_MAX_LENGTH];
    VRK_TRY(vrk_settings_spell(settings, spelled));
    vrk_pickle_writer writer = vrk_pickle_start(file);
    vrk_pickle_writer *out = s->out = &writer;
    vrk_pickle_dict(out);
    vrk_pickle_key(out, "segments");
    vrk_pickle_list(out);
    for (int device = 0; device < s->device_count; device++) {
        const vrk_block_list *census = &s->devices[device].census;
        for (const vrk_block_copy *at = census->blocks;
             at && at < census->blocks + census->count;) {
            at = put_segment(s, device, at, census->blocks + census->count);
        }
    }
    vrk_pickle_end_list(out);
    vrk_pickle_key(out, "device_traces");
    vrk_pickle_list(out);
    for (int device = 0; device < s->device_count; device++) {
        put_history(s, &s->devices[device].history);
    }
    vrk_pickle_end_list(out);
    vrk_pickle_key(out, "external_annotations");
    vrk_pickle_list(out);
    for (int device = 0; device < s->device_count; device++) {
        put_markers(s, markers, device);
    }
    vrk_pickle_end_list(out);
    vrk_pickle_key(out, "allocator_settings");
    put_pytorch_settings(out, settings, spelled);
    vrk_pickle_key(out, "vramkeep");
    put_own_facts(s, spelled);
    vrk_pickle_end_dict(out);
    s->out = NULL;
    return vrk_pickle_finish(out);
}

vrk_status vrk_snapshot_save(vrk_event_log *events, const vrk_markers *markers,
                             const vrk_settings *settings, const char *path)
{
    snapshot *s = calloc(1, sizeof *s);
    if (!s) {
        return vrk_fail_host_memory();
    }
    s->events = events;
    s->device_count = events->allocator->driver->device_count;
    vrk_status status = VRK_OK;
    for (vrk_cache *cache = events->allocator->caches; cache; cache = cache->next) {
        if (status == VRK_OK && cache->kind == VRK_MEMORY_DEVICE) {
            status = copy_device(events, cache, &s->devices[cache->device]);
        }
    }
    vrk_output output;
    if (status == VRK_OK && (status = vrk_output_open(&output, path)) == VRK_OK) {
        status = vrk_output_close(&output, put_snapshot(s, output.stream, markers, settings));
    }
    for (int device = 0; device < s->device_count; device++) {
        free(s->devices[device].census.blocks);
        free(s->devices[device].history.items);
    }
    free(s);
    return status;
}
