/* A snapshot has the final state and the latest events. Taking the events from that state gives
 * the one in which they began. */
#include "tools/formats/snapshot_history.h"
#include "tools/recording/layout.h"

#include <string.h>

typedef struct marker {
    uint64_t time_us;
    size_t order;
    const char *text;
} marker;

typedef struct work {
    vrk_snapshot_reader *reader;
    vrk_items history;
    vrk_items final_segments;
    vrk_items earlier_blocks;
    vrk_items later_blocks; /* live at the end, if the history does not say when they came */
    vrk_items survivors;    /* allocated in the history, and never freed */
    VRK_ARRAY(marker) markers;
    vrk_builder undone; /* the final segments, and the history's changes to them reversed */
    vrk_id_map addresses;
    VRK_ARRAY(size_t) latest; /* for each address, its last entry in the history */
    vrk_laid_segments earlier_segments;
    size_t blocks_seen;
} work;

static bool is_of_segment(const vrk_item *e)
{
    return e->kind == VRK_ITEM_ADDED || e->kind == VRK_ITEM_RELEASED;
}

static vrk_status note_segment(vrk_builder *builder, const vrk_item *e, bool is_added)
{
    vrk_note note = {.kind = is_added ? VRK_NOTE_SEGMENT_ADDED : VRK_NOTE_SEGMENT_RELEASED,
                     .time_us = e->time_us,
                     .address = e->address,
                     .size = e->size,
                     .is_expandable = e->is_expandable};
    builder->options = e->options;
    return vrk_builder_note(builder, note, e->stream);
}

static vrk_status read_history(work *w)
{
    vrk_snapshot_reader *r = w->reader;
    for (size_t i = 0; i < vrk_list_length(r->document, r->history); i++) {
        vrk_item e;
        vrk_status status = vrk_snapshot_entry(r, vrk_list_at(r->document, r->history, i), &e);
        if (status != VRK_OK) {
            return vrk_fail(status, "entry %zu of device %d's history: %s", i + 1, r->device,
                            vrk_error_draft());
        }
        r->builder.recording.unknown_events += e.kind == VRK_ITEM_UNKNOWN;
        if (e.kind != VRK_ITEM_UNKNOWN && e.kind != VRK_ITEM_IGNORED) {
            VRK_TRY(VRK_PUSH(w->history, e));
        }
    }
    return VRK_OK;
}

static vrk_status read_segment(work *w, vrk_value value)
{
    vrk_snapshot_reader *r = w->reader;
    vrk_item segment = {.stream = vrk_number_field(r, value, "stream"),
                        .is_expandable = vrk_number_field(r, value, "is_expandable")};
    bool has_address = vrk_whole_field(r, value, "address", &segment.address);
    if (!has_address || !vrk_whole_field(r, value, "total_size", &segment.size)) {
        return vrk_refuse("it lacks a whole number under \"%s\"",
                          has_address ? "total_size" : "address");
    }
    VRK_TRY(vrk_snapshot_options(r, value, "segment_pool_id", &segment.options));
    VRK_TRY(VRK_PUSH(w->final_segments, segment));

    vrk_value blocks = vrk_field(r, value, "blocks");
    w->blocks_seen += vrk_list_length(r->document, blocks);
    if (w->blocks_seen > r->document->nodes.count + r->items.count) {
        return vrk_refuse("it repeats the blocks of another");
    }
    size_t offset = 0;
    for (size_t i = 0; i < vrk_list_length(r->document, blocks); i++) {
        vrk_item block;
        VRK_TRY(vrk_snapshot_block(r, vrk_list_at(r->document, blocks, i), &block));
        if (block.size > segment.size - offset) {
            return vrk_refuse("its blocks are larger than it is");
        }
        vrk_item live = {.address = segment.address + offset,
                         .size =
                             block.requested ? vrk_min(block.requested, block.size) : block.size,
                         .stream = segment.stream,
                         .origin = block.origin,
                         .options = segment.options,
                         .has_pool = true};
        VRK_TRY(block.kind == VRK_ITEM_LIVE_BLOCK ? VRK_PUSH(w->later_blocks, live) : VRK_OK);
        offset += block.size;
    }
    return note_segment(&w->undone, &segment, true);
}

static vrk_status read_segments(work *w)
{
    const vrk_snapshot_reader *r = w->reader;
    for (size_t i = 0; i < vrk_list_length(r->document, r->segments); i++) {
        vrk_value segment = vrk_list_at(r->document, r->segments, i);
        vrk_status status = vrk_number_field(r, segment, "device") == (uint64_t)r->device
                                ? read_segment(w, segment)
                                : VRK_OK;
        if (status != VRK_OK) {
            return vrk_fail(status, "segment %zu: %s", i + 1, vrk_error_draft());
        }
    }
    VRK_SORT(w->final_segments, vrk_compare_item_addresses);
    return VRK_OK;
}

