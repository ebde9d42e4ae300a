/* A snapshot's devices, settings and call stacks. */
#include "tools/formats/snapshot_reader.h"

#include "tools/formats/snapshot.h"

#include <string.h>

static vrk_origin_frame frame_of(const vrk_snapshot_reader *r, vrk_value frame)
{
    return (vrk_origin_frame){vrk_text_field(r, frame, "name"),
                              vrk_text_field(r, frame, "filename"),
                              (uint32_t)vrk_number_field(r, frame, "line")};
}

/* Pickles share frames and stacks heavily, so each is hashed once. */
static uint64_t hash_stack(vrk_snapshot_reader *r, vrk_value stack, size_t depth)
{
    if (r->hashes[stack] || depth == 0) {
        return r->hashes[stack];
    }
    uint64_t hash = 0;
    for (size_t i = 0; i < depth; i++) {
        vrk_value value = vrk_list_at(r->document, stack, i);
        if (!r->hashes[value] && value) {
            vrk_origin_frame frame = frame_of(r, value);
            r->hashes[value] = vrk_hash_text(vrk_hash_text(frame.line, frame.function), frame.file);
        }
        hash = vrk_hash_text(hash ^ r->hashes[value], "");
    }
    return r->hashes[stack] = hash;
}

vrk_status vrk_snapshot_origin(vrk_snapshot_reader *r, vrk_value holder, uint32_t *origin)
{
    vrk_origins *origins = &r->builder.recording.origins;
    vrk_value stack = vrk_field(r, holder, "frames");
    size_t depth = vrk_min(vrk_list_length(r->document, stack), VRK_ORIGIN_MAX_FRAMES);
    const char *tag = vrk_text_field(r, holder, "user_metadata");
    size_t known = origins->list.count;
    *origin = 0;
    if (depth > 0 || *tag) {
        VRK_TRY(
            vrk_origins_number(origins, vrk_hash_text(hash_stack(r, stack, depth), tag), origin));
    }
    if (*origin <= known) {
        return VRK_OK;
    }
    for (size_t i = 0; i < depth; i++) {
        vrk_origin_frame frame = frame_of(r, vrk_list_at(r->document, stack, i));
        VRK_TRY(vrk_origins_add_frame(origins, *origin, frame));
    }
    return vrk_origins_keep_text(origins, tag, &origins->list.items[known].tag);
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
    r->device = wanted == VRK_ANY_DEVICE ? 0 : wanted;
    for (int device = 0; device < VRK_MAX_DEVICES; device++) {
        vrk_value history = vrk_list_at(document, histories, (size_t)device);
        size_t length = vrk_list_length(document, history);
        bool has_failed = false;
        for (size_t i = 0; i < length && !has_failed; i++) {
            has_failed =
                !strcmp(vrk_text_field(r, vrk_list_at(document, history, i), "action"), "oom");
        }
        interests[device] += vrk_device_interest(length, has_failed);
        r->builder.recording.devices_in_file |= (uint64_t)(interests[device] > 0) << device;
        if (wanted == VRK_ANY_DEVICE && interests[device] > interests[r->device]) {
            r->device = device;
        }
    }
    r->builder.recording.device = r->device;
    r->history = vrk_list_at(document, histories, (size_t)r->device);
    return VRK_OK;
}

/* PyTorch gives the last string applied, and the values that earlier ones may have left. */
static void spell_pytorch_settings(const vrk_snapshot_reader *r, vrk_value values, char *text,
                                   size_t capacity)
{
    vrk_append(text, capacity, "%s", vrk_text_field(r, values, "PYTORCH_CUDA_ALLOC_CONF"));
    int64_t max_split = (int64_t)vrk_number_field(r, values, "max_split_size");
    if (max_split > 0 && !strstr(text, "max_split_size_mb")) {
        vrk_append(text, capacity, "%smax_split_size_mb:%zu", *text ? "," : "",
                   (size_t)max_split / VRK_MIB);
    }
    if (vrk_number_field(r, values, "expandable_segments") &&
        !strstr(text, "expandable_segments")) {
        vrk_append(text, capacity, "%sexpandable_segments:True", *text ? "," : "");
    }
}

static vrk_status read_settings(vrk_snapshot_reader *r, vrk_value root)
{
    vrk_recording *recording = &r->builder.recording;
    vrk_value ours = vrk_field(r, root, "vramkeep");
    if (vrk_number_field(r, ours, "version") > VRK_SNAPSHOT_VERSION) {
        return vrk_refuse("this snapshot is of a later version than %d: it needs a newer vramkeep",
                          VRK_SNAPSHOT_VERSION);
    }
    vrk_value devices = vrk_field(r, ours, "devices");
    for (size_t i = 0; i < vrk_list_length(r->document, devices); i++) {
        vrk_value device = vrk_list_at(r->document, devices, i);
        if (vrk_number_field(r, device, "device") == (uint64_t)r->device) {
            recording->total_bytes = vrk_number_field(r, device, "total_bytes");
            recording->is_simulated = vrk_number_field(r, device, "simulated");
        }
    }
    char text[VRK_SETTINGS_MAX_LENGTH] = "";
    recording->is_from_pytorch = !ours || !strcmp(vrk_text_field(r, ours, "writer"), "pytorch");
    if (ours) {
        vrk_append(text, sizeof text, "%s", vrk_text_field(r, ours, "settings"));
    } else {
        spell_pytorch_settings(r, vrk_field(r, root, "allocator_settings"), text, sizeof text);
    }
    recording->settings = strdup(text);
    vrk_settings settings = vrk_recording_settings(recording, NULL);
    r->frees_by_flush_alone = settings.caching && settings.gc_threshold == 0;
    return recording->settings ? VRK_OK : vrk_fail_host_memory();
}

static vrk_status interpret(const vrk_document *document, int device, vrk_recording *recording)
{
    vrk_snapshot_reader r = {.document = document};
    vrk_value root = document->root;
    /* torch.cuda.memory_snapshot() gives the segments alone. */
    bool is_bare = vrk_field(&r, vrk_list_at(document, root, 0), "total_size");
    r.segments = is_bare ? root : vrk_field(&r, root, "segments");
    if (vrk_node_of(document, r.segments)->type != VRK_NODE_LIST) {
        return vrk_refuse("it is not a memory snapshot, for it has no list of \"segments\"");
    }
    r.hashes = calloc(document->nodes.count + 1, sizeof *r.hashes);
    vrk_status status = r.hashes ? choose_device(&r, vrk_field(&r, root, "device_traces"), device)
                                 : vrk_fail_host_memory();
    status = status == VRK_OK ? read_settings(&r, root) : status;
    status = status == VRK_OK ? vrk_snapshot_read_events(&r) : status;
    free(r.hashes);
    *recording = vrk_builder_finish(&r.builder);
    return status;
}

static vrk_status read_snapshot(vrk_status (*parse)(const vrk_input *, vrk_document *),
                                const vrk_input *input, int device, vrk_recording *recording)
{
    vrk_document document = {0};
    vrk_status status = parse(input, &document);
    if (status == VRK_OK) {
        status = interpret(&document, device, recording);
    }
    vrk_document_destroy(&document);
    return status == VRK_OK ? VRK_OK
                            : vrk_fail(status, "%s: %s", input->name.text, vrk_error_draft());
}

vrk_status vrk_read_pickle(const vrk_input *input, int device, vrk_recording *recording)
{
    return read_snapshot(vrk_document_read_pickle, input, device, recording);
}

vrk_status vrk_read_json(const vrk_input *input, int device, vrk_recording *recording)
{
    return read_snapshot(vrk_document_read_json, input, device, recording);
}
