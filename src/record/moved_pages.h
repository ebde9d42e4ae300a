/* A block at a second address is recorded as memory that moves there while the block lasts. So
 * every block lies in a segment, and the segments add up to what is reserved. */
#ifndef VRK_RECORD_MOVED_PAGES_H
#define VRK_RECORD_MOVED_PAGES_H

#include "cache/inspect.h"

/* The flags are looked at first, to spare a plain block's segment the visit. */
static inline bool vrk_event_moves_pages(const vrk_cache_event *event)
{
    return event->block && event->block->flags && event->block->segment->alias &&
           event->kind != VRK_EVENT_FREE_REQUESTED;
}

/* Tells of the move as events that unmap, and then events that map. They belong before an
 * allocation, and after a free, and they have the block. */
void vrk_tell_moved_pages(const vrk_cache_event *event,
                          void (*tell)(const vrk_cache_event *move, void *data), void *data);

#endif
