/* The driver, the devices and NVML. */
#include "base/text.h"
#include "driver/driver.h"
#include "driver/nvml/nvml.h"
#include "tools/doctor/probe.h"

#include <stdlib.h>
#include <unistd.h>

static vrk_status describe_driver(vrk_probe_env *env)
{
    int driver = env->cu.version;
    vrk_doctor_note(env, "vramkeep", "%s", vrk_version());
    vrk_doctor_note(env, "Built with", "CUDA %d.%d", CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10);
    vrk_doctor_note(env, "Driver supports", "CUDA %d.%d", driver / 1000, driver % 1000 / 10);
    if (getenv("CUDA_VISIBLE_DEVICES")) {
        vrk_doctor_note(env, "CUDA_VISIBLE_DEVICES", "%s", getenv("CUDA_VISIBLE_DEVICES"));
    }
    if (driver >= CUDA_VERSION) {
        return VRK_OK;
    }
    return vrk_doctor_end(
        env, VRK_WARNED, "the driver is older than the toolkit. vramkeep does not mind, but %s",
        driver / 1000 < CUDA_VERSION / 1000 ? "programs built with this toolkit will not start"
                                            : "it cannot compile this toolkit's PTX");
}

static vrk_status read_facts(int device, vrk_device_facts *facts)
{
    static const vrk_warner silent;
    vrk_driver *driver;
    VRK_TRY(vrk_cuda_open(&silent, &driver));
    vrk_status status = driver->ops.describe(driver, device, facts);
    driver->ops.close(driver);
    return status;
}

static vrk_status describe_devices(vrk_probe_env *env)
{
    static const struct {
        CUdevice_attribute attribute;
        const char *name;
    } abilities[] = {
        {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, "virtual memory management"},
        {CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, "RDMA"},
        {CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, "managed memory"},
        {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, "cudaMallocAsync"},
        {CU_DEVICE_ATTRIBUTE_INTEGRATED, "memory shared with the host"},
    };
    for (int device = 0; device < env->cu.device_count; device++) {
        vrk_device_facts facts;
        char subject[32];
        char list[160] = "";
        VRK_TRY(read_facts(device, &facts));
        snprintf(subject, sizeof subject, "Device %d", device);
        vrk_doctor_note(env, subject, "%s, %s, %s", facts.name, vrk_bytes(facts.total_bytes).text,
                        facts.uuid);
        for (size_t i = 0; i < VRK_COUNT(abilities); i++) {
            if (vrk_doctor_has(env, device, abilities[i].attribute)) {
                vrk_append(list, sizeof list, "%s%s", *list ? ", " : "", abilities[i].name);
            }
        }
        vrk_append(subject, sizeof subject, " has");
        vrk_doctor_note(env, subject, "%s", *list ? list : "none of the optional features");
    }
    return VRK_OK;
}

static vrk_status look_for_this_process(vrk_probe_env *env, const vrk_nvml *nvml,
                                        vrk_nvml_handle handle)
{
    vrk_nvml_process *processes;
    size_t count;
    if (vrk_nvml_list_processes(nvml, handle, &processes, &count) != VRK_OK) {
        return vrk_doctor_end(env, VRK_WARNED, "it lists no processes: %s", vrk_error_draft());
    }
    const char *seen = "not listed, as is usual in a container";
    for (size_t i = 0; i < count; i++) {
        if (processes[i].pid == getpid()) {
            seen = isnan(processes[i].used_bytes) ? "listed, with no figure for its memory"
                                                  : "listed, with its memory";
        }
    }
    free(processes);
    vrk_doctor_note(env, "This process", "%s", seen);
    return VRK_OK;
}

static vrk_status compare_memory(vrk_probe_env *env, const vrk_nvml *nvml, vrk_nvml_handle handle,
                                 size_t cuda_total)
{
    if (vrk_nvml_is_integrated(nvml, handle)) {
        EXPECT(vrk_doctor_has(env, env->device, CU_DEVICE_ATTRIBUTE_INTEGRATED),
               "NVML gives no figures for a device that has memory of its own");
        vrk_doctor_note(env, "Memory used", "not given, as the device shares the host's");
        return VRK_OK;
    }
    vrk_nvml_memory memory;
    VRK_TRY(vrk_nvml_read_memory(nvml, handle, &memory));
    vrk_doctor_note(env, "Memory used", "%s of %s", vrk_bytes(memory.used).text,
                    vrk_bytes(memory.total).text);
    /* CUDA's total leaves out the driver's reserve. */
    EXPECT(cuda_total <= memory.total + memory.total / 100 && cuda_total >= memory.total / 4 * 3,
           "NVML gives the device %s, and CUDA gives it %s", vrk_bytes(memory.total).text,
           vrk_bytes(cuda_total).text);
    return VRK_OK;
}

static vrk_status compare_with_nvml(vrk_probe_env *env, const vrk_nvml *nvml)
{
    vrk_device_facts facts;
    vrk_nvml_handle handle;
    vrk_doctor_note(env, "Driver", "%s", vrk_nvml_driver_version(nvml));
    VRK_TRY(read_facts(env->device, &facts));
    VRK_TRY(vrk_nvml_find(nvml, facts.uuid, &handle));
    VRK_TRY(compare_memory(env, nvml, handle, facts.total_bytes));
    vrk_nvml_sensors sensors = vrk_nvml_read_sensors(nvml, handle);
    vrk_doctor_note(env, "Temperature", "%s",
                    isnan(sensors.temperature_c) ? "unknown"
                                                 : vrk_decimal(sensors.temperature_c, 0).text);
    VRK_TRY(vrk_doctor_find_calls(env));
    VRK_TRY(vrk_doctor_enter(env));
    return look_for_this_process(env, nvml, handle);
}

/* Allocation never needs NVML, so only a lost GPU is a failure. */
static vrk_status check_nvml(vrk_probe_env *env)
{
    vrk_nvml *nvml = NULL;
    vrk_status status = vrk_nvml_open(&nvml);
    if (status == VRK_OK) {
        status = compare_with_nvml(env, nvml);
        vrk_nvml_close(nvml);
    }
    if (status == VRK_OK || status == VRK_ERROR_DEVICE_FAULT) {
        return status;
    }
    return vrk_doctor_end(env, status == VRK_ERROR_NO_DRIVER ? VRK_SKIPPED : VRK_WARNED,
                          "%s. Allocation does not need it", vrk_error_draft());
}

const vrk_probe vrk_machine_probes[] = {
    {"driver", "The CUDA driver", describe_driver, NULL},
    {"devices", "The devices", describe_devices, NULL},
    {"nvml", "NVML agrees with CUDA about the device", check_nvml, NULL},
    {0},
};
