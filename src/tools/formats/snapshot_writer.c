#include "format/pickle.h"
#include "heap/sizes.h"
#include "tools/formats/document.h"
#include "tools/formats/snapshot.h"
#include "tools/recording/layout.h"

typedef struct writer {
    const vrk_recording *recording;
    vrk_pickle_writer pickle;
    vrk_layout layout;
    uint32_t *stack_memos; /* by origin */
} writer;

static void open_list(vrk_pickle_writer *p, const char *key)
{
    vrk_pickle_key(p, key);
    vrk_pickle_list(p);
}

static void write_constant(vrk_pickle_writer *p, const char *key, const char *constant)
{
    vrk_pickle_key(p, key);
    vrk_pickle_key(p, constant);
}

static void write_origin(writer *w, uint32_t number)
{
    vrk_pickle_writer *p = &w->pickle;
    const vrk_origin *origin = vrk_origin_at(&w->recording->origins, number);
    if (*origin->tag) {
        vrk_pickle_text_field(p, "user_metadata", origin->tag);
    }
    vrk_pickle_key(p, "frames");
    if (w->stack_memos[number]) {
        vrk_pickle_repeat(p, w->stack_memos[number]);
        return;
    }
    vrk_pickle_list(p);
    for (size_t i = 0; i < origin->frames.count; i++) {
        vrk_pickle_dict(p);
        vrk_pickle_text_field(p, "name", origin->frames.items[i].function);
        vrk_pickle_text_field(p, "filename", origin->frames.items[i].file);
        vrk_pickle_uint_field(p, "line", origin->frames.items[i].line);
        vrk_pickle_end_dict(p);
    }
    vrk_pickle_end_list(p);
    w->stack_memos[number] = vrk_pickle_remember(p);
}

/* One with nothing requested is a hole. */
static void write_block(writer *w, vrk_laid_block block)
{
    vrk_pickle_writer *p = &w->pickle;
    if (block.size == 0) {
        return;
    }
    vrk_pickle_dict(p);
    vrk_pickle_uint_field(p, "address", block.address);
    vrk_pickle_uint_field(p, "size", block.size);
    vrk_pickle_uint_field(p, "requested_size", block.requested);
    write_constant(p, "state", block.requested ? "active_allocated" : "inactive");
    write_origin(w, block.origin);
    vrk_pickle_end_dict(p);
}

static void write_segment(writer *w, const vrk_laid_segment *segment)
{
    vrk_pickle_writer *p = &w->pickle;
    uint64_t at = segment->address;
    size_t allocated = 0;
    size_t requested = 0;
    size_t largest = 0;
    vrk_pickle_dict(p);
    open_list(p, "blocks");
    for (size_t i = 0; i < segment->block_count; i++) {
        vrk_laid_block block = w->layout.blocks.items[segment->first_block + i];
        write_block(w, (vrk_laid_block){.address = at, .size = block.address - at});
        write_block(w, block);
        at = block.address + block.size;
        allocated += block.size;
        requested += block.requested;
        largest = vrk_max(largest, block.size);
    }
    write_block(w, (vrk_laid_block){.address = at, .size = segment->address + segment->size - at});
    vrk_pickle_end_list(p);
    bool is_small = largest ? largest <= VRK_SMALL_MAX : segment->size <= VRK_SEGMENT_UNIT;
    vrk_pickle_uint_field(p, "device", (uint64_t)w->recording->device);
    vrk_pickle_uint_field(p, "address", segment->address);
    vrk_pickle_uint_field(p, "total_size", segment->size);
    vrk_pickle_uint_field(p, "stream", vrk_recording_handle(w->recording, segment->stream));
    vrk_pickle_uint_field(p, "allocated_size", allocated);
    vrk_pickle_uint_field(p, "active_size", allocated);
    vrk_pickle_uint_field(p, "requested_size", requested);
    write_constant(p, "segment_type", is_small ? "small" : "large");
    vrk_pickle_key(p, "segment_pool_id");
    vrk_pickle_pair(p, 0, 0);
    vrk_pickle_key(p, "is_expandable");
    vrk_pickle_bool(p, segment->is_expandable);
    write_origin(w, 0);
    vrk_pickle_end_dict(p);
}

static void write_entry(writer *w, const char *action, vrk_note facts, uint32_t origin)
{
    vrk_pickle_writer *p = &w->pickle;
    vrk_pickle_dict(p);
    write_constant(p, "action", action);
    if (facts.kind == VRK_NOTE_OOM) {
        vrk_pickle_uint_field(p, "device_free", facts.device_free);
    } else {
        vrk_pickle_uint_field(p, "addr", facts.address);
    }
    vrk_pickle_uint_field(p, "size", facts.size);
    vrk_pickle_uint_field(p, "stream", vrk_recording_handle(w->recording, facts.stream));
    if (facts.time_us) {
        vrk_pickle_uint_field(p, "time_us", facts.time_us);
    }
    write_origin(w, origin);
    vrk_pickle_end_dict(p);
}

static void write_event(writer *w, const vrk_cursor *at)
{
    const vrk_note *note = at->note;
    if (!note) {
        const vrk_step *step = &w->recording->steps[at->steps - 1];
        const vrk_step_detail *detail = &w->recording->details[at->steps - 1];
        vrk_note facts = {.address = detail->id,
                          .size = step->size,
                          .stream = step->stream,
                          .time_us = detail->time_us};
        write_entry(w, step->kind == VRK_STEP_ALLOC ? "alloc" : "free_requested", facts,
                    step->origin);
        if (step->kind == VRK_STEP_FREE) {
            write_entry(w, "free_completed", facts, step->origin);
        }
    } else if (note->kind == VRK_NOTE_SEGMENT_ADDED) {
        write_entry(w, note->is_expandable ? "segment_map" : "segment_alloc", *note, 0);
    } else if (note->kind == VRK_NOTE_SEGMENT_RELEASED) {
        write_entry(w, note->is_expandable ? "segment_unmap" : "segment_free", *note, 0);
    } else if (note->kind == VRK_NOTE_OOM) {
        write_entry(w, "oom", *note, 0);
    }
}

