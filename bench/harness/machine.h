/* What the benchmarks ask of the operating system. */
#ifndef BENCH_HARNESS_MACHINE_H
#define BENCH_HARNESS_MACHINE_H

#include <time.h>

double bench_now(clockid_t clock); /* in nanoseconds */
double bench_resident_bytes(void);

/* How long this thread has been ready to run and had no processor; 0 if the kernel won't say. */
double bench_queued_ns(void);

/* Keeps this thread on the process's first processor (0) or its second (1). Two threads that share
 * one would take turns, and never contend. */
void bench_pin_thread(int index);

#endif
