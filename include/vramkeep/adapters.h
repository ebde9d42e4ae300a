/* Allocation callbacks with the signatures that other libraries expect. */
#ifndef VRAMKEEP_ADAPTERS_H
#define VRAMKEEP_ADAPTERS_H

#include <vramkeep/types.h>

/* Whether `ptr` points anywhere into memory that vramkeep has reserved, allocated or not. Such a
 * pointer must never be given to cudaFree. It is slower than vrk_owns(), and sets no error. */
VRK_API VRK_ADDRESS_ONLY(1) bool vrk_is_reserved(const void *ptr);

/* device_alloc and device_free for cudssDeviceMemHandler_t and cuQuantum's DeviceMemHandler_t.
 * They give a cudaError_t value. `context` is NULL, or points to a vrk_alloc_options. */
VRK_API int vrk_handler_malloc(void *context, void **ptr, size_t size, vrk_stream stream);
VRK_API int vrk_handler_free(void *context, void *ptr, size_t size, vrk_stream stream);

/* For PyTorch's CUDAPluggableAllocator. PyTorch does not check for NULL, so in a process that has
 * loaded PyTorch a failure is thrown as a C++ exception. In any other process it gives NULL. */
VRK_API void *vrk_torch_malloc(size_t size, int device, vrk_stream stream);
VRK_API void vrk_torch_free(void *ptr, size_t size, int device, vrk_stream stream);

/* Its hooks: set_record_stream_fn, set_reset_fn, set_memory_fraction_fn and set_base_alloc_fn. */
VRK_API void vrk_torch_record_stream(void *ptr, vrk_stream stream);
VRK_API void vrk_torch_empty_cache(void);
VRK_API void vrk_torch_set_memory_fraction(double fraction, int device);
VRK_API void *vrk_torch_segment_base(void *ptr, size_t *segment_bytes);

/* From now on, record Python's call stack, not C's, on threads that run Python. Reading it takes
 * the GIL, so never allocate while holding a lock that a thread with the GIL may wait for. */
VRK_API vrk_status vrk_use_python_stacks(void);

/* For a torch.cuda.MemPool, which takes whole segments and reads NULL as out of memory. */
VRK_API void *vrk_torch_pool_malloc(size_t size, int device, vrk_stream stream);
VRK_API void vrk_torch_pool_free(void *ptr, size_t size, int device, vrk_stream stream);

/* For CuPy's CFunctionAllocator, with the stream as its context. A failure gives NULL. CuPy does
 * not check for that, so the caller must, as vramkeep.use_in_cupy() does. */
VRK_API void *vrk_cupy_malloc(void *stream, size_t size, int device);
VRK_API void vrk_cupy_free(void *stream, void *ptr, int device);

/* The status of this thread's last vrk_cupy_malloc(). */
VRK_API vrk_status vrk_cupy_last_status(void);

#endif
