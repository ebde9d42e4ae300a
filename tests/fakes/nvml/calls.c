/* NVML's functions, under the prototypes of NVIDIA's header. */
#include "machine.h"

#include <nvml.h>
#include <stdio.h>
#include <string.h>

enum {
    MIG_PLACES = 7
};

static machine here;
static int references;

#define TRY(call)                    \
    do {                             \
        nvmlReturn_t tried = (call); \
        if (tried != NVML_SUCCESS) { \
            return tried;            \
        }                            \
    } while (0)

static nvmlReturn_t planned(long long result)
{
    return result == ABSENT ? NVML_SUCCESS : (nvmlReturn_t)result;
}

static nvmlReturn_t check_started(void)
{
    return references > 0 ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED;
}

static nvmlReturn_t check(const record *device)
{
    TRY(check_started());
    return device ? planned(device->error) : NVML_ERROR_INVALID_ARGUMENT;
}

static bool is_a(const record *item, record_kind kind)
{
    return item < here.records + here.count && item->kind == kind;
}

/* The Nth record of a kind from `from` on, stopping at one of a higher rank. */
static record *nth(record *from, record_kind kind, unsigned n)
{
    for (record *item = from; item < here.records + here.count; item++) {
        if (item->kind == kind && n-- == 0) {
            return item;
        }
        if (item->kind != DRIVER && item->kind < kind) {
            break;
        }
    }
    return NULL;
}

static nvmlReturn_t give_text(const char *text, char *buffer, unsigned length)
{
    return snprintf(buffer, length, "%s", text) < (int)length ? NVML_SUCCESS
                                                              : NVML_ERROR_INSUFFICIENT_SIZE;
}

