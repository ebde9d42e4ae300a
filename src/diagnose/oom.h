/* Why an allocation ran out of memory, and what would cure it. */
#ifndef VRK_DIAGNOSE_OOM_H
#define VRK_DIAGNOSE_OOM_H

#include "cache/inspect.h"

typedef struct vrk_oom_demand {
    size_t wanted; /* the block */
    size_t needed; /* the least new memory that would have served */
    bool met_limit;
} vrk_oom_demand;

/* Where either the holes or the memory held outside would have made room, the larger is the cause.
 */
typedef struct vrk_oom_finding {
    vrk_oom_cause cause;
    bool holes_would_do;
    bool outside_would_do;
} vrk_oom_finding;

/* The one rule, for the library's failures and for those that the tools read of. */
vrk_oom_finding vrk_oom_find_cause(const vrk_oom_info *info, vrk_oom_demand demand);

/* The part of the memory held outside that is more than a CUDA context would take. */
size_t vrk_oom_beyond_context(size_t outside_bytes, size_t total_bytes);

/* Whether a driver with that much free should have given `needed`. */
bool vrk_oom_has_room(size_t free_bytes, size_t needed);

/* Gathers the facts and names the cause. It fails if the device turns out to have faulted. */
vrk_status vrk_oom_diagnose(const vrk_shortage *shortage, vrk_oom_info *info);

/* Counts the failure, writes its message, and gives VRK_ERROR_OUT_OF_MEMORY. */
vrk_status vrk_oom_report(const vrk_shortage *shortage, const vrk_oom_info *info);

/* Whether the request would fit but for the memory that others hold. */
bool vrk_oom_blames_others(const vrk_shortage *shortage, const vrk_oom_info *info);

#endif
