/* Every process in /proc, remembered from one refresh to the next. */
#ifndef VRK_TOOLS_TOP_PROCESS_LIST_H
#define VRK_TOOLS_TOP_PROCESS_LIST_H

#include "base/error.h"
#include "tools/top/procfs.h"

typedef struct vrk_resident {
    int pid;
    vrk_proc_stat stat;
    vrk_proc_files files;
    double running_seconds;
    double cpu_percent; /* since the last refresh; at first sight, over its life */
} vrk_resident;

typedef struct vrk_process_list {
    int proc;
    bool is_of_host;
    unsigned refreshes;
    double refreshed_at;
    vrk_resident *residents; /* in order of pid */
    size_t count;
} vrk_process_list;

vrk_status vrk_process_list_open(vrk_process_list *list, const char *proc_path);
void vrk_process_list_close(vrk_process_list *list);

/* `now` is in seconds, on any clock that only goes forward. */
vrk_status vrk_process_list_refresh(vrk_process_list *list, double now);

const vrk_resident *vrk_process_list_find(const vrk_process_list *list, int pid);

#endif
