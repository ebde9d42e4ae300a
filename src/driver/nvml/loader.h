/* The loaded NVML library, for the files that call it. */
#ifndef VRK_DRIVER_NVML_LOADER_H
#define VRK_DRIVER_NVML_LOADER_H

#include "driver/nvml/nvml.h"

struct vrk_nvml {
#define VRK_DECLARE_FUNCTION(name, ...) vrk_nvml_result (*name)(__VA_ARGS__);
    VRK_NVML_FUNCTIONS(VRK_DECLARE_FUNCTION)
#undef VRK_DECLARE_FUNCTION
    const char *(*ErrorString)(vrk_nvml_result);
    char driver_version[VRK_NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE];
};

/* Any function may be missing from an older or a newer driver. */
#define VRK_NVML_CALL(nvml, name, ...) \
    ((nvml)->name ? (nvml)->name(__VA_ARGS__) : (vrk_nvml_result)VRK_NVML_ERROR_FUNCTION_NOT_FOUND)

/* `action` follows "NVML cannot". */
vrk_status vrk_nvml_check(const vrk_nvml *nvml, const char *action, vrk_nvml_result result);

#endif
