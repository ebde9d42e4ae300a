#include "record/scopes.h"

#include <stdlib.h>

typedef struct vrk_open_scope {
    struct vrk_open_scope *older;
    vrk_scope id;
    vrk_cache *cache;
    vrk_usage start;
    vrk_usage peak;
} open_scope;

/* Gives the present usage. */
static vrk_usage share_peak(const vrk_scopes *scopes, vrk_event_log *events, vrk_cache *cache)
{
    vrk_usage peak;
    vrk_usage now = vrk_event_log_take_peak(events, cache, &peak);
    for (open_scope *scope = scopes->newest; scope; scope = scope->older) {
        if (scope->cache == cache) {
            scope->peak.allocated = vrk_max(scope->peak.allocated, peak.allocated);
            scope->peak.reserved = vrk_max(scope->peak.reserved, peak.reserved);
        }
    }
    return now;
}

vrk_status vrk_scopes_begin(vrk_scopes *scopes, vrk_event_log *events, int device, vrk_scope *id)
{
    vrk_cache *cache;
    VRK_TRY(vrk_allocator_cache(events->allocator, device, VRK_MEMORY_DEVICE, &cache));
    open_scope *scope = malloc(sizeof *scope);
    if (!scope) {
        return vrk_fail_host_memory();
    }
    vrk_usage now = share_peak(scopes, events, cache);
    *id = ++scopes->last_id;
    *scope = (open_scope){scopes->newest, *id, cache, now, now};
    scopes->newest = scope;
    return VRK_OK;
}

static open_scope **find(vrk_scopes *scopes, vrk_scope id)
{
    open_scope **link = &scopes->newest;
    while (*link && (*link)->id != id) {
        link = &(*link)->older;
    }
    return link;
}

vrk_status vrk_scopes_read(vrk_scopes *scopes, vrk_event_log *events, vrk_scope id,
                           vrk_scope_stats *stats)
{
    const open_scope *scope = *find(scopes, id);
    if (!scope) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "scope %llu has ended, or was never begun",
                        (unsigned long long)id);
    }
    vrk_usage now = share_peak(scopes, events, scope->cache);
    *stats = (vrk_scope_stats){.start_allocated_bytes = scope->start.allocated,
                               .peak_allocated_bytes = scope->peak.allocated,
                               .allocated_bytes = now.allocated,
                               .start_reserved_bytes = scope->start.reserved,
                               .peak_reserved_bytes = scope->peak.reserved,
                               .reserved_bytes = now.reserved};
    return VRK_OK;
}

void vrk_scopes_end(vrk_scopes *scopes, vrk_scope id)
{
    open_scope **link = find(scopes, id);
    open_scope *scope = *link;
    if (scope) {
        *link = scope->older;
        free(scope);
    }
}
