/* Every process in /proc, remembered from one refresh to the next. */
#ifndef VRK_MONITOR_CENSUS_H
#define VRK_MONITOR_CENSUS_H

#include "base/error.h"
#include "monitor/procfs.h"

typedef struct vrk_resident {
    int pid;
    vrk_proc_stat stat;
    vrk_proc_files files;
    double running_seconds;
    double cpu_percent; /* since the last refresh; at first sight, over its life */
} vrk_resident;

typedef struct vrk_census {
    int proc;
    bool is_of_host;
    unsigned refreshes;
    double refreshed_at;
    vrk_resident *residents; /* in order of pid */
    size_t count;
} vrk_census;

vrk_status vrk_census_open(vrk_census *census, const char *proc_path);
void vrk_census_close(vrk_census *census);

/* `now` is in seconds, on any clock that only goes forward. */
vrk_status vrk_census_refresh(vrk_census *census, double now);

const vrk_resident *vrk_census_find(const vrk_census *census, int pid);

#endif
