/* The graph captures that calls have shown us, on all devices. captures.md explains them. */
#ifndef VRK_CACHE_ORDER_CAPTURES_H
#define VRK_CACHE_ORDER_CAPTURES_H

#include "base/list.h"
#include "cache/allocator.h"

typedef struct vrk_capture {
    uint64_t id;
    vrk_context *context;
    uint64_t thread;           /* that showed it to us */
    size_t forgiven_bytes;     /* only that thread touches it: see users.c */
    vrk_stream_key newest_key; /* higher than that of any stream made before then */
    vrk_capture_probe *probe;  /* NULL once the capture is known to have ended */
    atomic_bool is_suspected;  /* we have its id, but no call has let us join it */
    atomic_bool is_open;       /* not yet known to have ended */
    atomic_bool is_watched;    /* `is_gone` speaks for its graph */
    atomic_bool is_gone;       /* the graph, and every copy of it, has been destroyed */
    atomic_uint references;
    vrk_list link, open_link;
} vrk_capture;

/* No cache's lock may be held in any call below, but for taking and dropping references. */
typedef struct vrk_captures {
    vrk_driver *driver;
    vrk_mutex mutex; /* held across driver calls */
    vrk_list known;
    vrk_lock open_lock; /* `open` changes under both, so either one is enough for reading */
    vrk_list open;
    atomic_uint open_count;
    atomic_uint suspensions;
    atomic_uint lockouts;
    atomic_bool is_asking; /* a thread of ours is refreshing */
} vrk_captures;

void vrk_captures_init(vrk_captures *captures, vrk_driver *driver);
void vrk_captures_destroy(vrk_captures *captures);

/* Gives a reference to the capture that `facts` tell of. If it is new, it is joined through
 * `stream`, and without `may_join` only suspected. */
vrk_status vrk_captures_see(vrk_allocator *allocator, const vrk_caller *caller, vrk_stream stream,
                            const vrk_stream_facts *facts, bool may_join, vrk_capture **capture);

/* Finds out which captures have ended. The second makes no driver call on this thread, and gives
 * false if the answer is slow to come. */
void vrk_captures_refresh(vrk_captures *captures);
bool vrk_captures_refresh_aside(vrk_captures *captures);

/* Forgets what is over. */
void vrk_captures_prune(vrk_captures *captures);

/* Waits a while for other threads' captures. True if there were some, and now there are none. */
bool vrk_captures_await_end(vrk_captures *captures, const vrk_caller *caller);

/* For a lockout. Unmapping may spoil the calling thread's capture, whichever device that is on. */
enum {
    VRK_EVERY_DEVICE = -1
};

static inline vrk_capture *vrk_capture_retain(vrk_capture *capture)
{
    atomic_fetch_add(&capture->references, 1);
    return capture;
}

static inline void vrk_capture_release(vrk_capture *capture)
{
    if (capture) {
        atomic_fetch_sub(&capture->references, 1);
    }
}

#endif
