/* The steps of a refresh, in their order. */
#ifndef VRK_TOOLS_TOP_SOURCES_H
#define VRK_TOOLS_TOP_SOURCES_H

#include "driver/nvml/nvml.h"
#include "tools/top/process_list.h"
#include "tools/top/sample.h"

/* Adds the GPUs and the processes that the driver lists, with loads over the last `seconds`. */
vrk_status vrk_add_from_nvml(vrk_sample *sample, const vrk_nvml *nvml, double seconds);

/* Gives integrated GPUs the figures of the host's memory. */
void vrk_add_host_memory(vrk_sample *sample, const vrk_process_list *process_list);

/* Adds the figures of vramkeep's processes, and any process or GPU that NVML did not list. */
vrk_status vrk_add_from_shared_stats(vrk_sample *sample, const vrk_process_list *process_list);

/* Who and what each process is. Start `names` zeroed, and free its items at the end. */
typedef struct vrk_user_names {
    struct vrk_user_name {
        long long uid;
        char name[64];
    } * items;
    size_t count, capacity;
} vrk_user_names;

void vrk_add_from_proc(vrk_sample *sample, const vrk_process_list *process_list,
                       vrk_user_names *names);

#endif
