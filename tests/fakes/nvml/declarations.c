/* This compiles only if our declarations of NVML agree with NVIDIA's. */
#include "driver/nvml/abi.h"

#include <nvml.h>
#include <stddef.h>

#define SAME_CONSTANT(name, value) _Static_assert(NVML_##name == (value), #name);
VRK_NVML_CONSTANTS(SAME_CONSTANT)
_Static_assert(VRK_NVML_MEMORY_V2 == nvmlMemory_v2, "the version of the memory struct");

#define SAME_SIZE(ours, theirs) _Static_assert(sizeof(ours) == sizeof(theirs), #ours)
#define SAME_FIELD(ours, our_field, theirs, their_field)                                  \
    _Static_assert(offsetof(ours, our_field) == offsetof(theirs, their_field) &&          \
                       __builtin_types_compatible_p(__typeof__((ours){0}.our_field),      \
                                                    __typeof__((theirs){0}.their_field)), \
                   #ours "." #our_field)

SAME_SIZE(vrk_nvml_memory_v1, nvmlMemory_t);
SAME_FIELD(vrk_nvml_memory_v1, total, nvmlMemory_t, total);
SAME_FIELD(vrk_nvml_memory_v1, free, nvmlMemory_t, free);
SAME_FIELD(vrk_nvml_memory_v1, used, nvmlMemory_t, used);
SAME_SIZE(vrk_nvml_memory_v2, nvmlMemory_v2_t);
SAME_FIELD(vrk_nvml_memory_v2, version, nvmlMemory_v2_t, version);
SAME_FIELD(vrk_nvml_memory_v2, total, nvmlMemory_v2_t, total);
SAME_FIELD(vrk_nvml_memory_v2, free, nvmlMemory_v2_t, free);
SAME_FIELD(vrk_nvml_memory_v2, used, nvmlMemory_v2_t, used);
SAME_SIZE(vrk_nvml_rates, nvmlUtilization_t);
SAME_FIELD(vrk_nvml_rates, gpu, nvmlUtilization_t, gpu);
SAME_SIZE(vrk_nvml_entry, nvmlProcessInfo_v2_t);
SAME_FIELD(vrk_nvml_entry, pid, nvmlProcessInfo_v2_t, pid);
SAME_FIELD(vrk_nvml_entry, bytes, nvmlProcessInfo_v2_t, usedGpuMemory);
SAME_SIZE(vrk_nvml_load, nvmlProcessUtilizationSample_t);
SAME_FIELD(vrk_nvml_load, pid, nvmlProcessUtilizationSample_t, pid);
SAME_FIELD(vrk_nvml_load, cores, nvmlProcessUtilizationSample_t, smUtil);

/* With the structs shown to be alike, theirs can stand in for ours in the prototypes. */
#define vrk_nvml_memory_v1 nvmlMemory_t
#define vrk_nvml_memory_v2 nvmlMemory_v2_t
#define vrk_nvml_rates nvmlUtilization_t
#define vrk_nvml_entry nvmlProcessInfo_v2_t
#define vrk_nvml_load nvmlProcessUtilizationSample_t
#define SAME_PROTOTYPE(name, ...)                                                           \
    _Static_assert(                                                                         \
        __builtin_types_compatible_p(__typeof__(nvml##name), vrk_nvml_result(__VA_ARGS__)), \
        #name);
VRK_NVML_FUNCTIONS(SAME_PROTOTYPE)
