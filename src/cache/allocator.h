/* An allocator: a driver, settings, and a cache for each device and kind of memory in use.
 * The process has one, and each replay makes its own.
 *
 * These are the calls that change a cache, and inspect.h has those that read one. Each takes the
 * locks that it needs, and returns with none held. */
#ifndef VRK_CACHE_ALLOCATOR_H
#define VRK_CACHE_ALLOCATOR_H

#include "cache/counters.h"
#include "driver/driver.h"

typedef struct vrk_allocator vrk_allocator;
typedef struct vrk_cache vrk_cache;

/* What an allocator remembers of one calling thread. Start it zeroed. */
typedef struct vrk_caller {
    vrk_cache *last_cache;  /* where a call looks first */
    vrk_cache *plain_cache; /* the last of device memory, or NULL while the thread has a pool */
    uint64_t thread;        /* 0 until it names a stream */
    vrk_pool pool;
    unsigned suspensions;
    bool has_ended;
    const atomic_size_t *live_callers; /* for the main thread: how many threads are calling */
    void (*on_own_stream)(
        void); /* if set, called once, when it first names its per-thread stream */
    struct {
        uint64_t version;
        struct vrk_known_handle {
            vrk_stream handle;
            vrk_stream_key key; /* none if it is not registered */
        } handles[8];
    } registry;
} vrk_caller;

/* What tells one stream from all others. */
typedef struct vrk_stream_name {
    vrk_stream_key key;
    uint64_t thread; /* the owner of a per-thread stream, VRK_EVERY_THREAD for a context, else 0 */
} vrk_stream_name;

#define VRK_EVERY_THREAD UINT64_MAX

/* An option flag of our own, with the legacy stream: the block is for any stream of its context. */
#define VRK_ALLOC_FOR_CONTEXT 0x4000U

/* Another: the memory is only taken ahead, and no block is handed out. */
#define VRK_ALLOC_RESERVE 0x2000U

enum {
    VRK_LONGEST_POOL_NAME = 63
};

/* ---- The allocator and its caches ---- */

/* The allocator owns the driver from here on, even if this fails. */
vrk_status vrk_allocator_create(vrk_driver *driver, const vrk_settings *settings,
                                const vrk_warner *warner, vrk_allocator **allocator);

/* Returns all memory, live or not. No other thread may be using the allocator. */
void vrk_allocator_destroy(vrk_allocator *allocator);

vrk_driver *vrk_allocator_driver(const vrk_allocator *allocator);
const vrk_warner *vrk_allocator_warner(const vrk_allocator *allocator);
vrk_status vrk_allocator_check_device(const vrk_allocator *allocator, int device);
void vrk_allocator_configure(vrk_allocator *allocator, const vrk_settings *settings);

/* Says where each new cache keeps its statistics: in zeroed memory that outlives it, or, for NULL,
 * in the cache itself. Set it before the first cache is made. Calls to it come one at a time. */
typedef vrk_counters *(*vrk_counter_storage)(const vrk_cache *cache);
void vrk_allocator_store_counters(vrk_allocator *allocator, vrk_counter_storage storage);

/* Reasons for which the API layer must see every call, so that none takes the fast path. */
enum {
    VRK_SLOW_FOR_DEBUG = 1,
    VRK_SLOW_FOR_HISTORY = 2,
    VRK_SLOW_FOR_WATERMARK = 4
};

/* With VRK_SLOW_FOR_DEBUG, a block has at least this much to spare on each side of the request. */
static inline size_t vrk_guard_size(const vrk_settings *settings)
{
    return vrk_round_up(settings->guard_size, 512);
}

void vrk_allocator_force_slow_path(vrk_allocator *allocator, unsigned reason, bool is_on);

/* NULL if that cache has never been needed. */
vrk_cache *vrk_allocator_find_cache(const vrk_allocator *allocator, int device,
                                    vrk_memory_kind kind);

/* Finds or makes the cache. This makes no context on the device. */
vrk_status vrk_allocator_cache(vrk_allocator *allocator, int device, vrk_memory_kind kind,
                               vrk_cache **cache);

/* Caches last as long as their allocator, so a walk needs no lock. A NULL allocator has none. */
vrk_cache *vrk_next_cache(const vrk_allocator *allocator, const vrk_cache *after);
#define VRK_EACH_CACHE(cache, allocator)                            \
    for (vrk_cache *cache = vrk_next_cache(allocator, NULL); cache; \
         cache = vrk_next_cache(allocator, cache))

/* Pinned memory has one cache for all devices, which counts as device 0's. */
int vrk_cache_device(const vrk_cache *cache);
vrk_memory_kind vrk_cache_kind(const vrk_cache *cache);
const vrk_device_facts *vrk_cache_facts(const vrk_cache *cache);

/* ---- Blocks ---- */

/* What an allocation that ran out of memory was up against. */
typedef struct vrk_shortage {
    vrk_allocator *allocator;
    vrk_cache *cache;
    vrk_context *context;
    uint64_t stream; /* as recordings number it */
    size_t requested;
    size_t block_size;
    size_t needed; /* the least new memory that would have served */
    size_t set_limit;
    bool is_expandable;
    bool met_limit;
    bool met_pool_limit; /* that of `pool` */
    vrk_pool pool;
    size_t pool_limit;
} vrk_shortage;

