/* For servers: blocks that grow in place, pools that can be limited and paused, and blocks that
 * other processes can use. */
#ifndef VRAMKEEP_SERVING_H
#define VRAMKEEP_SERVING_H

#include <vramkeep/types.h>

/* Changes a block's size. Its address and contents stay, so graphs that use it stay valid. A block
 * that was allocated with vrk_alloc_options.max_size can grow to that size, unless its first size
 * was 0. Any other block grows only if the memory after it is free, and otherwise gives
 * VRK_ERROR_NOT_SUPPORTED.
 *
 * The call is ordered on the block's own stream. New bytes are ready as if from vrk_malloc(). Bytes
 * that are cut off are freed as if by vrk_free(), without waiting for the work that uses them.
 * After that work, their pages go back to the driver when the cache next grows or is emptied, or a
 * block is shrunk. */
VRK_API vrk_status vrk_resize(void *ptr, size_t size);

/* Takes `bytes` from the driver now, and caches them for this stream in this thread's pool. Later
 * requests of any size that fit in them need no driver allocation. The memory is kept until you
 * empty or trim the cache, you release the stream or the pool, or another request would fail
 * without it. Each request takes a multiple of 512 bytes, holes can keep one from fitting, and its
 * block counts as large in the statistics. */
VRK_API vrk_status vrk_reserve(size_t bytes, vrk_stream stream);

#define VRK_NO_LIMIT SIZE_MAX

/* Limits what the pool may reserve on each device. Its pinned memory and its managed memory each
 * have the same limit. Memory that the pool already holds is not taken away. */
VRK_API vrk_status vrk_pool_set_limit(vrk_pool pool, size_t bytes);

typedef struct vrk_pool_stats {
    size_t struct_size;
    vrk_pool pool;
    char name[64];
    size_t limit_bytes;
    size_t allocated_bytes; /* counted even while the pool is paused */
    size_t peak_allocated_bytes;
    size_t reserved_bytes;
    size_t peak_reserved_bytes;
    size_t graph_bytes;  /* reserved and not allocated, but kept for graphs */
    size_t paused_bytes; /* what resuming will take, at most */
    size_t host_bytes;   /* of the copy that is kept while it is paused */
    bool is_paused;
} vrk_pool_stats;

/* Gives the figures of the pool's device memory on one device. */
VRK_API vrk_status vrk_pool_get_stats(vrk_pool pool, int device, vrk_pool_stats *stats);

/* Do not copy the contents to the host. They are undefined after vrk_pool_resume(). */
#define VRK_PAUSE_DISCARD 0x1U

/* Waits for the work on the pool's devices, copies the pool's contents to the host, and gives its
 * memory back to the driver. Its pointers keep their values, but nothing may read or write them
 * until vrk_pool_resume(). Meanwhile, allocating from the pool gives VRK_ERROR_PAUSED, and freeing
 * works as usual. Its blocks count in its own statistics, and not in the device's. It needs
 * expandable_segments:True. */
VRK_API vrk_status vrk_pool_pause(vrk_pool pool, uint64_t flags);

/* Puts the memory and its contents back, so that its graphs can be launched again. After a failure
 * the pool is still paused, with nothing lost, and the call may be tried again. */
VRK_API vrk_status vrk_pool_resume(vrk_pool pool);

/* Gives a file descriptor for a block that was allocated with VRK_ALLOC_EXPORTABLE. Send it and the
 * block's size to the other process over a Unix socket, and then close it. The memory lasts until
 * every process has finished with it, even if this one is killed. */
VRK_API vrk_status vrk_export(void *ptr, int *descriptor);

/* Maps another process's exported block for use on `device`. You must still close the
 * descriptor. */
VRK_API vrk_status vrk_import(void **ptr, int descriptor, size_t size, int device);

/* Waits for the device's work, and unmaps what vrk_import() gave. */
VRK_API vrk_status vrk_close_import(void *ptr);

#ifdef VRK_PER_THREAD_DEFAULT_STREAM
#define vrk_reserve(bytes, stream) vrk_reserve(bytes, vrk_caller_stream(stream))
#endif

#endif
