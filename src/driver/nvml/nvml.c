/* Opening NVML, finding its devices, and reading their figures. */
#include "base/size.h"
#include "driver/nvml/loader.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LIBRARY_NAME "libnvidia-ml.so.1"

enum {
    MOST_GPUS = 256,
    MOST_INSTANCES = 64,
    UUID_PREFIX_LENGTH = 4
};

vrk_status vrk_nvml_check(const vrk_nvml *nvml, const char *action, vrk_nvml_result result)
{
    if (result == VRK_NVML_SUCCESS) {
        return VRK_OK;
    }
    bool is_refusal = result == VRK_NVML_ERROR_NOT_SUPPORTED ||
                      result == VRK_NVML_ERROR_NO_PERMISSION ||
                      result == VRK_NVML_ERROR_FUNCTION_NOT_FOUND;
    return vrk_fail(result == VRK_NVML_ERROR_GPU_IS_LOST ? VRK_ERROR_DEVICE_FAULT
                    : is_refusal                         ? VRK_ERROR_NOT_SUPPORTED
                                                         : VRK_ERROR_DRIVER,
                    "NVML cannot %s: %s (%u)", action, nvml->ErrorString(result), result);
}

static void look_up(void *library, const char *name, void *function)
{
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
}

static vrk_status start(vrk_nvml *nvml)
{
    /* It is never unloaded, since it may leave threads behind. */
    void *library = dlopen(LIBRARY_NAME, RTLD_LAZY | RTLD_LOCAL);
    if (!library) {
        return vrk_fail(VRK_ERROR_NO_DRIVER, "NVML cannot be loaded: %s", dlerror());
    }
#define LOOK_UP(name, ...) look_up(library, "nvml" #name, &nvml->name);
    VRK_NVML_FUNCTIONS(LOOK_UP)
    look_up(library, "nvmlErrorString", &nvml->ErrorString);
    dlerror();
    if (!nvml->Init_v2 || !nvml->Shutdown || !nvml->ErrorString) {
        return vrk_fail(VRK_ERROR_DRIVER, "NVML cannot start: " LIBRARY_NAME " is not NVML");
    }
    vrk_nvml_result result = nvml->Init_v2();
    if (vrk_nvml_check(nvml, "start", result) != VRK_OK) {
        return vrk_fail(VRK_ERROR_DRIVER, "%s%s", vrk_error_draft(),
                        result == VRK_NVML_ERROR_UNKNOWN
                            ? "; a container can lose its GPUs when systemd reloads on the host, "
                              "and then needs a restart"
                            : "");
    }
    VRK_NVML_CALL(nvml, SystemGetDriverVersion, nvml->driver_version,
                  sizeof nvml->driver_version - 1);
    return VRK_OK;
}

vrk_status vrk_nvml_open(vrk_nvml **nvml)
{
    *nvml = calloc(1, sizeof **nvml);
    vrk_status status = *nvml ? start(*nvml) : vrk_fail_host_memory();
    if (status != VRK_OK) {
        free(*nvml);
        *nvml = NULL;
    }
    return status;
}

void vrk_nvml_close(vrk_nvml *nvml)
{
    if (nvml) {
        nvml->Shutdown();
        free(nvml);
    }
}

const char *vrk_nvml_driver_version(const vrk_nvml *nvml)
{
    return nvml->driver_version;
}

static vrk_nvml_device describe(const vrk_nvml *nvml, vrk_nvml_result found, vrk_nvml_handle handle,
                                unsigned index, int instance)
{
    vrk_nvml_device device = {.status = vrk_nvml_check(nvml, "reach the GPU", found),
                              .index = (int)index,
                              .instance = instance};
    if (device.status == VRK_OK) {
        unsigned mode = 0;
        unsigned pending;
        device.handle = handle;
        VRK_NVML_CALL(nvml, DeviceGetName, handle, device.name, sizeof device.name - 1);
        VRK_NVML_CALL(nvml, DeviceGetUUID, handle, device.uuid, sizeof device.uuid - 1);
        device.is_divided = instance < 0 &&
                            !VRK_NVML_CALL(nvml, DeviceGetMigMode, handle, &mode, &pending) &&
                            mode == VRK_NVML_DEVICE_MIG_ENABLE;
    }
    return device;
}

/* Writes up to 1 + MOST_INSTANCES devices, and gives their number. */
static size_t describe_gpu(const vrk_nvml *nvml, unsigned index, vrk_nvml_device *devices)
{
    vrk_nvml_handle handle = NULL;
    vrk_nvml_result found = VRK_NVML_CALL(nvml, DeviceGetHandleByIndex_v2, index, &handle);
    devices[0] = describe(nvml, found, handle, index, -1);
    size_t count = 1;
    unsigned places = 0;
    if (devices[0].is_divided) {
        VRK_NVML_CALL(nvml, DeviceGetMaxMigDeviceCount, handle, &places);
    }
    for (unsigned i = 0; i < vrk_min(places, MOST_INSTANCES); i++) {
        vrk_nvml_handle instance;
        if (!VRK_NVML_CALL(nvml, DeviceGetMigDeviceHandleByIndex, handle, i, &instance)) {
            devices[count++] = describe(nvml, VRK_NVML_SUCCESS, instance, index, (int)i);
        }
    }
    return count;
}