static int compare_markers(const void *left, const void *right)
{
    const marker *a = left;
    const marker *b = right;
    return a->time_us != b->time_us ? VRK_ORDER(a->time_us, b->time_us)
                                    : VRK_ORDER(a->order, b->order);
}

static vrk_status read_markers(work *w)
{
    const vrk_snapshot_reader *r = w->reader;
    vrk_value all = vrk_field(r, r->document->root, "external_annotations");
    for (size_t i = 0; i < vrk_list_length(r->document, all); i++) {
        vrk_value value = vrk_list_at(r->document, all, i);
        if (vrk_number_field(r, value, "device") == (uint64_t)r->device &&
            !strcmp(vrk_text_field(r, value, "stage"), "START")) {
            VRK_TRY(VRK_PUSH(w->markers, (marker){vrk_number_field(r, value, "time_us"), i,
                                                  vrk_text_field(r, value, "name")}));
        }
    }
    VRK_SORT(w->markers, compare_markers);
    return VRK_OK;
}

/* An address whose first event is a free was live before the history. */
static vrk_status survey_addresses(work *w)
{
    for (size_t i = 0; i < w->history.count; i++) {
        vrk_item e = w->history.items[i];
        if (e.kind != VRK_ITEM_ALLOC && e.kind != VRK_ITEM_FREE) {
            continue;
        }
        uint32_t number;
        VRK_TRY(vrk_id_map_number(&w->addresses, e.address, &number));
        if (number == w->latest.count) {
            VRK_TRY(VRK_PUSH(w->latest, 0));
            vrk_item block = {
                .address = e.address, .size = e.size, .stream = e.stream, .options = e.options};
            VRK_TRY(e.kind == VRK_ITEM_FREE ? VRK_PUSH(w->earlier_blocks, block) : VRK_OK);
        }
        w->latest.items[number] = i;
    }
    for (size_t i = 0; i < w->latest.count; i++) {
        vrk_item last = w->history.items[w->latest.items[i]];
        VRK_TRY(last.kind == VRK_ITEM_ALLOC ? VRK_PUSH(w->survivors, last) : VRK_OK);
    }
    VRK_SORT(w->survivors, vrk_compare_item_addresses);
    return VRK_OK;
}

/* So was a block that is live at the end, if no event touches it. */
static vrk_status find_earlier_blocks(work *w)
{
    VRK_TRY(survey_addresses(w));
    if (w->reader->builder.recording.lacks & VRK_LACKS_ALLOCS) {
        return VRK_OK;
    }
    for (size_t i = 0; i < w->later_blocks.count; i++) {
        const vrk_item *block = &w->later_blocks.items[i];
        uint32_t number;
        if (!vrk_id_map_find(&w->addresses, block->address, &number) &&
            !vrk_find_overlap(&w->survivors, block)) {
            VRK_TRY(VRK_PUSH(w->earlier_blocks, *block));
        }
    }
    w->later_blocks.count = 0;
    return VRK_OK;
}

/* Undoing runs backwards: the final state first, the oldest event last. If the result does not add
 * up, some releases were not recorded. */
static vrk_status find_earlier_segments(work *w)
{
    size_t sum = 0;
    for (size_t i = 0; i < w->final_segments.count; i++) {
        sum += w->final_segments.items[i].size;
    }
    for (size_t i = w->history.count; i-- > 0;) {
        const vrk_item *e = &w->history.items[i];
        if (is_of_segment(e)) {
            VRK_TRY(note_segment(&w->undone, e, e->kind == VRK_ITEM_RELEASED));
            sum += e->kind == VRK_ITEM_RELEASED ? e->size : -e->size;
        }
    }
    const vrk_notes *notes = &w->undone.recording.notes;
    VRK_TRY(vrk_net_segments(notes->items, notes->count, &w->earlier_segments));
    for (size_t i = 0; i < w->earlier_segments.count; i++) {
        sum -= w->earlier_segments.items[i].size;
    }
    if (sum != 0) {
        w->reader->builder.recording.lacks |= VRK_LACKS_SEGMENTS;
        w->earlier_segments.count = 0;
    }
    return VRK_OK;
}

/* A history that was switched off for a while lacks events, so nothing is taken for granted. */
static vrk_status build_block_event(vrk_builder *builder, const vrk_item *e)
{
    vrk_step_detail detail = {e->address, e->time_us};
    if (vrk_builder_state_of(builder, e->address) == VRK_ID_LIVE) {
        VRK_TRY(vrk_builder_free(builder, detail));
    }
    builder->options = e->options;
    return e->kind == VRK_ITEM_FREE
               ? VRK_OK
               : vrk_builder_alloc(builder, detail, e->size, e->stream, e->origin);
}

