/* Memory that several streams use, graph capture, and private pools. */
#ifndef VRAMKEEP_STREAMS_H
#define VRAMKEEP_STREAMS_H

#include <vramkeep/types.h>

/* Declares that `stream` uses the block: it is not reused until all work queued there before
 * the free has finished. The stream must outlive the free, or pass vrk_release_stream() first. */
VRK_API vrk_status vrk_record_stream(void *ptr, vrk_stream stream);

/* Declares that the work queued so far on `stream` is that stream's last use of the block. To
 * reuse the block early, the allocating stream may be made to wait for this point. */
VRK_API vrk_status vrk_mark_last_use(void *ptr, vrk_stream stream);

/* Makes two promises: that vrk_release_stream() will come before the stream is destroyed, and that
 * each of its captures will be between vrk_suspend_sync() and vrk_resume_sync(). In return, cached
 * calls on it ask the driver nothing, and its free memory passes to other streams without a
 * synchronisation. The setting debug:True reports a broken promise. */
VRK_API vrk_status vrk_register_stream(vrk_stream stream);

/* Declares that no more work will be queued on `stream`: call it just before destroying one.
 * Its cache then passes to other streams, and its handle is never touched again. */
VRK_API vrk_status vrk_release_stream(vrk_stream stream);

/* Opens the private pool of this name (at most 63 bytes), making it if need be; NULL makes a
 * new one with no name. Graphs captured into one pool share memory, so they must be launched
 * one at a time, in the order of their capture. */
VRK_API vrk_status vrk_pool_open(vrk_pool *pool, const char *name);

/* Sends this thread's allocations to `pool`, until the next call or the pool's last release. */
VRK_API vrk_status vrk_pool_use(vrk_pool pool);

/* Undoes one vrk_pool_open(). Live blocks stay valid, and live graphs keep their memory. */
VRK_API vrk_status vrk_pool_release(vrk_pool pool);

/* Between these calls the library synchronises no context and unmaps no page. Put them around a
 * capture when other threads allocate meanwhile: a capture is otherwise unknown until a call
 * names its stream, and a synchronisation would spoil it. They nest.
 *
 * They keep no memory for the graph. To free an earlier block during a capture that uses it, name
 * the capturing stream: with vrk_free_on_stream(), or in any call since the capture began. A block
 * of a registered stream that is capturing needs neither, unless its free is deferred. */
VRK_API vrk_status vrk_suspend_sync(void);
VRK_API vrk_status vrk_resume_sync(void);

#ifdef VRK_PER_THREAD_DEFAULT_STREAM
#define vrk_record_stream(ptr, stream) vrk_record_stream(ptr, vrk_caller_stream(stream))
#define vrk_mark_last_use(ptr, stream) vrk_mark_last_use(ptr, vrk_caller_stream(stream))
#define vrk_register_stream(stream) vrk_register_stream(vrk_caller_stream(stream))
#define vrk_release_stream(stream) vrk_release_stream(vrk_caller_stream(stream))
#endif

#endif
