/* The loads: lists of allocations and frees, worked out before any clock starts. */
#ifndef BENCH_HARNESS_LOADS_H
#define BENCH_HARNESS_LOADS_H

#include "base/error.h"

enum {
    BENCH_MOST_THREADS = 2
};

typedef enum bench_action {
    BENCH_ALLOCATE,
    BENCH_FREE,
    BENCH_LAUNCH, /* a kernel that writes the block */
    BENCH_MEET    /* wait for the other thread */
} bench_action;

typedef struct bench_step {
    size_t size;
    uint32_t slot;
    uint16_t stream; /* 0 is the default stream */
    uint16_t action;
} bench_step;

typedef struct bench_script {
    bench_step *steps;
    size_t count;
    size_t capacity;
} bench_script;

/* Each thread's loop has the same length, and leaves live just what it found. */
typedef struct bench_load {
    bench_script fill; /* run once, by the first thread */
    bench_script loops[BENCH_MOST_THREADS];
    int threads;
    bool spans_devices;   /* thread N and stream N + 1 then belong to device N */
    bool spans_processes; /* the second thread then runs in a child */
    size_t period;        /* a timed stretch is a whole number of these steps */
    size_t blocks;        /* live and free, after the fill */
    size_t peak_bytes;
    size_t loop_pairs; /* in each thread's loop */
    uint32_t slot_count;
    uint32_t stream_count;
} bench_load;

/* The names, where N is a count and SIZE a size:
 *   hot, size-SIZE   one block of 4 KiB, or of SIZE, again and again
 *   random-N         N live blocks of 512 B to 64 MiB, replaced in random order
 *   holes-N          N blocks of 4 KiB, of which every other is freed and taken again
 *   kernels          a chain of kernels, each with a new buffer
 *   two-streams      `hot` in two threads, each on a stream of its own
 *   two-devices      the same, on a device each
 *   two-processes    the same, in a process each: what the machine alone makes of two threads
 *   alternating      `hot` in one thread, on a stream of each of two devices in turn
 *   handoff          two threads, each freeing what the other allocated
 *   trace:FILE       a recording
 * "named-" before one of the first four puts it on a stream other than the default. */
vrk_status bench_load_make(const char *name, bench_load *load);
void bench_load_destroy(bench_load *load);

#endif