/* Each segment is followed by its blocks, as a replay wants them. */
static vrk_status build_earlier_state(work *w, size_t *reserved)
{
    vrk_builder *builder = &w->reader->builder;
    VRK_SORT(w->earlier_blocks, vrk_compare_item_addresses);
    size_t next = 0;
    for (size_t i = 0; i <= w->earlier_segments.count; i++) {
        const vrk_laid_segment *segment =
            i < w->earlier_segments.count ? &w->earlier_segments.items[i] : NULL;
        while (next < w->earlier_blocks.count &&
               (!segment || w->earlier_blocks.items[next].address < segment->address)) {
            VRK_TRY(build_block_event(builder, &w->earlier_blocks.items[next++]));
        }
        if (segment) {
            vrk_item e = {.address = segment->address,
                          .size = segment->size,
                          .stream = vrk_recording_handle(&w->undone.recording, segment->stream),
                          .options = segment->options,
                          .is_expandable = segment->is_expandable};
            VRK_TRY(note_segment(builder, &e, true));
            *reserved += segment->size;
        }
    }
    vrk_builder_begin_history(builder);
    return VRK_OK;
}

static vrk_status build_markers(work *w, size_t *next, uint64_t until_us)
{
    vrk_builder *builder = &w->reader->builder;
    for (; *next < w->markers.count && w->markers.items[*next].time_us <= until_us; ++*next) {
        const marker *m = &w->markers.items[*next];
        vrk_note note = {.kind = VRK_NOTE_MARKER, .time_us = m->time_us};
        VRK_TRY(vrk_origins_keep_text(&builder->recording.origins, m->text, &note.text));
        VRK_TRY(vrk_builder_note(builder, note, 0));
    }
    return VRK_OK;
}

static vrk_status build_entry(vrk_snapshot_reader *r, const vrk_item *e)
{
    vrk_builder *builder = &r->builder;
    builder->options = e->options;
    switch (e->kind) {
    case VRK_ITEM_ALLOC:
    case VRK_ITEM_FREE:
        return build_block_event(builder, e);
    case VRK_ITEM_OOM:
        return vrk_builder_note(builder,
                                (vrk_note){.kind = VRK_NOTE_OOM,
                                           .time_us = e->time_us,
                                           .size = e->size,
                                           .device_free = e->device_free,
                                           .origin = e->origin},
                                e->stream);
    case VRK_ITEM_EMPTIED:
        return vrk_builder_note(builder,
                                (vrk_note){.kind = VRK_NOTE_EMPTY_CACHE, .time_us = e->time_us}, 0);
    case VRK_ITEM_NAMED:
        return vrk_builder_named(builder, e->time_us, r->named.items[e->named]);
    default:
        return is_of_segment(e) && !(builder->recording.lacks & VRK_LACKS_SEGMENTS)
                   ? note_segment(builder, e, e->kind == VRK_ITEM_ADDED)
                   : VRK_OK;
    }
}

static vrk_status build_history(work *w)
{
    size_t next_marker = 0;
    for (size_t i = 0; i < w->history.count; i++) {
        VRK_TRY(build_markers(w, &next_marker, w->history.items[i].time_us));
        VRK_TRY(build_entry(w->reader, &w->history.items[i]));
    }
    for (size_t i = 0; i < w->later_blocks.count; i++) {
        VRK_TRY(build_block_event(&w->reader->builder, &w->later_blocks.items[i]));
    }
    return build_markers(w, &next_marker, UINT64_MAX);
}

static vrk_status read_all(work *w)
{
    vrk_recording *recording = &w->reader->builder.recording;
    size_t reserved = 0;
    VRK_TRY(read_history(w));
    VRK_TRY(read_segments(w));
    VRK_TRY(read_markers(w));
    if (vrk_is_from_pytorch(recording)) {
        VRK_TRY(vrk_history_fill_skipped(&w->history, &recording->lacks));
    }
    if (!w->reader->tells_all) {
        vrk_history_find_pools(&w->history, &w->final_segments);
    }
    VRK_TRY(find_earlier_blocks(w));
    VRK_TRY(find_earlier_segments(w));
    VRK_TRY(build_earlier_state(w, &reserved));
    if (!w->reader->tells_all) {
        VRK_TRY(vrk_history_find_emptying(&w->history, recording, reserved));
    }
    return build_history(w);
}

vrk_status vrk_snapshot_read_events(vrk_snapshot_reader *reader)
{
    work w = {.reader = reader};
    vrk_status status = read_all(&w);
    vrk_builder_destroy(&w.undone);
    vrk_id_map_destroy(&w.addresses);
    free(w.history.items);
    free(w.final_segments.items);
    free(w.earlier_blocks.items);
    free(w.later_blocks.items);
    free(w.survivors.items);
    free(w.markers.items);
    free(w.latest.items);
    free(w.earlier_segments.items);
    return status;
}
