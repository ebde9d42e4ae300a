/* An allocator: a driver, settings, and a cache for each device and kind of memory in use.
 * The process has one, and each replay makes its own. */
#ifndef VRK_CACHE_ALLOCATOR_H
#define VRK_CACHE_ALLOCATOR_H

#include "cache/types.h"

#include <vramkeep/memory.h>

/* Lets a later layer say where a new cache keeps its statistics. It gives zeroed memory that
 * outlives the cache, or NULL. Calls are made one at a time. */
typedef vrk_counters *(*vrk_counter_storage)(const vrk_cache *cache);

/* Reasons for which the API layer must see every call, so that none takes the fast path. */
enum {
    VRK_SLOW_FOR_DEBUG = 1,
    VRK_SLOW_FOR_HISTORY = 2,
    VRK_SLOW_FOR_WATERMARK = 4
};

/* With VRK_SLOW_FOR_DEBUG, a block has at least this much to spare on each side of the request. */
enum {
    VRK_GUARD_SIZE = 512
};

struct vrk_allocator {
    vrk_driver *driver;
    const vrk_warner *warner;
    _Atomic(vrk_cache *) caches;
    atomic_uint_fast64_t thread_count;
    atomic_uint contexts_swept; /* of the driver's contexts_lost */
    atomic_bool opens_pages;
    vrk_captures captures;

    vrk_mutex mutex; /* guards the rest, and is taken before any cache's lock */
    vrk_settings settings;
    vrk_observer observer;
    vrk_counter_storage counter_storage; /* set, if at all, before the first cache is made */
    unsigned slow_path_reasons;
    vrk_list pools;
    vrk_pool last_pool;
};

/* What an allocator remembers of one calling thread. Start it zeroed. */
typedef struct vrk_caller {
    vrk_cache *cache; /* where the fast path looks; NULL sends every call the slow path */
    uint64_t thread;
    vrk_pool pool;
} vrk_caller;

/* The allocator owns the driver from here on, even if this fails. */
vrk_status vrk_allocator_create(vrk_driver *driver, const vrk_settings *settings,
                                const vrk_warner *warner, vrk_allocator **allocator);

/* Returns all memory, live or not. No other thread may be using the allocator. */
void vrk_allocator_destroy(vrk_allocator *allocator);

void vrk_allocator_configure(vrk_allocator *allocator, const vrk_settings *settings);
void vrk_allocator_observe(vrk_allocator *allocator, vrk_observer observer);
void vrk_allocator_force_slow_path(vrk_allocator *allocator, unsigned reason, bool is_on);

vrk_status vrk_allocator_check_device(const vrk_allocator *allocator, int device);

/* NULL if that cache has never been needed. */
vrk_cache *vrk_allocator_find_cache(const vrk_allocator *allocator, int device,
                                    vrk_memory_kind kind);

/* Finds or makes the cache. This makes no context on the device. */
vrk_status vrk_allocator_cache(vrk_allocator *allocator, int device, vrk_memory_kind kind,
                               vrk_cache **cache);

/* allocate.c */

/* What an allocation that ran out of memory was up against. */
typedef struct vrk_shortage {
    vrk_cache *cache;
    vrk_context *context;
    vrk_stream stream;
    size_t requested;
    size_t block_size;
    size_t needed; /* the least new memory that would have served */
    size_t set_limit;
    vrk_style style;
    bool met_limit;
} vrk_shortage;

/* `size` is not 0, and the options are valid. VRK_ERROR_OUT_OF_MEMORY comes with `*shortage`
 * and no message; it is not counted until vrk_count_oom(), since the caller may try again. */
vrk_status vrk_allocate(vrk_allocator *allocator, vrk_caller *caller, size_t size,
                        vrk_stream stream, const vrk_alloc_options *options, void **pointer,
                        vrk_shortage *shortage);
void vrk_count_oom(const vrk_shortage *shortage);

/* lookup.c */

/* These give a block with its cache locked, or NULL with nothing locked: the live block that
 * starts at the pointer, and the block, in any state, that holds it. */
vrk_block *vrk_lock_block(vrk_allocator *allocator, const vrk_caller *caller, const void *pointer);
vrk_block *vrk_lock_block_around(vrk_allocator *allocator, const void *pointer);

/* Says why `pointer` is not a live allocation, and gives VRK_ERROR_INVALID_POINTER. */
vrk_status vrk_fail_for_pointer(vrk_allocator *allocator, const void *pointer);

static inline vrk_cache *vrk_cache_of(const vrk_block *block)
{
    return block->heap->owner->stream->cache;
}

/* free.c */

typedef enum vrk_free_kind {
    VRK_FREE_PLAIN,
    VRK_FREE_ON_STREAM,
    VRK_FREE_SYNC,
    VRK_FREE_DEFERRED,
} vrk_free_kind;

/* `stream` counts only with VRK_FREE_ON_STREAM. */
vrk_status vrk_deallocate(vrk_allocator *allocator, vrk_caller *caller, void *pointer,
                          vrk_free_kind manner, vrk_stream stream);

/* uses.c */

vrk_status vrk_declare_use(vrk_allocator *allocator, vrk_caller *caller, void *pointer,
                           vrk_stream stream, bool is_last);

/* streams.c */

/* Gives the stream's state in its device's cache, locked, to be ended with vrk_stream_leave(). */
vrk_status vrk_stream_enter(vrk_allocator *allocator, vrk_caller *caller, vrk_stream handle,
                            int device, vrk_memory_kind kind, vrk_stream_state **stream);
void vrk_stream_leave(vrk_stream_state *stream);

/* endings.c */

vrk_status vrk_end_stream(vrk_allocator *allocator, vrk_caller *caller, vrk_stream handle);
vrk_status vrk_end_primary_context(vrk_allocator *allocator, int device);
vrk_status vrk_end_current_context(vrk_allocator *allocator);

/* pools.c */

vrk_status vrk_pools_open(vrk_allocator *allocator, const char *name, vrk_pool *pool);
vrk_status vrk_pools_release(vrk_allocator *allocator, vrk_pool pool);
vrk_status vrk_pools_check(vrk_allocator *allocator, vrk_pool pool);

/* pressure.c and pages.c. The cache is not locked. */

vrk_status vrk_cache_trim(vrk_cache *cache, size_t target);
vrk_status vrk_cache_add_peer(vrk_cache *cache, int peer);

/* See vrk_open_pages_to_peers(). */
vrk_status vrk_allocator_open_pages(vrk_allocator *allocator);

#endif
