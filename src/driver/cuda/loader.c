#include "driver/cuda/loader.h"

#include "base/cancel.h"
#include "base/text.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum {
    OLDEST_DRIVER = 12000
};

#define SIM_HINT "To run with no GPU, set VRAMKEEP_ALLOC_CONF=driver:sim"

static bool find_export(void *library, const char *name, void *function)
{
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

vrk_status vrk_cuda_find(const vrk_cuda_library *cu, const char *name, int version, void *function)
{
    void *address = NULL;
    CUdriverProcAddressQueryResult found;
    /* An unknown name is "success" with no address. */
    if (cu->GetProcAddress(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, &found) !=
            CUDA_SUCCESS ||
        !address) {
        return vrk_fail(VRK_ERROR_DRIVER, "the CUDA driver does not provide %s", name);
    }
    memcpy(function, &address, sizeof address);
    return VRK_OK;
}

const char *vrk_cuda_error_name(const vrk_cuda_library *cu, CUresult result)
{
    const char *name = NULL;
    return cu->GetErrorName(result, &name) == CUDA_SUCCESS && name ? name : "an unknown error";
}

static vrk_status fail_for_no_device(void)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible) {
        return vrk_fail(
            VRK_ERROR_NO_DEVICE,
            "the CUDA driver found no GPU, and CUDA_VISIBLE_DEVICES is \"%s\". " SIM_HINT,
            vrk_show(visible, strlen(visible)).text);
    }
    return vrk_fail(VRK_ERROR_NO_DEVICE, "the CUDA driver found no GPU. " SIM_HINT);
}

static vrk_status fail_to_start(const char *call, CUresult result)
{
    switch (result) {
    case CUDA_ERROR_NO_DEVICE:
        return fail_for_no_device();
    case CUDA_ERROR_STUB_LIBRARY:
        return vrk_fail(VRK_ERROR_NO_DRIVER,
                        "no CUDA driver: libcuda.so.1 is the toolkit's stub, so take its folder "
                        "out of LD_LIBRARY_PATH. " SIM_HINT);
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
    case CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE:
        return vrk_fail(VRK_ERROR_NO_DRIVER,
                        "no usable CUDA driver: libcuda.so.1 does not match the kernel's driver "
                        "(error %d); reboot after a driver update",
                        result);
    case CUDA_ERROR_DEINITIALIZED:
        return vrk_fail(VRK_ERROR_SHUTTING_DOWN, "the CUDA driver is shutting down");
    case CUDA_ERROR_NOT_INITIALIZED:
        return vrk_fail(VRK_ERROR_FORKED,
                        "the CUDA driver cannot start: this happens in a process forked from one "
                        "that had used CUDA");
    default:
        return vrk_fail(VRK_ERROR_DRIVER, "the CUDA driver did not start: %s gave error %d", call,
                        result);
    }
}

static vrk_status open_library(vrk_cuda_library *cu)
{
    /* Never closed: the driver's threads and exit handlers outlive any moment we could choose. */
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        return vrk_fail(VRK_ERROR_NO_DRIVER, "no CUDA driver is installed (%s). " SIM_HINT,
                        dlerror());
    }
    PFN_cuDriverGetVersion_v2020 get_version;
    if (!find_export(library, "cuDriverGetVersion", &get_version)) {
        return vrk_fail(VRK_ERROR_NO_DRIVER, "no CUDA driver: libcuda.so.1 is something else");
    }
    CUresult result = get_version(&cu->version);
    if (result != CUDA_SUCCESS) {
        return fail_to_start("cuDriverGetVersion", result);
    }
    if (cu->version < OLDEST_DRIVER ||
        !find_export(library, "cuGetProcAddress_v2", &cu->GetProcAddress)) {
        return vrk_fail(VRK_ERROR_DRIVER_TOO_OLD,
                        "the CUDA driver is too old: it supports CUDA %d.%d, and vramkeep needs "
                        "12.0 (driver 525) or later",
                        cu->version / 1000, cu->version % 1000 / 10);
    }
    return VRK_OK;
}

vrk_status vrk_cuda_load(vrk_cuda_library *cu)
{
#define REQUIRED(name, version) {"cu" #name, version, offsetof(vrk_cuda_library, name)},
#define OPTIONAL(name, version) \
    {"cu" #name, version, offsetof(vrk_cuda_library, name##_v##version)},
    static const struct {
        const char *name;
        int version;
        size_t offset;
    } calls[] = {VRK_CUDA_CALLS(REQUIRED)}, optional[] = {VRK_CUDA_OPTIONAL_CALLS(OPTIONAL)};
    VRK_NO_CANCEL;
    *cu = (vrk_cuda_library){0};
    VRK_TRY(open_library(cu));
    for (size_t i = 0; i < VRK_COUNT(calls); i++) {
        VRK_TRY(vrk_cuda_find(cu, calls[i].name, calls[i].version, (char *)cu + calls[i].offset));
    }
    for (size_t i = 0; i < VRK_COUNT(optional); i++) {
        if (cu->version >= optional[i].version) {
            vrk_cuda_find(cu, optional[i].name, optional[i].version,
                          (char *)cu + optional[i].offset);
        }
    }
    CUresult result = cu->Init(0);
    if (result != CUDA_SUCCESS) {
        return fail_to_start("cuInit", result);
    }
    result = cu->DeviceGetCount(&cu->device_count);
    if (result != CUDA_SUCCESS) {
        return fail_to_start("cuDeviceGetCount", result);
    }
    return cu->device_count > 0 ? VRK_OK : fail_for_no_device();
}
