/* A cache: the allocator for one kind of memory on one device.
 *
 *   cache -> stream states -> arenas -> a small and a large heap -> segments -> blocks
 *
 * Time is the cache's `clock`, which ticks at each free. A free block carries the time of its
 * free, and a stream the time up to which its work is `proven` to have finished. A block that
 * is no later than that is idle, and only idle memory may leave its stream.
 *
 * `lock` guards all that is here, and is never held across a call that can block. Whoever adds
 * or removes memory also holds `growth`, which is taken first. */
#ifndef VRK_CACHE_TYPES_H
#define VRK_CACHE_TYPES_H

#include "base/lock.h"
#include "cache/counters.h"
#include "cache/order/captures.h"
#include "heap/heap.h"
#include "heap/live_table.h"

typedef struct vrk_allocator vrk_allocator;
typedef struct vrk_cache vrk_cache;
typedef struct vrk_stream_state vrk_stream_state;

#define VRK_END_OF_TIME UINT64_MAX

typedef enum vrk_style {
    VRK_STYLE_FIXED,
    VRK_STYLE_EXPANDABLE,
    VRK_STYLE_SHAREABLE, /* a segment for each block, reused whole */
    VRK_STYLE_UNCACHED,  /* a segment for each block, returned when it is freed */
} vrk_style;

/* One stream's memory in one pool, in one style. */
typedef struct vrk_arena {
    bool frees_fast;   /* a free needs nothing but a return to the heap */
    bool is_abandoned; /* its named pool has been released */
    vrk_style style;
    vrk_pool pool;
    vrk_stream_state *stream;
    vrk_capture *own_graph; /* if it serves just one capture, which named no pool */
    vrk_use *pins;          /* the graphs that may touch any of it, free or not */
    size_t reserved_bytes;
    size_t pending_blocks;
    unsigned searches; /* allocations under way in it */
    vrk_list link;
    vrk_heap heaps[2]; /* small, large */
} vrk_arena;

/* What a cache knows of a stream. A capturing stream cannot be asked who it is, so it gets a
 * second state, its alias, which goes by the handle and is proven only by synchronisation. */
struct vrk_stream_state {
    vrk_stream_key key; /* none for an alias */
    uint64_t thread;    /* the owner of a per-thread stream, else 0 */
    vrk_arena *ready;   /* the default arena, unless the next call has more to do than allocate */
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

/* A claim on a block by a stream or by a graph; or a graph's pin on an arena. */
struct vrk_use {
    vrk_use *next;
    vrk_block *block;
    vrk_stream_state *stream;
    vrk_capture *graph;
    uint64_t until;   /* the stream's work up to this time; 0 until the free decides it */
    bool is_recorded; /* the program has promised that the handle lasts until the free */
    bool is_marked;
    vrk_list link; /* in the stream's `waiting` or the cache's `held`, once the block is freed */
};

/* vrk_block.flags. Any of them takes a free off the fast path. */
enum {
    VRK_BLOCK_OVERSIZE = 1,
    VRK_BLOCK_HAS_USES = 2,
    VRK_BLOCK_BEING_FREED = 4
};

typedef enum vrk_cache_event_kind {
    VRK_EVENT_ALLOC,
    VRK_EVENT_FREE_REQUESTED,
    VRK_EVENT_FREE_COMPLETED,
    VRK_EVENT_FREED, /* both of those at once */
    VRK_EVENT_SEGMENT_ALLOC,
    VRK_EVENT_SEGMENT_FREE,
    VRK_EVENT_SEGMENT_MAP,
    VRK_EVENT_SEGMENT_UNMAP,
    VRK_EVENT_OOM,
} vrk_cache_event_kind;

typedef struct vrk_cache_event {
    vrk_cache_event_kind kind;
    vrk_cache *cache;
    uintptr_t address;
    size_t size; /* for a block or a failure, as requested */
    vrk_stream stream;
    vrk_pool pool;
    vrk_block *block; /* for the first four kinds */
    const char *tag;  /* for an allocation; may be NULL */
} vrk_cache_event;

/* The one hook for later layers. It runs under the cache's lock. */
typedef struct vrk_observer {
    void (*notify)(const vrk_cache_event *event, void *user_data);
    void *user_data;
} vrk_observer;

enum {
    VRK_STREAM_BUCKET_BITS = 6
};

struct vrk_cache {
    /* Read without the lock, so kept off the line that lockers fight over. */
    vrk_driver *driver;
    vrk_allocator *allocator;
    vrk_cache *next; /* the allocator's list, which only grows */
    int device;      /* pinned memory has one cache for all devices, numbered 0 */
    vrk_memory_kind kind;

    _Alignas(64) vrk_lock lock;
    bool rounds_up; /* roundup_power2_divisions is on */
    uint64_t clock;
    vrk_table live;
    vrk_slab block_records;
    vrk_observer observer;
    vrk_settings settings;
    vrk_counters *counters; /* `own_counters`, unless the allocator has a home for counters */
    vrk_stream_state *stream_buckets[1 << VRK_STREAM_BUCKET_BITS];

    vrk_counters own_counters;
    unsigned slow_path_reasons;
    vrk_list streams;
    vrk_list held; /* uses of freed blocks that wait for the end of a graph */
    vrk_slab use_records;
    vrk_slab fence_records;
    vrk_slab segment_records;
    size_t fence_count;
    size_t marks_waiting;
    size_t frees_under_way;
    unsigned records_made; /* stream states and arenas */
    size_t set_limit;      /* on reserved bytes, by the settings that give one outright */
    size_t limit; /* that, or less if it was all that the headroom left at the last growth */
    uint64_t next_rank;
    vrk_device_facts facts;

    vrk_mutex growth;
    size_t granule; /* 0 until the driver has been asked */
    size_t range_count;
    size_t refused_range; /* the smallest reservation refused since the cache was last emptied */
    bool cannot_expand;
    uint64_t peers;
    uint64_t page_peers; /* as `peers`, from vrk_allocator_open_pages(); a reset keeps them */
};

static inline size_t vrk_cache_reserved(const vrk_cache *cache)
{
    return vrk_gauge_now(&cache->counters->all.reserved_bytes);
}

static inline bool vrk_cache_is_compat(const vrk_cache *cache)
{
    return cache->settings.compat == VRK_COMPAT_PYTORCH;
}

static inline bool vrk_is_capturing_state(const vrk_stream_state *stream)
{
    return stream->key == VRK_NO_STREAM_KEY;
}

/* Whether a graph that is still alive may touch the arena's memory. */
bool vrk_arena_is_held(const vrk_arena *arena);

/* Visits every heap of a locked cache: for (h = next_heap(c, NULL); h; h = next_heap(c, h)). */
vrk_heap *vrk_cache_next_heap(const vrk_cache *cache, const vrk_heap *heap);

/* The bytes in the heap's free blocks. It takes time in proportion to their number. */
size_t vrk_heap_free_bytes(const vrk_heap *heap);

/* The part of them that would go back to the driver, but for queued work or a graph. */
size_t vrk_heap_busy_bytes(const vrk_heap *heap);

/* Checks every invariant of a cache in which no call is under way. It describes the
 * first flaw, or gives NULL. */
const char *vrk_cache_audit(vrk_cache *cache);

#endif
