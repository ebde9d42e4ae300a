/* Opening the CUDA driver, describing its devices, and reading its errors. */
#include "base/text.h"
#include "driver/cuda/scope.h"

#include <stdlib.h>

static bool is_sticky(CUresult result)
{
    /* Numbers, because older headers lack names for several. */
    static const int sticky[] = {214, 226, 700, 702, 710, 714, 715,
                                 716, 717, 718, 719, 721, 810, 911};
    for (size_t i = 0; i < VRK_COUNT(sticky); i++) {
        if ((int)result == sticky[i]) {
            return true;
        }
    }
    return false;
}

static vrk_status status_of(CUresult result)
{
    if (result >= CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED &&
        result <= CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD) {
        return VRK_ERROR_CAPTURE;
    }
    switch (result) {
    case CUDA_ERROR_DEINITIALIZED:
        return VRK_ERROR_SHUTTING_DOWN;
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
        return VRK_ERROR_CONTEXT_LOST;
    case CUDA_ERROR_NOT_SUPPORTED:
        return VRK_ERROR_NOT_SUPPORTED;
    default:
        return VRK_ERROR_DRIVER;
    }
}

vrk_status vrk_cuda_fail(vrk_cuda *cuda, const char *call, CUresult result)
{
    const char *name = vrk_cuda_error_name(&cuda->cu, result);
    if (is_sticky(result)) {
        atomic_store(&cuda->driver.fault_code, (int)result);
        return vrk_fail(VRK_ERROR_DEVICE_FAULT,
                        "earlier work on the GPU failed with %s (%d), which %s has now reported; "
                        "only a new process can use the device again",
                        name, result, call);
    }
    return vrk_fail(status_of(result), "%s failed with %s (%d)", call, name, result);
}

/* A CUdevice is its ordinal. None of these calls makes a context. */
static vrk_status cuda_describe(vrk_driver *driver, int device, vrk_device_facts *facts)
{
    vrk_cuda *cuda = vrk_cuda_of(driver);
    CUuuid uuid;
    int is_integrated;
    VRK_NO_CANCEL;
    *facts = (vrk_device_facts){.uuid = "GPU"};
    VRK_TRY(VRK_CU(cuda, DeviceGetName, facts->name, sizeof facts->name - 1, device));
    VRK_TRY(VRK_CU(cuda, DeviceTotalMem, &facts->total_bytes, device));
    VRK_TRY(VRK_CU(cuda, DeviceGetUuid, &uuid, device));
    VRK_TRY(
        VRK_CU(cuda, DeviceGetAttribute, &is_integrated, CU_DEVICE_ATTRIBUTE_INTEGRATED, device));
    facts->is_integrated = is_integrated;
    for (size_t i = 0; i < sizeof uuid.bytes; i++) {
        bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        vrk_append(facts->uuid, sizeof facts->uuid, "%s%02x", starts_group ? "-" : "",
                   (unsigned char)uuid.bytes[i]);
    }
    return VRK_OK;
}

static vrk_status cuda_can_reach(vrk_driver *driver, int device, int peer, bool *is_possible)
{
    int answer = 0;
    VRK_TRY(VRK_CU(vrk_cuda_of(driver), DeviceCanAccessPeer, &answer, peer, device));
    *is_possible = answer;
    return VRK_OK;
}

static vrk_status cuda_enable_peer(vrk_driver *driver, int device, int peer)
{
    vrk_cuda *cuda = vrk_cuda_of(driver);
    bool is_possible;
    VRK_NO_CANCEL;
    VRK_TRY(cuda_can_reach(driver, device, peer, &is_possible));
    if (!is_possible) {
        return vrk_fail(VRK_ERROR_NOT_SUPPORTED, "device %d has no path to the memory of device %d",
                        peer, device);
    }
    vrk_context *owner;
    vrk_context *visitor;
    vrk_cuda_scope scope;
    VRK_TRY(vrk_cuda_default_context(cuda, device, &owner));
    VRK_TRY(vrk_cuda_default_context(cuda, peer, &visitor));
    VRK_TRY(vrk_cuda_enter(driver, visitor, &scope));
    const vrk_cuda_context *own = vrk_cuda_context_of(owner);
    CUresult result =
        cuda->cu.CtxEnablePeerAccess(own->primary ? own->primary->handle : own->handle, 0);
    if (result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) {
        result = CUDA_SUCCESS;
    }
    return vrk_cuda_leave(&scope, vrk_cuda_check(cuda, "cuCtxEnablePeerAccess", result));
}

static void cuda_close(vrk_driver *driver)
{
    vrk_cuda *cuda = vrk_cuda_of(driver);
    for (int device = 0; device < driver->device_count; device++) {
        vrk_cuda_retry_releases(driver, device);
    }
    for (int device = 0; device < driver->device_count; device++) {
        if (cuda->has_retained[device]) {
            vrk_cuda_release(driver, NULL, VRK_CUDA_PRIMARY_RETAIN, (uint64_t)device, 0);
        }
    }
    vrk_cuda_drop_deferred(cuda);
    for (vrk_cuda_context *context = cuda->newest_context, *older; context; context = older) {
        older = context->older;
        free(context);
    }
    free(cuda);
}

vrk_status vrk_cuda_open(const vrk_warner *warner, vrk_driver **driver)
{
    vrk_cuda_library cu;
    VRK_TRY(vrk_cuda_load(&cu));
    vrk_cuda *cuda = calloc(1, sizeof *cuda);
    if (!cuda) {
        return vrk_fail_host_memory();
    }
    cuda->cu = cu;
    cuda->warner = warner;
    cuda->driver.device_count = (int)vrk_min((size_t)cu.device_count, VRK_MAX_DEVICES);
    cuda->contexts_mutex = (vrk_mutex)VRK_MUTEX(VRK_RANK_DRIVER_CONTEXTS);
    cuda->deferred_mutex = (vrk_mutex)VRK_MUTEX(VRK_RANK_DRIVER_RELEASES);
    vrk_list_init(&cuda->deferred);

    vrk_driver_ops *ops = &cuda->driver.ops;
    *ops = (vrk_driver_ops){.describe = cuda_describe,
                            .can_reach = cuda_can_reach,
                            .enable_peer = cuda_enable_peer,
                            .retry_releases = vrk_cuda_retry_releases,
                            .known_primary = vrk_cuda_known_primary,
                            .forget = vrk_cuda_forget,
                            .close = cuda_close};
    vrk_cuda_add_memory_ops(ops);
    vrk_cuda_add_page_ops(&cuda->driver.ops);
    vrk_cuda_add_stream_ops(ops);
    vrk_cuda_add_event_ops(ops);
    vrk_cuda_add_capture_ops(ops);
    vrk_cuda_add_content_ops(ops);
    *driver = &cuda->driver;
    return VRK_OK;
}
