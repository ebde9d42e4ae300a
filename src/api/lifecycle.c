/* Nothing is freed at exit. Frees can come from any destructor or exit handler, so the records stay
 * to the end, and the driver takes the memory back itself. */
#include "api/lifecycle.h"

#include "api/recorder.h"
#include "base/stderr.h"
#include "diagnose/fault.h"
#include "diagnose/stats_text.h"
#include "record/holders.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <link.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    EXIT_PATIENCE_SECONDS = 5
};

atomic_size_t vrk_live_callers;

static pthread_key_t ending_key;
static bool has_ending_key;
static VRK_THREAD_LOCAL bool has_called, is_counted;

/* Threads, fork and the driver all keep pointers to our code, and the cache holds device memory. So
 * a plug-in with the static library in it must stay loaded, as the shared library does. */
__attribute__((constructor)) static void stay_loaded(void)
{
    VRK_NO_CANCEL;
    Dl_info info;
    void *found;
    if (dladdr1(&vrk_live_callers, &info, &found, RTLD_DL_LINKMAP)) {
        const char *name = ((const struct link_map *)found)->l_name;
        if (name[0] && !dlopen(name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE)) {
            dlerror(); /* which is not the program's to find */
        }
    }
}

static void end_caller(void *unused)
{
    (void)unused;
    is_counted = false;
    vrk_recorder *recorder = --vrk_live_callers == 0 ? vrk_process_recorder : NULL;
    if (recorder) {
        vrk_trace_stream_end_thread(recorder->writer);
    }
}

/* As C++ ends a thread's objects. That is before the destructors of keys, by which time the driver
 * may have ended the per-thread stream. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
extern int __cxa_thread_atexit_impl(void (*)(void *), void *, void *) __attribute__((weak));
extern void *__dso_handle;
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void end_own_streams(void *unused)
{
    (void)unused;
    vrk_allocator *allocator = vrk_process_allocator();
    if (allocator) {
        vrk_end_thread(allocator, &vrk_this_thread);
    }
}

static void expect_end_of_thread(void)
{
    if (__cxa_thread_atexit_impl) {
        __cxa_thread_atexit_impl(end_own_streams, NULL, &__dso_handle);
    }
}

static void become_child(void)
{
    vrk_warnings_unlock();
    VRK_IF_CHECKED(vrk_forget_held_locks());
    vrk_live_callers = is_counted;
    vrk_process_in_child();
    vrk_watch_in_child();
    vrk_recorder_in_child();
}

static void add_handlers(void)
{
    pthread_atfork(vrk_warnings_lock, vrk_warnings_unlock, become_child);
    has_ending_key = pthread_key_create(&ending_key, end_caller) == 0;
}

/* A thread is counted once: if it calls again as it ends, it might never be taken off. */
void vrk_note_caller(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (VRK_UNLIKELY(!has_called)) {
        pthread_once(&once, add_handlers);
        has_called = true;
        is_counted = has_ending_key && pthread_setspecific(ending_key, &ending_key) == 0;
        vrk_live_callers += is_counted;
        if (syscall(SYS_gettid) == getpid()) {
            vrk_this_thread.live_callers = &vrk_live_callers;
        } else {
            vrk_this_thread.on_own_stream = expect_end_of_thread;
        }
    }
}

static bool is_idle(vrk_mutex *mutex)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += EXIT_PATIENCE_SECONDS;
    return pthread_mutex_timedlock(&mutex->mutex, &deadline) == 0 &&
           pthread_mutex_unlock(&mutex->mutex) == 0;
}

/* NULL if a lock stays held: a signal handler that calls exit may have interrupted its holder. */
static vrk_recorder *recorder_at_exit(void)
{
    vrk_recorder *recorder = vrk_process_recorder;
    VRK_IF_CHECKED(vrk_forget_held_locks());
    if (!recorder || !is_idle(&recorder->mutex)) {
        return NULL;
    }
    VRK_EACH_CACHE (cache, recorder->events.allocator) {
        if (vrk_cache_is_stuck(cache)) {
            return NULL;
        }
    }
    return is_idle(vrk_trace_stream_mutex(recorder->writer)) ? recorder : NULL;
}

/* As an exit handler this runs before the driver's own, while memory can still be read. */
void vrk_check_at_exit(void)
{
    vrk_recorder *recorder = recorder_at_exit();
    if (!recorder || (!recorder->guards && !recorder->has_history)) {
        return;
    }
    vrk_look_for_fault(recorder->events.allocator);
    vrk_recorder_report_fault(recorder);
    VRK_EACH_CACHE (cache, recorder->events.allocator) {
        if (!recorder->guards || !is_idle(&recorder->guards->mutexes[vrk_cache_device(cache)])) {
            return; /* a warning's callback may have called exit */
        }
    }
    if (recorder->guards) {
        vrk_guards_check(recorder->guards);
    }
}

static void finish_recording(void)
{
    vrk_recorder *recorder = recorder_at_exit();
    if (!recorder) {
        return;
    }
    vrk_recorder_flush(recorder);
    vrk_mutex_lock(&recorder->mutex);
    char *text = NULL;
    size_t length;
    FILE *out = recorder->settings.leak_report ? open_memstream(&text, &length) : NULL;
    if (out) {
        vrk_holders_report_leaks(&recorder->events, recorder->takes_stacks, out);
        fclose(out);
        vrk_print_to_stderr("%s", text ? text : "");
        free(text);
    }
    vrk_mutex_unlock(&recorder->mutex);
}

/* It needs no driver call, which could fail by now. */
static void summarize_cache(vrk_allocator *allocator, vrk_cache *cache)
{
    vrk_stats stats = vrk_read_stats(allocator, cache);
    if (stats.reserved_bytes.all.peak == 0 && stats.num_ooms == 0) {
        return;
    }
    char name[64] = "pinned host memory";
    if (vrk_cache_kind(cache) != VRK_MEMORY_PINNED) {
        snprintf(name, sizeof name, "%sdevice %d",
                 vrk_cache_kind(cache) == VRK_MEMORY_MANAGED ? "managed memory on " : "",
                 vrk_cache_device(cache));
    }
    vrk_print_to_stderr("vramkeep: %s%s: %" PRId64 " allocations took %" PRId64
                        " from the driver, and %" PRId64 " ran out of memory\n"
                        "vramkeep:   peak %s allocated and %s reserved; %s not freed at exit\n",
                        name, vrk_allocator_driver(allocator)->is_simulated ? " (simulated)" : "",
                        stats.allocation.all.allocated, stats.num_device_alloc, stats.num_ooms,
                        vrk_bytes((size_t)stats.allocated_bytes.all.peak).text,
                        vrk_bytes((size_t)stats.reserved_bytes.all.peak).text,
                        vrk_bytes((size_t)stats.allocated_bytes.all.current).text);
}

static void summarize(void)
{
    vrk_allocator *allocator = vrk_process_allocator();
    VRK_EACH_CACHE (cache, allocator) {
        /* exit may have come from a signal handler or a warning's callback, with any lock held. */
        if (!vrk_cache_is_stuck(cache) && vrk_read_settings(cache).exit_summary) {
            summarize_cache(allocator, cache);
        }
    }
}

/* A destructor runs after the program's exit handlers, so their frees are counted. */
__attribute__((destructor(101))) static void finish_at_exit(void)
{
    summarize();
    finish_recording();
}
