/* Gives things back to the driver. What it refuses is kept, in order, to be tried again, so that
 * no caller has to undo half a release. */
#include "driver/cuda/scope.h"

#include <stdlib.h>

typedef struct deferred_release {
    vrk_context *context;
    vrk_cuda_resource kind;
    uint64_t value;
    size_t size;
    vrk_list link;
    struct deferred_release *next_done;
} deferred_release;

static vrk_status call_driver(vrk_cuda *cuda, const deferred_release *item)
{
    void *pointer = (void *)(uintptr_t)item->value;
    switch (item->kind) {
    case VRK_CUDA_SEGMENT:
        return VRK_CU(cuda, MemFree, item->value);
    case VRK_CUDA_HOST_SEGMENT:
        return VRK_CU(cuda, MemFreeHost, pointer);
    case VRK_CUDA_EVENT:
        return VRK_CU(cuda, EventDestroy, pointer);
    case VRK_CUDA_BUSY_STREAM:
        VRK_TRY(VRK_CU(cuda, StreamSynchronize, pointer));
        return VRK_CU(cuda, StreamDestroy, pointer);
    case VRK_CUDA_STREAM:
        return VRK_CU(cuda, StreamDestroy, pointer);
    case VRK_CUDA_USER_OBJECT:
        return VRK_CU(cuda, UserObjectRelease, pointer, 1);
    case VRK_CUDA_MAPPING:
        return VRK_CU(cuda, MemUnmap, item->value, item->size);
    case VRK_CUDA_HANDLE:
        return VRK_CU(cuda, MemRelease, item->value);
    case VRK_CUDA_RANGE:
        return VRK_CU(cuda, MemAddressFree, item->value, item->size);
    case VRK_CUDA_PRIMARY_RETAIN:
        return VRK_CU(cuda, DevicePrimaryCtxRelease, (CUdevice)item->value);
    }
    return VRK_OK;
}

static vrk_status give_back(vrk_cuda *cuda, const deferred_release *item)
{
    vrk_cuda_scope scope;
    VRK_NO_CANCEL;
    vrk_status status = VRK_ERROR_CONTEXT_LOST;
    if (item->context) {
        status = vrk_cuda_enter(&cuda->driver, item->context, &scope);
    }
    if (status == VRK_OK) {
        status = vrk_cuda_leave(&scope, call_driver(cuda, item));
    } else if (status == VRK_ERROR_CONTEXT_LOST) {
        status = item->kind >= VRK_CUDA_MAPPING ? call_driver(cuda, item) : VRK_OK;
    }
    /* At exit the driver takes everything back itself. */
    return status == VRK_ERROR_SHUTTING_DOWN ? VRK_OK : status;
}

static bool has_mapping_within(const vrk_cuda *cuda, uintptr_t address, size_t size)
{
    VRK_LIST_EACH (deferred_release, item, &cuda->deferred, link) {
        if (item->kind == VRK_CUDA_MAPPING && item->value < address + size &&
            address < item->value + item->size) {
            return true;
        }
    }
    return false;
}

bool vrk_cuda_has_deferred_unmap(vrk_cuda *cuda, uintptr_t address, size_t size)
{
    vrk_mutex_lock(&cuda->deferred_mutex);
    bool has_unmap = has_mapping_within(cuda, address, size);
    vrk_mutex_unlock(&cuda->deferred_mutex);
    return has_unmap;
}

void vrk_cuda_defer_release(vrk_driver *driver, vrk_context *context, vrk_cuda_resource kind,
                            uint64_t value, size_t size)
{
    vrk_cuda *cuda = vrk_cuda_of(driver);
    deferred_release *kept = malloc(sizeof *kept);
    if (kept) {
        *kept = (deferred_release){.context = context, .kind = kind, .value = value, .size = size};
        vrk_mutex_lock(&cuda->deferred_mutex);
        vrk_list_append(&cuda->deferred, &kept->link);
        vrk_mutex_unlock(&cuda->deferred_mutex);
    }
}

void vrk_cuda_release(vrk_driver *driver, vrk_context *context, vrk_cuda_resource kind,
                      uint64_t value, size_t size)
{
    vrk_cuda *cuda = vrk_cuda_of(driver);
    deferred_release item = {.context = context, .kind = kind, .value = value, .size = size};
    if ((kind == VRK_CUDA_RANGE && vrk_cuda_has_deferred_unmap(cuda, value, size)) ||
        give_back(cuda, &item) != VRK_OK) {
        vrk_cuda_defer_release(driver, context, kind, value, size);
    }
}

static bool must_wait(const vrk_cuda *cuda, const deferred_release *item, int unmap_device)
{
    if (item->kind == VRK_CUDA_MAPPING || item->kind == VRK_CUDA_HANDLE) {
        return item->context->device != unmap_device;
    }
    return item->kind == VRK_CUDA_RANGE && has_mapping_within(cuda, item->value, item->size);
}

vrk_status vrk_cuda_retry_releases(vrk_driver *driver, int unmap_device)
{
    vrk_cuda *cuda = vrk_cuda_of(driver);
    vrk_status failure = VRK_OK;
    deferred_release *done = NULL;
    vrk_mutex_lock(&cuda->deferred_mutex);
    VRK_LIST_EACH (deferred_release, item, &cuda->deferred, link) {
        if (must_wait(cuda, item, unmap_device)) {
            continue;
        }
        vrk_status status = give_back(cuda, item);
        if (status == VRK_OK) {
            vrk_list_remove(&item->link);
            item->next_done = done;
            done = item;
        } else {
            failure = status;
        }
    }
    vrk_mutex_unlock(&cuda->deferred_mutex);
    for (deferred_release *next; done; done = next) {
        next = done->next_done;
        free(done);
    }
    return failure;
}

void vrk_cuda_drop_deferred(vrk_cuda *cuda)
{
    VRK_LIST_EACH (deferred_release, item, &cuda->deferred, link) {
        vrk_list_remove(&item->link);
        free(item);
    }
}
