/* Why an allocation ran out of memory, and what would cure it. */
#ifndef VRK_DIAGNOSE_OOM_H
#define VRK_DIAGNOSE_OOM_H

#include "cache/inspect.h"

/* Gathers the facts and names the cause. It fails if the device turns out to have faulted. */
vrk_status vrk_oom_diagnose(const vrk_shortage *shortage, vrk_oom_info *info);

/* Counts the failure, writes its message, and gives VRK_ERROR_OUT_OF_MEMORY. */
vrk_status vrk_oom_report(const vrk_shortage *shortage, const vrk_oom_info *info);

#endif
