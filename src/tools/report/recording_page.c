/* What the page shows of a recording: the verdict, the curves, and a map of each key moment. */
#include "tools/recording/layout.h"
#include "tools/report/page.h"

enum {
    EVENT,
    TIME,
    ALLOCATED,
    RESERVED,
    CURVE_COUNT
};

enum {
    MOST_FLAGS = 5000, /* markers and failures on the curves */
    MOST_FRAMES_SHOWN = 12,
    FEW_FLUSHES = 2
};

typedef struct moment {
    vrk_cursor at;
    uint64_t time_us; /* since the start */
    vrk_layout layout;
} moment;

typedef struct survey {
    const vrk_report_page *page;
    const vrk_recording *recording;
    vrk_emitter *emitter;
    vrk_packed_rows curves;
    uint64_t start_us;
    size_t peak_allocated;
    size_t peak_reserved;
    size_t flag_count;

    moment failure; /* if `at.note` is set */
    moment peak;
    moment end;
    bool *is_shown;   /* by origin */
    bool has_history; /* so those of all blocks are shown */
} survey;

static void emit_flag(survey *s, const moment *now)
{
    const vrk_note *note = now->at.note;
    if (s->flag_count++ < MOST_FLAGS || note == s->page->failure) {
        vrk_emit_row(s->emitter, NULL, NULL);
        vrk_emit_count(s->emitter, "event", NULL, (int64_t)now->at.steps);
        vrk_emit_count(s->emitter, "time", NULL, (int64_t)now->time_us);
        vrk_emit_bool(s->emitter, "is_failure", NULL, note->kind == VRK_NOTE_OOM);
        vrk_emit_text(s->emitter, "text", NULL, note->text ? note->text : "out of memory");
        vrk_emit_end(s->emitter);
    }
}

/* Follows the recording, and emits its flags on the way. The earlier state is one point. */
static vrk_status follow(survey *s)
{
    const vrk_recording *recording = s->recording;
    size_t allocated = 0;
    size_t reserved = 0;
    const vrk_notes *totals = &s->page->totals;
    size_t next_total = 0;
    moment now = {0};
    VRK_TRY(vrk_packed_rows_add(&s->curves, (int64_t[CURVE_COUNT]){0}));
    while (vrk_cursor_next(&now.at, recording)) {
        const vrk_note *note = now.at.note;
        uint64_t time_us = note ? note->time_us : recording->details[now.at.steps - 1].time_us;
        s->start_us = s->start_us ? s->start_us : time_us;
        now.time_us = vrk_max(now.time_us, vrk_excess(time_us, s->start_us));
        while (next_total < totals->count && totals->items[next_total].step < now.at.steps) {
            reserved = vrk_reserved_after(&totals->items[next_total++], reserved);
        }
        if (note) {
            reserved = totals->count ? reserved : vrk_reserved_after(note, reserved);
        } else {
            const vrk_step *step = &recording->steps[now.at.steps - 1];
            allocated += step->kind == VRK_STEP_ALLOC ? step->size : -step->size;
        }
        if (!note && vrk_begins_resize(recording, now.at.steps - 1)) {
            continue; /* the block never left */
        }
        bool is_earlier = vrk_cursor_is_earlier(&now.at, recording);
        if (allocated > s->peak_allocated || is_earlier) {
            s->peak_allocated = allocated;
            s->peak = now;
        }
        s->peak_reserved = vrk_max(s->peak_reserved, reserved);
        s->failure = note && note == s->page->failure ? now : s->failure;
        if (note && (note->kind == VRK_NOTE_OOM || note->kind == VRK_NOTE_MARKER)) {
            emit_flag(s, &now);
        }
        s->curves.cells.count = is_earlier ? 0 : s->curves.cells.count;
        VRK_TRY(
            vrk_packed_rows_add(&s->curves, (int64_t[]){(int64_t)now.at.steps, (int64_t)now.time_us,
                                                        (int64_t)allocated, (int64_t)reserved}));
    }
    s->end = now;
    return VRK_OK;
}

/* The times that segments went back to the driver, though the program had not asked for it. */
static size_t count_flushes(const survey *s)
{
    const vrk_settings *settings = s->page->conditions;
    size_t count = 0;
    for (size_t i = 0;
         i < s->recording->notes.count && settings->caching && settings->gc_threshold == 0; i++) {
        count += vrk_is_forced_release(s->recording, i);
    }
    return count;
}

#define SAY(...) vrk_append(story, VRK_MESSAGE_MAX, __VA_ARGS__)

