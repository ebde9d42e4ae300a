/* Allocating, freeing, and giving cached memory back. */
#ifndef VRAMKEEP_MEMORY_H
#define VRAMKEEP_MEMORY_H

#include <vramkeep/types.h>

/* Allocates on the stream's device, for use by work on that stream. The pointer is aligned to at
 * least 256 bytes. Size 0 gives NULL, and so does a failure. */
VRK_API vrk_status vrk_malloc(void **ptr, size_t size, vrk_stream stream);

/* Returns at once, and frees in the order of the allocating stream, like cudaFreeAsync. cudaFree
 * waits for the GPU, and this does not: declare work on other streams with vrk_record_stream(). */
VRK_API vrk_status vrk_free(void *ptr);

/* Frees after the work queued so far on `stream`, as well as that on the allocating stream. */
VRK_API vrk_status vrk_free_on_stream(void *ptr, vrk_stream stream);

/* The pair that means just what cudaMalloc and cudaFree mean. The block is on the current device,
 * and any stream or cudaMemcpy may use it at once. The free waits for all work in the context, and
 * so fails during a capture. It takes any block. */
VRK_API vrk_status vrk_malloc_sync(void **ptr, size_t size);
VRK_API vrk_status vrk_free_sync(void *ptr);

/* Frees with no driver call, as a host callback (cudaLaunchHostFunc) must. */
VRK_API vrk_status vrk_free_deferred(void *ptr);

/* Give up at once when memory is short, rather than wait for queued work to free some. */
#define VRK_ALLOC_NO_WAIT 0x1U
/* The pointer is the base of a driver allocation of its own, for CUDA IPC and CUDA-aware MPI. */
#define VRK_ALLOC_SHAREABLE 0x2U
/* The block is a page of its own, of the kind that NCCL can register and vrk_export() can share. */
#define VRK_ALLOC_EXPORTABLE 0x4U

#define VRK_DEVICE_OF_STREAM (-1)

/* Start from VRK_ALLOC_OPTIONS_INIT. */
typedef struct vrk_alloc_options {
    size_t struct_size;
    int device; /* each device has its own stream 0, and this chooses among them */
    vrk_memory_kind kind;
    size_t alignment; /* 0, or a power of two up to 1 GiB */
    vrk_pool pool;    /* VRK_POOL_DEFAULT means the thread's pool: see vrk_pool_use() */
    const char *tag;  /* a label for recordings and reports; read during the call only */
    uint64_t flags;   /* VRK_ALLOC_* */
    size_t max_size;  /* if not 0, this many addresses are kept for vrk_resize() */
} vrk_alloc_options;

/* clang-format off */
#define VRK_ALLOC_OPTIONS_INIT                                                                     \
    {sizeof(vrk_alloc_options), VRK_DEVICE_OF_STREAM, VRK_MEMORY_DEVICE, 0, VRK_POOL_DEFAULT, NULL, 0, 0}
/* clang-format on */

/* vrk_malloc() with options, which may be NULL. */
VRK_API vrk_status vrk_malloc_ex(void **ptr, size_t size, vrk_stream stream,
                                 const vrk_alloc_options *options);

/* Whether `ptr` is a live allocation of ours. It sets no error and does not load the driver. */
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
    size_t segment_offset; /* of `base` */
    bool expandable;       /* if so, legacy CUDA IPC cannot share it */
} vrk_pointer_info;

/* Describes the live allocation that holds `ptr`. An interior pointer costs a search. */
VRK_API VRK_ADDRESS_ONLY(1) vrk_status
    vrk_get_pointer_info(const void *ptr, vrk_pointer_info *info);

/* Return all unused memory to the driver, waiting for the work that last touched it. */
VRK_API vrk_status vrk_empty_cache(void);
VRK_API vrk_status vrk_empty_device_cache(int device);

/* Returns unused memory until at most `target_bytes` are reserved, or no more can go. */
VRK_API vrk_status vrk_trim(int device, size_t target_bytes);

#ifdef VRK_PER_THREAD_DEFAULT_STREAM
#define vrk_malloc(ptr, size, stream) vrk_malloc(ptr, size, vrk_caller_stream(stream))
#define vrk_malloc_ex(ptr, size, stream, ...) \
    vrk_malloc_ex(ptr, size, vrk_caller_stream(stream), __VA_ARGS__)
#define vrk_free_on_stream(ptr, stream) vrk_free_on_stream(ptr, vrk_caller_stream(stream))
#endif

#endif
