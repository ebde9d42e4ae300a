/* The records of the cache layer, which README.md explains. No other layer reads them. */
#ifndef VRK_CACHE_TYPES_H
#define VRK_CACHE_TYPES_H

#include "cache/inspect.h"
#include "cache/order/captures.h"
#include "cache/policy.h"
#include "heap/heap.h"
#include "heap/live_table.h"

typedef struct vrk_stream_state vrk_stream_state;

#define VRK_END_OF_TIME UINT64_MAX

/* One stream's memory in one pool, in one style. */
typedef struct vrk_arena {
    bool frees_fast;   /* a free needs nothing but a return to the heap */
    bool is_abandoned; /* its named pool has been released */
    const vrk_style *style;
    vrk_pool pool;
    vrk_stream_state *stream;
    vrk_capture *own_graph; /* if it serves just one capture, which named no pool */
    vrk_use *graph_holds;   /* the graphs that may touch any of it, free or not */
    size_t reserved_bytes;
    size_t pending_blocks;
    unsigned searches; /* allocations under way in it */
    vrk_list link;
    vrk_heap heaps[2]; /* small, large */
} vrk_arena;

/* What a cache knows of a stream. A capturing stream cannot be asked who it is, so it gets a
 * second state, its capturing state, which goes by the handle and is proven only by
 * synchronisation. */
struct vrk_stream_state {
    vrk_stream_key key; /* none for a capturing state */
    uint64_t thread;    /* the owner of a per-thread stream, else 0 */
    vrk_arena
        *fast_arena; /* the default arena, unless the next call has more to do than allocate */
    vrk_stream_state *next_in_bucket;

    vrk_cache *cache;
    vrk_context *context;
    vrk_stream handle;    /* to be used only in a call that supplied it, or for a recorded use */
    vrk_capture *capture; /* the last seen on this handle, until it is known to have ended */
    uint64_t named_by;    /* the thread of the latest call that took the slow path */
    bool wants_fence;
    bool is_released; /* the program has promised to queue nothing after `released_at` */
    bool is_dropped;  /* its context has gone */
    uint64_t released_at;
    uint64_t proven;
    unsigned references;   /* calls under way, and uses */
    unsigned handle_users; /* threads that are recording on the handle right now */
    size_t fence_count;
    vrk_list fences;  /* oldest first */
    vrk_list waiting; /* uses of freed blocks, earliest first */
    vrk_list arenas;
    vrk_list link;
};

/* A use of a block by a stream, by a graph or, with neither, by the quarantine. A graph's hold on
 * an arena is one too, with no block. */
struct vrk_use {
    vrk_use *next;
    vrk_block *block;
    vrk_stream_state *stream;
    vrk_capture *graph;
    uint64_t until;   /* the stream's work up to this time; 0 until the free decides it */
    bool is_recorded; /* the program has promised that the handle lasts until the free */
    bool is_marked;
    vrk_list
        link; /* in the stream's `waiting`, or a list of the cache's, once the block is freed */
};

/* vrk_block.flags. Any of them takes a free off the fast path. */
enum {
    VRK_BLOCK_OVERSIZE = 1,
    VRK_BLOCK_HAS_USES = 2,
    VRK_BLOCK_BEING_FREED = 4
};

enum {
    VRK_STREAM_BUCKET_BITS = 6
};

struct vrk_cache {
    /* Never changed, and kept off the line that lockers fight over. */
    vrk_driver *driver;
    vrk_allocator *allocator;
    vrk_cache *next;
    int device;
    vrk_memory_kind kind;
    vrk_device_facts facts;

    /* Guarded by `lock`. What the fast path reads comes first. */
    _Alignas(64) vrk_lock lock;
    bool rounds_up; /* roundup_power2_divisions is on */
    uint64_t clock;
    vrk_table live;
    vrk_slab block_records;
    vrk_observer observer;
    vrk_settings settings;
    vrk_counters *counters; /* `own_counters`, unless the allocator stores them elsewhere */
    vrk_stream_state *stream_buckets[1 << VRK_STREAM_BUCKET_BITS];
    vrk_counters own_counters;
    const vrk_policy *policy;
    unsigned slow_path_reasons;
    vrk_list streams;
    vrk_list graph_uses; /* of freed blocks */
    struct {
        vrk_list uses; /* oldest first */
        size_t count, bytes;
    } quarantine;
    vrk_slab use_records;
    vrk_slab fence_records;
    vrk_slab segment_records;
    size_t fence_count;
    size_t marks_waiting;
    size_t blocks_in_hand; /* calls that keep a pointer to a block while the lock is let go */
    unsigned records_made; /* stream states and arenas */
    size_t set_limit;      /* on reserved bytes, by the settings that give one outright */
    size_t limit; /* that, or less if it was all that the headroom left at the last growth */
    size_t refused_range; /* the smallest reservation refused since the cache was last emptied */

    /* Changed under both `growth` and `lock`, so either one is enough for reading. */
    vrk_mutex growth;
    uint64_t next_rank;
    size_t granule; /* 0 until the driver has been asked */
    size_t range_count;
    bool cannot_expand;
    uint64_t peers;
    uint64_t page_peers; /* as `peers`, from vrk_allocator_open_pages(); a reset keeps them */
};

struct vrk_allocator {
    /* Never changed, atomic, or with a lock of their own. */
    vrk_driver *driver;
    const vrk_warner *warner;
    vrk_counter_storage counter_storage;
    _Atomic(vrk_cache *) caches; /* it only grows, and under `mutex` */
    atomic_uint_fast64_t thread_count;
    atomic_uint contexts_dropped; /* of the driver's contexts_lost */
    atomic_bool opens_pages;
    vrk_captures captures;

    /* Guarded by `mutex`. */
    vrk_mutex mutex;
    vrk_settings settings;
    vrk_observer observer;
    unsigned slow_path_reasons;
    vrk_list pools;
    vrk_pool last_pool;
};

static inline vrk_cache *vrk_cache_of(const vrk_block *block)
{
    return block->heap->owner->stream->cache;
}

static inline size_t vrk_cache_reserved(const vrk_cache *cache)
{
    return vrk_gauge_now(&cache->counters->all.reserved_bytes);
}

static inline bool vrk_is_capturing_state(const vrk_stream_state *stream)
{
    return stream->key == VRK_NO_STREAM_KEY;
}

static inline uint64_t vrk_stream_number(const vrk_stream_state *stream)
{
    return stream->handle == VRK_STREAM_LEGACY ? 0
                                               : (uintptr_t)stream->handle + 16 * stream->thread;
}

#endif