static const char *explain_failure(const survey *s, char *story)
{
    const vrk_settings *device = s->page->conditions;
    vrk_failure failure = vrk_failure_at(s->recording, s->failure.at.note, device);
    vrk_failure_find_cause(&failure, device);
    size_t room = vrk_room_under_limits(device);
    vrk_number_text together =
        vrk_bytes(failure.allocated + vrk_min(failure.requested, VRK_ROOMY_CAPACITY));
    SAY("A request for %s failed while the program held %s. ", vrk_bytes(failure.requested).text,
        vrk_bytes(failure.allocated).text);
    switch (failure.finding.cause) {
    case VRK_OOM_LARGER_THAN_DEVICE:
        if (device->sim_capacity == VRK_ROOMY_CAPACITY) {
            SAY("Look for a negative or overflowed size.");
        } else {
            SAY("The whole device has %s.", vrk_bytes(device->sim_capacity).text);
        }
        return "Out of memory: one request is larger than the device";
    case VRK_OOM_FRAGMENTATION:
        SAY("There was room for both, but %s was reserved in holes of at most %s, and only %s more "
            "could be had.",
            vrk_bytes(vrk_excess(failure.reserved, failure.allocated)).text,
            vrk_bytes(s->failure.layout.largest_hole).text,
            vrk_bytes(vrk_excess(room, failure.reserved)).text);
        return "Out of memory through fragmentation";
    case VRK_OOM_HELD_OUTSIDE:
        SAY("Other processes, or other libraries in this one, held %s of the device's %s.%s",
            vrk_bytes(failure.outside).text, vrk_bytes(device->sim_capacity).text,
            failure.finding.holes_would_do
                ? " The holes between live blocks would also have held the request."
                : "");
        return "Out of memory: another user of the device took the rest";
    case VRK_OOM_LIMIT:
        SAY("Together they need %s, and a limit allowed %s.", together.text, vrk_bytes(room).text);
        return "Out of memory: a limit refused the request";
    case VRK_OOM_BUSY:
        SAY("Another %s was idle in the pools of CUDA graphs, where nothing else can use it.",
            vrk_bytes(failure.graph_idle).text);
        return "Out of memory: graphs hold the rest";
    case VRK_OOM_REFUSED:
        SAY("There was room for %s more.", vrk_bytes(vrk_excess(room, failure.reserved)).text);
        return "Out of memory: the request was refused though the device had room";
    case VRK_OOM_FULL:
        break;
    }
    SAY("Together they need %s, and the allocator could have %s.", together.text,
        vrk_bytes(room).text);
    return "Out of memory: live allocations fill the device";
}

static vrk_number_text rough_span(double seconds)
{
    static const struct {
        double seconds;
        const char *name;
    } units[] = {{86400, "days"}, {3600, "hours"}, {60, "minutes"}, {1, "seconds"}};
    size_t unit = 0;
    while (unit + 1 < VRK_COUNT(units) && seconds < 2 * units[unit].seconds) {
        unit++;
    }
    vrk_number_text span = vrk_decimal(seconds / units[unit].seconds, seconds < 2);
    vrk_append(span.text, sizeof span.text, " %s", units[unit].name);
    return span;
}

static void explain_climb(const survey *s, vrk_rise climb, char *story)
{
    double per_second = 1e6 * vrk_rise_rate(&s->curves, climb, TIME);
    double per_event = vrk_rise_rate(&s->curves, climb, EVENT);
    double rate = per_second > 0 ? 60 * per_second : 1000 * per_event;
    size_t room = vrk_room_under_limits(s->page->conditions);
    double left = (double)vrk_excess(room, climb.latest_peak);
    SAY(" The low points of allocated memory rose steadily, by %s, which is %s %s.",
        vrk_bytes(climb.bytes).text, vrk_bytes(rate < 1e18 ? (size_t)rate : SIZE_MAX).text,
        per_second > 0 ? "a minute" : "in 1,000 events");
    if (room != VRK_ROOMY_CAPACITY && !s->failure.at.note && rate > 0) {
        SAY(" At that rate the device is full about %s%s after the recording ends.",
            per_second > 0 ? rough_span(left / per_second).text
                           : vrk_decimal(left / per_event, 0).text,
            per_second > 0 ? "" : " events");
    }
    SAY(" If that is not meant, look at who holds memory at the end.");
}

