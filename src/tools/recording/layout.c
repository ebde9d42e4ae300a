#include "tools/recording/layout.h"

#include "heap/sizes.h"

/* A fixed segment, or one end of a run of pages, and how it changes the count of those there. */
typedef struct edge {
    uint64_t address;
    size_t size; /* 0 for pages */
    const vrk_note *note;
    int change;
} edge;

typedef VRK_ARRAY(edge) edges;

static bool is_same_place(const edge *a, const edge *b)
{
    return a->address == b->address && a->size == b->size;
}

static int compare_edges(const void *left, const void *right)
{
    const edge *a = left;
    const edge *b = right;
    if (a->address != b->address) {
        return VRK_ORDER(a->address, b->address);
    }
    return a->size != b->size ? VRK_ORDER(a->size, b->size) : VRK_ORDER(a->note, b->note);
}

static vrk_status gather_edges(const vrk_note *notes, size_t count, edges *all)
{
    for (size_t i = 0; i < count; i++) {
        const vrk_note *note = &notes[i];
        int change =
            (note->kind == VRK_NOTE_SEGMENT_ADDED) - (note->kind == VRK_NOTE_SEGMENT_RELEASED);
        if (change == 0 || note->size == 0) {
            continue;
        }
        size_t size = note->is_expandable ? 0 : note->size;
        VRK_TRY(VRK_PUSH(*all, (edge){note->address, size, note, change}));
        if (note->is_expandable) {
            VRK_TRY(VRK_PUSH(*all, (edge){note->address + note->size, 0, note, -change}));
        }
    }
    VRK_SORT(*all, compare_edges);
    return VRK_OK;
}

/* Streams play no part in matching, since a segment may be released by another than made it. */
static vrk_status sweep_edges(const edges *all, vrk_laid_segments *segments)
{
    vrk_laid_segment run = {.is_expandable = true};
    int cover = 0;
    for (size_t i = 0; i < all->count;) {
        edge sum = {all->items[i].address, all->items[i].size, all->items[i].note, 0};
        for (; i < all->count && is_same_place(&sum, &all->items[i]); i++) {
            sum.change += all->items[i].change;
            sum.note = all->items[i].change > 0 ? all->items[i].note : sum.note;
        }
        if (sum.size) {
            vrk_laid_segment fixed = {sum.address, sum.size, sum.note->stream,
                                      .options = sum.note->options};
            VRK_TRY(sum.change > 0 ? VRK_PUSH(*segments, fixed) : VRK_OK);
            continue;
        }
        if (cover <= 0) {
            run.address = sum.address;
            run.stream = sum.note->stream;
            run.options = sum.note->options;
        }
        cover += sum.change;
        run.size = sum.address - run.address;
        VRK_TRY(cover <= 0 && run.size ? VRK_PUSH(*segments, run) : VRK_OK);
    }
    return VRK_OK;
}

static int compare_segments(const void *left, const void *right)
{
    const vrk_laid_segment *a = left;
    const vrk_laid_segment *b = right;
    return VRK_ORDER(a->address, b->address);
}

vrk_status vrk_net_segments(const vrk_note *notes, size_t count, vrk_laid_segments *segments)
{
    edges all = {0};
    vrk_status status = gather_edges(notes, count, &all);
    if (status == VRK_OK) {
        status = sweep_edges(&all, segments);
    }
    free(all.items);
    VRK_SORT(*segments, compare_segments);
    return status;
}

static int compare_blocks(const void *left, const void *right)
{
    const vrk_laid_block *a = left;
    const vrk_laid_block *b = right;
    return VRK_ORDER(a->address, b->address);
}

static vrk_status gather_blocks(const vrk_recording *recording, size_t step_count,
                                vrk_layout *layout)
{
    bool *is_seen = calloc((size_t)recording->slot_count + 1, sizeof *is_seen);
    vrk_status status = is_seen ? VRK_OK : vrk_fail_host_memory();
    for (size_t i = step_count; status == VRK_OK && i-- > 0;) {
        const vrk_step *step = &recording->steps[i];
        if (!is_seen[step->slot] && step->kind == VRK_STEP_ALLOC && step->size > 0) {
            status = VRK_PUSH(layout->blocks, (vrk_laid_block){recording->details[i].id, step->size,
                                                               0, step->stream, step->origin});
        }
        is_seen[step->slot] = true;
    }
    free(is_seen);
    VRK_SORT(layout->blocks, compare_blocks);
    return status;
}

/* Keeps the blocks that lie in a segment, clear of the one before. */
static void fit_blocks(vrk_layout *layout)
{
    vrk_laid_block *blocks = layout->blocks.items;
    size_t next = 0;
    size_t kept = 0;
    for (size_t i = 0; i < layout->segments.count; i++) {
        vrk_laid_segment *segment = &layout->segments.items[i];
        uint64_t free_from = segment->address;
        uint64_t end = segment->address + segment->size;
        segment->first_block = kept;
        for (; next < layout->blocks.count && blocks[next].address < end; next++) {
            vrk_laid_block block = blocks[next];
            if (block.address < free_from || block.requested > end - block.address) {
                continue;
            }
            uint64_t limit =
                next + 1 < layout->blocks.count ? vrk_min(blocks[next + 1].address, end) : end;
            block.size = vrk_min(vrk_round_up(block.requested, VRK_BLOCK_UNIT),
                                 vrk_max(limit - block.address, block.requested));
            layout->largest_hole = vrk_max(layout->largest_hole, block.address - free_from);
            layout->requested += block.requested;
            free_from = block.address + block.size;
            blocks[kept++] = block;
        }
        segment->block_count = kept - segment->first_block;
        layout->largest_hole = vrk_max(layout->largest_hole, end - free_from);
        layout->reserved += segment->size;
    }
    layout->blocks.count = kept;
}

vrk_status vrk_layout_at(const vrk_recording *recording, vrk_cursor until, vrk_layout *layout)
{
    *layout = (vrk_layout){0};
    VRK_TRY(vrk_net_segments(recording->notes.items, until.notes, &layout->segments));
    VRK_TRY(gather_blocks(recording, until.steps, layout));
    fit_blocks(layout);
    return VRK_OK;
}

void vrk_layout_destroy(vrk_layout *layout)
{
    free(layout->segments.items);
    free(layout->blocks.items);
    *layout = (vrk_layout){0};
}
