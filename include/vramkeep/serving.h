/* Memory that grows in place, pools with limits that can step aside, and blocks that other
 * processes can use. */
#ifndef VRAMKEEP_SERVING_H
#define VRAMKEEP_SERVING_H

#include <vramkeep/types.h>

/* Changes a block's size. Its address and contents stay, so graphs that use it stay valid. A block
 * that was allocated with max_size can grow to that. Any other grows only if the memory after it is
 * free, and otherwise gives VRK_ERROR_NOT_SUPPORTED.
 *
 * New bytes are for the allocating stream, as from vrk_malloc(). Bytes that are cut off are freed
 * as by vrk_free(), so the call does not wait for the work that uses them. */
VRK_API vrk_status vrk_resize(void *ptr, size_t size);

/* Takes memory ahead for this stream, in this thread's pool, so that requests of any size which fit
 * in it need none from the driver. It is given up only by emptying or trimming the cache, by
 * releasing the stream or the pool, or to save another request from failing. */
VRK_API vrk_status vrk_reserve(size_t bytes, vrk_stream stream);

#define VRK_NO_LIMIT SIZE_MAX

/* The pool will reserve no more than this on any one device, nor of pinned or managed memory. What
 * it has already stays. */
VRK_API vrk_status vrk_pool_set_limit(vrk_pool pool, size_t bytes);

typedef struct vrk_pool_stats {
    size_t struct_size;
    vrk_pool pool;
    char name[64];
    size_t limit_bytes;
    size_t allocated_bytes; /* paused or not */
    size_t peak_allocated_bytes;
    size_t reserved_bytes;
    size_t peak_reserved_bytes;
    size_t graph_bytes;  /* reserved and not allocated, but kept for graphs */
    size_t paused_bytes; /* what resuming will take, at most */
    size_t host_bytes;   /* of the copy that is kept while it is paused */
    bool is_paused;
} vrk_pool_stats;

/* The pool's device memory on one device. */
VRK_API vrk_status vrk_pool_get_stats(vrk_pool pool, int device, vrk_pool_stats *stats);

/* The contents need not be kept. */
#define VRK_PAUSE_DISCARD 0x1U

/* Waits for the work on the pool's devices, copies its contents to the host, and gives its memory
 * back to the driver. Its addresses stay. Until it is resumed nothing may touch them, allocations
 * give VRK_ERROR_PAUSED, and frees work as usual. It needs expandable_segments:True. */
VRK_API vrk_status vrk_pool_pause(vrk_pool pool, uint64_t flags);

/* Puts the memory and its contents back, so that its graphs can be launched again. After a failure
 * the pool is still paused, with nothing lost, and the call may be tried again. */
VRK_API vrk_status vrk_pool_resume(vrk_pool pool);

/* Gives a file descriptor for a block that was allocated with VRK_ALLOC_EXPORTABLE. Send it over a
 * Unix socket with the block's size, and close it. The memory lasts until every process has let go
 * of it, however the exporter ends. */
VRK_API vrk_status vrk_export(void *ptr, int *descriptor);

/* Maps an exported block for use on `device`. The descriptor stays the caller's, to be closed. */
VRK_API vrk_status vrk_import(void **ptr, int descriptor, size_t size, int device);

/* Waits for the device's work, and unmaps what vrk_import() gave. */
VRK_API vrk_status vrk_close_import(void *ptr);

#ifdef VRK_PER_THREAD_DEFAULT_STREAM
#define vrk_reserve(bytes, stream) vrk_reserve(bytes, vrk_caller_stream(stream))
#endif

#endif
