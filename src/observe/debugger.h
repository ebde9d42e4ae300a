/* Debug mode: guards around live blocks, and poison in freed ones, which wait in quarantine.
 * No lock is held in these calls. */
#ifndef VRK_OBSERVE_DEBUGGER_H
#define VRK_OBSERVE_DEBUGGER_H

#include "cache/quarantine.h"
#include "observe/addresses.h"

typedef struct vrk_debugger {
    vrk_tracker *tracker;
    vrk_quarantine quarantine;
    atomic_size_t faults;
    /* Blocks leave a device's quarantine only under its mutex, so whoever holds that can read any
     * guarded block at leisure. */
    pthread_mutex_t mutexes[VRK_MAX_DEVICES];
    vrk_past past;
} vrk_debugger;

/* NULL for want of host memory. */
vrk_debugger *vrk_debugger_create(vrk_tracker *tracker);

/* Sets the guards of a block just allocated on `stream`. */
void vrk_debugger_adopt(vrk_debugger *debugger, const vrk_caller *caller, void *pointer,
                        vrk_stream stream, const vrk_alloc_options *options);

/* vrk_deallocate(), with checks. `site` is that of the free. */
vrk_status vrk_debugger_free(vrk_debugger *debugger, vrk_caller *caller, void *pointer,
                             vrk_free_manner manner, vrk_stream stream, uint32_t site);

/* Checks and lets go of all that the cache has in quarantine. False if there was nothing. */
bool vrk_debugger_drain(vrk_debugger *debugger, vrk_cache *cache);

/* Checks every block, live or in quarantine. */
vrk_status vrk_debugger_check(vrk_debugger *debugger);

#endif
