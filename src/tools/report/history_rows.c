/* Every block and segment of a placed recording, from which the page lays out any moment. */
#include "tools/report/page.h"

/* A script's numbers are exact up to here. */
#define WIDEST_SPAN ((uint64_t)1 << 51)

static bool is_segment(const vrk_note *note)
{
    return note->kind == VRK_NOTE_SEGMENT_ADDED || note->kind == VRK_NOTE_SEGMENT_RELEASED;
}

/* False if the addresses lie too far apart. */
static bool find_base(const vrk_recording *recording, uint64_t *base)
{
    uint64_t highest = 0;
    *base = UINT64_MAX;
    for (vrk_cursor at = {0}; vrk_cursor_next(&at, recording);) {
        if (!at.note || is_segment(at.note)) {
            uint64_t address = at.note ? at.note->address : recording->details[at.steps - 1].id;
            *base = vrk_min(*base, address);
            highest = vrk_max(highest, address);
        }
    }
    return highest - *base < WIDEST_SPAN;
}

/* A free has no size, and repeats the row before in what it does not need, which packs smallest. */
static vrk_status tabulate(const vrk_recording *recording, uint64_t base, vrk_packed_rows *steps,
                           vrk_packed_rows *segments)
{
    int64_t row[4] = {0};
    for (vrk_cursor at = {0}; vrk_cursor_next(&at, recording);) {
        const vrk_note *note = at.note;
        if (note && is_segment(note)) {
            int64_t size =
                note->kind == VRK_NOTE_SEGMENT_ADDED ? (int64_t)note->size : -(int64_t)note->size;
            VRK_TRY(vrk_packed_rows_add(segments, (int64_t[]){(int64_t)at.steps,
                                                              (int64_t)(note->address - base), size,
                                                              note->stream, note->is_expandable}));
        } else if (!note) {
            const vrk_step *step = &recording->steps[at.steps - 1];
            bool is_alloc = step->kind == VRK_STEP_ALLOC;
            row[0] = step->slot;
            row[1] = is_alloc ? (int64_t)vrk_min(step->size, WIDEST_SPAN) : 0;
            row[2] = is_alloc ? (int64_t)(recording->details[at.steps - 1].id - base) : row[2];
            row[3] = is_alloc ? step->origin : row[3];
            VRK_TRY(vrk_packed_rows_add(steps, row));
        }
    }
    return VRK_OK;
}

vrk_status vrk_page_emit_history(const vrk_recording *recording, vrk_emitter *emitter,
                                 bool *has_history)
{
    uint64_t base;
    *has_history = recording->step_count + recording->notes.count <= VRK_PAGE_MOST_POINTS &&
                   find_base(recording, &base);
    if (!*has_history) {
        return VRK_OK;
    }
    vrk_packed_rows steps = {.width = 4};
    vrk_packed_rows segments = {.width = 5};
    vrk_status status = tabulate(recording, base, &steps, &segments);
    if (status == VRK_OK) {
        status = vrk_packed_rows_emit(
            &steps, "steps", (const char *[]){"slot", "size", "address", "origin"}, emitter);
    }
    if (status == VRK_OK) {
        status = vrk_packed_rows_emit(
            &segments, "segment_changes",
            (const char *[]){"event", "address", "size", "stream", "is_pages"}, emitter);
    }
    free(steps.cells.items);
    free(segments.cells.items);
    return status;
}