static nvmlReturn_t give(const record *device, long long figure, unsigned scale, unsigned *value)
{
    TRY(check(device));
    if (figure == ABSENT) {
        return NVML_ERROR_NOT_SUPPORTED;
    }
    *value = (unsigned)figure * scale;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlInit_v2(void)
{
    read_machine(&here);
    const record *driver = nth(here.records, DRIVER, 0);
    TRY(planned(driver ? driver->init : ABSENT));
    references++;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown(void)
{
    TRY(check_started());
    references--;
    return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t result)
{
    switch (result) {
    case NVML_ERROR_NOT_SUPPORTED:
        return "Not Supported";
    case NVML_ERROR_NO_PERMISSION:
        return "Insufficient Permissions";
    case NVML_ERROR_NOT_FOUND:
        return "Not Found";
    case NVML_ERROR_DRIVER_NOT_LOADED:
        return "Driver Not Loaded";
    case NVML_ERROR_GPU_IS_LOST:
        return "GPU is lost";
    case NVML_ERROR_LIB_RM_VERSION_MISMATCH:
        return "Driver/library version mismatch";
    default:
        return "Unknown Error";
    }
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned length)
{
    TRY(check_started());
    return give_text("fake", version, length);
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *deviceCount)
{
    TRY(check_started());
    read_machine(&here);
    *deviceCount = 0;
    while (nth(here.records, GPU, *deviceCount)) {
        ++*deviceCount;
    }
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device)
{
    TRY(check_started());
    *device = nth(here.records, GPU, index);
    return *device ? planned((*device)->handle) : NVML_ERROR_INVALID_ARGUMENT;
}

/* As the real one may, it stumbles over a lost GPU on its way to another. */
nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device)
{
    TRY(check_started());
    for (record *item = here.records; item < here.records + here.count; item++) {
        TRY(planned(item->handle));
        if (strcmp(item->uuid, uuid) == 0) {
            *device = item;
            return NVML_SUCCESS;
        }
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length)
{
    TRY(check(device));
    return give_text(device->name, name, length);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length)
{
    TRY(check(device));
    return give_text(device->uuid, uuid, length);
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *currentMode, unsigned *pendingMode)
{
    TRY(check(device));
    *currentMode = *pendingMode = NVML_DEVICE_MIG_ENABLE;
    return device->kind == GPU && nth(device + 1, MIG, 0) ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count)
{
    return give(device, MIG_PLACES, 1, count);
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index,
                                                 nvmlDevice_t *migDevice)
{
    TRY(check(device));
    *migDevice = nth(device + 1, MIG, index);
    return *migDevice ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
    TRY(check(device));
    if (device->total == ABSENT) {
        return NVML_ERROR_NOT_SUPPORTED;
    }
    long long used = 0;
    for (const record *process = device + 1; is_a(process, PROCESS); process++) {
        used += process->bytes == ABSENT ? 0 : process->bytes;
    }
    used = device->used == ABSENT ? used : device->used;
    used += device->reserved == ABSENT ? 0 : device->reserved;
    memory->total = (unsigned long long)device->total;
    memory->used = (unsigned long long)used;
    memory->free = memory->total - memory->used;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
    const record *driver = nth(here.records, DRIVER, 0);
    if (driver && driver->old > 0) {
        return NVML_ERROR_FUNCTION_NOT_FOUND;
    }
    if (memory->version != nvmlMemory_v2) {
        return NVML_ERROR_INVALID_ARGUMENT;
    }
    nvmlMemory_t older;
    TRY(nvmlDeviceGetMemoryInfo(device, &older));
    memory->total = older.total;
    memory->free = older.free;
    memory->reserved = device->reserved == ABSENT ? 0 : (unsigned long long)device->reserved;
    memory->used = older.used - memory->reserved;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *utilization)
{
    utilization->memory = 1;
    return give(device, device->util, 1, &utilization->gpu);
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensorType,
                                      unsigned *temp)
{
    return give(device, sensorType == NVML_TEMPERATURE_GPU ? device->temp : ABSENT, 1, temp);
}

nvmlReturn_t nvmlDeviceGetTemperatureThreshold(nvmlDevice_t device,
                                               nvmlTemperatureThresholds_t thresholdType,
                                               unsigned *temp)
{
    bool is_slowdown = thresholdType == NVML_TEMPERATURE_THRESHOLD_SLOWDOWN;
    return give(device, is_slowdown ? device->slowdown : ABSENT, 1, temp);
}

nvmlReturn_t nvmlDeviceGetFanSpeed(nvmlDevice_t device, unsigned *speed)
{
    return give(device, device->fan, 1, speed);
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *power)
{
    return give(device, device->power, 1000, power);
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned *limit)
{
    return give(device, device->limit, 1000, limit);
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t errorType,
                                         nvmlEccCounterType_t counterType,
                                         unsigned long long *eccCounts)
{
    bool is_kept =
        errorType == NVML_MEMORY_ERROR_TYPE_UNCORRECTED && counterType == NVML_VOLATILE_ECC;
    unsigned errors;
    TRY(give(device, is_kept ? device->ecc : ABSENT, 1, &errors));
    *eccCounts = errors;
    return NVML_SUCCESS;
}

static nvmlReturn_t list(const record *device, bool graphics, bool mps, unsigned *count,
                         nvmlProcessInfo_v2_t *infos)
{
    TRY(check(device));
    TRY(planned(device->list));
    unsigned capacity = *count;
    *count = 0;
    for (const record *process = device + 1; is_a(process, PROCESS); process++) {
        if ((process->graphics > 0) == graphics && (process->mps > 0) == mps &&
            ++*count <= capacity) {
            infos[*count - 1] = (nvmlProcessInfo_v2_t){
                (unsigned)process->pid, (unsigned long long)process->bytes, ~0U, ~0U};
        }
    }
    return *count > capacity ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v2(nvmlDevice_t device, unsigned *infoCount,
                                                     nvmlProcessInfo_v2_t *infos)
{
    return list(device, false, false, infoCount, infos);
}

nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v2(nvmlDevice_t device, unsigned *infoCount,
                                                      nvmlProcessInfo_v2_t *infos)
{
    return list(device, true, false, infoCount, infos);
}

nvmlReturn_t nvmlDeviceGetMPSComputeRunningProcesses_v2(nvmlDevice_t device, unsigned *infoCount,
                                                        nvmlProcessInfo_v2_t *infos)
{
    return list(device, false, true, infoCount, infos);
}

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device,
                                             nvmlProcessUtilizationSample_t *utilization,
                                             unsigned *processSamplesCount,
                                             unsigned long long lastSeenTimeStamp)
{
    unsigned whole;
    TRY(give(device, device->util, 1, &whole));
    unsigned count = 0;
    for (const record *process = device + 1; is_a(process, PROCESS); process++) {
        if (process->util > 0 && ++count <= *processSamplesCount) {
            utilization[count - 1] =
                (nvmlProcessUtilizationSample_t){.pid = (unsigned)process->pid,
                                                 .timeStamp = lastSeenTimeStamp + 1,
                                                 .smUtil = (unsigned)process->util};
        }
    }
    bool fits = count <= *processSamplesCount;
    *processSamplesCount = count;
    return !fits ? NVML_ERROR_INSUFFICIENT_SIZE : count ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}