static void emit_verdict(const survey *s)
{
    char story[VRK_MESSAGE_MAX] = "";
    size_t idle = vrk_excess(s->peak_reserved, s->peak_allocated);
    bool is_wasteful = idle > s->peak_reserved / 5 && idle > 64 * VRK_MIB;
    vrk_rise climb = vrk_packed_rows_rise(&s->curves, ALLOCATED);
    size_t rise = climb.bytes;
    size_t flushes = count_flushes(s);
    bool ran_short = flushes > FEW_FLUSHES;
    const char *headline = rise          ? "No failure, but allocated memory keeps climbing"
                           : ran_short   ? "No failure, but memory keeps running short"
                           : is_wasteful ? "No failure, but much more is reserved than used"
                                         : "No failure, and little is wasted";
    if (s->failure.at.note) {
        headline = explain_failure(s, story);
    } else {
        SAY("The program held at most %s, and the allocator reserved up to %s more.",
            vrk_bytes(s->peak_allocated).text, vrk_bytes(idle).text);
    }
    if (ran_short && !s->failure.at.note) {
        SAY(" The cache was flushed %zu times to make room, and each flush stalls the device.",
            flushes);
    }
    if (rise) {
        explain_climb(s, climb, story);
    }
    vrk_emit_text(s->emitter, "tone", NULL,
                  s->failure.at.note                 ? "bad"
                  : rise || ran_short || is_wasteful ? "fair"
                                                     : "good");
    vrk_emit_text(s->emitter, "headline", NULL, headline);
    vrk_emit_text(s->emitter, "story", NULL, story);
}

static vrk_status tabulate(survey *s, const vrk_layout *layout, vrk_packed_rows *segments,
                           vrk_packed_rows *blocks)
{
    for (size_t i = 0; i < layout->segments.count; i++) {
        const vrk_laid_segment *segment = &layout->segments.items[i];
        VRK_TRY(vrk_packed_rows_add(segments, (int64_t[]){(int64_t)segment->size, segment->stream,
                                                          (int64_t)segment->block_count}));
        for (size_t j = 0; j < segment->block_count; j++) {
            const vrk_laid_block *block = &layout->blocks.items[segment->first_block + j];
            s->is_shown[block->origin] = true;
            VRK_TRY(vrk_packed_rows_add(blocks,
                                        (int64_t[]){(int64_t)(block->address - segment->address),
                                                    (int64_t)block->size, (int64_t)block->requested,
                                                    block->origin}));
        }
    }
    VRK_TRY(vrk_packed_rows_emit(segments, "segments", (const char *[]){"size", "stream", "blocks"},
                                 s->emitter));
    return vrk_packed_rows_emit(
        blocks, "blocks", (const char *[]){"offset", "size", "requested", "origin"}, s->emitter);
}

static vrk_status emit_moment(survey *s, const char *title, const moment *m)
{
    vrk_emitter *emitter = s->emitter;
    vrk_emit_object(emitter, NULL, NULL);
    vrk_emit_text(emitter, "title", NULL, title);
    vrk_emit_count(emitter, "event", NULL, (int64_t)m->at.steps);
    vrk_emit_count(emitter, "time", NULL, (int64_t)m->time_us);
    vrk_emit_bytes(emitter, "reserved", NULL, m->layout.reserved);
    vrk_emit_bytes(emitter, "allocated", NULL, m->layout.requested);
    vrk_emit_bytes(emitter, "largest_hole", NULL, m->layout.largest_hole);
    vrk_emit_bytes(emitter, "request", NULL, m == &s->failure ? m->at.note->size : 0);
    vrk_packed_rows segments = {.width = 3};
    vrk_packed_rows blocks = {.width = 4};
    vrk_status status = tabulate(s, &m->layout, &segments, &blocks);
    free(segments.cells.items);
    free(blocks.cells.items);
    vrk_emit_end(emitter);
    return status;
}

static void emit_frame(vrk_emitter *emitter, const vrk_origin_frame *frame)
{
    vrk_emit_row(emitter, NULL, NULL);
    vrk_emit_text(emitter, "name", NULL, frame->function);
    vrk_emit_text(emitter, "file", NULL, frame->file);
    vrk_emit_count(emitter, "line", NULL, frame->line);
    vrk_emit_end(emitter);
}

/* Each stack starts at its telling frame. One that is Python's keeps to Python. */
static void emit_origins(const survey *s)
{
    vrk_emitter *emitter = s->emitter;
    vrk_emit_object(emitter, "origins", NULL);
    for (uint32_t number = 1; number <= s->recording->origins.list.count; number++) {
        const vrk_origin *origin = vrk_origin_at(&s->recording->origins, number);
        if (!s->is_shown[number]) {
            continue;
        }
        vrk_emit_object(emitter, vrk_decimal(number, 0).text, NULL);
        vrk_emit_text(emitter, "tag", NULL, origin->tag);
        vrk_emit_list(emitter, "frames", NULL);
        const vrk_origin_frame *first = vrk_origin_telling_frame(origin);
        size_t shown = 0;
        for (const vrk_origin_frame *frame = first;
             frame && frame < origin->frames.items + origin->frames.count &&
             shown < MOST_FRAMES_SHOWN;
             frame++) {
            if (vrk_frame_is_python(frame) || !vrk_frame_is_python(first)) {
                emit_frame(emitter, frame);
                shown++;
            }
        }
        vrk_emit_end(emitter);
        vrk_emit_end(emitter);
    }
    vrk_emit_end(emitter);
}

