/* Allocating, freeing, and giving cached memory back. */
#ifndef VRAMKEEP_MEMORY_H
#define VRAMKEEP_MEMORY_H

#include <vramkeep/types.h>

/* Like cudaMallocAsync: allocates on the stream's device, for work queued on that stream from now
 * on. Another stream must first wait for that one. The pointer is aligned to at least 256 bytes. It
 * is NULL if `size` is 0 or the call fails. */
VRK_API vrk_status vrk_malloc(void **ptr, size_t size, vrk_stream stream);

/* Like cudaFreeAsync on the stream that the block was allocated on: it returns at once, and later
 * work on that stream may reuse the block. This differs from cudaFree, which waits for the GPU. If
 * any other stream uses the block, call vrk_record_stream() first. */
VRK_API vrk_status vrk_free(void *ptr);

/* Like vrk_free(), but the free also comes after the work queued so far on `stream`. */
VRK_API vrk_status vrk_free_on_stream(void *ptr, vrk_stream stream);

/* Direct replacements for cudaMalloc and cudaFree. The block is on the current device, and any
 * stream or cudaMemcpy may use it at once. vrk_free_sync() waits for all work in the block's
 * context, so it fails during a graph capture. It can free a block from any vrk_malloc call. */
VRK_API vrk_status vrk_malloc_sync(void **ptr, size_t size);
VRK_API vrk_status vrk_free_sync(void *ptr);

/* Like vrk_free(), but with no CUDA call, so a host callback (cudaLaunchHostFunc) may use it. */
VRK_API vrk_status vrk_free_deferred(void *ptr);

/* Give up at once when memory is short, rather than wait for queued work to free some. */
#define VRK_ALLOC_NO_WAIT 0x1U
/* Give the block a driver allocation of its own, as cudaIpcGetMemHandle and CUDA-aware MPI need. */
#define VRK_ALLOC_SHAREABLE 0x2U
/* Give the block physical memory of its own, which NCCL can register and vrk_export() can share.
 * It has file descriptor handles, and fabric handles where the user may have them. */
#define VRK_ALLOC_EXPORTABLE 0x4U

#define VRK_DEVICE_OF_STREAM (-1)

/* Start from VRK_ALLOC_OPTIONS_INIT. */
typedef struct vrk_alloc_options {
    size_t struct_size;
    int device; /* chooses the device for a default stream; any other stream must belong to it */
    vrk_memory_kind kind;
    size_t alignment; /* 0, or a power of two up to 1 GiB */
    vrk_pool pool;    /* VRK_POOL_DEFAULT means the pool chosen by vrk_pool_use() */
    const char *tag;  /* a label for recordings and reports; read during the call only */
    uint64_t flags;   /* VRK_ALLOC_* */
    size_t max_size;  /* if not 0, vrk_resize() can grow the block to this size, up to 16 TiB */
} vrk_alloc_options;

/* clang-format off */
#define VRK_ALLOC_OPTIONS_INIT                                                                     \
    {sizeof(vrk_alloc_options), VRK_DEVICE_OF_STREAM, VRK_MEMORY_DEVICE, 0, VRK_POOL_DEFAULT, NULL, 0, 0}
/* clang-format on */

/* vrk_malloc() with options, which may be NULL. */
VRK_API vrk_status vrk_malloc_ex(void **ptr, size_t size, vrk_stream stream,
                                 const vrk_alloc_options *options);

/* Whether `ptr` is a live vramkeep allocation. It sets no error and does not load the driver. */
VRK_API VRK_ADDRESS_ONLY(1) bool vrk_owns(const void *ptr);

/* Set struct_size before the call, here and in every other struct that the library fills. */
typedef struct vrk_pointer_info {
    size_t struct_size;
    void *base; /* the pointer that the allocation returned */
    size_t requested_bytes;
    size_t allocated_bytes; /* with rounding */
    int device;
    vrk_memory_kind kind;
    vrk_stream stream; /* the allocating stream, which may have been destroyed since */
    vrk_pool pool;
    void *segment_base; /* the driver allocation or address range around it */
    size_t segment_bytes;
    size_t segment_offset; /* the distance from segment_base to base */
    bool expandable;       /* if so, legacy CUDA IPC cannot share it */
} vrk_pointer_info;

/* Describes the live allocation that contains `ptr`. It is slower for a pointer into the middle. */
VRK_API VRK_ADDRESS_ONLY(1) vrk_status
    vrk_get_pointer_info(const void *ptr, vrk_pointer_info *info);

/* Return all cached memory to the driver, for every device or for one. Only the first returns
 * pinned memory. Both first wait for the work that last used that memory. */
VRK_API vrk_status vrk_empty_cache(void);
VRK_API vrk_status vrk_empty_device_cache(int device);

/* Returns cached device memory until at most `target_bytes` are reserved, if it can. */
VRK_API vrk_status vrk_trim(int device, size_t target_bytes);

#ifdef VRK_PER_THREAD_DEFAULT_STREAM
#define vrk_malloc(ptr, size, stream) vrk_malloc(ptr, size, vrk_caller_stream(stream))
#define vrk_malloc_ex(ptr, size, stream, ...) \
    vrk_malloc_ex(ptr, size, vrk_caller_stream(stream), __VA_ARGS__)
#define vrk_free_on_stream(ptr, stream) vrk_free_on_stream(ptr, vrk_caller_stream(stream))
#endif

#endif
