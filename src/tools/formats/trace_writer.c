/* A recording, as the lines of a trace. */
#include "tools/formats/trace.h"

static void write_head(const vrk_recording *recording, vrk_trace_writer *lines)
{
    if (recording->writer != VRK_BY_VRAMKEEP) {
        VRK_TRACE_WRITE(lines, VRK_TRACE_WRITER, .text = vrk_writer_words[recording->writer]);
    }
    VRK_TRACE_WRITE(lines, VRK_TRACE_DEVICE, {(uint64_t)recording->device});
    if (recording->total_bytes) {
        VRK_TRACE_WRITE(lines, VRK_TRACE_CAPACITY, {recording->total_bytes},
                        recording->is_simulated ? "simulated" : NULL);
    }
    const char *settings =
        recording->first_settings ? recording->first_settings : recording->settings;
    if (settings && *settings) {
        VRK_TRACE_WRITE(lines, VRK_TRACE_SETTINGS, .text = settings);
    }
    for (uint32_t number = 1; number <= recording->origins.list.count; number++) {
        const vrk_origin *origin = vrk_origin_at(&recording->origins, number);
        VRK_TRACE_WRITE(lines, VRK_TRACE_SITE, {number}, origin->tag);
        for (size_t i = 0; i < origin->frames.count; i++) {
            const vrk_origin_frame *frame = &origin->frames.items[i];
            VRK_TRACE_WRITE(lines, VRK_TRACE_FRAME, {number, frame->line}, frame->function,
                            frame->file);
        }
    }
}

static vrk_trace_line line_of(const vrk_note *note, uint64_t stream)
{
    switch (note->kind) {
    case VRK_NOTE_MARKER:
        return (vrk_trace_line){.kind = VRK_TRACE_MARKER, .text = note->text};
    case VRK_NOTE_SETTINGS:
        return (vrk_trace_line){.kind = VRK_TRACE_SETTINGS, .text = note->text};
    case VRK_NOTE_EMPTY_CACHE:
        return (vrk_trace_line){.kind = VRK_TRACE_EMPTIED};
    case VRK_NOTE_OOM:
        return (vrk_trace_line){.kind = VRK_TRACE_OOM,
                                .numbers = {note->size, stream, note->device_free, note->origin}};
    default:
        return (vrk_trace_line){.kind = note->kind == VRK_NOTE_SEGMENT_ADDED ? VRK_TRACE_ADDED
                                                                             : VRK_TRACE_RELEASED,
                                .numbers = {note->address, note->size, stream},
                                .text = note->is_expandable ? "expandable" : NULL};
    }
}

static void write_note(const vrk_recording *recording, const vrk_note *note,
                       vrk_trace_writer *lines)
{
    vrk_trace_at(lines, note->time_us);
    if (note->kind == VRK_NOTE_NAMED) {
        vrk_trace_write_named(lines, note->event);
        return;
    }
    if (note->kind == VRK_NOTE_OOM || note->kind == VRK_NOTE_SEGMENT_ADDED ||
        note->kind == VRK_NOTE_SEGMENT_RELEASED) {
        vrk_trace_with(lines, vrk_options_at(recording, note->options));
    }
    vrk_trace_write(lines, line_of(note, vrk_recording_handle(recording, note->stream)));
}

static void write_step(const vrk_recording *recording, size_t index, vrk_trace_writer *lines)
{
    const vrk_step *step = &recording->steps[index];
    const vrk_step_detail *detail = &recording->details[index];
    if (step->kind == VRK_STEP_ALLOC) {
        vrk_trace_with(lines, vrk_options_at(recording, step->options));
    }
    vrk_trace_write_block(vrk_trace_at(lines, detail->time_us), lines->style,
                          step->kind == VRK_STEP_ALLOC ? VRK_TRACE_ALLOC : VRK_TRACE_FREE,
                          detail->id, step->size, vrk_recording_handle(recording, step->stream),
                          step->origin);
}

/* A failure to write stays with the file, which reports it when closed. */
static void send_to_file(void *file, const char *bytes, size_t size)
{
    fwrite(bytes, 1, size, file);
}

vrk_status vrk_write_as_trace(const vrk_recording *recording, FILE *out)
{
    vrk_trace_writer *lines = malloc(sizeof *lines);
    if (!lines) {
        return vrk_fail_host_memory();
    }
    vrk_trace_start(lines, recording->is_placed ? VRK_TRACE_PLACED : VRK_TRACE_PLAIN, send_to_file,
                    out);
    write_head(recording, lines);
    for (vrk_cursor at = {0}; vrk_cursor_next(&at, recording);) {
        if (at.note) {
            write_note(recording, at.note, lines);
        } else {
            write_step(recording, at.steps - 1, lines);
        }
        if (at.steps == recording->earlier_steps && at.notes == recording->earlier_notes) {
            VRK_TRACE_WRITE(lines, VRK_TRACE_HISTORY);
        }
    }
    vrk_trace_flush(lines);
    free(lines);
    return VRK_OK;
}
