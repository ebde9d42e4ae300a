/* Working out what a snapshot's history leaves unsaid. */
#ifndef VRK_TOOLS_FORMATS_SNAPSHOT_HISTORY_H
#define VRK_TOOLS_FORMATS_SNAPSHOT_HISTORY_H

#include "tools/formats/snapshot_reader.h"

typedef VRK_ARRAY(vrk_item) vrk_items;

int vrk_compare_item_addresses(const void *left, const void *right);

/* One of the items, which are in address order, that shares a byte with `item`; or NULL. */
vrk_item *vrk_find_overlap(const vrk_items *sorted, const vrk_item *item);

/* PyTorch's skip_actions leaves out whole kinds of entry. This makes up for them, and where that
 * takes a guess, sets a VRK_LACKS_ bit. */
vrk_status vrk_history_fill_skipped(vrk_items *history, unsigned *lacks);

/* Older files give pools only for the final segments, which are in address order. */
void vrk_history_find_pools(vrk_items *history, vrk_items *final_segments);

/* Adds an entry before each run of releases that the program asked for. `reserved` is as it was
 * at the start. */
vrk_status vrk_history_find_emptying(vrk_items *history, const vrk_recording *recording,
                                     size_t reserved);

#endif
