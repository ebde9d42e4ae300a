/* Who holds the live memory. */
#ifndef VRK_RECORD_HOLDERS_H
#define VRK_RECORD_HOLDERS_H

#include "record/event_log.h"

#include <vramkeep/history.h>

/* Of all the kinds of memory on a device, and of pinned memory if `with_pinned`. */
vrk_status vrk_holders_visit(vrk_event_log *events, int device, bool with_pinned,
                             vrk_grouping grouping, vrk_holder_visitor visit, void *user_data);
vrk_status vrk_holders_emit(vrk_event_log *events, int device, vrk_grouping grouping,
                            vrk_emitter *emitter);

/* Lists the largest holders of every device, and prints nothing if nothing is live. */
void vrk_holders_report_leaks(vrk_event_log *events, bool has_stacks, FILE *out);

#endif