extern const vrk_alloc_options vrk_plain_options;

/* `size` is not 0, and the options are valid. VRK_ERROR_OUT_OF_MEMORY comes with `*shortage`
 * and no message; it is not counted until vrk_count_oom(), since the caller may try again. */
vrk_status vrk_allocate(vrk_allocator *allocator, vrk_caller *caller, size_t size,
                        vrk_stream stream, const vrk_alloc_options *options, void **pointer,
                        vrk_shortage *shortage);
void vrk_count_oom(const vrk_shortage *shortage);

/* What vrk_allocate() would give if that takes no new memory, or else NULL. It is quicker, and
 * leaves out all that the API layer may want to see. */
void *vrk_allocate_cached(vrk_caller *caller, size_t size, vrk_stream stream,
                          const vrk_alloc_options *options);

/* vrk_resize(), which runs short as vrk_allocate() does. */
vrk_status vrk_resize_block(vrk_allocator *allocator, vrk_caller *caller, void *pointer,
                            size_t size, vrk_shortage *shortage);

typedef enum vrk_free_kind {
    VRK_FREE_PLAIN,
    VRK_FREE_ON_STREAM,
    VRK_FREE_SYNC,
    VRK_FREE_DEFERRED,
} vrk_free_kind;

typedef struct vrk_free_request {
    vrk_free_kind kind;
    bool quarantines; /* see order/quarantine.h */

    vrk_stream stream; /* only with VRK_FREE_ON_STREAM */
} vrk_free_request;

vrk_status vrk_deallocate(vrk_allocator *allocator, vrk_caller *caller, void *pointer,
                          vrk_free_request request);

/* vrk_record_stream(), or with `is_last` vrk_mark_last_use(). */
vrk_status vrk_declare_use(vrk_allocator *allocator, vrk_caller *caller, void *pointer,
                           vrk_stream stream, bool is_last);

/* vrk_record_stream() in the usual case. It gives false, having changed nothing, in any other. */
bool vrk_declare_use_fast(vrk_caller *caller, void *pointer, vrk_stream stream);

/* Says why `pointer` is not a live allocation, and gives VRK_ERROR_INVALID_POINTER. */
vrk_status vrk_fail_for_pointer(vrk_allocator *allocator, const void *pointer);

/* ---- Streams, captures, contexts and private pools ---- */

vrk_status vrk_end_stream(vrk_allocator *allocator, vrk_caller *caller, vrk_stream handle);
vrk_status vrk_add_registration(vrk_allocator *allocator, vrk_caller *caller, vrk_stream handle);
/* Releases the thread's per-thread streams, which must still exist. */
void vrk_end_thread(vrk_allocator *allocator, vrk_caller *caller);
vrk_status vrk_end_primary_context(vrk_allocator *allocator, int device);
vrk_status vrk_end_current_context(vrk_allocator *allocator);

/* The program's own word that a capture may be open. Suspending waits for lockouts to end. */
void vrk_captures_suspend(vrk_allocator *allocator, vrk_caller *caller);
vrk_status vrk_captures_resume(vrk_allocator *allocator, vrk_caller *caller);

/* A lockout brackets a driver call that would spoil a capture on the device. If one may be open,
 * beginning gives false, and there is nothing to end. */
bool vrk_lockout_begin(vrk_allocator *allocator, int device);
void vrk_lockout_end(vrk_allocator *allocator);

vrk_status vrk_pools_open(vrk_allocator *allocator, const char *name, vrk_pool *pool);
vrk_status vrk_pools_release(vrk_allocator *allocator, vrk_pool pool);
vrk_status vrk_pools_check(vrk_allocator *allocator, vrk_pool pool);
vrk_status vrk_pools_use(vrk_allocator *allocator, vrk_caller *caller, vrk_pool pool);
vrk_status vrk_pools_set_limit(vrk_allocator *allocator, vrk_pool pool, size_t bytes);
vrk_status vrk_pools_pause(vrk_allocator *allocator, vrk_caller *caller, vrk_pool pool,
                           bool keeps_contents);
vrk_status vrk_pools_resume(vrk_allocator *allocator, vrk_caller *caller, vrk_pool pool);

/* ---- Other processes ---- */

vrk_status vrk_export_block(vrk_allocator *allocator, vrk_caller *caller, void *pointer,
                            int *descriptor);
vrk_status vrk_imports_open(vrk_allocator *allocator, int descriptor, size_t size, int device,
                            void **pointer);
vrk_status vrk_imports_close(vrk_allocator *allocator, void *pointer);

/* ---- A cache as a whole ---- */

vrk_status vrk_cache_trim(vrk_cache *cache, size_t target);
vrk_status vrk_cache_add_peer(vrk_cache *cache, int peer);
vrk_status vrk_allocator_open_pages(vrk_allocator *allocator); /* vrk_open_pages_to_peers() */
void vrk_cache_reset_counters(vrk_cache *cache, void (*reset)(vrk_counters *));

#endif
