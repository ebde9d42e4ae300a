#include "harness/runner.h"

#include "base/size.h"
#include "harness/machine.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum {
    CACHE_LINES = 128,
    WARMING_STRETCH = 2048,
    SPINS_BEFORE_YIELDING = 20000,
    HOPELESS = 4 /* times the limit, at the latest pace */
};

typedef struct player {
    _Alignas(CACHE_LINES) bench_runner *runner;
    void *state;
    const bench_script *script;
    size_t position;
    double *call_ns; /* room for each step's time, or NULL */
    size_t timed_calls;
    unsigned meetings;
    double started, ended, cpu_ns;
    standin_bill bill;
    long preemptions;
} player;

struct bench_runner {
    player players[BENCH_MOST_THREADS];
    const bench_load *load;
    bench_contestant contestant;
    bench_platform platform;
    void **slots;
    vrk_stream *streams;
    size_t steps; /* of the stretch in hand */
    double step_ns;
    pthread_barrier_t gate;
    _Alignas(CACHE_LINES) atomic_uint arrivals;
    _Atomic vrk_status failure;
    char message[VRK_MESSAGE_MAX];
};

/* Keeps the first failure of either thread, with its message. */
static bool succeeds(bench_runner *r, vrk_status status)
{
    vrk_status none = VRK_OK;
    if (status != VRK_OK && atomic_compare_exchange_strong(&r->failure, &none, status)) {
        snprintf(r->message, sizeof r->message, "%s", vrk_error_draft());
    }
    return status == VRK_OK;
}

static bool meet(player *p)
{
    bench_runner *r = p->runner;
    unsigned everyone = ++p->meetings * (unsigned)r->load->threads;
    atomic_fetch_add(&r->arrivals, 1);
    for (int spins = 0; atomic_load(&r->arrivals) < everyone && !r->failure; spins++) {
        if (spins > SPINS_BEFORE_YIELDING) {
            sched_yield();
        }
    }
    return !r->failure;
}

static VRK_NOINLINE bool take_rare_step(player *p, const bench_step *step)
{
    bench_runner *r = p->runner;
    if (step->action == BENCH_MEET) {
        return meet(p);
    }
    return succeeds(r,
                    r->platform.launch(r->slots[step->slot], step->size, r->streams[step->stream]));
}

/* The measured loop: all that it adds to a contestant's own cost. */
static bool take_steps(player *p, const bench_step *step, const bench_step *end)
{
    bench_runner *r = p->runner;
    void **slots = r->slots;
    const vrk_stream *streams = r->streams;
    for (; step < end; step++) {
        if (step->action == BENCH_ALLOCATE) {
            void *ptr = r->contestant.allocate(p->state, step->size, streams[step->stream]);
            if (VRK_UNLIKELY(!ptr)) {
                return succeeds(r, vrk_fail(VRK_ERROR_OUT_OF_MEMORY, "it could not allocate %s",
                                            vrk_bytes(step->size).text));
            }
            slots[step->slot] = ptr;
        } else if (VRK_LIKELY(step->action == BENCH_FREE)) {
            r->contestant.release(p->state, slots[step->slot], step->size, streams[step->stream]);
        } else if (!take_rare_step(p, step)) {
            return false;
        }
    }
    return true;
}

static bool take_timed_steps(player *p, const bench_step *step, const bench_step *end)
{
    for (double before = bench_now(CLOCK_MONOTONIC); step < end; step++) {
        if (!take_steps(p, step, step + 1)) {
            return false;
        }
        double after = bench_now(CLOCK_MONOTONIC);
        if (step->action == BENCH_ALLOCATE || step->action == BENCH_FREE) {
            p->call_ns[p->timed_calls++] = after - before;
        }
        before = after;
    }
    return true;
}

static long preemptions(void)
{
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nivcsw;
}

static standin_bill read_bill(const bench_runner *r)
{
    return r->platform.bill ? r->platform.bill() : (standin_bill){0};
}

static void play_stretch(player *p)
{
    bench_runner *r = p->runner;
    bool is_well = meet(p);
    long preempted = preemptions();
    standin_bill before = read_bill(r);
    double cpu = bench_now(CLOCK_THREAD_CPUTIME_ID);
    p->started = bench_now(CLOCK_MONOTONIC);
    for (size_t left = r->steps; left && is_well;) {
        size_t count = vrk_min(left, p->script->count - p->position);
        const bench_step *first = p->script->steps + p->position;
        is_well = (p->call_ns ? take_timed_steps : take_steps)(p, first, first + count);
        p->position = (p->position + count) % p->script->count;
        left -= count;
    }
    standin_bill after = read_bill(r);
    p->bill = (standin_bill){.calls = after.calls - before.calls, .ns = after.ns - before.ns};
    succeeds(r, r->platform.synchronize());
    p->ended = bench_now(CLOCK_MONOTONIC);
    p->cpu_ns = bench_now(CLOCK_THREAD_CPUTIME_ID) - cpu;
    p->preemptions = preemptions() - preempted;
}

