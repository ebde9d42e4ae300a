/* Plays a load on a contestant. A runner lasts until its process ends. */
#ifndef BENCH_HARNESS_RUNNER_H
#define BENCH_HARNESS_RUNNER_H

#include "harness/contestant.h"
#include "harness/loads.h"
#include "harness/platform.h"

typedef struct bench_runner bench_runner;

/* Starts a second thread whatever the load, since glibc's locks are cheaper until then. */
vrk_status bench_start(const bench_load *load, const bench_contestant *contestant,
                       const bench_platform *platform, bench_runner **runner);

typedef struct bench_warmth {
    bool is_warm;      /* if not, no round may follow */
    double latest_ns;  /* a pair, in the last stretch of the loop; 0 if the fill did not end */
    double host_bytes; /* of resident memory for each block of the fill, if it has any */
} bench_warmth;

/* Runs the fill, then the whole loop `passes` times, giving up if that would take much more
 * processor time than `limit_seconds`. */
vrk_status bench_warm(bench_runner *runner, int passes, double limit_seconds, bench_warmth *warmth);

/* Times are for one pair in each thread. */
typedef struct bench_round {
    double pairs;
    double wall_ns;
    double cpu_ns; /* of the first thread */
    double driver_calls;
    double driver_ns; /* what they would cost on a GPU, by the stand-in's prices */
    bool was_preempted;
} bench_round;

/* Goes on round the loop for at least `steps`, and at least one period. */
vrk_status bench_play(bench_runner *runner, size_t steps, bench_round *round);

/* The steps that would take about this long, at the latest pace. */
size_t bench_steps_in(const bench_runner *runner, double seconds);

/* Plays as above, reading the clock after each call, and gives their 99.9th percentile;
 * or 0 for a load of two processes. */
vrk_status bench_time_calls(bench_runner *runner, size_t steps, double *slow_call_ns);

/* Sorts `values`, and gives the one that this fraction of them do not exceed. */
double bench_quantile(double *values, size_t count, double fraction);

#endif
