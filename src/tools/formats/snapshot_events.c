/* A snapshot has the final state and the latest events. Taking the events from that state gives
 * the one in which they began. */
#include "config/setting_table.h"
#include "heap/sizes.h"
#include "tools/formats/snapshot_reader.h"
#include "tools/recording/layout.h"

#include <string.h>

typedef enum action {
    ALLOC,
    FREE,
    SEGMENT_ADDED,
    SEGMENT_RELEASED,
    OOM,
    OTHER
} action;

typedef struct entry {
    vrk_value value;
    action action;
    bool is_expandable;
    uint64_t address;
    size_t size;
    uint64_t stream;
    uint64_t time_us;
} entry;

typedef struct work {
    vrk_snapshot_reader *reader;
    VRK_ARRAY(entry) history;
    VRK_ARRAY(entry) earlier_blocks;
    VRK_ARRAY(entry) survivors; /* allocated in the history, and never freed */
    VRK_ARRAY(entry) markers;
    vrk_builder undone; /* the final segments, and the history's changes to them reversed */
    vrk_id_map addresses;
    VRK_ARRAY(size_t) latest; /* for each address, its last entry in the history */
    vrk_laid_segments earlier_segments;
    size_t blocks_seen;
    size_t next_demand; /* the first entry, from a release on, that asks for memory */
} work;

static vrk_status need_number(const vrk_snapshot_reader *r, vrk_value dict, const char *key,
                              uint64_t *number)
{
    const vrk_node *node = vrk_node_of(r->document, vrk_field(r, dict, key));
    if (node->type != VRK_NODE_INTEGER) {
        return vrk_refuse("it lacks a whole number under \"%s\"", key);
    }
    *number = (uint64_t)node->integer;
    return VRK_OK;
}

static vrk_status parse_entry(vrk_snapshot_reader *r, vrk_value value, entry *e)
{
    static const struct {
        const char *name;
        action action;
        bool is_expandable;
    } actions[] = {
        {"alloc", ALLOC, false},
        {"free_completed", FREE, false},
        {"free", FREE, false},
        {"segment_alloc", SEGMENT_ADDED, false},
        {"segment_map", SEGMENT_ADDED, true},
        {"segment_free", SEGMENT_RELEASED, false},
        {"segment_unmap", SEGMENT_RELEASED, true},
        {"oom", OOM, false},
    };
    const char *name = vrk_text_field(r, value, "action");
    *e = (entry){.value = value, .action = OTHER};
    for (size_t i = 0; i < VRK_COUNT(actions) && e->action == OTHER; i++) {
        if (!strcmp(name, actions[i].name)) {
            e->action = actions[i].action;
            e->is_expandable = actions[i].is_expandable;
        }
    }
    if (e->action == OTHER) {
        r->builder.recording.unknown_events +=
            !vrk_is_one_of(name, "free_requested snapshot annotate");
        return *name ? VRK_OK : vrk_refuse("it has no \"action\"");
    }
    e->stream = vrk_number_field(r, value, "stream");
    e->time_us = vrk_number_field(r, value, "time_us");
    VRK_TRY(need_number(r, value, "size", &e->size));
    if (e->action != OOM && e->size > VRK_REQUEST_MAX) {
        return vrk_refuse("its size is negative, or larger than any device");
    }
    return e->action == OOM ? VRK_OK : need_number(r, value, "addr", &e->address);
}

static vrk_status note_segment(vrk_builder *builder, const entry *e, bool is_added)
{
    vrk_note note = {.kind = is_added ? VRK_NOTE_SEGMENT_ADDED : VRK_NOTE_SEGMENT_RELEASED,
                     .time_us = e->time_us,
                     .address = e->address,
                     .size = e->size,
                     .is_expandable = e->is_expandable};
    return vrk_builder_note(builder, note, e->stream);
}

