/* Logs blocks that are there already: at the start of a queue, after a resize, and around a pause.
 * format/events.h says how the last two are written. */
#ifndef VRK_RECORD_KEPT_BLOCKS_H
#define VRK_RECORD_KEPT_BLOCKS_H

#include "record/event_log.h"

/* `before` is the block as it was. With `failure`, it did not grow, and that is logged too. */
void vrk_log_resize(vrk_event_log *events, const vrk_block_view *before, size_t requested,
                    const vrk_entry *failure);

/* These follow a call that succeeded. */
void vrk_log_pause(vrk_event_log *events, vrk_pool pool, uint64_t flags);
void vrk_log_resume(vrk_event_log *events, vrk_pool pool);

/* It is logged for the device that is shortest of room. False if the pool has gone. */
bool vrk_log_failed_resume(vrk_event_log *events, vrk_pool pool);

/* The rest is for observer.c and event_log.c, at or between a cache's events. */

/* False unless the event is of a paused pool, and has been dealt with. */
bool vrk_notice_if_paused(const vrk_cache_event *event, vrk_event_log *events);

/* For a reader that is starting, and so has missed the pauses. */
void vrk_note_paused_pools(vrk_device_log *log, const vrk_block_list *list);

/* Leaves the blocks that have memory, as far as the log has told. */
void vrk_drop_paused_blocks(const vrk_device_log *log, vrk_block_list *list);

/* Logs each run of the list as added, and each block in use as allocated. */
void vrk_set_out_blocks(vrk_event_log *events, vrk_cache *cache, unsigned readers,
                        const vrk_block_list *list, uint16_t flags);

#endif