/* Only the child returns, unless there can be none. It ends when its parent does. */
static void move_to_child(bench_runner *r)
{
    pid_t child = fork();
    if (child > 0) {
        for (;;) {
            pause();
        }
    }
    if (child < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL)) {
        succeeds(r, vrk_fail(VRK_ERROR_OUT_OF_HOST_MEMORY, "cannot start a process"));
    }
}

static void *second_thread(void *argument)
{
    player *p = argument;
    bench_runner *r = p->runner;
    if (r->load->spans_processes) {
        move_to_child(r);
    }
    if (r->load->threads > 1) {
        bench_pin_thread(1);
        succeeds(r, r->platform.use_device(r->load->spans_devices));
    }
    pthread_barrier_wait(&r->gate);
    for (;;) {
        pthread_barrier_wait(&r->gate);
        play_stretch(p);
        pthread_barrier_wait(&r->gate);
    }
    return NULL;
}

static vrk_status play(bench_runner *r, size_t steps)
{
    r->steps = steps;
    if (r->load->threads > 1) {
        pthread_barrier_wait(&r->gate);
    }
    play_stretch(&r->players[0]);
    if (r->load->threads > 1) {
        pthread_barrier_wait(&r->gate);
    }
    return r->failure ? vrk_fail(r->failure, "%s", r->message) : VRK_OK;
}

static vrk_status make_stream(bench_runner *r, vrk_stream *stream)
{
    VRK_TRY(r->platform.make_stream(stream));
    if (r->contestant.meet_stream) {
        r->contestant.meet_stream(*stream);
    }
    return VRK_OK;
}

static vrk_status open_devices(bench_runner *r)
{
    const bench_load *load = r->load;
    for (int device = load->spans_devices; device >= 0; device--) {
        VRK_TRY(r->platform.use_device(device));
        for (uint32_t stream = !r->contestant.meet_stream; stream < load->stream_count; stream++) {
            if (!load->spans_devices || stream == (uint32_t)device + 1) {
                VRK_TRY(make_stream(r, &r->streams[stream]));
            }
        }
        if (r->contestant.open && !(r->players[device].state = r->contestant.open(device))) {
            return vrk_fail(VRK_ERROR_DRIVER, "it did not start");
        }
    }
    r->players[1].state = r->players[load->spans_devices].state;
    return VRK_OK;
}

vrk_status bench_start(const bench_load *load, const bench_contestant *contestant,
                       const bench_platform *platform, bench_runner **runner)
{
    /* Off the heap, so that they share no cache line with a contestant's records. */
    size_t slot_bytes = vrk_round_up(load->slot_count * sizeof(void *), CACHE_LINES);
    size_t bytes = sizeof(bench_runner) + slot_bytes + load->stream_count * sizeof(vrk_stream);
    int sharing = load->spans_processes ? MAP_SHARED : MAP_PRIVATE;
    bench_runner *r = *runner =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    if (r == MAP_FAILED) {
        return vrk_fail_host_memory();
    }
    r->load = load;
    r->contestant = *contestant;
    r->platform = *platform;
    r->slots = (void **)(r + 1);
    r->streams = (vrk_stream *)(r->slots + slot_bytes / sizeof(void *));
    /* Touched now, so that they do not count as the contestant's host memory. */
    memset(r->slots, 1, load->slot_count * sizeof *r->slots);
    for (int i = 0; i < BENCH_MOST_THREADS; i++) {
        r->players[i] = (player){.runner = r, .script = &load->loops[i]};
    }
    VRK_TRY(open_devices(r));
    pthread_t thread;
    pthread_barrierattr_t shared;
    if (pthread_barrierattr_init(&shared) ||
        pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED) ||
        pthread_barrier_init(&r->gate, &shared, 2) ||
        pthread_create(&thread, NULL, second_thread, &r->players[1])) {
        return vrk_fail(VRK_ERROR_OUT_OF_HOST_MEMORY, "cannot start a thread");
    }
    pthread_barrier_wait(&r->gate);
    if (load->threads > 1) {
        bench_pin_thread(0);
    }
    return VRK_OK;
}