/* An address whose first event is a free was live before the history. */
static vrk_status survey_entry(work *w, entry e)
{
    if (e.action == SEGMENT_ADDED || e.action == SEGMENT_RELEASED) {
        VRK_TRY(note_segment(&w->undone, &e, e.action == SEGMENT_RELEASED));
    } else if (e.action == ALLOC || e.action == FREE) {
        uint32_t number;
        VRK_TRY(vrk_id_map_number(&w->addresses, e.address, &number));
        if (number == w->latest.count) {
            VRK_TRY(VRK_PUSH(w->latest, 0));
            entry block = {.address = e.address, .size = e.size, .stream = e.stream};
            VRK_TRY(e.action == FREE ? VRK_PUSH(w->earlier_blocks, block) : VRK_OK);
        }
        w->latest.items[number] = w->history.count;
    }
    return e.action == OTHER ? VRK_OK : VRK_PUSH(w->history, e);
}

static int compare_addresses(const void *left, const void *right)
{
    return VRK_ORDER(((const entry *)left)->address, ((const entry *)right)->address);
}

static vrk_status survey_history(work *w)
{
    vrk_snapshot_reader *r = w->reader;
    for (size_t i = 0; i < vrk_list_length(r->document, r->history); i++) {
        entry e;
        vrk_status status = parse_entry(r, vrk_list_at(r->document, r->history, i), &e);
        if (status != VRK_OK || (status = survey_entry(w, e)) != VRK_OK) {
            return vrk_fail(status, "entry %zu of device %d's history: %s", i + 1, r->device,
                            vrk_error_draft());
        }
    }
    for (size_t i = 0; i < w->latest.count; i++) {
        entry last = w->history.items[w->latest.items[i]];
        VRK_TRY(last.action == ALLOC ? VRK_PUSH(w->survivors, last) : VRK_OK);
    }
    VRK_SORT(w->survivors, compare_addresses);
    return VRK_OK;
}

/* Alignment or guard bytes can put the program's pointer past the start of its block. */
static int compare_block_with_pointer(const void *left, const void *right)
{
    const entry *block = left;
    const entry *pointer = right;
    if (pointer->address < block->address) {
        return 1;
    }
    return pointer->address - block->address < block->size ? 0 : -1;
}

static vrk_status survey_block(work *w, entry block)
{
    const vrk_snapshot_reader *r = w->reader;
    uint32_t number;
    if (strncmp(vrk_text_field(r, block.value, "state"), "active", strlen("active")) != 0 ||
        vrk_id_map_find(&w->addresses, block.address, &number) ||
        (w->survivors.count && bsearch(&block, w->survivors.items, w->survivors.count, sizeof block,
                                       compare_block_with_pointer))) {
        return VRK_OK;
    }
    size_t requested = vrk_number_field(r, block.value, "requested_size");
    /* Before PyTorch 2.1 a block kept its stack and its size in a history of its own. */
    vrk_value old_style = vrk_list_at(r->document, vrk_field(r, block.value, "history"), 0);
    if (old_style) {
        block.value = old_style;
        requested = vrk_number_field(r, old_style, "real_size");
    }
    block.size = requested ? vrk_min(requested, block.size) : block.size;
    return VRK_PUSH(w->earlier_blocks, block);
}

static vrk_status survey_segment(work *w, vrk_value value)
{
    vrk_snapshot_reader *r = w->reader;
    entry segment = {.stream = vrk_number_field(r, value, "stream"),
                     .is_expandable = vrk_number_field(r, value, "is_expandable")};
    VRK_TRY(need_number(r, value, "address", &segment.address));
    VRK_TRY(need_number(r, value, "total_size", &segment.size));
    VRK_TRY(note_segment(&w->undone, &segment, true));
    vrk_value pool = vrk_field(r, value, "segment_pool_id");
    r->builder.recording.has_private_pools |=
        vrk_integer_of(r->document, vrk_list_at(r->document, pool, 0)) ||
        vrk_integer_of(r->document, vrk_list_at(r->document, pool, 1));

    vrk_value blocks = vrk_field(r, value, "blocks");
    w->blocks_seen += vrk_list_length(r->document, blocks);
    if (w->blocks_seen > r->document->nodes.count) {
        return vrk_refuse("it repeats the blocks of another");
    }
    size_t offset = 0;
    for (size_t i = 0; i < vrk_list_length(r->document, blocks); i++) {
        entry block = {.value = vrk_list_at(r->document, blocks, i),
                       .address = segment.address + offset,
                       .stream = segment.stream};
        VRK_TRY(need_number(r, block.value, "size", &block.size));
        if (block.size > segment.size - offset) {
            return vrk_refuse("its blocks are larger than it is");
        }
        offset += block.size;
        VRK_TRY(survey_block(w, block));
    }
    return VRK_OK;
}