vrk_status vrk_nvml_list_devices(const vrk_nvml *nvml, vrk_nvml_device **devices, size_t *count)
{
    unsigned gpus = 0;
    *devices = NULL;
    *count = 0;
    VRK_TRY(vrk_nvml_check(nvml, "count the GPUs", VRK_NVML_CALL(nvml, DeviceGetCount_v2, &gpus)));
    for (unsigned i = 0; i < vrk_min(gpus, MOST_GPUS); i++) {
        vrk_nvml_device *grown = realloc(*devices, (*count + 1 + MOST_INSTANCES) * sizeof *grown);
        if (!grown) {
            free(*devices);
            *devices = NULL;
            *count = 0;
            return vrk_fail_host_memory();
        }
        *devices = grown;
        *count += describe_gpu(nvml, i, grown + *count);
    }
    return VRK_OK;
}

static const char *without_prefix(const char *uuid)
{
    bool has_prefix =
        !strncmp(uuid, "GPU-", UUID_PREFIX_LENGTH) || !strncmp(uuid, "MIG-", UUID_PREFIX_LENGTH);
    return has_prefix ? uuid + UUID_PREFIX_LENGTH : uuid;
}

bool vrk_is_same_uuid(const char *a, const char *b)
{
    return *a && strcmp(without_prefix(a), without_prefix(b)) == 0;
}

vrk_status vrk_nvml_find(const vrk_nvml *nvml, const char *uuid, vrk_nvml_handle *handle)
{
    if (!VRK_NVML_CALL(nvml, DeviceGetHandleByUUID, uuid, handle)) {
        return VRK_OK;
    }
    /* It may be a MIG instance; and that lookup fails for every GPU if any one is lost. */
    vrk_nvml_device *devices;
    size_t count;
    VRK_TRY(vrk_nvml_list_devices(nvml, &devices, &count));
    vrk_nvml_result result = VRK_NVML_ERROR_NOT_FOUND;
    for (size_t i = 0; i < count && result != VRK_NVML_SUCCESS; i++) {
        if (vrk_is_same_uuid(devices[i].uuid, uuid)) {
            *handle = devices[i].handle;
            result = VRK_NVML_SUCCESS;
        } else if (devices[i].status == VRK_ERROR_DEVICE_FAULT) {
            result = VRK_NVML_ERROR_GPU_IS_LOST;
        }
    }
    free(devices);
    return vrk_nvml_check(nvml, "find the GPU", result);
}

vrk_status vrk_nvml_read_memory(const vrk_nvml *nvml, vrk_nvml_handle handle,
                                vrk_nvml_memory *memory)
{
    vrk_nvml_memory_v2 newer = {.version = VRK_NVML_MEMORY_V2};
    if (!VRK_NVML_CALL(nvml, DeviceGetMemoryInfo_v2, handle, &newer)) {
        *memory = (vrk_nvml_memory){newer.total, newer.free, newer.used};
        return VRK_OK;
    }
    vrk_nvml_memory_v1 older = {0};
    VRK_TRY(vrk_nvml_check(nvml, "read the memory in use",
                           VRK_NVML_CALL(nvml, DeviceGetMemoryInfo, handle, &older)));
    *memory = (vrk_nvml_memory){older.total, older.free, older.used};
    return VRK_OK;
}

/* NVML has no query for it, but documents this error as meaning it. */
bool vrk_nvml_is_integrated(const vrk_nvml *nvml, vrk_nvml_handle handle)
{
    vrk_nvml_memory_v1 unused;
    return VRK_NVML_CALL(nvml, DeviceGetMemoryInfo, handle, &unused) ==
           VRK_NVML_ERROR_NOT_SUPPORTED;
}

vrk_nvml_sensors vrk_nvml_read_sensors(const vrk_nvml *nvml, vrk_nvml_handle handle)
{
#define READ(figure, name, ...) \
    (VRK_NVML_CALL(nvml, name, handle, __VA_ARGS__) ? (double)NAN : (double)(figure))
    vrk_nvml_sensors sensors;
    vrk_nvml_rates rates;
    unsigned value;
    unsigned long long errors;
    sensors.utilization_percent = READ(rates.gpu, DeviceGetUtilizationRates, &rates);
    sensors.temperature_c = READ(value, DeviceGetTemperature, VRK_NVML_TEMPERATURE_GPU, &value);
    sensors.slowdown_c =
        READ(value, DeviceGetTemperatureThreshold, VRK_NVML_TEMPERATURE_THRESHOLD_SLOWDOWN, &value);
    sensors.fan_percent = READ(value, DeviceGetFanSpeed, &value);
    sensors.power_watts = READ(value, DeviceGetPowerUsage, &value) / 1000;
    sensors.power_limit_watts = READ(value, DeviceGetEnforcedPowerLimit, &value) / 1000;
    sensors.ecc_errors =
        READ(errors, DeviceGetTotalEccErrors, VRK_NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
             VRK_NVML_VOLATILE_ECC, &errors);
    return sensors;
}
