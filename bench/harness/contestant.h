/* What the harness needs of an allocator. Every one is called in this same way. */
#ifndef BENCH_HARNESS_CONTESTANT_H
#define BENCH_HARNESS_CONTESTANT_H

#include <stddef.h>

struct CUstream_st;

typedef struct bench_contestant {
    /* Optional. Called once for each device, while it is current. It gives the `state` of the
     * other calls, or prints why it cannot and gives NULL. */
    void *(*open)(int device);
    void *(*allocate)(void *state, size_t size, struct CUstream_st *stream); /* NULL if full */
    void (*release)(void *state, void *ptr, size_t size, struct CUstream_st *stream);
    /* Optional. Called once for each stream. A created one then takes the default's place. */
    void (*meet_stream)(struct CUstream_st *stream);
} bench_contestant;

#ifdef __cplusplus
#define BENCH_CONTESTANT(name) extern "C" const bench_contestant bench_##name
#else
#define BENCH_CONTESTANT(name) const bench_contestant bench_##name
#endif

#endif
