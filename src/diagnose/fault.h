/* What is known after the GPU has faulted: the latest frees and allocations, and what to do next.
 */
#ifndef VRK_DIAGNOSE_FAULT_H
#define VRK_DIAGNOSE_FAULT_H

#include "diagnose/addresses.h"

/* Asks the driver, which reports a fault at any call. It may block. */
void vrk_look_for_fault(vrk_allocator *allocator);

/* Gives warnings. `frees` is NULL outside debug mode. */
void vrk_report_fault(vrk_event_log *events, vrk_recent_frees *frees, bool has_stacks);

#endif
