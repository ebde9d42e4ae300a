/* Entry points in the shapes that other libraries ask for, and a call for writing more of them. */
#ifndef VRAMKEEP_ADAPTERS_H
#define VRAMKEEP_ADAPTERS_H

#include <vramkeep/types.h>

/* Whether `ptr` lies anywhere in memory that we hold from the driver, allocated or not. Such a
 * pointer must never reach cudaFree. It costs a search, and sets no error. */
VRK_API VRK_ADDRESS_ONLY(1) bool vrk_is_reserved(const void *ptr);

/* device_alloc and device_free for cudssDeviceMemHandler_t and cuQuantum's DeviceMemHandler_t.
 * They give a cudaError_t value. `context` is NULL, or points to a vrk_alloc_options. */
VRK_API int vrk_handler_malloc(void *context, void **ptr, size_t size, vrk_stream stream);
VRK_API int vrk_handler_free(void *context, void *ptr, size_t size, vrk_stream stream);

/* For PyTorch's CUDAPluggableAllocator, which does not look for NULL. In a process that has
 * loaded PyTorch, a failure is therefore thrown as a C++ exception. Elsewhere it gives NULL. */
VRK_API void *vrk_torch_malloc(size_t size, int device, vrk_stream stream);
VRK_API void vrk_torch_free(void *ptr, size_t size, int device, vrk_stream stream);

/* Its hooks: set_record_stream_fn, set_reset_fn, set_memory_fraction_fn and set_base_alloc_fn. */
VRK_API void vrk_torch_record_stream(void *ptr, vrk_stream stream);
VRK_API void vrk_torch_empty_cache(void);
VRK_API void vrk_torch_set_memory_fraction(double fraction, int device);
VRK_API void *vrk_torch_segment_base(void *ptr, size_t *segment_bytes);

/* From now on, a stack that is recorded on a thread that runs Python is Python's. That takes the
 * GIL, so no allocation may be made under a lock that a holder of the GIL waits for. */
VRK_API vrk_status vrk_use_python_stacks(void);

/* For a torch.cuda.MemPool, which takes whole segments and reads NULL as out of memory. */
VRK_API void *vrk_torch_pool_malloc(size_t size, int device, vrk_stream stream);
VRK_API void vrk_torch_pool_free(void *ptr, size_t size, int device, vrk_stream stream);

/* For CuPy's CFunctionAllocator, with the stream as its context. A failure gives NULL, which CuPy
 * does not look for: the caller must, as vramkeep.use_in_cupy() does. */
VRK_API void *vrk_cupy_malloc(void *stream, size_t size, int device);
VRK_API void vrk_cupy_free(void *stream, void *ptr, int device);

/* How this thread's last vrk_cupy_malloc() ended. */
VRK_API vrk_status vrk_cupy_last_status(void);

#endif
