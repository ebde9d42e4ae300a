/* How later layers read a cache: by copies taken under its lock, and by an observer. */
#ifndef VRK_CACHE_INSPECT_H
#define VRK_CACHE_INSPECT_H

#include "cache/allocator.h"
#include "heap/block.h"

#include <vramkeep/oom.h>
#include <vramkeep/serving.h>
#include <vramkeep/watch.h>

/* ---- Figures ---- */

typedef struct vrk_usage {
    size_t allocated;
    size_t reserved;
} vrk_usage;

typedef struct vrk_activity {
    vrk_usage usage;
    int64_t ever_allocated; /* bytes, since the sums were last reset */
    uint64_t clock;         /* moves at every free */
} vrk_activity;

vrk_activity vrk_read_activity(vrk_cache *cache);
vrk_settings vrk_read_settings(vrk_cache *cache);

/* A NULL cache is one that has never been used. */
vrk_stats vrk_read_stats(vrk_allocator *allocator, vrk_cache *cache);
vrk_status vrk_read_stream_stats(vrk_allocator *allocator, vrk_caller *caller, vrk_stream handle,
                                 vrk_stream_stats *stats);

typedef struct vrk_stream_row {
    vrk_stream handle;
    bool is_captured;
    bool is_released;
    vrk_stream_stats stats;
} vrk_stream_row;

/* The streams that have memory. The caller frees the rows. */
vrk_status vrk_list_streams(vrk_cache *cache, vrk_stream_row **rows, size_t *count);

typedef struct vrk_pool_text {
    char text[VRK_LONGEST_POOL_NAME + 16];
} vrk_pool_text;

/* The word "pool" and its name, or its number if it has none. */
vrk_pool_text vrk_pool_label(vrk_pool pool, const char *name);

vrk_status vrk_read_pool_stats(vrk_allocator *allocator, vrk_pool pool, int device,
                               vrk_pool_stats *stats);

/* The private pools that have memory here, paused or not, the largest first. The caller frees the
 * rows. */
vrk_status vrk_list_pools(vrk_cache *cache, vrk_pool_stats **rows, size_t *count);

/* Whether the lock stays held for a second, as by a thread stopped in a signal handler. */
bool vrk_cache_is_stuck(vrk_cache *cache);

/* Checks every invariant of a cache in which no call is under way. It describes the
 * first flaw, or gives NULL. */
const char *vrk_cache_audit(vrk_cache *cache);

/* ---- Room ---- */

/* A context that the cache already has and that still lives, or NULL. */
vrk_context *vrk_cache_context(vrk_cache *cache);

vrk_device_memory vrk_read_room(vrk_cache *cache, size_t device_free_bytes);

/* The largest request that the stream could be given in the caller's pool. */
vrk_status vrk_read_largest_request(vrk_allocator *allocator, vrk_caller *caller, vrk_stream handle,
                                    size_t *bytes);

/* Fills in the limit, and the bytes allocated, reserved, cached, busy and in the largest hole. */
void vrk_read_shortage(vrk_cache *cache, vrk_oom_info *info);

/* ---- Blocks ---- */

/* vrk_block.note holds a call site, and these for debug mode. */
enum {
    VRK_BLOCK_SITE = (1 << 24) - 1,
    VRK_BLOCK_GUARDED = 1 << 24,
    VRK_BLOCK_POISONED = 1 << 25
};

typedef struct vrk_block_copy {
    uintptr_t address;
    size_t size;
    uintptr_t run; /* the start of its segment, or of its run of mapped pages */
    uint64_t stream;
    vrk_pool pool;
    uint64_t pool_number; /* as in an event */
    bool is_held_by_graph;
    vrk_block_state state;
    bool is_large;
    bool is_expandable;
    bool is_paused; /* there is no memory behind it for now */
                    /* 0 in a free block: */
    uint32_t note;  /* and 0 unless the observer keeps notes */
    uintptr_t pointer;
    size_t requested;
} vrk_block_copy;

/* One block, and what is around it. */
typedef struct vrk_block_view {
    vrk_block_copy block;
    vrk_cache *cache; /* NULL if there is no such block */
    vrk_context *context;
    vrk_stream handle;
    uintptr_t segment_address;
    size_t segment_size;
    bool is_captured; /* it was allocated during a capture */
    bool is_held_by_graph;
    bool is_for_context; /* it is from vrk_malloc_sync() */
} vrk_block_view;

bool vrk_is_live(vrk_allocator *allocator, const vrk_caller *caller, const void *pointer);

/* The live block that starts at the pointer. */
vrk_block_view vrk_view_live(vrk_allocator *allocator, const vrk_caller *caller,
                             const void *pointer);

/* The block, in any state, that holds the address. If `is_incomplete` is given, a cache whose lock
 * is stuck is passed over, and that is set. */
vrk_block_view vrk_view_around(vrk_allocator *allocator, const void *address, bool *is_incomplete);

typedef struct vrk_block_list {
    vrk_block_copy *blocks; /* those with memory behind them; the caller frees this */
    size_t count;
} vrk_block_list;

vrk_status vrk_list_blocks(vrk_cache *cache, vrk_block_list *list);

/* ---- The observer ---- */

typedef enum vrk_cache_event_kind {
    VRK_EVENT_ALLOC,
    VRK_EVENT_FREE_REQUESTED,
    VRK_EVENT_FREE_COMPLETED,
    VRK_EVENT_FREED, /* both of those at once */
    VRK_EVENT_SEGMENT_ALLOC,
    VRK_EVENT_SEGMENT_FREE,
    VRK_EVENT_SEGMENT_MAP,
    VRK_EVENT_SEGMENT_UNMAP,
    VRK_EVENT_OOM,         /* never announced: the caller logs it, once it has given up */
    VRK_EVENT_GRAPHS_GONE, /* all that held the pool */
} vrk_cache_event_kind;

typedef struct vrk_cache_event {
    vrk_cache_event_kind kind;
    int device; /* VRK_NO_DEVICE for pinned and managed memory */
    vrk_cache *cache;
    const vrk_counters *counters;
    uintptr_t address;
    size_t size;     /* for a block, as requested */
    uint64_t stream; /* the legacy stream is 0, and each thread's own is distinct */
    uint64_t pool;   /* a vrk_pool, or a graph's own number: see format/events.h */
    bool is_captured;
    vrk_block *block; /* for the first four kinds; the observer may write its note */
} vrk_cache_event;

/* It is told of a cache's events one at a time, and must not block. */
typedef struct vrk_observer {
    void (*notify)(const vrk_cache_event *event, void *user_data);
    void *user_data;
    bool keeps_notes; /* turning this on zeroes the note of every block in use */
} vrk_observer;

void vrk_allocator_observe(vrk_allocator *allocator, vrk_observer observer);

/* Runs `action` while no event can happen in the device's memory, so it may touch what the observer
 * does, and must not block either. It is given NULL if the device has no cache. */
void vrk_between_events(vrk_allocator *allocator, int device,
                        void (*action)(vrk_cache *cache, void *data), void *data);

/* These are for the observer and for such actions alone. */
vrk_usage vrk_usage_at_event(const vrk_cache *cache);
vrk_status vrk_list_blocks_at_event(const vrk_cache *cache, vrk_block_list *list);
/* Sends the next allocation down the slow path, where its caller can do what may block. */
void vrk_interrupt_at_event(vrk_cache *cache);

#endif
