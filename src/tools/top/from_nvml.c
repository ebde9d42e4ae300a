#include "base/size.h"
#include "tools/top/sources.h"

#include <stdio.h>
#include <stdlib.h>

/* The driver's own structures account for a little on any GPU. */
#define WORTH_A_NOTE (1024.0 * VRK_MIB)

static void explain_unaccounted(vrk_sample *sample, const vrk_gpu_row *gpu, bool lacks_figures)
{
    double bytes = gpu->figures.unaccounted_bytes;
    if (lacks_figures) {
        vrk_sample_note(sample, "GPU %s: the driver does not say how much each process holds.",
                        gpu->label);
    } else if (bytes > WORTH_A_NOTE) {
        vrk_sample_note(sample,
                        "GPU %s: %s is unaccounted for. The driver does not list processes outside "
                        "this container, and may take a while to free what a dead one held.",
                        gpu->label, vrk_bytes((size_t)bytes).text);
    }
}

static vrk_status add_processes(vrk_sample *sample, const vrk_nvml *nvml, vrk_nvml_handle handle,
                                double seconds)
{
    vrk_gpu_row *gpu = &sample->gpus[sample->gpu_count - 1];
    vrk_nvml_process *listed;
    size_t count;
    if (vrk_nvml_list_processes(nvml, handle, &listed, &count) != VRK_OK) {
        gpu->figures.unaccounted_bytes = gpu->figures.used_bytes;
        vrk_sample_note(sample, "GPU %s: its memory is unaccounted for, as %s.", gpu->label,
                        vrk_error_draft());
        return VRK_OK;
    }
    if (count > 0) {
        vrk_nvml_read_loads(nvml, handle, seconds, listed, count);
    }
    double accounted = 0;
    bool lacks_figures = false;
    for (size_t i = 0; i < count; i++) {
        vrk_process_row *row = vrk_sample_add_process(sample, sample->gpu_count - 1, listed[i].pid);
        if (!row) {
            free(listed);
            return vrk_fail_host_memory();
        }
        row->is_listed = true;
        row->figures.used_bytes = listed[i].used_bytes;
        row->figures.utilization_percent = listed[i].utilization_percent;
        accounted = vrk_sum_known(accounted, listed[i].used_bytes);
        lacks_figures |= isnan(listed[i].used_bytes) != 0;
    }
    free(listed);
    double rest = gpu->figures.used_bytes - accounted;
    gpu->figures.unaccounted_bytes = rest < 0 ? 0 : rest;
    explain_unaccounted(sample, gpu, lacks_figures);
    return VRK_OK;
}

static void add_sensors(vrk_figures *figures, vrk_nvml_sensors sensors)
{
    figures->utilization_percent = sensors.utilization_percent;
    figures->temperature_c = sensors.temperature_c;
    figures->slowdown_c = sensors.slowdown_c;
    figures->fan_percent = sensors.fan_percent;
    figures->power_watts = sensors.power_watts;
    figures->power_limit_watts = sensors.power_limit_watts;
    figures->ecc_errors = sensors.ecc_errors;
}

static vrk_status add_gpu(vrk_sample *sample, const vrk_nvml *nvml, const vrk_nvml_device *device,
                          double seconds)
{
    vrk_gpu_row *gpu = vrk_sample_add_gpu(sample);
    if (!gpu) {
        return vrk_fail_host_memory();
    }
    gpu->device = device->index;
    gpu->instance = device->instance;
    gpu->is_from_nvml = true;
    gpu->is_divided = device->is_divided;
    snprintf(gpu->label, sizeof gpu->label, device->instance < 0 ? "%d" : "%d.%d", device->index,
             device->instance);
    snprintf(gpu->name, sizeof gpu->name, "%s", device->name);
    snprintf(gpu->uuid, sizeof gpu->uuid, "%s", device->uuid);

    vrk_nvml_memory memory;
    vrk_status status =
        device->handle ? vrk_nvml_read_memory(nvml, device->handle, &memory) : device->status;
    if (status == VRK_ERROR_DEVICE_FAULT) {
        gpu->flags |= VRK_FLAG(LOST);
        vrk_sample_note(sample, "GPU %s is lost: it no longer answers the driver. See dmesg.",
                        gpu->label);
        return VRK_OK;
    }
    if (!device->handle) {
        vrk_sample_note(sample, "GPU %s cannot be reached%s.", gpu->label,
                        status == VRK_ERROR_NOT_SUPPORTED ? " with this user's permissions" : "");
        return VRK_OK;
    }
    if (status == VRK_OK) {
        gpu->figures.total_bytes = (double)memory.total;
        gpu->figures.used_bytes = (double)memory.used;
    } else if (device->instance < 0 && !device->is_divided &&
               vrk_nvml_is_integrated(nvml, device->handle)) {
        gpu->is_integrated = true;
    } else {
        vrk_sample_note(sample, "GPU %s: %s.", gpu->label, vrk_error_draft());
    }
    add_sensors(&gpu->figures, vrk_nvml_read_sensors(nvml, device->handle));
    return device->is_divided ? VRK_OK : add_processes(sample, nvml, device->handle, seconds);
}

vrk_status vrk_add_from_nvml(vrk_sample *sample, const vrk_nvml *nvml, double seconds)
{
    vrk_nvml_device *devices;
    size_t count;
    if (vrk_nvml_list_devices(nvml, &devices, &count) != VRK_OK) {
        vrk_sample_note(sample, "%s.", vrk_error_draft());
    }
    vrk_status status = VRK_OK;
    for (size_t i = 0; i < count && status == VRK_OK; i++) {
        status = add_gpu(sample, nvml, &devices[i], seconds);
    }
    free(devices);
    return status;
}
