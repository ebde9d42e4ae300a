/* What the entry points for PyTorch and CuPy share. */
#ifndef VRK_ADAPTERS_FRAMEWORKS_HOSTS_H
#define VRK_ADAPTERS_FRAMEWORKS_HOSTS_H

#include "api/process.h"

#include <vramkeep/adapters.h>

/* These hosts name a device without always making its context current. */
static inline vrk_status vrk_host_malloc(void **ptr, size_t size, int device, vrk_stream stream)
{
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.device = device;
    return vrk_malloc_ex(ptr, size, stream, &options);
}

/* For an entry point that has no way to return a status. */
static inline void vrk_host_warn_if_failed(vrk_status status, const char *call)
{
    if (status != VRK_OK) {
        vrk_warn(&vrk_process_warner, "%s failed: %s", call, vrk_last_error());
    }
}

/* Throws torch.OutOfMemoryError or RuntimeError. It returns if PyTorch is not loaded. */
void vrk_throw_into_torch(bool is_out_of_memory, const char *message);

#endif
