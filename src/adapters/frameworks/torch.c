/* PyTorch's pluggable allocator, and the segments under a MemPool. */
#include "adapters/frameworks/hosts.h"
#include "base/text.h"

/* Libraries that search for a batch size know the error by these words. */
VRK_COLD static void throw_failure(vrk_status status)
{
    bool is_out_of_memory = status == VRK_ERROR_OUT_OF_MEMORY;
    char message[VRK_MESSAGE_MAX] = "";
    vrk_append(message, sizeof message, "%svramkeep: %s",
               is_out_of_memory ? "CUDA out of memory. " : "", vrk_last_error());
    vrk_throw_into_torch(is_out_of_memory, message);
}

void *vrk_torch_malloc(size_t size, int device, vrk_stream stream)
{
    void *ptr;
    vrk_status status = vrk_host_malloc(&ptr, size, device, stream);
    if (status != VRK_OK) {
        throw_failure(status);
    }
    return ptr;
}

void vrk_torch_free(void *ptr, size_t size, int device, vrk_stream stream)
{
    (void)size, (void)device, (void)stream;
    vrk_host_warn_if_failed(vrk_free(ptr), "PyTorch's free");
}

void vrk_torch_record_stream(void *ptr, vrk_stream stream)
{
    /* A tensor may stand on memory from elsewhere, which PyTorch's own allocator passes over. */
    if (vrk_owns(ptr) && vrk_record_stream(ptr, stream) != VRK_OK) {
        vrk_throw_into_torch(false, vrk_last_error());
    }
}

void vrk_torch_empty_cache(void)
{
    vrk_host_warn_if_failed(vrk_empty_cache(), "torch.cuda.empty_cache");
}

void vrk_torch_set_memory_fraction(double fraction, int device)
{
    (void)device; /* the setting covers every device */
    char setting[64] = "per_process_memory_fraction:";
    vrk_append(setting, sizeof setting, "%s", vrk_decimal(fraction, 9).text);
    if (vrk_configure(setting) != VRK_OK) {
        vrk_throw_into_torch(false, vrk_last_error());
    }
}

void *vrk_torch_segment_base(void *ptr, size_t *segment_bytes)
{
    vrk_pointer_info info = {.struct_size = sizeof info};
    if (vrk_get_pointer_info(ptr, &info) != VRK_OK) {
        vrk_throw_into_torch(false, vrk_last_error());
    }
    if (segment_bytes) {
        *segment_bytes = info.segment_bytes;
    }
    return info.segment_base;
}

/* To share a tensor, PyTorch exports its segment and sends the offset within that. */
void *vrk_torch_pool_malloc(size_t size, int device, vrk_stream stream)
{
    void *ptr;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.device = device;
    options.flags = VRK_ALLOC_SHAREABLE;
    vrk_status status = vrk_malloc_ex(&ptr, size, stream, &options);
    if (status != VRK_ERROR_OUT_OF_MEMORY) {
        vrk_host_warn_if_failed(status, "an allocation for a MemPool");
    }
    return ptr;
}

/* PyTorch counts on cudaFree's wait here. It gives a segment up only to have the memory back,
 * for empty_cache or for a cudaMalloc of its own, so the segment must not stay in our cache. */
void vrk_torch_pool_free(void *ptr, size_t size, int device, vrk_stream stream)
{
    (void)size, (void)stream;
    vrk_status status = vrk_free_sync(ptr);
    vrk_host_warn_if_failed(status == VRK_OK ? vrk_empty_device_cache(device) : status,
                            "the free of a MemPool's segment");
}
