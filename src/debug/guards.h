/* Debug mode: guards around live blocks, and poison in freed ones, which wait in quarantine.
 * No lock is held in these calls. */
#ifndef VRK_DEBUG_GUARDS_H
#define VRK_DEBUG_GUARDS_H

#include "cache/order/quarantine.h"
#include "diagnose/addresses.h"

typedef struct vrk_guards {
    vrk_event_log *events;
    size_t size; /* of each */
    atomic_size_t faults;
    /* Blocks leave a device's quarantine only under its mutex, so whoever holds that can read any
     * guarded block at leisure. */
    vrk_mutex mutexes[VRK_MAX_DEVICES];
    vrk_recent_frees frees;
} vrk_guards;

/* NULL for want of host memory. */
vrk_guards *vrk_guards_create(vrk_event_log *events, size_t size);

/* Sets the guards of a block just allocated on `stream`. */
void vrk_guards_adopt(vrk_guards *guards, const vrk_caller *caller, void *pointer,
                      vrk_stream stream, const vrk_alloc_options *options);

/* vrk_deallocate(), with checks. `site` is that of the free. */
vrk_status vrk_guards_free(vrk_guards *guards, vrk_caller *caller, void *pointer,
                           vrk_free_request request, uint32_t site);

/* Checks and lets go of all that the cache has in quarantine. False if there was nothing. */
bool vrk_guards_drain(vrk_guards *guards, vrk_cache *cache);

/* Checks every block, live or in quarantine. */
vrk_status vrk_guards_check(vrk_guards *guards);

#endif
