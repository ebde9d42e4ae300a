/* What the entry points for PyTorch, CuPy and NVIDIA's libraries share. */
#ifndef VRK_ADAPTERS_FRAMEWORKS_HOSTS_H
#define VRK_ADAPTERS_FRAMEWORKS_HOSTS_H

#include "api/process.h"

#include <vramkeep/adapters.h>

/* A host enables peer access, and copies between devices, out of our sight. If the library cannot
 * start, the allocation that follows says why. */
static inline void vrk_host_prepare(void)
{
    static atomic_bool is_prepared;
    if (!is_prepared && vrk_open_pages_to_peers() == VRK_OK) {
        is_prepared = true;
    }
}

/* These hosts name a device without always making its context current. */
static inline vrk_status vrk_host_malloc(void **ptr, size_t size, int device, vrk_stream stream)
{
    vrk_host_prepare();
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.device = device;
    *ptr = device >= 0 ? vrk_allocate_cached(&vrk_this_thread, size, stream, &options) : NULL;
    return VRK_LIKELY(*ptr) ? VRK_OK : vrk_malloc_ex(ptr, size, stream, &options);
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