static vrk_status warm_with(bench_runner *r, size_t steps, double *budget_ns, bool *is_done)
{
    size_t stretch = r->load->threads > 1 ? steps : WARMING_STRETCH;
    for (int slow_stretches = 0; steps && *budget_ns > 0 && slow_stretches < 8;) {
        size_t count = vrk_min(steps, stretch);
        VRK_TRY(play(r, count));
        steps -= count;
        *budget_ns -= r->players[0].cpu_ns;
        r->step_ns = r->players[0].cpu_ns / (double)count;
        bool is_slow = r->step_ns * (double)steps > HOPELESS * *budget_ns;
        slow_stretches = is_slow ? slow_stretches + 1 : 0;
    }
    *is_done = steps == 0;
    return VRK_OK;
}

static double steps_a_pair(const bench_runner *r)
{
    return (double)r->load->loops[0].count / (double)r->load->loop_pairs;
}

vrk_status bench_warm(bench_runner *r, int passes, double limit_seconds, bench_warmth *warmth)
{
    const bench_load *load = r->load;
    double budget_ns = limit_seconds * 1e9;
    *warmth = (bench_warmth){.is_warm = true};
    if (load->fill.count) {
        double before = bench_resident_bytes();
        r->players[0].script = &load->fill;
        VRK_TRY(warm_with(r, load->fill.count, &budget_ns, &warmth->is_warm));
        r->players[0].script = &load->loops[0];
        warmth->host_bytes = (bench_resident_bytes() - before) / (double)load->blocks;
    }
    if (warmth->is_warm) {
        VRK_TRY(warm_with(r, (size_t)passes * load->loops[0].count, &budget_ns, &warmth->is_warm));
        warmth->latest_ns = r->step_ns * steps_a_pair(r);
    }
    return VRK_OK;
}

static size_t whole_periods(const bench_runner *r, size_t steps)
{
    size_t period = r->load->period;
    return (vrk_max(steps, 1) + period - 1) / period * period;
}

vrk_status bench_play(bench_runner *r, size_t steps, bench_round *round)
{
    steps = whole_periods(r, steps);
    VRK_TRY(play(r, steps));
    const player *first = &r->players[0];
    const player *last = &r->players[r->load->threads - 1];
    double pairs = (double)steps / steps_a_pair(r);
    double started = first->started < last->started ? first->started : last->started;
    double ended = first->ended > last->ended ? first->ended : last->ended;
    *round = (bench_round){
        .pairs = pairs,
        .wall_ns = (ended - started) / pairs,
        .cpu_ns = first->cpu_ns / pairs,
        .driver_calls = (double)(first->bill.calls + last->bill.calls) / 2 / pairs,
        .driver_ns = (first->bill.ns + last->bill.ns) / 2 / pairs,
        .was_preempted = first->preemptions || last->preemptions,
    };
    r->step_ns = first->cpu_ns / (double)steps;
    return VRK_OK;
}

size_t bench_steps_in(const bench_runner *r, double seconds)
{
    return (size_t)(seconds * 1e9 / (r->step_ns > 1 ? r->step_ns : 1));
}

vrk_status bench_time_calls(bench_runner *r, size_t steps, double *slow_call_ns)
{
    *slow_call_ns = 0;
    if (r->load->spans_processes) {
        return VRK_OK;
    }
    steps = whole_periods(r, steps);
    size_t bytes = (size_t)r->load->threads * steps * sizeof(double);
    double *times = malloc(bytes);
    if (!times) {
        return vrk_fail_host_memory();
    }
    memset(times, 1, bytes); /* or its page faults would be the slow calls */
    for (int i = 0; i < r->load->threads; i++) {
        r->players[i].call_ns = times + (size_t)i * steps;
        r->players[i].timed_calls = 0;
    }
    vrk_status status = play(r, steps);
    size_t count = 0;
    for (int i = 0; i < r->load->threads; i++) {
        memmove(times + count, r->players[i].call_ns, r->players[i].timed_calls * sizeof *times);
        count += r->players[i].timed_calls;
        r->players[i].call_ns = NULL;
    }
    *slow_call_ns = status == VRK_OK ? bench_quantile(times, count, 0.999) : 0;
    free(times);
    return status;
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double bench_quantile(double *values, size_t count, double fraction)
{
    qsort(values, count, sizeof *values, compare);
    return values[vrk_min((size_t)(fraction * (double)count), count - 1)];
}
