/* Fixed segments, and how much memory is free. */
#include "driver/cuda/scope.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* What the kernel could give a new program, or 0 if it will not say. */
static size_t host_available_bytes(void)
{
    static const char key[] = "MemAvailable:";
    char text[512] = "";
    int file = open("/proc/meminfo", O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        return 0;
    }
    const char *line = read(file, text, sizeof text - 1) > 0 ? strstr(text, key) : NULL;
    close(file);
    return line ? strtoull(line + strlen(key), NULL, 10) * 1024 : 0;
}

static vrk_status ask_free_bytes(vrk_cuda *cuda, int device, size_t *bytes)
{
    size_t total;
    int is_integrated;
    VRK_TRY(VRK_CU(cuda, MemGetInfo, bytes, &total));
    VRK_TRY(
        VRK_CU(cuda, DeviceGetAttribute, &is_integrated, CU_DEVICE_ATTRIBUTE_INTEGRATED, device));
    if (is_integrated) {
        /* There the driver counts the page cache as used, though an allocation would evict it. */
        *bytes = vrk_max(*bytes, vrk_min(host_available_bytes(), total));
    }
    return VRK_OK;
}

static vrk_status cuda_free_bytes(vrk_driver *driver, vrk_context *context, size_t *bytes)
{
    vrk_cuda_scope scope;
    VRK_TRY(vrk_cuda_enter(driver, context, &scope));
    return vrk_cuda_leave(&scope, ask_free_bytes(scope.cuda, context->device, bytes));
}

static vrk_status cuda_allocate(vrk_driver *driver, vrk_context *context, vrk_memory_kind kind,
                                size_t size, uintptr_t *address)
{
    vrk_cuda_scope scope;
    VRK_TRY(vrk_cuda_enter(driver, context, &scope));
    CUdeviceptr on_device = 0;
    void *on_host = NULL;
    vrk_status status;
    if (kind == VRK_MEMORY_PINNED) {
        status = VRK_TAKE(scope.cuda, MemHostAlloc, &on_host, size, CU_MEMHOSTALLOC_PORTABLE);
    } else if (kind == VRK_MEMORY_MANAGED) {
        status = VRK_TAKE(scope.cuda, MemAllocManaged, &on_device, size, CU_MEM_ATTACH_GLOBAL);
    } else {
        status = VRK_TAKE(scope.cuda, MemAlloc, &on_device, size);
    }
    *address = on_host ? (uintptr_t)on_host : (uintptr_t)on_device;
    return vrk_cuda_leave(&scope, status);
}

static void cuda_release(vrk_driver *driver, vrk_context *context, vrk_memory_kind kind,
                         uintptr_t address, size_t size)
{
    vrk_cuda_resource resource =
        kind == VRK_MEMORY_PINNED ? VRK_CUDA_HOST_SEGMENT : VRK_CUDA_SEGMENT;
    vrk_cuda_release(driver, context, resource, address, size);
}

void vrk_cuda_add_memory_ops(vrk_driver_ops *ops)
{
    ops->free_bytes = cuda_free_bytes;
    ops->allocate = cuda_allocate;
    ops->release = cuda_release;
}
