/* The records of the cache layer, which README.md explains. No other layer reads them. */
#ifndef VRK_CACHE_TYPES_H
#define VRK_CACHE_TYPES_H

#include "cache/inspect.h"
#include "cache/order/captures.h"
#include "cache/order/registry.h"
#include "cache/policy.h"
#include "format/events.h"
#include "heap/heap.h"
#include "heap/live_table.h"

typedef struct vrk_stream_state vrk_stream_state;

#define VRK_END_OF_TIME UINT64_MAX
#define VRK_NO_FAST_KEY                                                       \
    UINT64_MAX /* not VRK_NO_STREAM_KEY, which a capturing stream would match \
                */

/* A private pool. It lasts while it is open or has an arena. */
typedef struct vrk_named_pool {
    vrk_pool id; /* never reused, so a stale one is harmless */
    char name[VRK_LONGEST_POOL_NAME + 1];
    atomic_size_t references;
    atomic_size_t limit;
    atomic_bool is_released;
    atomic_bool is_paused; /* or about to be; it changes under `pausing` */
    atomic_uint searches;  /* calls under way that may give it more memory */
    vrk_mutex pausing;
    atomic_bool stands_for_graph; /* in a replay: see vrk_restore_hold() */

    /* Guarded by the allocator's mutex. */
    size_t opens;
    vrk_hash_link by_id, by_name;
    vrk_list link;
} vrk_named_pool;

/* A private pool's share of one cache. */
typedef struct vrk_tenant {
    vrk_gauge allocated, reserved;
    vrk_named_pool *pool;
    size_t host_bytes;
    size_t pending_on_graphs; /* as last counted */
    vrk_list arenas;
    vrk_list link;
    vrk_hash_link by_pool;
} vrk_tenant;

/* One stream's memory in one pool, in one style. */
typedef struct vrk_arena {

    bool takes_back_idle; /* a block comes back only when nothing but a graph's hold can touch it */
    bool is_paused;       /* its blocks are as they were, with no memory behind them */
    size_t small_max;     /* 0 once it has had a reserve, from which blocks of all sizes are cut */

    vrk_tenant *tenant; /* NULL for the default pool */
    const vrk_style *style;
    vrk_pool pool;
    size_t max_size;   /* if it serves just one block, what that may grow to */
    size_t range_size; /* and the addresses that it needs for that */
    vrk_stream_state *stream;
    vrk_capture *own_graph; /* if it serves just one capture, which named no pool */
    vrk_use *graph_holds;   /* the graphs that may touch any of it, free or not */
    size_t reserved_bytes;
    size_t pending_bytes;
    unsigned references; /* calls under way in it */
    vrk_list marks;      /* the marked uses of its pending blocks */
    vrk_list link;
    vrk_list donor_link; /* while it has memory */
    vrk_list aliases;    /* the one used last first */
    vrk_list tenant_link;
    vrk_list loose_link; /* if it serves one block, and has had some of it back */
    vrk_hash_link by_owner;
    vrk_heap heaps[2]; /* small, large */
} vrk_arena;

typedef enum vrk_stream_kind {
    VRK_PLAIN_STATE,
    /* A capturing stream cannot be asked who it is, so it gets a second state, found by handle. */
    VRK_CAPTURING_STATE,
    /* Stands for every stream of a context at once, those that we have never met too. */
    VRK_CONTEXT_STATE,
} vrk_stream_kind;

/* What a cache knows of a stream. */
struct vrk_stream_state {
    vrk_hash_link by_key;
    uint64_t thread; /* as in vrk_stream_name */
    /* The default pool's, and the last of a private one; NULL if the next call has more to do. */
    vrk_arena *fast_arenas[2];

    vrk_stream_kind kind;
    vrk_cache *cache;
    vrk_context *context;
    vrk_stream_state *whole; /* the context's state, whose proofs hold for this one */
    vrk_stream_state *twin;  /* joins the plain and capturing states of one stream */
    vrk_stream handle;       /* README.md says when it may be used */
    vrk_stream_key key;      /* for a capturing state, one that is higher than its stream's */
    vrk_stream_key identity;
    vrk_capture *capture; /* of a capturing state: the last seen on its handle */
    uint64_t named_by;    /* the thread of the latest call that took the slow path */
    bool wants_fence;
    bool is_registered;
    bool is_released; /* the program has promised to queue nothing after `released_at` */
    bool is_stale;    /* its handle has become another stream's */
    bool is_dropped;  /* its context has gone */
    bool is_polled;   /* only the thread that set this may retire its fences */
    uint64_t released_at;
    uint64_t proven;
    size_t unfenced_bytes; /* of the blocks that wait for a fence which has not been recorded */
    unsigned references;   /* calls under way, uses, and a context's streams */
    unsigned handle_users; /* threads that are using the handle right now */
    size_t fence_count;
    vrk_list fences;      /* earliest first */
    vrk_list waiting;     /* uses, earliest first */
    vrk_list provisional; /* the provisional uses of its pending blocks */
    vrk_list arenas;
    vrk_list link, fenced_link, due_link, waiter_link;
    vrk_hash_link by_handle;