static void write_histories(writer *w)
{
    const vrk_recording *recording = w->recording;
    open_list(&w->pickle, "device_traces");
    for (int device = 0; device <= recording->device; device++) {
        vrk_pickle_list(&w->pickle);
        vrk_cursor at = {recording->earlier_steps, recording->earlier_notes, NULL};
        while (device == recording->device && vrk_cursor_next(&at, recording)) {
            write_event(w, &at);
        }
        vrk_pickle_end_list(&w->pickle);
    }
    vrk_pickle_end_list(&w->pickle);
}

static void write_markers(const vrk_recording *recording, vrk_pickle_writer *p)
{
    open_list(p, "external_annotations");
    for (size_t i = 0; i < recording->notes.count; i++) {
        const vrk_note *note = &recording->notes.items[i];
        if (note->kind == VRK_NOTE_MARKER) {
            vrk_pickle_dict(p);
            vrk_pickle_text_field(p, "name", note->text);
            vrk_pickle_uint_field(p, "time_us", note->time_us);
            vrk_pickle_uint_field(p, "device", (uint64_t)recording->device);
            write_constant(p, "stage", "START");
            vrk_pickle_end_dict(p);
        }
    }
    vrk_pickle_end_list(p);
}

static void write_our_key(const vrk_recording *recording, vrk_pickle_writer *p)
{
    vrk_pickle_key(p, "vramkeep");
    vrk_pickle_dict(p);
    vrk_pickle_uint_field(p, "version", VRK_SNAPSHOT_FORMAT_VERSION);
    vrk_pickle_text_field(p, "settings", recording->settings ? recording->settings : "");
    if (recording->is_from_pytorch) {
        write_constant(p, "writer", "pytorch");
    }
    open_list(p, "devices");
    vrk_pickle_dict(p);
    vrk_pickle_uint_field(p, "device", (uint64_t)recording->device);
    vrk_pickle_uint_field(p, "total_bytes", recording->total_bytes);
    vrk_pickle_key(p, "simulated");
    vrk_pickle_bool(p, recording->is_simulated);
    vrk_pickle_end_dict(p);
    vrk_pickle_end_list(p);
    vrk_pickle_end_dict(p);
}

static vrk_status write_all(writer *w, FILE *out)
{
    const vrk_recording *recording = w->recording;
    vrk_cursor end = {recording->step_count, recording->notes.count, NULL};
    VRK_TRY(vrk_layout_at(recording, end, &w->layout));
    w->pickle = vrk_pickle_start(out);
    vrk_pickle_dict(&w->pickle);
    open_list(&w->pickle, "segments");
    for (size_t i = 0; i < w->layout.segments.count; i++) {
        write_segment(w, &w->layout.segments.items[i]);
    }
    vrk_pickle_end_list(&w->pickle);
    write_histories(w);
    write_markers(recording, &w->pickle);
    write_our_key(recording, &w->pickle);
    vrk_pickle_end_dict(&w->pickle);
    return vrk_pickle_finish(&w->pickle);
}

vrk_status vrk_snapshot_write_pickle(const vrk_recording *recording, FILE *out)
{
    writer w = {.recording = recording,
                .stack_memos = calloc(recording->origins.list.count + 1, sizeof *w.stack_memos)};
    vrk_status status = w.stack_memos ? write_all(&w, out) : vrk_fail_host_memory();
    vrk_layout_destroy(&w.layout);
    free(w.stack_memos);
    return status;
}

static void emit_items(const vrk_document *document, const vrk_node *node, vrk_emitter *emitter)
{
    for (size_t i = 0; i < node->count; i++) {
        const char *key =
            node->type == VRK_NODE_DICT ? vrk_text_of(document, node->items[i++]) : NULL;
        const vrk_node *item = vrk_node_of(document, node->items[i]);
        if (item->type == VRK_NODE_TEXT) {
            vrk_emit_text(emitter, key, NULL, vrk_text_of(document, node->items[i]));
        } else if (item->type == VRK_NODE_INTEGER) {
            vrk_emit_count(emitter, key, NULL, item->integer);
        } else {
            (item->type == VRK_NODE_LIST ? vrk_emit_list : vrk_emit_row)(emitter, key, NULL);
            emit_items(document, item, emitter);
            vrk_emit_end(emitter);
        }
    }
}

/* By way of the pickle, so that the structure is spelled out only once. */
vrk_status vrk_snapshot_write_json(const vrk_recording *recording, FILE *out)
{
    vrk_input pickle = {.bytes = tmpfile()};
    if (!pickle.bytes) {
        return vrk_fail(VRK_ERROR_IO, "cannot make a temporary file");
    }
    vrk_document document = {0};
    vrk_status status = vrk_snapshot_write_pickle(recording, pickle.bytes);
    rewind(pickle.bytes);
    if (status == VRK_OK && (status = vrk_document_read_pickle(&pickle, &document)) == VRK_OK) {
        vrk_emitter emitter = vrk_emit_start(out, VRK_FORMAT_JSON);
        emit_items(&document, vrk_node_of(&document, document.root), &emitter);
        status = vrk_emit_finish(&emitter);
    }
    vrk_document_destroy(&document);
    fclose(pickle.bytes);
    return status;
}
