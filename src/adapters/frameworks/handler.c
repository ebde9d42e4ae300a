/* The memory handler that cuDSS and cuQuantum take. */
#include "adapters/frameworks/hosts.h"

static int result_of(vrk_status status)
{
    return VRK_LIKELY(status == VRK_OK) ? 0 : vrk_to_cuda_error(status);
}

int vrk_handler_malloc(void *context, void **ptr, size_t size, vrk_stream stream)
{
    vrk_host_prepare();
    return result_of(context ? vrk_malloc_ex(ptr, size, stream, context)
                             : vrk_malloc(ptr, size, stream));
}

int vrk_handler_free(void *context, void *ptr, size_t size, vrk_stream stream)
{
    (void)context, (void)size;
    return result_of(vrk_free_on_stream(ptr, stream));
}
