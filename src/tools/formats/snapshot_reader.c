/* A snapshot's devices and settings. */
#include "tools/formats/snapshot_reader.h"

#include "format/snapshot.h"
#include "tools/recording/conf.h"

#include <string.h>

static bool has_failed(vrk_snapshot_reader *r, vrk_value history)
{
    for (size_t i = 0; i < vrk_list_length(r->document, history); i++) {
        vrk_item entry;
        if (vrk_snapshot_entry(r, vrk_list_at(r->document, history, i), &entry) == VRK_OK &&
            entry.kind == VRK_ITEM_OOM) {
            return true;
        }
    }
    return false;
}

static vrk_status choose_device(vrk_snapshot_reader *r, vrk_value histories, int wanted)
{
    const vrk_document *document = r->document;
    size_t interests[VRK_MAX_DEVICES] = {0};
    for (size_t i = 0; i < vrk_list_length(document, r->segments); i++) {
        uint64_t device = vrk_number_field(r, vrk_list_at(document, r->segments, i), "device");
        if (device >= VRK_MAX_DEVICES) {
            return vrk_refuse("segment %zu is not on a device from 0 to %d", i + 1,
                              VRK_MAX_DEVICES - 1);
        }
        interests[device]++;
    }
    for (size_t device = 0; device < VRK_MAX_DEVICES; device++) {
        vrk_value history = vrk_list_at(document, histories, device);
        interests[device] +=
            vrk_device_interest(vrk_list_length(document, history), has_failed(r, history));
    }
    r->device = vrk_choose_device(interests, wanted, &r->builder.recording.devices_in_file);
    r->builder.recording.device = r->device;
    r->history = vrk_list_at(document, histories, (size_t)r->device);
    return VRK_OK;
}

static vrk_divisions divisions_in(const vrk_snapshot_reader *r, vrk_value table)
{
    vrk_divisions divisions;
    for (unsigned i = 0; i < VRK_DIVISION_SLOTS; i++) {
        divisions.slots[i] = (uint32_t)vrk_number_field(r, table, vrk_decimal(1U << i, 0).text);
    }
    return divisions;
}

/* PyTorch gives the last string applied, and the values that earlier ones may have left. */
static void spell_pytorch_settings(const vrk_snapshot_reader *r, vrk_value values, vrk_conf *conf)
{
    vrk_conf_add(conf, "%s", vrk_text_field(r, values, "PYTORCH_CUDA_ALLOC_CONF"));
    int64_t max_split = (int64_t)vrk_number_field(r, values, "max_split_size");
    if (max_split > 0 && !strstr(conf->text, "max_split_size_mb")) {
        vrk_conf_add(conf, "max_split_size_mb:%zu", (size_t)max_split / VRK_MIB);
    }
    double threshold =
        vrk_real_of(r->document, vrk_field(r, values, "garbage_collection_threshold"));
    if (threshold > 0 && !strstr(conf->text, "garbage_collection_threshold")) {
        vrk_conf_add(conf, "garbage_collection_threshold:%s", vrk_decimal(threshold, 6).text);
    }
    if (!strstr(conf->text, "roundup_power2_divisions")) {
        vrk_divisions divisions = divisions_in(r, vrk_field(r, values, "roundup_power2_divisions"));
        vrk_conf_add_divisions(conf, &divisions);
    }
    if (vrk_number_field(r, values, "expandable_segments") &&
        !strstr(conf->text, "expandable_segments")) {
        vrk_conf_add(conf, "expandable_segments:True");
    }
}

/* Since 2.1, when expandable segments came, every segment says whether it is one. */
static vrk_writer version_of_pytorch(const vrk_snapshot_reader *r)
{
    vrk_value first = vrk_list_at(r->document, r->segments, 0);
    bool is_old = r->has_block_histories ||
                  (vrk_field(r, first, "segment_type") && !vrk_field(r, first, "is_expandable") &&
                   !vrk_field(r, r->document->root, "allocator_settings"));
    return is_old ? VRK_BY_FIXED_PYTORCH : VRK_BY_PYTORCH;
}

static vrk_status read_settings(vrk_snapshot_reader *r, vrk_value root)
{
    vrk_recording *recording = &r->builder.recording;
    vrk_value ours = vrk_field(r, root, "vramkeep");
    uint64_t version = vrk_number_field(r, ours, "version");
    if (version > VRK_SNAPSHOT_VERSION) {
        return vrk_refuse("this snapshot is of a later version than %d: it needs a newer vramkeep",
                          VRK_SNAPSHOT_VERSION);
    }
    r->tells_all = version > 1;
    vrk_value devices = vrk_field(r, ours, "devices");
    for (size_t i = 0; i < vrk_list_length(r->document, devices); i++) {
        vrk_value device = vrk_list_at(r->document, devices, i);
        if (vrk_number_field(r, device, "device") == (uint64_t)r->device) {
            recording->total_bytes = vrk_number_field(r, device, "total_bytes");
            recording->is_simulated = vrk_number_field(r, device, "simulated");
        }
    }
    vrk_conf conf = {""};
    if (ours) {
        vrk_writer writer = vrk_writer_named(vrk_text_field(r, ours, "writer"));
        recording->writer = writer == VRK_WRITER_COUNT ? VRK_BY_VRAMKEEP : writer;
        vrk_conf_add(&conf, "%s", vrk_text_field(r, ours, "settings"));
    } else {
        recording->writer = version_of_pytorch(r);
        spell_pytorch_settings(r, vrk_field(r, root, "allocator_settings"), &conf);
    }
    recording->settings = strdup(conf.text);
    return recording->settings ? VRK_OK : vrk_fail_host_memory();
}

vrk_status vrk_snapshot_interpret(vrk_snapshot_reader *r, int device, vrk_recording *recording)
{
    vrk_value root = r->document->root;
    /* torch.cuda.memory_snapshot() gives the segments alone. */
    bool is_bare = vrk_field(r, vrk_list_at(r->document, root, 0), "total_size");
    r->segments = is_bare ? root : vrk_field(r, root, "segments");
    if (vrk_node_of(r->document, r->segments)->type != VRK_NODE_LIST) {
        return vrk_refuse("it is not a memory snapshot or a profiler trace, for it has no list of "
                          "\"segments\" or \"traceEvents\"");
    }
    VRK_TRY(choose_device(r, vrk_field(r, root, "device_traces"), device));
    VRK_TRY(read_settings(r, root));
    VRK_TRY(vrk_snapshot_read_events(r));
    *recording = vrk_builder_finish(&r->builder);
    return VRK_OK;
}

void vrk_snapshot_reader_destroy(vrk_snapshot_reader *r)
{
    vrk_builder_destroy(&r->builder);
    free(r->items.items);
    free(r->named.items);
    free(r->frames.items);
    free(r->shared_tokens.items);
    vrk_id_map_destroy(&r->frame_hashes);
    vrk_id_map_destroy(&r->shared_frames);
}
