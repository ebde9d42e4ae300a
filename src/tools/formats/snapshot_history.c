#include "tools/formats/snapshot_history.h"

#include "heap/sizes.h"

#include <search.h>
#include <string.h>

int vrk_compare_item_addresses(const void *left, const void *right)
{
    return VRK_ORDER(((const vrk_item *)left)->address, ((const vrk_item *)right)->address);
}

/* Items that share a byte are equal. */
static int compare_extents(const void *left, const void *right)
{
    const vrk_item *a = left;
    const vrk_item *b = right;
    if (a->address < b->address) {
        return b->address - a->address < a->size ? 0 : -1;
    }
    return a->address - b->address < vrk_max(b->size, 1) ? 0 : 1;
}

vrk_item *vrk_find_overlap(const vrk_items *sorted, const vrk_item *item)
{
    return sorted->count
               ? bsearch(item, sorted->items, sorted->count, sizeof *item, compare_extents)
               : NULL;
}

/* Replaces the history with `mended`, if that was made whole. */
static vrk_status adopt(vrk_items *history, vrk_items mended, vrk_status status)
{
    free(status == VRK_OK ? history->items : mended.items);
    *history = status == VRK_OK ? mended : *history;
    return status;
}

static void keep_node(void *node)
{
    (void)node;
}

/* `live` is a tree of the blocks in use. Those in the entry's place must have been freed. */
static vrk_status free_overlapped(void **live, const vrk_item *e, vrk_items *mended)
{
    for (vrk_item **node; (node = tfind(e, live, compare_extents));) {
        vrk_item freed = **node;
        tdelete(e, live, compare_extents);
        freed.kind = VRK_ITEM_FREE;
        freed.time_us = e->time_us;
        VRK_TRY(VRK_PUSH(*mended, freed));
    }
    return e->kind != VRK_ITEM_ALLOC || tsearch(e, live, compare_extents) ? VRK_OK
                                                                          : vrk_fail_host_memory();
}

static vrk_status add_frees(vrk_items *history, unsigned *lacks)
{
    void *live = NULL;
    vrk_items mended = {0};
    vrk_status status = VRK_OK;
    for (size_t i = 0; i < history->count && status == VRK_OK; i++) {
        const vrk_item *e = &history->items[i];
        if (e->kind == VRK_ITEM_ALLOC || e->kind == VRK_ITEM_RELEASED) {
            status = free_overlapped(&live, e, &mended);
        }
        status = status == VRK_OK ? (vrk_status)VRK_PUSH(mended, *e) : status;
    }
    tdestroy(live, keep_node);
    *lacks |= mended.count > history->count ? VRK_LACKS_FREES : 0U;
    return adopt(history, mended, status);
}

/* A history may be all frees, but then no two of them share a place. */
static vrk_status has_reused_places(const vrk_items *history, bool *has)
{
    void *freed = NULL;
    vrk_status status = VRK_OK;
    for (size_t i = 0; i < history->count && status == VRK_OK && !*has; i++) {
        const vrk_item *e = &history->items[i];
        if (e->kind == VRK_ITEM_FREE) {
            const vrk_item **node = tsearch(e, &freed, compare_extents);
            status = node ? VRK_OK : vrk_fail_host_memory();
            *has = node && *node != e;
        }
    }
    tdestroy(freed, keep_node);
    return status;
}

static vrk_status add_allocs(vrk_items *history)
{
    vrk_items mended = {0};
    vrk_status status = VRK_OK;
    for (size_t i = 0; i < history->count && status == VRK_OK; i++) {
        vrk_item alloc = history->items[i];
        alloc.kind = VRK_ITEM_ALLOC;
        status = history->items[i].kind == VRK_ITEM_FREE ? VRK_PUSH(mended, alloc) : VRK_OK;
        status = status == VRK_OK ? (vrk_status)VRK_PUSH(mended, history->items[i]) : status;
    }
    return adopt(history, mended, status);
}

vrk_status vrk_history_fill_skipped(vrk_items *history, unsigned *lacks)
{
    size_t counts[VRK_ITEM_KIND_COUNT] = {0};
    for (size_t i = 0; i < history->count; i++) {
        counts[history->items[i].kind]++;
    }
    for (size_t i = 0; i < history->count && !counts[VRK_ITEM_FREE]; i++) {
        vrk_item *e = &history->items[i];
        e->kind = e->kind == VRK_ITEM_FREE_REQUESTED ? VRK_ITEM_FREE : e->kind;
    }
    if (!counts[VRK_ITEM_FREE] && !counts[VRK_ITEM_FREE_REQUESTED]) {
        return add_frees(history, lacks);
    }
    bool lacks_allocs = !counts[VRK_ITEM_ALLOC] && counts[VRK_ITEM_ADDED];
    VRK_TRY(counts[VRK_ITEM_ALLOC] ? VRK_OK : has_reused_places(history, &lacks_allocs));
    *lacks |= lacks_allocs ? VRK_LACKS_ALLOCS : 0;
    return lacks_allocs ? add_allocs(history) : VRK_OK;
}

