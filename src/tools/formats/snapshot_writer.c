/* A placed recording, as a snapshot of its end. */
#include "heap/sizes.h"
#include "tools/formats/document.h"
#include "tools/formats/snapshot.h"
#include "tools/recording/layout.h"

static vrk_snapshot_frame frame_of(const void *origins, uint32_t number, size_t depth)
{
    const vrk_origin *origin = vrk_origin_at(origins, number);
    if (depth == origin->frames.count) {
        return (vrk_snapshot_frame){.tag = origin->tag};
    }
    const vrk_origin_frame *frame = &origin->frames.items[depth];
    return (vrk_snapshot_frame){origin->tag, frame->function, frame->file, frame->line};
}

/* One with nothing requested is a hole. */
static void write_block(vrk_snapshot_writer *out, vrk_laid_block block)
{
    if (block.size > 0) {
        vrk_snapshot_add_block(out, block.requested ? VRK_SNAPSHOT_LIVE : VRK_SNAPSHOT_FREE,
                               block.address, block.size, block.requested, block.origin);
    }
}

static void write_segment(vrk_snapshot_writer *out, const vrk_recording *recording,
                          const vrk_layout *layout, const vrk_laid_segment *segment)
{
    uint64_t at = segment->address;
    size_t largest = 0;
    vrk_snapshot_begin_segment(out);
    for (size_t i = 0; i < segment->block_count; i++) {
        vrk_laid_block block = layout->blocks.items[segment->first_block + i];
        write_block(out, (vrk_laid_block){.address = at, .size = block.address - at});
        write_block(out, block);
        at = block.address + block.size;
        largest = vrk_max(largest, block.size);
    }
    write_block(out,
                (vrk_laid_block){.address = at, .size = segment->address + segment->size - at});
    vrk_snapshot_end_segment(
        out, (vrk_snapshot_segment){
                 .device = recording->device,
                 .address = segment->address,
                 .stream = vrk_recording_handle(recording, segment->stream),
                 .pool = vrk_options_at(recording, segment->options).pool,
                 .is_large = largest ? largest > VRK_SMALL_MAX : segment->size > VRK_SEGMENT_UNIT,
                 .is_expandable = segment->is_expandable,
                 .is_held_by_graph =
                     vrk_options_at(recording, segment->options).flags & VRK_REQUEST_CAPTURED});
}

static void write_step(vrk_snapshot_writer *out, const vrk_recording *recording, size_t index)
{
    const vrk_step *step = &recording->steps[index];
    vrk_snapshot_event event = {.time_us = recording->details[index].time_us,
                                .address = recording->details[index].id,
                                .size = step->size,
                                .stream = vrk_recording_handle(recording, step->stream),
                                .options = vrk_options_at(recording, step->options),
                                .site = step->origin};
    if (step->kind == VRK_STEP_ALLOC) {
        vrk_snapshot_add_event(out, VRK_ACTION_ALLOC, event);
    } else {
        vrk_snapshot_add_event(out, VRK_ACTION_FREE_REQUESTED, event);
        vrk_snapshot_add_event(out, VRK_ACTION_FREE_COMPLETED, event);
    }
}

static void write_note(vrk_snapshot_writer *out, const vrk_recording *recording,
                       const vrk_note *note)
{
    vrk_snapshot_event event = {.time_us = note->time_us,
                                .address =
                                    note->kind == VRK_NOTE_OOM ? note->device_free : note->address,
                                .size = note->size,
                                .stream = vrk_recording_handle(recording, note->stream),
                                .options = vrk_options_at(recording, note->options),
                                .site = note->origin};
    if (note->kind == VRK_NOTE_SEGMENT_ADDED) {
        vrk_snapshot_add_event(
            out, note->is_expandable ? VRK_ACTION_SEGMENT_MAP : VRK_ACTION_SEGMENT_ALLOC, event);
    } else if (note->kind == VRK_NOTE_SEGMENT_RELEASED) {
        vrk_snapshot_add_event(
            out, note->is_expandable ? VRK_ACTION_SEGMENT_UNMAP : VRK_ACTION_SEGMENT_FREE, event);
    } else if (note->kind == VRK_NOTE_OOM) {
        vrk_snapshot_add_event(out, VRK_ACTION_OOM, event);
    } else if (note->kind == VRK_NOTE_EMPTY_CACHE || note->kind == VRK_NOTE_NAMED) {
        vrk_snapshot_add_named(out, note->time_us,
                               note->kind == VRK_NOTE_NAMED ? &note->event : NULL);
    }
}

static vrk_status write_all(vrk_snapshot_writer *out, const vrk_recording *recording,
                            const vrk_layout *layout)
{
    for (size_t i = 0; i < layout->segments.count; i++) {
        write_segment(out, recording, layout, &layout->segments.items[i]);
    }
    for (int device = 0; device <= recording->device; device++) {
        vrk_snapshot_begin_history(out);
    }
    vrk_cursor at = {recording->earlier_steps, recording->earlier_notes, NULL};
    while (vrk_cursor_next(&at, recording)) {
        if (at.note) {
            write_note(out, recording, at.note);
        } else {
            write_step(out, recording, at.steps - 1);
        }
    }
    vrk_snapshot_begin_markers(out);
    for (size_t i = 0; i < recording->notes.count; i++) {
        const vrk_note *note = &recording->notes.items[i];
        if (note->kind == VRK_NOTE_MARKER) {
            vrk_snapshot_add_marker(out, recording->device, note->time_us, note->text);
        }
    }
    vrk_snapshot_device device = {recording->device, recording->total_bytes,
                                  recording->is_simulated};
    return vrk_snapshot_finish(out, recording->settings ? recording->settings : "",
                               recording->writer ? vrk_writer_words[recording->writer] : NULL,
                               &device, 1);
}

vrk_status vrk_write_as_pickle(const vrk_recording *recording, FILE *out)
{
    vrk_snapshot_writer writer = {
        .frame_of = frame_of,
        .sites = &recording->origins,
        .memos = calloc(recording->origins.list.count + 1, sizeof *writer.memos)};
    vrk_cursor end = {recording->step_count, recording->notes.count, NULL};
    vrk_layout layout = {0};
    vrk_status status =
        writer.memos ? vrk_layout_at(recording, end, &layout) : vrk_fail_host_memory();
    if (status == VRK_OK) {
        vrk_snapshot_start(&writer, out);
        status = write_all(&writer, recording, &layout);
    }
    vrk_layout_destroy(&layout);
    free(writer.memos);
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
vrk_status vrk_write_as_json(const vrk_recording *recording, FILE *out)
{
    vrk_input pickle = {.bytes = tmpfile()};
    if (!pickle.bytes) {
        return vrk_fail(VRK_ERROR_IO, "cannot make a temporary file");
    }
    vrk_document document = {0};
    vrk_status status = vrk_write_as_pickle(recording, pickle.bytes);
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