    /* Only in a context's state. */
    vrk_list context_link;
    vrk_list waiters;               /* its streams that uses may be waiting for */
    struct vrk_fence *spare_fences; /* each with an event to record again */
    size_t all_unfenced_bytes;
    size_t captures_missed; /* seen since that was last 0 */
};

/* An event that, once finished, proves a stream's work done up to `stamp`. */
typedef struct vrk_fence {
    union {
        vrk_list link;
        struct vrk_fence *next_spare;
    };
    vrk_driver_event *event;
    uint64_t stamp;
    unsigned references; /* the stream's list, marks, and threads that wait on the event */
} vrk_fence;

/* A use of a block by a stream, by a graph or, with neither, by the quarantine. A graph's hold on
 * an arena is one too, with no block. */
struct vrk_use {
    vrk_use *next, **place; /* in the block's chain */
    vrk_block *block;
    vrk_stream_state *stream;
    vrk_capture *graph;
    vrk_fence *mark;     /* the fence of vrk_mark_last_use(), until it is proven */
    uint64_t until;      /* the stream's work up to this time; 0 until a mark or the free says */
    bool is_recorded;    /* the program has promised that the handle lasts until the free */
    bool is_far;         /* it is so far down the chain that it is in a table too */
    bool is_provisional; /* the graph may yet turn out to have nothing to do with the block */
    vrk_list link;       /* in the stream's `waiting`, or a list of the cache's */
    vrk_list own_link;   /* in the `marks` or `provisional` of the block's arena or stream */
    vrk_hash_link by_user;
};

/* vrk_block.flags. Any of them takes a free off the fast path. */
enum {
    VRK_BLOCK_OVERSIZE = 1,
    VRK_BLOCK_HAS_USES = 2,
    VRK_BLOCK_BEING_FREED = 4,
    VRK_BLOCK_PER_THREAD = 8, /* but for a free by that thread */
    VRK_BLOCK_UNORDERED = 16, /* its arena's order is not enough to let it be reused */
    VRK_BLOCK_CUT_OFF = 32,   /* from a block that shrank; the program never had it as a block */
    VRK_BLOCK_ALIASED = 64
};

struct vrk_cache {
    /* Never changed, or atomic, and kept off the line that lockers fight over. */
    vrk_driver *driver;
    vrk_allocator *allocator;
    vrk_cache *next;
    int device;
    vrk_memory_kind kind;
    atomic_bool trusts_registry; /* registered streams need not be asked who they are */
    vrk_device_facts facts;

    /* Guarded by `lock`. What the fast path reads comes first. */
    _Alignas(64) vrk_lock lock;
    bool rounds_up;                         /* roundup_power2_divisions is on */
    uint8_t slows_allocations, slows_frees; /* see vrk_cache_review() */
    uint64_t clock;
    vrk_stream_key fast_key; /* of the last stream to take the fast path, while it may again */
    vrk_arena *fast_arena;
    vrk_table live;
    vrk_slab block_records;
    vrk_observer observer;
    vrk_counters *counters; /* `own_counters`, unless the allocator stores them elsewhere */
    vrk_hash streams_by_key;
    vrk_settings settings;
    vrk_counters own_counters;
    vrk_counters paused_counters;
    const vrk_policy *policy;
    const vrk_style *usual_style;
    unsigned slow_path_reasons;
    bool is_interrupted;
    bool has_had_graphs;
    vrk_hash streams_by_handle, arenas_by_owner, uses_by_user, tenants_by_pool;
    vrk_list tenants;
    vrk_list loose;
    vrk_list streams;
    vrk_list contexts;   /* their states */
    vrk_list fenced;     /* streams that have fences */
    vrk_list due;        /* registered streams that want one */
    vrk_list donors;     /* arenas that have memory, the likeliest to give some first */
    vrk_list graph_uses; /* of freed blocks */
    struct {
        vrk_list uses; /* oldest first */
        size_t count, bytes;
    } quarantine;
    vrk_slab use_records;
    vrk_slab fence_records;
    vrk_slab segment_records;
    size_t stream_count; /* without the contexts' states */
    size_t fenced_count;
    size_t fences_retired;
    size_t calls_in_hand; /* that keep a block or an event while the lock is let go */
    unsigned vain_waits;  /* for graphs to end, in a row */
    size_t prune_credit;
    size_t most_requested; /* the peak, before it was last reset */
    size_t set_limit;      /* on reserved bytes, by the settings that give one outright */
    size_t limit; /* that, or less if it was all that the headroom left at the last growth */
    size_t refused_range;   /* the smallest reservation refused since the cache was last emptied */
    size_t refused_segment; /* the smallest request that only pages could serve */
    size_t next_shedding;   /* below this many reserved bytes it is not worth trying again */