/* Going backwards, a fixed segment speaks for its addresses until the entry that made it. */
void vrk_history_find_pools(vrk_items *history, vrk_items *final_segments)
{
    for (size_t i = history->count; i-- > 0;) {
        vrk_item *e = &history->items[i];
        vrk_item *segment = e->kind <= VRK_ITEM_RELEASED && !e->has_pool
                                ? vrk_find_overlap(final_segments, e)
                                : NULL;
        if (segment && segment->options) {
            e->options = segment->options;
            segment->options =
                e->kind == VRK_ITEM_ADDED && !e->is_expandable ? 0 : segment->options;
        }
    }
}

static bool names_empty_cache(const vrk_origin *origin)
{
    for (size_t i = 0; i < origin->frames.count; i++) {
        const char *function = origin->frames.items[i].function;
        if (strstr(function, "empty_cache") || strstr(function, "emptyCache")) {
            return true;
        }
    }
    return false;
}

/* An allocator that is short of memory would not release a segment that serves the request. */
static bool would_have_served(const vrk_item *released, const vrk_item *growth,
                              const vrk_settings *settings)
{
    bool is_alike = released->stream == growth->stream && released->options == growth->options &&
                    (released->size > VRK_SEGMENT_UNIT) == (growth->size > VRK_SEGMENT_UNIT);
    bool is_oversize = released->size >= settings->max_split_size;
    return is_alike && !is_oversize && released->size >= growth->size;
}

typedef struct emptying_search {
    const vrk_recording *recording;
    vrk_settings settings;
    const vrk_item *end;
    const vrk_item *demand; /* the first entry, from a release on, that is no release and no free */
    size_t peak;
} emptying_search;

/* Releases were not for want of memory if their stack says so, or no growth followed, or the device
 * was seen at some time to hold both them and that growth. */
static bool was_asked_for(emptying_search *s, const vrk_item *first, size_t reserved)
{
    if (names_empty_cache(vrk_origin_at(&s->recording->origins, first->origin))) {
        return true;
    }
    if (!s->settings.caching || s->settings.gc_threshold > 0) {
        return false;
    }
    s->demand = s->demand > first ? s->demand : first;
    while (s->demand < s->end &&
           (s->demand->kind == VRK_ITEM_RELEASED || s->demand->kind == VRK_ITEM_FREE ||
            s->demand->kind == VRK_ITEM_FREE_REQUESTED)) {
        s->demand++;
    }
    if (s->demand == s->end || s->demand->kind != VRK_ITEM_ADDED) {
        return s->demand == s->end || s->demand->kind != VRK_ITEM_OOM;
    }
    for (const vrk_item *e = first; e->kind == VRK_ITEM_RELEASED && !e->is_expandable; e++) {
        if (would_have_served(e, s->demand, &s->settings)) {
            return true;
        }
    }
    return reserved + s->demand->size <= s->peak;
}

static size_t reserved_after(const vrk_item *e, size_t reserved)
{
    return e->kind == VRK_ITEM_ADDED      ? reserved + e->size
           : e->kind == VRK_ITEM_RELEASED ? vrk_excess(reserved, e->size)
                                          : reserved;
}

vrk_status vrk_history_find_emptying(vrk_items *history, const vrk_recording *recording,
                                     size_t reserved)
{
    if (history->count == 0) {
        return VRK_OK;
    }
    emptying_search s = {recording, vrk_recording_settings(recording, NULL),
                         history->items + history->count, history->items, reserved};
    for (size_t i = 0, now = reserved; i < history->count; i++) {
        now = reserved_after(&history->items[i], now);
        s.peak = vrk_max(s.peak, now);
    }
    vrk_items mended = {0};
    vrk_status status = VRK_OK;
    for (const vrk_item *e = history->items; e < s.end && status == VRK_OK; e++) {
        bool begins_run = e->kind == VRK_ITEM_RELEASED &&
                          (e == history->items || e[-1].kind != VRK_ITEM_RELEASED);
        if (begins_run && was_asked_for(&s, e, reserved)) {
            status = VRK_PUSH(mended, (vrk_item){.kind = VRK_ITEM_EMPTIED, .time_us = e->time_us});
        }
        reserved = reserved_after(e, reserved);
        status = status == VRK_OK ? (vrk_status)VRK_PUSH(mended, *e) : status;
    }
    return adopt(history, mended, status);
}