static vrk_status survey_segments(work *w)
{
    const vrk_snapshot_reader *r = w->reader;
    for (size_t i = 0; i < vrk_list_length(r->document, r->segments); i++) {
        vrk_value segment = vrk_list_at(r->document, r->segments, i);
        vrk_status status = vrk_number_field(r, segment, "device") == (uint64_t)r->device
                                ? survey_segment(w, segment)
                                : VRK_OK;
        if (status != VRK_OK) {
            return vrk_fail(status, "segment %zu: %s", i + 1, vrk_error_draft());
        }
    }
    /* Undoing runs backwards: the final state first, the oldest event last. */
    const vrk_notes *notes = &w->undone.recording.notes;
    for (size_t i = 0; i < notes->count / 2; i++) {
        vrk_note held = notes->items[i];
        notes->items[i] = notes->items[notes->count - 1 - i];
        notes->items[notes->count - 1 - i] = held;
    }
    return vrk_net_segments(notes->items, notes->count, &w->earlier_segments);
}

static int compare_times(const void *left, const void *right)
{
    const entry *a = left;
    const entry *b = right;
    return a->time_us != b->time_us ? VRK_ORDER(a->time_us, b->time_us)
                                    : VRK_ORDER(a->value, b->value);
}

static vrk_status survey_markers(work *w)
{
    const vrk_snapshot_reader *r = w->reader;
    vrk_value all = vrk_field(r, r->document->root, "external_annotations");
    for (size_t i = 0; i < vrk_list_length(r->document, all); i++) {
        entry marker = {.value = vrk_list_at(r->document, all, i)};
        marker.time_us = vrk_number_field(r, marker.value, "time_us");
        if (vrk_number_field(r, marker.value, "device") == (uint64_t)r->device &&
            !strcmp(vrk_text_field(r, marker.value, "stage"), "START")) {
            VRK_TRY(VRK_PUSH(w->markers, marker));
        }
    }
    VRK_SORT(w->markers, compare_times);
    return VRK_OK;
}

/* A history that was switched off for a while lacks events, so nothing is taken for granted. */
static vrk_status build_block_event(vrk_snapshot_reader *r, const entry *e)
{
    vrk_step_detail detail = {e->address, e->time_us};
    if (vrk_builder_state_of(&r->builder, e->address) == VRK_ID_LIVE) {
        VRK_TRY(vrk_builder_free(&r->builder, detail));
    }
    if (e->action == FREE) {
        return VRK_OK;
    }
    uint32_t origin;
    VRK_TRY(vrk_snapshot_origin(r, e->value, &origin));
    return vrk_builder_alloc(&r->builder, detail, e->size, e->stream, origin);
}

/* Each segment is followed by its blocks, as a replay wants them. */
static vrk_status build_earlier_state(work *w, size_t *reserved)
{
    vrk_snapshot_reader *r = w->reader;
    VRK_SORT(w->earlier_blocks, compare_addresses);
    size_t next = 0;
    for (size_t i = 0; i <= w->earlier_segments.count; i++) {
        const vrk_laid_segment *segment =
            i < w->earlier_segments.count ? &w->earlier_segments.items[i] : NULL;
        while (next < w->earlier_blocks.count &&
               (!segment || w->earlier_blocks.items[next].address < segment->address)) {
            VRK_TRY(build_block_event(r, &w->earlier_blocks.items[next++]));
        }
        if (segment) {
            entry e = {.address = segment->address,
                       .size = segment->size,
                       .stream = vrk_recording_handle(&w->undone.recording, segment->stream),
                       .is_expandable = segment->is_expandable};
            VRK_TRY(note_segment(&r->builder, &e, true));
            *reserved += segment->size;
        }
    }
    vrk_builder_begin_history(&r->builder);
    return VRK_OK;
}

