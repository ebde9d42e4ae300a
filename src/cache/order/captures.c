#include "base/cancel.h"
#include "cache/types.h"

#include <stdlib.h>

void vrk_captures_init(vrk_captures *captures, vrk_driver *driver)
{
    *captures = (vrk_captures){.driver = driver};
    captures->mutex = (vrk_mutex)VRK_MUTEX(VRK_RANK_CAPTURES);
    pthread_cond_init(&captures->lockouts_ended, NULL);
    vrk_list_init(&captures->known);
}

static vrk_capture_phase phase_of(vrk_driver *driver, vrk_capture *capture)
{
    if (!capture->probe) {
        return VRK_CAPTURE_ENDED;
    }
    bool is_open = false;
    vrk_status status = driver->ops.ask_probe(driver, capture->context, capture->probe, &is_open);
    if (status != VRK_OK && status != VRK_ERROR_CONTEXT_LOST) {
        return VRK_CAPTURE_IN_DOUBT;
    }
    if (status == VRK_OK && is_open) {
        return VRK_CAPTURE_OPEN;
    }
    driver->ops.drop_probe(driver, capture->context, capture->probe);
    capture->probe = NULL;
    return VRK_CAPTURE_ENDED;
}

static bool prune(vrk_captures *captures)
{
    bool graph_lives = false;
    VRK_LIST_EACH (vrk_capture, capture, &captures->known, link) {
        if (phase_of(captures->driver, capture) != VRK_CAPTURE_ENDED) {
            continue;
        }
        /* The driver holds a pointer to the flag until it has raised it. */
        if (!atomic_load(&capture->is_gone)) {
            graph_lives = true;
        } else if (atomic_load(&capture->references) == 0) {
            vrk_list_remove(&capture->link);
            free(capture);
        }
    }
    return graph_lives;
}

bool vrk_captures_prune(vrk_captures *captures)
{
    vrk_mutex_lock(&captures->mutex);
    bool graph_lives = prune(captures);
    vrk_mutex_unlock(&captures->mutex);
    return graph_lives;
}

void vrk_captures_destroy(vrk_captures *captures)
{
    prune(captures);
    pthread_cond_destroy(&captures->lockouts_ended);
}

static vrk_status add_capture(vrk_captures *captures, vrk_context *context, vrk_stream stream,
                              uint64_t id, vrk_capture **added)
{
    vrk_driver *driver = captures->driver;
    prune(captures);
    vrk_capture *capture = calloc(1, sizeof *capture);
    if (!capture) {
        return vrk_fail_host_memory();
    }
    capture->id = id;
    capture->context = context;
    /* Even after a failure it stays listed, until its probe and its flag are done with. */
    vrk_list_append(&captures->known, &capture->link);
    vrk_status status = driver->ops.join_capture(driver, context, stream, &capture->probe);
    if (status != VRK_OK) {
        atomic_store(&capture->is_gone, true);
        return status;
    }
    VRK_TRY(driver->ops.watch_graph(driver, context, stream, &capture->is_gone));
    capture->is_watched = true;
    *added = capture;
    return VRK_OK;
}

vrk_status vrk_captures_see(vrk_captures *captures, vrk_context *context, vrk_stream stream,
                            uint64_t id, vrk_capture **capture)
{
    *capture = NULL;
    vrk_mutex_lock(&captures->mutex);
    VRK_LIST_EACH (vrk_capture, known, &captures->known, link) {
        /* A later capture into the same graph has the same id. */
        if (known->is_watched && known->id == id && known->context == context &&
            phase_of(captures->driver, known) != VRK_CAPTURE_ENDED) {
            *capture = known;
        }
    }
    vrk_status status = *capture ? VRK_OK : add_capture(captures, context, stream, id, capture);
    if (*capture) {
        vrk_capture_retain(*capture);
    }
    vrk_mutex_unlock(&captures->mutex);
    return status;
}

vrk_capture_phase vrk_captures_phase(vrk_captures *captures, vrk_capture *capture)
{
    vrk_mutex_lock(&captures->mutex);
    vrk_capture_phase phase = phase_of(captures->driver, capture);
    vrk_mutex_unlock(&captures->mutex);
    return phase;
}

bool vrk_lockout_begin(vrk_allocator *allocator, int device)
{
    vrk_captures *captures = &allocator->captures;
    vrk_mutex_lock(&captures->mutex);
    bool is_allowed = captures->suspensions == 0;
    VRK_LIST_EACH (vrk_capture, capture, &captures->known, link) {
        if (is_allowed && (device == VRK_EVERY_DEVICE || capture->context->device == device)) {
            is_allowed = phase_of(captures->driver, capture) == VRK_CAPTURE_ENDED;
        }
    }
    captures->lockouts += is_allowed;
    vrk_mutex_unlock(&captures->mutex);
    return is_allowed;
}

void vrk_lockout_end(vrk_allocator *allocator)
{
    vrk_captures *captures = &allocator->captures;
    vrk_mutex_lock(&captures->mutex);
    if (--captures->lockouts == 0) {
        pthread_cond_broadcast(&captures->lockouts_ended);
    }
    vrk_mutex_unlock(&captures->mutex);
}

void vrk_captures_suspend(vrk_allocator *allocator)
{
    VRK_NO_CANCEL;
    vrk_captures *captures = &allocator->captures;
    vrk_mutex_lock(&captures->mutex);
    captures->suspensions++;
    while (captures->lockouts > 0) {
        pthread_cond_wait(&captures->lockouts_ended, &captures->mutex.mutex);
    }
    vrk_mutex_unlock(&captures->mutex);
}

vrk_status vrk_captures_resume(vrk_allocator *allocator)
{
    vrk_captures *captures = &allocator->captures;
    vrk_mutex_lock(&captures->mutex);
    bool was_suspended = captures->suspensions > 0;
    captures->suspensions -= was_suspended;
    vrk_mutex_unlock(&captures->mutex);
    return was_suspended
               ? VRK_OK
               : vrk_fail(VRK_ERROR_INVALID_ARGUMENT,
                          "vrk_resume_sync was called with no vrk_suspend_sync before it");
}
