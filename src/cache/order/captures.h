/* The graph captures that calls have shown us, on all devices. */
#ifndef VRK_CACHE_ORDER_CAPTURES_H
#define VRK_CACHE_ORDER_CAPTURES_H

#include "base/list.h"
#include "driver/driver.h"

typedef struct vrk_capture {
    uint64_t id;
    vrk_context *context;
    vrk_capture_probe *probe; /* NULL once the capture is known to have ended */
    bool is_watched;          /* false if setting it up failed */
    atomic_bool is_gone;      /* the graph, and every copy of it, has been destroyed */
    atomic_uint references;
    vrk_list link;
} vrk_capture;

/* No cache's lock may be held in any call below, but for taking and dropping references. */
typedef struct vrk_captures {
    vrk_driver *driver;
    vrk_mutex mutex;
    pthread_cond_t lockouts_ended;
    vrk_list known;
    unsigned suspensions;
    unsigned lockouts;
} vrk_captures;

void vrk_captures_init(vrk_captures *captures, vrk_driver *driver);
void vrk_captures_destroy(vrk_captures *captures);

/* Gives a reference to the capture under way on `stream`, which is in `context`. */
vrk_status vrk_captures_see(vrk_captures *captures, vrk_context *context, vrk_stream stream,
                            uint64_t id, vrk_capture **capture);

typedef enum vrk_capture_phase {
    VRK_CAPTURE_OPEN,
    VRK_CAPTURE_ENDED,
    VRK_CAPTURE_IN_DOUBT,
} vrk_capture_phase;

vrk_capture_phase vrk_captures_phase(vrk_captures *captures, vrk_capture *capture);

/* Forgets what is over. Tells whether a graph whose capture has ended still lives. */
bool vrk_captures_prune(vrk_captures *captures);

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
