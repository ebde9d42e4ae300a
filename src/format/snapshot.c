/* A conversion has a few keys in another order than a saved snapshot, as version 1 has them. */
#include "format/snapshot.h"

#include <string.h>

/* The site ends the dictionary of a block, a segment or an event. */
static void end_with_site(vrk_snapshot_writer *writer, uint32_t site)
{
    vrk_pickle_writer *out = &writer->pickle;
    uint32_t *memos = writer->memos[site];
    vrk_snapshot_frame frame = writer->frame_of(writer->sites, site, 0);
    if (!writer->settings && frame.tag[0]) {
        vrk_pickle_text(out, "user_metadata", frame.tag);
    }
    if (memos[0]) {
        vrk_pickle_repeat(out, "frames", memos[0]);
    } else {
        vrk_pickle_list(out, "frames");
        for (size_t depth = 1; frame.function;
             frame = writer->frame_of(writer->sites, site, depth++)) {
            vrk_pickle_dict(out, NULL);
            vrk_pickle_text(out, "name", frame.function);
            vrk_pickle_text(out, "filename", frame.file);
            vrk_pickle_uint(out, "line", frame.line);
            vrk_pickle_end(out);
        }
        vrk_pickle_end(out);
        memos[0] = vrk_pickle_remember(out);
    }
    if (memos[1]) {
        vrk_pickle_repeat(out, "user_metadata", memos[1]);
    } else if (writer->settings) {
        vrk_pickle_text(out, "user_metadata", frame.tag);
        memos[1] = vrk_pickle_remember(out);
    }
    vrk_pickle_end(out);
}

static void put_pool(vrk_pickle_writer *out, const char *key, uint64_t pool)
{
    vrk_pickle_pair(out, key, pool >> VRK_GRAPH_POOL_SHIFT, (uint32_t)pool);
}

void vrk_snapshot_start(vrk_snapshot_writer *writer, FILE *out)
{
    writer->pickle = vrk_pickle_start(out);
    vrk_pickle_dict(&writer->pickle, NULL);
    vrk_pickle_list(&writer->pickle, "segments");
}

void vrk_snapshot_begin_segment(vrk_snapshot_writer *writer)
{
    memset(writer->bytes_in, 0, sizeof writer->bytes_in);
    writer->requested = 0;
    vrk_pickle_dict(&writer->pickle, NULL);
    vrk_pickle_list(&writer->pickle, "blocks");
}

void vrk_snapshot_add_block(vrk_snapshot_writer *writer, vrk_snapshot_state state, uint64_t address,
                            size_t size, size_t requested, uint32_t site)
{
    static const char *const states[] = {[VRK_SNAPSHOT_FREE] = "inactive",
                                         [VRK_SNAPSHOT_LIVE] = "active_allocated",
                                         [VRK_SNAPSHOT_PENDING] = "active_pending_free"};
    vrk_pickle_writer *out = &writer->pickle;
    writer->bytes_in[state] += size;
    writer->requested += requested;
    vrk_pickle_dict(out, NULL);
    vrk_pickle_uint(out, "address", address);
    vrk_pickle_uint(out, "size", size);
    vrk_pickle_uint(out, "requested_size", requested);
    vrk_pickle_constant(out, "state", states[state]);
    end_with_site(writer, site);
}

void vrk_snapshot_end_segment(vrk_snapshot_writer *writer, vrk_snapshot_segment segment)
{
    vrk_pickle_writer *out = &writer->pickle;
    size_t active = writer->bytes_in[VRK_SNAPSHOT_LIVE] + writer->bytes_in[VRK_SNAPSHOT_PENDING];
    vrk_pickle_end(out);
    vrk_pickle_uint(out, "device", (uint64_t)segment.device);
    vrk_pickle_uint(out, "address", segment.address);
    vrk_pickle_uint(out, "total_size", active + writer->bytes_in[VRK_SNAPSHOT_FREE]);
    if (!writer->settings) {
        vrk_pickle_uint(out, "stream", segment.stream);
    }
    vrk_pickle_uint(out, "allocated_size", writer->bytes_in[VRK_SNAPSHOT_LIVE]);
    vrk_pickle_uint(out, "active_size", active);
    vrk_pickle_uint(out, "requested_size", writer->requested);
    if (writer->settings) {
        vrk_pickle_uint(out, "stream", segment.stream);
    }
    vrk_pickle_constant(out, "segment_type", segment.is_large ? "large" : "small");
    put_pool(out, "segment_pool_id", segment.pool);
    vrk_pickle_bool(out, "is_expandable", segment.is_expandable);
    if (segment.is_held_by_graph) {
        vrk_pickle_uint(out, "flags", VRK_REQUEST_CAPTURED);
    }
    end_with_site(writer, 0);
}

void vrk_snapshot_begin_history(vrk_snapshot_writer *writer)
{
    vrk_pickle_end(&writer->pickle);
    if (!writer->has_history) {
        writer->has_history = true;
        vrk_pickle_list(&writer->pickle, "device_traces");
    }
    vrk_pickle_list(&writer->pickle, NULL);
}

