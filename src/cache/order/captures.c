#include "cache/internal.h"

#include <signal.h>
#include <stdlib.h>

enum {
    ASKING_PATIENCE_US = 20000
};

void vrk_captures_init(vrk_captures *captures, vrk_driver *driver)
{
    *captures = (vrk_captures){.driver = driver};
    captures->mutex = (vrk_mutex)VRK_MUTEX(VRK_RANK_CAPTURES);
    vrk_list_init(&captures->known);
    vrk_list_init(&captures->open);
}

static void set_open(vrk_captures *captures, vrk_capture *capture, bool is_open)
{
    VRK_ASSERT_HELD(&captures->mutex);
    vrk_lock_acquire(&captures->open_lock);
    capture->is_open = is_open;
    if (is_open) {
        vrk_list_append(&captures->open, &capture->open_link);
        captures->open_count++;
    } else {
        vrk_list_remove(&capture->open_link);
        captures->open_count--;
    }
    vrk_lock_release(&captures->open_lock);
}

/* A capture whose probe cannot be read counts as open. */
static void refresh(vrk_captures *captures)
{
    vrk_driver *driver = captures->driver;
    VRK_LIST_EACH (vrk_capture, capture, &captures->open, open_link) {
        bool is_open = true;
        vrk_status status =
            driver->ops.ask_probe(driver, capture->context, capture->probe, &is_open);
        if (status == VRK_ERROR_CONTEXT_LOST || (status == VRK_OK && !is_open)) {
            set_open(captures, capture, false);
            driver->ops.drop_probe(driver, capture->context, capture->probe);
            capture->probe = NULL;
        }
    }
}

void vrk_captures_refresh(vrk_captures *captures)
{
    if (captures->open_count > 0) {
        vrk_mutex_lock(&captures->mutex);
        refresh(captures);
        vrk_mutex_unlock(&captures->mutex);
    }
}

static void *refresh_and_end(void *argument)
{
    vrk_captures *captures = argument;
    vrk_captures_refresh(captures);
    captures->is_asking = false;
    return NULL;
}

static bool start_asking(vrk_captures *captures)
{
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool has_started = pthread_create(&thread, NULL, refresh_and_end, captures) == 0;
    if (has_started) {
        pthread_detach(thread);
    } else {
        captures->is_asking = false;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return has_started;
}

/* The driver may be stalled until this thread returns from a host function. Then the time runs
 * out, and later frees do not wait for the same answer again. */
bool vrk_captures_refresh_aside(vrk_captures *captures)
{
    if (atomic_exchange(&captures->is_asking, true) || !start_asking(captures)) {
        return false;
    }
    vrk_patience patience = {.microseconds = ASKING_PATIENCE_US};
    while (captures->is_asking) {
        if (!vrk_patience_pause(&patience)) {
            return false;
        }
    }
    return true;
}

static void prune(vrk_captures *captures)
{
    refresh(captures);
    VRK_LIST_EACH (vrk_capture, capture, &captures->known, link) {
        VRK_ASSERT(capture->is_open == (capture->probe != NULL));
        /* The driver holds a pointer to the flag until it has raised it. */
        if (!capture->is_open && (capture->is_gone || capture->is_suspected) &&
            capture->references == 0) {
            vrk_list_remove(&capture->link);
            free(capture);
        }
    }
}

void vrk_captures_prune(vrk_captures *captures)
{
    vrk_mutex_lock(&captures->mutex);
    prune(captures);
    vrk_mutex_unlock(&captures->mutex);
}

void vrk_captures_destroy(vrk_captures *captures)
{
    for (unsigned round = 0; captures->is_asking; round++) {
        vrk_pause(round);
    }
    vrk_captures_prune(captures);
}

/* A later capture into the same graph has the same id, so one that has ended is no match. */
static vrk_capture *find(const vrk_captures *captures, const vrk_list *list, size_t offset,
                         const vrk_stream_facts *facts)
{
    for (vrk_list *link = list->next; link != list; link = link->next) {
        vrk_capture *capture = vrk_list_item(list, link, offset);
        bool is_current = list == &captures->open ? capture->is_watched : capture->is_suspected;
        if (is_current && capture->id == facts->capture_id && capture->context == facts->context) {
            return capture;
        }
    }
    return NULL;
}

static vrk_capture *suspect(vrk_captures *captures, const vrk_stream_facts *facts)
{
    vrk_capture *capture = find(captures, &captures->known, offsetof(vrk_capture, link), facts);
    if (!capture && (capture = calloc(1, sizeof *capture))) {
        capture->id = facts->capture_id;
        capture->context = facts->context;
        capture->is_suspected = true;
        vrk_list_append(&captures->known, &capture->link);
    }
    return capture;
}

/* Even after a failure the capture stays listed, until its probe and its flag are done with. */
static vrk_status join(vrk_captures *captures, vrk_capture *capture, vrk_stream stream)
{
    vrk_driver *driver = captures->driver;
    vrk_status status = driver->ops.join_capture(driver, capture->context, stream, &capture->probe,
                                                 &capture->newest_key);
    if (status == VRK_OK) {
        status = driver->ops.watch_graph(driver, capture->context, stream, &capture->is_gone);
    } else {
        capture->is_gone = true;
    }
    capture->is_watched = status == VRK_OK;
    capture->is_suspected = false;
    if (capture->probe) {
        set_open(captures, capture, true);
    }
    return status;
}

vrk_status vrk_captures_see(vrk_allocator *allocator, const vrk_caller *caller, vrk_stream stream,
                            const vrk_stream_facts *facts, bool may_join, vrk_capture **capture)
{
    vrk_captures *captures = &allocator->captures;
    vrk_mutex_lock(&captures->mutex);
    refresh(captures);
    vrk_capture *found = find(captures, &captures->open, offsetof(vrk_capture, open_link), facts);
    bool is_new = !found;
    found = is_new ? suspect(captures, facts) : found;
    vrk_status status = found ? VRK_OK : vrk_fail_host_memory();
    if (found && found->is_suspected && may_join) {
        found->thread = caller->thread;
        status = join(captures, found, stream);
        vrk_allocator_review(allocator);
    }
    *capture = found && status == VRK_OK ? vrk_capture_retain(found) : NULL;
    if (is_new) {
        prune(captures);
    }
    vrk_mutex_unlock(&captures->mutex);
    return status;
}
