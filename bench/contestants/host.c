/* Two yardsticks: the C library's allocator, and none at all, which shows the harness's cost. */
#include "harness/contestant.h"

#include <stdlib.h>

static void *allocate_on_host(void *state, size_t size, struct CUstream_st *stream)
{
    (void)state, (void)stream;
    return malloc(size);
}

static void release_on_host(void *state, void *ptr, size_t size, struct CUstream_st *stream)
{
    (void)state, (void)size, (void)stream;
    free(ptr);
}

static void *allocate_nothing(void *state, size_t size, struct CUstream_st *stream)
{
    (void)state, (void)stream;
    return (void *)size;
}

static void release_nothing(void *state, void *ptr, size_t size, struct CUstream_st *stream)
{
    (void)state, (void)ptr, (void)size, (void)stream;
}

BENCH_CONTESTANT(malloc) = {NULL, allocate_on_host, release_on_host, NULL};
BENCH_CONTESTANT(nothing) = {NULL, allocate_nothing, release_nothing, NULL};