void vrk_snapshot_add_event(vrk_snapshot_writer *writer, vrk_snapshot_action action,
                            vrk_snapshot_event event)
{
    static const char *const actions[] = {[VRK_ACTION_ALLOC] = "alloc",
                                          [VRK_ACTION_FREE_REQUESTED] = "free_requested",
                                          [VRK_ACTION_FREE_COMPLETED] = "free_completed",
                                          [VRK_ACTION_OOM] = "oom",
                                          [VRK_ACTION_SEGMENT_ALLOC] = "segment_alloc",
                                          [VRK_ACTION_SEGMENT_FREE] = "segment_free",
                                          [VRK_ACTION_SEGMENT_MAP] = "segment_map",
                                          [VRK_ACTION_SEGMENT_UNMAP] = "segment_unmap"};
    vrk_pickle_writer *out = &writer->pickle;
    vrk_pickle_dict(out, NULL);
    vrk_pickle_constant(out, "action", actions[action]);
    vrk_pickle_uint(out, action == VRK_ACTION_OOM ? "device_free" : "addr", event.address);
    vrk_pickle_uint(out, "size", event.size);
    vrk_pickle_uint(out, "stream", event.stream);
    if (event.time_us) {
        vrk_pickle_uint(out, "time_us", event.time_us);
    }
    if (writer->settings || event.options.pool) {
        put_pool(out, "pool_id", event.options.pool);
    }
    if (event.options.alignment || event.options.flags) {
        vrk_pickle_uint(out, "alignment", event.options.alignment);
        vrk_pickle_uint(out, "flags", event.options.flags);
    }
    if (writer->settings) {
        vrk_pickle_constant(out, "compile_context", "N/A");
    }
    end_with_site(writer, event.site);
}

/* PyTorch's tools pass over an entry that says that a snapshot was taken. */
void vrk_snapshot_add_named(vrk_snapshot_writer *writer, uint64_t time_us,
                            const vrk_named_event *event)
{
    vrk_pickle_writer *out = &writer->pickle;
    vrk_pickle_dict(out, NULL);
    vrk_pickle_constant(out, "action", "snapshot");
    vrk_pickle_uint(out, "addr", 0);
    vrk_pickle_uint(out, "size", 0);
    vrk_pickle_uint(out, "stream", 0);
    vrk_pickle_uint(out, "time_us", time_us);
    vrk_pickle_constant(out, "event",
                        event ? vrk_named_forms[event->name].word : VRK_SNAPSHOT_EMPTIED);
    vrk_pickle_list(out, "numbers");
    for (size_t i = 0; event && vrk_named_forms[event->name].number_names[i]; i++) {
        vrk_pickle_uint(out, NULL, event->numbers[i]);
    }
    vrk_pickle_end(out);
    end_with_site(writer, event ? vrk_named_site(event) : 0);
}

void vrk_snapshot_begin_markers(vrk_snapshot_writer *writer)
{
    vrk_pickle_end(&writer->pickle);
    vrk_pickle_end(&writer->pickle);
    vrk_pickle_list(&writer->pickle, "external_annotations");
}

void vrk_snapshot_add_marker(vrk_snapshot_writer *writer, int device, uint64_t time_us,
                             const char *text)
{
    vrk_pickle_writer *out = &writer->pickle;
    vrk_pickle_dict(out, NULL);
    vrk_pickle_text(out, "name", text);
    vrk_pickle_uint(out, "time_us", time_us);
    vrk_pickle_uint(out, "device", (uint64_t)device);
    vrk_pickle_constant(out, "stage", "START");
    vrk_pickle_end(out);
}

static void put_pytorch_settings(vrk_pickle_writer *out, const vrk_settings *settings,
                                 const char *spelled)
{
    vrk_pickle_dict(out, "allocator_settings");
    vrk_pickle_text(out, "PYTORCH_CUDA_ALLOC_CONF", spelled);
    vrk_pickle_int(out, "max_split_size", (int64_t)settings->max_split_size);
    vrk_pickle_real(out, "garbage_collection_threshold", settings->gc_threshold);
    vrk_pickle_bool(out, "expandable_segments", settings->expandable);
    vrk_pickle_dict(out, "roundup_power2_divisions");
    for (size_t slot = 0; slot < VRK_DIVISION_SLOTS; slot++) {
        vrk_pickle_text(out, NULL, vrk_decimal(1 << slot, 0).text);
        vrk_pickle_uint(out, NULL, settings->divisions.slots[slot]);
    }
    vrk_pickle_end(out);
    vrk_pickle_end(out);
}

vrk_status vrk_snapshot_finish(vrk_snapshot_writer *writer, const char *spelled_settings,
                               const char *allocator, const vrk_snapshot_device *devices,
                               size_t device_count)
{
    vrk_pickle_writer *out = &writer->pickle;
    vrk_pickle_end(out);
    if (writer->settings) {
        put_pytorch_settings(out, writer->settings, spelled_settings);
    }
    vrk_pickle_dict(out, "vramkeep");
    vrk_pickle_uint(out, "version", VRK_SNAPSHOT_VERSION);
    vrk_pickle_text(out, "settings", spelled_settings);
    if (allocator) {
        vrk_pickle_constant(out, "writer", allocator);
    }
    vrk_pickle_list(out, "devices");
    for (size_t i = 0; i < device_count; i++) {
        vrk_pickle_dict(out, NULL);
        vrk_pickle_uint(out, "device", (uint64_t)devices[i].number);
        vrk_pickle_uint(out, "total_bytes", devices[i].total_bytes);
        vrk_pickle_bool(out, "simulated", devices[i].is_simulated);
        vrk_pickle_end(out);
    }
    vrk_pickle_end(out);
    vrk_pickle_end(out);
    vrk_pickle_end(out);
    return vrk_pickle_finish(out);
}
