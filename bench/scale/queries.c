/* The queries, and how long each holds up a thread that is allocating. */
#include "base/size.h"
#include "harness/machine.h"
#include "scale/scale.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>
#include <vramkeep/adapters.h>
#include <vramkeep/history.h>
#include <vramkeep/watch.h>

/* A pair that takes less has neither been held up nor lost its processor. */
#define NOTICEABLE_NS 5000.0

static void ask_stats(void)
{
    vrk_stats stats = {.struct_size = sizeof stats};
    scale_check(vrk_get_stats(0, &stats));
}

static void ask_summary(void)
{
    char *text;
    scale_check(vrk_format_stats(&text, 0, VRK_FORMAT_TABLE));
    free(text);
}

static void ask_stream_stats(void)
{
    vrk_stream_stats stats = {.struct_size = sizeof stats};
    scale_check(vrk_get_stream_stats(NULL, &stats));
}

static void ask_device_memory(void)
{
    vrk_device_memory memory = {.struct_size = sizeof memory};
    scale_check(vrk_get_device_memory(0, &memory));
}

static void ask_largest(void)
{
    size_t bytes;
    scale_check(vrk_get_largest_allocation(NULL, &bytes));
}

/* As a preloaded cudaFree does of every pointer that is not ours. */
static void ask_of_foreign_pointer(void)
{
    static char foreign;
    if (vrk_is_reserved(&foreign)) {
        abort();
    }
}

static void ask_holders(void)
{
    char *text;
    scale_check(vrk_format_holders(&text, 0, VRK_GROUP_BY_TAG, VRK_FORMAT_TABLE));
    free(text);
}

static void run_out(size_t size)
{
    void *ptr;
    if (vrk_malloc(&ptr, size, NULL) != VRK_ERROR_OUT_OF_MEMORY) {
        fprintf(stderr, "bench_scale: a request for %s did not run out\n", vrk_bytes(size).text);
        _exit(1);
    }
}

static void ask_for_more_than_device(void)
{
    run_out(2 * SCALE_CAPACITY);
}

/* It waits for the device, and gives the whole cache back, before it fails. */
static void ask_for_whole_device(void)
{
    scale_driver->stall(false);
    run_out(SCALE_CAPACITY - 2 * VRK_MIB);
}

const scale_query scale_queries[SCALE_QUERIES] = {
    {"vrk_get_stats", ask_stats, false},
    {"vrk_format_stats", ask_summary, false},
    {"vrk_get_stream_stats", ask_stream_stats, false},
    {"vrk_get_device_memory", ask_device_memory, false},
    {"vrk_get_largest_allocation", ask_largest, false},
    {"vrk_is_reserved", ask_of_foreign_pointer, false},
    {"vrk_format_holders", ask_holders, false},
    {"hopeless request", ask_for_more_than_device, false},
    {"first failure", ask_for_whole_device, true},
    {"second failure", ask_for_whole_device, true},
};

typedef struct watch {
    const scale_query *query;
    vrk_stream stream;
    clockid_t asker_clock;
    atomic_bool is_allocating, is_over;
    scale_stall stall;
} watch;

/* On a busy machine a pair also waits for a processor, and so does the asker while it holds the
 * lock. Neither is the library's doing: the first is subtracted, and the second is left out by
 * counting no more than the asker's processor time. */
static void *keep_allocating(void *argument)
{
    watch *w = argument;
    bench_pin_thread(1);
    scale_pair(w->stream);
    double queued = bench_queued_ns();
    double asked = bench_now(w->asker_clock);
    double started = bench_now(CLOCK_MONOTONIC);
    w->is_allocating = true;
    for (bool is_last = false; !is_last;) {
        is_last = w->is_over;
        scale_pair(w->stream);
        double asking = bench_now(w->asker_clock) - asked;
        double ended = bench_now(CLOCK_MONOTONIC);
        double stall = ended - started;
        if (stall > NOTICEABLE_NS) {
            double queued_now = bench_queued_ns();
            stall -= queued_now - queued;
            queued = queued_now;
            ended = bench_now(CLOCK_MONOTONIC); /* that reading is no part of the next pair */
        }
        stall = stall < asking ? stall : asking;
        w->stall.stall_ns = stall > w->stall.stall_ns ? stall : w->stall.stall_ns;
        asked += asking;
        started = ended;
    }
    return NULL;
}

static void *ask_meanwhile(void *argument)
{
    watch *w = argument;
    pthread_t allocator;
    scale_pair(w->stream);
    if (pthread_getcpuclockid(pthread_self(), &w->asker_clock) ||
        pthread_create(&allocator, NULL, keep_allocating, w)) {
        abort();
    }
    bench_pin_thread(0);
    while (!w->is_allocating) {
        sched_yield();
    }
    double started = bench_now(CLOCK_THREAD_CPUTIME_ID);
    w->query->ask();
    double query_ns = bench_now(CLOCK_THREAD_CPUTIME_ID) - started;
    w->is_over = true;
    pthread_join(allocator, NULL);
    w->stall.query_ns = query_ns;
    w->stall.stall_ns = w->stall.stall_ns < query_ns ? w->stall.stall_ns : query_ns;
    return NULL;
}

scale_stall scale_time_query(const scale_query *query)
{
    static vrk_stream stream;
    if (!stream) {
        /* A live block keeps its segment, so that the other thread's pairs stay cached. */
        scale_allocate(1, stream = scale_new_stream());
    }
    watch w = {.query = query, .stream = stream};
    pthread_t asker;
    if (pthread_create(&asker, NULL, ask_meanwhile, &w)) {
        abort();
    }
    pthread_join(asker, NULL);
    return w.stall;
}