    /* Changed under both `growth` and `lock`, so either one is enough for reading. */
    vrk_mutex growth;
    uint64_t next_rank;
    size_t granule; /* 0 until the driver has been asked */
    size_t export_granule;
    size_t range_count;
    bool cannot_expand;
    bool cannot_expand_in_captures;
    bool cannot_alias, has_aliased;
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
    atomic_size_t paused_host_bytes;
    vrk_captures captures;
    vrk_registry registry;

    /* Guarded by `mutex`. */
    vrk_mutex mutex;
    vrk_settings settings;
    vrk_observer observer;
    unsigned slow_path_reasons;
    vrk_list pools; /* the open ones */
    vrk_hash pools_by_id, pools_by_name;
    vrk_pool last_pool;
    vrk_list imports;
};

static inline vrk_cache *vrk_cache_of(const vrk_block *block)
{
    return block->heap->owner->stream->cache;
}

static inline vrk_block *vrk_find_live(const vrk_cache *cache, const void *pointer)
{
    vrk_block *block = *vrk_table_find(&cache->live, (uintptr_t)pointer);
    return block && !(block->flags & VRK_BLOCK_BEING_FREED) ? block : NULL;
}

static inline size_t vrk_cache_reserved(const vrk_cache *cache)
{
    return vrk_gauge_now(&cache->counters->all.reserved_bytes);
}

static inline bool vrk_is_capturing_state(const vrk_stream_state *stream)
{
    return stream->kind == VRK_CAPTURING_STATE;
}

/* Its named pool has been released. */
static inline bool vrk_arena_is_abandoned(const vrk_arena *arena)
{
    return arena->tenant && arena->tenant->pool->is_released;
}

static inline bool vrk_arena_stands_for_graph(const vrk_arena *arena)
{
    return arena->tenant && arena->tenant->pool->stands_for_graph;
}

/* As recordings number it: a graph's own memory counts as a pool. */
static inline uint64_t vrk_arena_pool_number(const vrk_arena *arena)
{
    return arena->own_graph ? (arena->own_graph->id % INT32_MAX + 1) << VRK_GRAPH_POOL_SHIFT
                            : arena->pool;
}

/* Its counters are the cache's, unless it is paused. */
static inline void vrk_heap_count_in(vrk_heap *heap, vrk_counters *counters)
{
    heap->counters = counters;
    heap->gauges = &counters->by_size[heap->is_large];
}

static inline bool vrk_block_is_reserve(const vrk_block *block)
{
    const vrk_arena *arena = block->heap->owner;
    return block->segment->is_reserve && !arena->stream->is_released &&
           !vrk_arena_is_abandoned(arena);
}

static inline size_t vrk_arena_free_bytes(const vrk_arena *arena)
{
    return arena->reserved_bytes - arena->heaps[0].taken_bytes - arena->heaps[1].taken_bytes;
}

static inline bool vrk_is_context_state(const vrk_stream_state *stream)
{
    return stream->kind == VRK_CONTEXT_STATE;
}

static inline void vrk_stream_close_fast_path(vrk_stream_state *stream)
{
    stream->fast_arenas[0] = stream->fast_arenas[1] = NULL;
    stream->cache->fast_key = VRK_NO_FAST_KEY;
}

static inline uint64_t vrk_stream_number(const vrk_stream_state *stream)
{
    return stream->handle == VRK_STREAM_LEGACY ? 0
                                               : (uintptr_t)stream->handle + 16 * stream->thread;
}

#endif
