/* Scopes, each with its own peaks. The event log keeps one peak a device, and whenever a scope is
 * begun or read, that peak is handed to all the open ones and started afresh. */
#ifndef VRK_RECORD_SCOPES_H
#define VRK_RECORD_SCOPES_H

#include "record/event_log.h"

#include <vramkeep/history.h>

/* Start it zeroed. Calls are made one at a time, with the event log attached. */
typedef struct vrk_scopes {
    struct vrk_open_scope *newest; /* NULL if none is open */
    vrk_scope last_id;
} vrk_scopes;

vrk_status vrk_scopes_begin(vrk_scopes *scopes, vrk_event_log *events, int device, vrk_scope *id);
vrk_status vrk_scopes_read(vrk_scopes *scopes, vrk_event_log *events, vrk_scope id,
                           vrk_scope_stats *stats);
void vrk_scopes_end(vrk_scopes *scopes, vrk_scope id);

#endif
