/* Memory that several streams use, graph capture, and private pools. */
#ifndef VRAMKEEP_STREAMS_H
#define VRAMKEEP_STREAMS_H

#include <vramkeep/types.h>

/* Says that `stream` also uses the block. After the free, the block is not reused until the work
 * queued on `stream` before the free has finished. Do not destroy the stream before the free,
 * unless you call vrk_release_stream() first. */
VRK_API vrk_status vrk_record_stream(void *ptr, vrk_stream stream);

/* Like vrk_record_stream(), when `stream` has already queued its last use of the block. Only the
 * work queued so far is waited for, so the block can be reused sooner. To reuse it, the library may
 * make the allocating stream wait on the GPU for that work. */
VRK_API vrk_status vrk_mark_last_use(void *ptr, vrk_stream stream);

/* Makes calls on `stream` faster, in return for two promises. You will call vrk_release_stream()
 * before you destroy the stream, and you will put vrk_suspend_sync() and vrk_resume_sync() around
 * each graph capture on it. Calls that the cache can serve then make no driver call, and the
 * stream's cached memory can pass to other streams without a synchronisation. The setting
 * debug:True reports a broken promise. */
VRK_API vrk_status vrk_register_stream(vrk_stream stream);

/* Call this just before you destroy a stream, and queue no more work on it. Other streams can then
 * use its cached memory, and the library never uses its handle again. */
VRK_API vrk_status vrk_release_stream(vrk_stream stream);

/* A private pool keeps its memory apart from the rest of the cache. This opens the pool called
 * `name` (at most 63 bytes), and creates it if it does not exist. NULL creates a pool with no name.
 * Graphs captured into one pool share memory, so launch them one at a time, in the order of their
 * capture. */
VRK_API vrk_status vrk_pool_open(vrk_pool *pool, const char *name);

/* This thread's allocations come from `pool`, until the next vrk_pool_use() or until the pool is
 * released for the last time. VRK_POOL_DEFAULT goes back to the ordinary cache. */
VRK_API vrk_status vrk_pool_use(vrk_pool pool);

/* Undoes one vrk_pool_open(). Live blocks stay valid, and live graphs keep their memory. */
VRK_API vrk_status vrk_pool_release(vrk_pool pool);

/* Between these two calls, the library never synchronises a context or unmaps memory. Either would
 * invalidate a graph capture, and the library learns of a capture only when a call is given the
 * capturing stream. So put them around a capture if other threads allocate meanwhile. They nest.
 *
 * They do not keep memory alive for the graph. If the graph uses a block that you free during the
 * capture, free it with vrk_free_on_stream() and the capturing stream. Plain vrk_free() is enough
 * if some call has been given that stream since the capture began, or if the block was allocated on
 * that stream and the stream is registered. Registering is not enough for vrk_free_deferred(). */
VRK_API vrk_status vrk_suspend_sync(void);
VRK_API vrk_status vrk_resume_sync(void);

#ifdef VRK_PER_THREAD_DEFAULT_STREAM
#define vrk_record_stream(ptr, stream) vrk_record_stream(ptr, vrk_caller_stream(stream))
#define vrk_mark_last_use(ptr, stream) vrk_mark_last_use(ptr, vrk_caller_stream(stream))
#define vrk_register_stream(stream) vrk_register_stream(vrk_caller_stream(stream))
#define vrk_release_stream(stream) vrk_release_stream(vrk_caller_stream(stream))
#endif

#endif