static size_t reserved_after(const entry *e, size_t reserved)
{
    return e->action == SEGMENT_ADDED      ? reserved + e->size
           : e->action == SEGMENT_RELEASED ? vrk_excess(reserved, e->size)
                                           : reserved;
}

/* A snapshot does not say why segments went back. It was not for want of memory if no growth
 * followed, or if the device was seen at some time to hold both them and that growth. */
static bool was_cache_emptied(work *w, size_t first_release, size_t reserved, size_t peak)
{
    const entry *e = &w->history.items[first_release];
    const entry *end = w->history.items + w->history.count;
    if (!w->reader->frees_by_flush_alone || e->action != SEGMENT_RELEASED ||
        (first_release > 0 && e[-1].action == SEGMENT_RELEASED)) {
        return false;
    }
    e = &w->history.items[vrk_max(first_release, w->next_demand)];
    while (e < end && (e->action == FREE || e->action == SEGMENT_RELEASED)) {
        e++;
    }
    w->next_demand = (size_t)(e - w->history.items);
    return e == end || e->action == ALLOC || (e->action != OOM && reserved + e->size <= peak);
}

static vrk_status build_markers(work *w, size_t *next, uint64_t until_us)
{
    vrk_snapshot_reader *r = w->reader;
    for (; *next < w->markers.count && w->markers.items[*next].time_us <= until_us; ++*next) {
        const entry *marker = &w->markers.items[*next];
        vrk_note note = {.kind = VRK_NOTE_MARKER, .time_us = marker->time_us};
        VRK_TRY(vrk_origins_keep_text(&r->builder.recording.origins,
                                      vrk_text_field(r, marker->value, "name"), &note.text));
        VRK_TRY(vrk_builder_note(&r->builder, note, 0));
    }
    return VRK_OK;
}

static vrk_status build_history(work *w, size_t reserved)
{
    vrk_snapshot_reader *r = w->reader;
    size_t peak = reserved;
    for (size_t i = 0, now = reserved; i < w->history.count; i++) {
        now = reserved_after(&w->history.items[i], now);
        peak = vrk_max(peak, now);
    }
    size_t next_marker = 0;
    for (size_t i = 0; i < w->history.count; i++) {
        const entry *e = &w->history.items[i];
        VRK_TRY(build_markers(w, &next_marker, e->time_us));
        if (was_cache_emptied(w, i, reserved, peak)) {
            vrk_note note = {.kind = VRK_NOTE_EMPTY_CACHE, .time_us = e->time_us};
            VRK_TRY(vrk_builder_note(&r->builder, note, 0));
        }
        reserved = reserved_after(e, reserved);
        if (e->action == OOM) {
            vrk_note note = {.kind = VRK_NOTE_OOM,
                             .time_us = e->time_us,
                             .size = e->size,
                             .device_free = vrk_number_field(r, e->value, "device_free")};
            VRK_TRY(vrk_builder_note(&r->builder, note, e->stream));
        } else if (e->action == ALLOC || e->action == FREE) {
            VRK_TRY(build_block_event(r, e));
        } else {
            VRK_TRY(note_segment(&r->builder, e, e->action == SEGMENT_ADDED));
        }
    }
    return build_markers(w, &next_marker, UINT64_MAX);
}

static vrk_status read_all(work *w)
{
    size_t reserved = 0;
    VRK_TRY(survey_history(w));
    VRK_TRY(survey_segments(w));
    VRK_TRY(survey_markers(w));
    VRK_TRY(build_earlier_state(w, &reserved));
    return build_history(w, reserved);
}

vrk_status vrk_snapshot_read_events(vrk_snapshot_reader *reader)
{
    work w = {.reader = reader};
    vrk_status status = read_all(&w);
    vrk_recording undone = vrk_builder_finish(&w.undone);
    vrk_recording_destroy(&undone);
    vrk_id_map_destroy(&w.addresses);
    free(w.history.items);
    free(w.earlier_blocks.items);
    free(w.survivors.items);
    free(w.markers.items);
    free(w.latest.items);
    free(w.earlier_segments.items);
    return status;
}
