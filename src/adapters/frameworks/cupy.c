/* CuPy's CFunctionAllocator. */
#include "adapters/frameworks/hosts.h"

static VRK_THREAD_LOCAL vrk_status last_status;

vrk_status vrk_cupy_last_status(void)
{
    return last_status;
}

void *vrk_cupy_malloc(void *stream, size_t size, int device)
{
    void *ptr;
    last_status = vrk_host_malloc(&ptr, size, device, stream);
    return ptr;
}

void vrk_cupy_free(void *stream, void *ptr, int device)
{
    (void)stream, (void)device;
    vrk_host_warn_if_failed(vrk_free(ptr), "CuPy's free");
}
