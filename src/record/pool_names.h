/* What a recording says of a pool beside its number. */
#ifndef VRK_RECORD_POOL_NAMES_H
#define VRK_RECORD_POOL_NAMES_H

#include "record/event_log.h"

/* Gives the events for its name and its limit, if it has them. No lock may be held. */
size_t vrk_describe_pool(vrk_call_sites *sites, const vrk_pool_stats *pool,
                         vrk_named_event events[2]);

vrk_named_event vrk_limit_event(vrk_pool pool, size_t limit);

#endif
