/* Takes samples, by joining what NVML, /proc and the shared statistics say. It only reads. */
#ifndef VRK_TOOLS_TOP_MONITOR_H
#define VRK_TOOLS_TOP_MONITOR_H

#include "tools/top/sample.h"

typedef struct vrk_monitor vrk_monitor;

/* Having no NVML is not a failure: the samples' notes tell of it. */
vrk_status vrk_monitor_open(const char *proc_path, vrk_monitor **monitor);
void vrk_monitor_close(vrk_monitor *monitor);

/* Seconds on a clock that only goes forward. */
double vrk_monitor_clock(void);

/* The sample belongs to the monitor, and lasts until the next one. `now` is on such a clock. */
vrk_status vrk_monitor_refresh(vrk_monitor *monitor, double now, vrk_sample **sample);

#endif
