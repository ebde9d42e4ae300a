#include "tools/formats/trace.h"

#include <inttypes.h>
#include <string.h>

typedef struct writer {
    const vrk_recording *recording;
    FILE *out;
    uint64_t time_us;
} writer;

/* A text must not end its line, or its field, early. */
static void write_text(FILE *out, const char *text, char end)
{
    size_t room = VRK_TRACE_MAX_LINE - 2;
    for (; *text && room > 0; text++, room--) {
        fputc((unsigned char)*text < ' ' ? ' ' : *text, out);
    }
    fputc(end, out);
}

static void write_head(const vrk_recording *recording, FILE *out)
{
    fprintf(out, VRK_TRACE_VERSION_LINE "%d\n%sd %d\n", VRK_TRACE_VERSION,
            recording->is_from_pytorch ? "w pytorch\n" : "", recording->device);
    if (recording->total_bytes) {
        fprintf(out, "c %zu%s\n", recording->total_bytes,
                recording->is_simulated ? " simulated" : "");
    }
    if (recording->settings && *recording->settings) {
        fputs("g ", out);
        write_text(out, recording->settings, '\n');
    }
    for (uint32_t number = 1; number <= recording->origins.list.count; number++) {
        const vrk_origin *origin = vrk_origin_at(&recording->origins, number);
        fprintf(out, "s %u ", number);
        write_text(out, origin->tag, '\n');
        for (size_t i = 0; i < origin->frames.count; i++) {
            fprintf(out, "k %u %u ", number, origin->frames.items[i].line);
            write_text(out, origin->frames.items[i].function, '\t');
            write_text(out, origin->frames.items[i].file, '\n');
        }
    }
}

static void write_time(writer *w, uint64_t time_us)
{
    if (time_us != w->time_us) {
        fprintf(w->out, "t %" PRIu64 "\n", time_us);
        w->time_us = time_us;
    }
}

static void write_note(writer *w, const vrk_note *note)
{
    uint64_t stream = vrk_recording_handle(w->recording, note->stream);
    write_time(w, note->time_us);
    switch (note->kind) {
    case VRK_NOTE_MARKER:
        fputs("m ", w->out);
        write_text(w->out, note->text, '\n');
        break;
    case VRK_NOTE_EMPTY_CACHE:
        fputs("e\n", w->out);
        break;
    case VRK_NOTE_OOM:
        fprintf(w->out, "o %zu %" PRIu64 " %zu\n", note->size, stream, note->device_free);
        break;
    case VRK_NOTE_SEGMENT_ADDED:
    case VRK_NOTE_SEGMENT_RELEASED:
        fprintf(w->out, "%c %#" PRIx64 " %zu %" PRIu64 "%s\n",
                note->kind == VRK_NOTE_SEGMENT_ADDED ? 'n' : 'r', note->address, note->size, stream,
                note->is_expandable ? " expandable" : "");
        break;
    }
}

static void write_step(writer *w, size_t index)
{
    const vrk_step *step = &w->recording->steps[index];
    const vrk_step_detail *detail = &w->recording->details[index];
    write_time(w, detail->time_us);
    fputc(step->kind == VRK_STEP_ALLOC ? 'a' : 'f', w->out);
    fprintf(w->out, w->recording->is_placed ? " %#" PRIx64 : " %" PRIu64, detail->id);
    if (step->kind == VRK_STEP_ALLOC) {
        fprintf(w->out, " %zu %" PRIu64, step->size,
                vrk_recording_handle(w->recording, step->stream));
        if (step->origin) {
            fprintf(w->out, " %u", step->origin);
        }
    }
    fputc('\n', w->out);
}

void vrk_trace_write(const vrk_recording *recording, FILE *out)
{
    writer w = {recording, out, 0};
    write_head(recording, out);
    for (vrk_cursor at = {0}; vrk_cursor_next(&at, recording);) {
        if (at.note) {
            write_note(&w, at.note);
        } else {
            write_step(&w, at.steps - 1);
        }
        if (at.steps == recording->earlier_steps && at.notes == recording->earlier_notes) {
            fputs("h\n", out);
        }
    }
}
