#include "tools/top/monitor.h"

#include "tools/top/sources.h"
#include "tools/top/trends.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    NVML_RETRY_SECONDS = 60
};

struct vrk_monitor {
    vrk_process_list process_list;
    vrk_nvml *nvml;
    char nvml_problem[VRK_NOTE_SIZE];
    double nvml_tried_at;
    vrk_user_names names;
    vrk_trends trends;
    vrk_sample sample;
};

vrk_status vrk_monitor_open(const char *proc_path, vrk_monitor **monitor)
{
    if (!(*monitor = calloc(1, sizeof **monitor))) {
        return vrk_fail_host_memory();
    }
    (*monitor)->nvml_tried_at = -INFINITY;
    vrk_status status = vrk_process_list_open(&(*monitor)->process_list, proc_path);
    if (status != VRK_OK) {
        vrk_monitor_close(*monitor);
        *monitor = NULL;
    }
    return status;
}

void vrk_monitor_close(vrk_monitor *monitor)
{
    vrk_process_list_close(&monitor->process_list);
    vrk_nvml_close(monitor->nvml);
    vrk_trends_destroy(&monitor->trends);
    vrk_sample_destroy(&monitor->sample);
    free(monitor->names.items);
    free(monitor);
}

double vrk_monitor_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* A monitor started at boot may be ahead of the driver, so NVML is tried again now and then. */
static vrk_status consult_nvml(vrk_monitor *monitor, double now)
{
    vrk_sample *sample = &monitor->sample;
    if (!monitor->nvml && now - monitor->nvml_tried_at >= NVML_RETRY_SECONDS) {
        monitor->nvml_tried_at = now;
        vrk_status status = vrk_nvml_open(&monitor->nvml);
        snprintf(monitor->nvml_problem, sizeof monitor->nvml_problem, "%s",
                 status == VRK_ERROR_NO_DRIVER ? "NVML (libnvidia-ml.so.1) cannot be loaded"
                                               : vrk_error_draft());
    }
    sample->has_nvml = monitor->nvml != NULL;
    if (!monitor->nvml) {
        vrk_sample_note(sample, "%s. Only processes that use vramkeep are shown.",
                        monitor->nvml_problem);
        return VRK_OK;
    }
    snprintf(sample->driver_version, sizeof sample->driver_version, "%s",
             vrk_nvml_driver_version(monitor->nvml));
    /* The driver samples only a few times a second, so a shorter window would show false zeros. */
    double period = monitor->process_list.refreshes ? now - monitor->process_list.refreshed_at : 0;
    return vrk_add_from_nvml(sample, monitor->nvml, period > 2 ? period : 2);
}

vrk_status vrk_monitor_refresh(vrk_monitor *monitor, double now, vrk_sample **sample)
{
    vrk_sample *next = *sample = &monitor->sample;
    next->gpu_count = next->process_count = next->note_count = 0;
    clock_gettime(CLOCK_REALTIME, &next->time);
    /* NVML comes first, so that each process that it lists has started before /proc is read. */
    VRK_TRY(consult_nvml(monitor, now));
    VRK_TRY(vrk_process_list_refresh(&monitor->process_list, now));
    vrk_add_host_memory(next, &monitor->process_list);
    VRK_TRY(vrk_add_from_shared_stats(next, &monitor->process_list));
    vrk_add_from_proc(next, &monitor->process_list, &monitor->names);
    vrk_trends_update(&monitor->trends, next, now);
    return VRK_OK;
}
