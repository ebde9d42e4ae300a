/* The part of NVML's binary interface that we call. The CUDA toolkit may come without nvml.h, so
 * it is declared here, and a test holds each declaration against NVIDIA's header. */
#ifndef VRK_DRIVER_NVML_ABI_H
#define VRK_DRIVER_NVML_ABI_H

/* Each is NVIDIA's NVML_name. */
#define VRK_NVML_CONSTANTS(X)            \
    X(SUCCESS, 0)                        \
    X(ERROR_NOT_SUPPORTED, 3)            \
    X(ERROR_NO_PERMISSION, 4)            \
    X(ERROR_NOT_FOUND, 6)                \
    X(ERROR_INSUFFICIENT_SIZE, 7)        \
    X(ERROR_FUNCTION_NOT_FOUND, 13)      \
    X(ERROR_GPU_IS_LOST, 15)             \
    X(ERROR_MEMORY, 20)                  \
    X(ERROR_UNKNOWN, 999)                \
    X(TEMPERATURE_GPU, 0)                \
    X(TEMPERATURE_THRESHOLD_SLOWDOWN, 1) \
    X(MEMORY_ERROR_TYPE_UNCORRECTED, 1)  \
    X(VOLATILE_ECC, 0)                   \
    X(DEVICE_MIG_ENABLE, 1)              \
    X(DEVICE_NAME_V2_BUFFER_SIZE, 96)    \
    X(DEVICE_UUID_V2_BUFFER_SIZE, 96)    \
    X(SYSTEM_DRIVER_VERSION_BUFFER_SIZE, 80)

enum {
#define VRK_ENUMERATE(name, value) VRK_NVML_##name = (value),
    VRK_NVML_CONSTANTS(VRK_ENUMERATE)
#undef VRK_ENUMERATE
};

typedef unsigned vrk_nvml_result;
typedef struct nvmlDevice_st *vrk_nvml_handle;

typedef struct vrk_nvml_memory_v1 {
    unsigned long long total, free, used;
} vrk_nvml_memory_v1;

typedef struct vrk_nvml_memory_v2 {
    unsigned version;
    unsigned long long total, reserved, free, used;
} vrk_nvml_memory_v2;

#define VRK_NVML_MEMORY_V2 ((unsigned)sizeof(vrk_nvml_memory_v2) | 2U << 24)

typedef struct vrk_nvml_rates {
    unsigned gpu, memory;
} vrk_nvml_rates;

typedef struct vrk_nvml_entry {
    unsigned pid;
    unsigned long long bytes; /* all ones if the driver cannot tell */
    unsigned gpu_instance, compute_instance;
} vrk_nvml_entry;

typedef struct vrk_nvml_load {
    unsigned pid;
    unsigned long long time_us;
    unsigned cores, memory, encoder, decoder;
} vrk_nvml_load;

/* Each is NVIDIA's nvmlName, with its parameters. The lists of processes are the _v2 ones, since
 * some drivers changed or dropped _v3. */
#define VRK_NVML_FUNCTIONS(X)                                                                \
    X(Init_v2, void)                                                                         \
    X(Shutdown, void)                                                                        \
    X(SystemGetDriverVersion, char *, unsigned)                                              \
    X(DeviceGetCount_v2, unsigned *)                                                         \
    X(DeviceGetHandleByIndex_v2, unsigned, vrk_nvml_handle *)                                \
    X(DeviceGetHandleByUUID, const char *, vrk_nvml_handle *)                                \
    X(DeviceGetName, vrk_nvml_handle, char *, unsigned)                                      \
    X(DeviceGetUUID, vrk_nvml_handle, char *, unsigned)                                      \
    X(DeviceGetMigMode, vrk_nvml_handle, unsigned *, unsigned *)                             \
    X(DeviceGetMaxMigDeviceCount, vrk_nvml_handle, unsigned *)                               \
    X(DeviceGetMigDeviceHandleByIndex, vrk_nvml_handle, unsigned, vrk_nvml_handle *)         \
    X(DeviceGetMemoryInfo, vrk_nvml_handle, vrk_nvml_memory_v1 *)                            \
    X(DeviceGetMemoryInfo_v2, vrk_nvml_handle, vrk_nvml_memory_v2 *)                         \
    X(DeviceGetUtilizationRates, vrk_nvml_handle, vrk_nvml_rates *)                          \
    X(DeviceGetTemperature, vrk_nvml_handle, unsigned, unsigned *)                           \
    X(DeviceGetTemperatureThreshold, vrk_nvml_handle, unsigned, unsigned *)                  \
    X(DeviceGetFanSpeed, vrk_nvml_handle, unsigned *)                                        \
    X(DeviceGetPowerUsage, vrk_nvml_handle, unsigned *)                                      \
    X(DeviceGetEnforcedPowerLimit, vrk_nvml_handle, unsigned *)                              \
    X(DeviceGetTotalEccErrors, vrk_nvml_handle, unsigned, unsigned, unsigned long long *)    \
    X(DeviceGetComputeRunningProcesses_v2, vrk_nvml_handle, unsigned *, vrk_nvml_entry *)    \
    X(DeviceGetGraphicsRunningProcesses_v2, vrk_nvml_handle, unsigned *, vrk_nvml_entry *)   \
    X(DeviceGetMPSComputeRunningProcesses_v2, vrk_nvml_handle, unsigned *, vrk_nvml_entry *) \
    X(DeviceGetProcessUtilization, vrk_nvml_handle, vrk_nvml_load *, unsigned *, unsigned long long)

#endif