static void emit_facts(const survey *s)
{
    vrk_emitter *emitter = s->emitter;
    const vrk_report_page *page = s->page;
    vrk_emit_text(emitter, "kind", NULL, "recording");
    vrk_emit_text(emitter, "writer", NULL,
                  vrk_is_from_pytorch(s->recording)    ? "PyTorch"
                  : s->recording->writer == VRK_BY_RMM ? "RMM"
                                                       : "vramkeep");
    vrk_emit_count(emitter, "device", NULL, s->recording->device);
    vrk_emit_count(emitter, "events", NULL, (int64_t)page->event_count);
    vrk_emit_bool(emitter, "replayed", NULL, page->is_replayed);
    vrk_emit_bool(emitter, "simulated", NULL, s->recording->is_simulated);
    vrk_emit_text(emitter, "settings", NULL, page->settings ? page->settings : "");
    size_t room = vrk_room_under_limits(page->conditions);
    vrk_emit_bytes(emitter, "room", NULL, room == VRK_ROOMY_CAPACITY ? 0 : room);
    if (page->check) {
        vrk_check_emit(page->check, emitter);
    }
    vrk_emit_bytes(emitter, "peak_allocated", NULL, s->peak_allocated);
    vrk_emit_bytes(emitter, "peak_reserved", NULL, s->peak_reserved);
    vrk_emit_count(emitter, "flushes", NULL, (int64_t)count_flushes(s));
    vrk_emit_count(emitter, "failures", NULL, (int64_t)vrk_recording_count_failures(s->recording));
    vrk_emit_count(emitter, "flags_left_out", NULL, (int64_t)vrk_excess(s->flag_count, MOST_FLAGS));
    if (page->tuning) {
        vrk_emit_object(emitter, "tuning", NULL);
        vrk_tuning_emit(page->tuning, emitter);
        vrk_emit_end(emitter);
    }
}

static vrk_status emit_all(survey *s)
{
    vrk_emitter *emitter = s->emitter;
    vrk_emit_list(emitter, "flags", NULL);
    VRK_TRY(follow(s));
    vrk_emit_end(emitter);

    vrk_emit_list(emitter, "moments", NULL);
    if (s->failure.at.note) {
        VRK_TRY(vrk_layout_at(s->recording, s->failure.at, &s->failure.layout));
        VRK_TRY(emit_moment(s, "At the failure", &s->failure));
    }
    VRK_TRY(vrk_layout_at(s->recording, s->peak.at, &s->peak.layout));
    VRK_TRY(emit_moment(s, "At the peak", &s->peak));
    VRK_TRY(vrk_layout_at(s->recording, s->end.at, &s->end.layout));
    VRK_TRY(emit_moment(s, "At the end", &s->end));
    vrk_emit_end(emitter);

    emit_verdict(s);
    emit_facts(s);
    VRK_TRY(vrk_page_emit_history(s->recording, emitter, &s->has_history));
    for (size_t i = 0; s->has_history && i < s->recording->step_count; i++) {
        s->is_shown[s->recording->steps[i].origin] = true;
    }
    emit_origins(s);
    VRK_TRY(vrk_page_emit_pools(s->recording, s->failure.at.note, emitter));
    vrk_emit_bool(emitter, "thinned", NULL,
                  vrk_packed_rows_thin(&s->curves, VRK_PAGE_MOST_POINTS, ALLOCATED));
    return vrk_packed_rows_emit(
        &s->curves, "curves", (const char *[]){"event", "time", "allocated", "reserved"}, emitter);
}

vrk_status vrk_page_emit_recording(const vrk_report_page *page, vrk_emitter *emitter)
{
    survey s = {.page = page,
                .recording = page->recording,
                .emitter = emitter,

                .curves = {.width = CURVE_COUNT},
                .is_shown = calloc(page->recording->origins.list.count + 1, sizeof(bool))};
    vrk_status status = s.is_shown ? emit_all(&s) : vrk_fail_host_memory();
    vrk_layout_destroy(&s.failure.layout);
    vrk_layout_destroy(&s.peak.layout);
    vrk_layout_destroy(&s.end.layout);
    free(s.curves.cells.items);
    free(s.is_shown);
    return status;
}
