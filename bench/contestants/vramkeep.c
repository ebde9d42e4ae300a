/* vramkeep, through each of its entry points for C. */
#include "harness/contestant.h"

#include <stdlib.h>
#include <vramkeep/adapters.h>
#include <vramkeep/vramkeep.h>

static void check(vrk_status status)
{
    if (status != VRK_OK) {
        fprintf(stderr, "%s\n", vrk_last_error());
        abort();
    }
}

static void *given(vrk_status status, void *const *ptr)
{
    if (status != VRK_OK && status != VRK_ERROR_OUT_OF_MEMORY) {
        fprintf(stderr, "%s\n", vrk_last_error());
    }
    return *ptr;
}

#define ALLOCATES(name, call)                                      \
    static void *name(void *state, size_t size, vrk_stream stream) \
    {                                                              \
        (void)state, (void)stream;                                 \
        void *ptr;                                                 \
        return call;                                               \
    }

#define RELEASES(name, call)                                                 \
    static void name(void *state, void *ptr, size_t size, vrk_stream stream) \
    {                                                                        \
        (void)state, (void)size, (void)stream;                               \
        call;                                                                \
    }

ALLOCATES(allocate, given(vrk_malloc(&ptr, size, stream), &ptr))
ALLOCATES(allocate_ex, given(vrk_malloc_ex(&ptr, size, stream, state), &ptr))
ALLOCATES(allocate_on_default, given(vrk_malloc(&ptr, size, NULL), &ptr))
ALLOCATES(allocate_sync, given(vrk_malloc_sync(&ptr, size), &ptr))
ALLOCATES(allocate_for_handler, vrk_handler_malloc(NULL, &ptr, size, stream) ? NULL : ptr)
ALLOCATES(allocate_for_torch, ptr = vrk_torch_malloc(size, 0, stream))
ALLOCATES(allocate_for_cupy, ptr = vrk_cupy_malloc(stream, size, 0))

RELEASES(release, check(vrk_free(ptr)))
RELEASES(release_on_stream, check(vrk_free_on_stream(ptr, stream)))
RELEASES(release_recorded, (check(vrk_record_stream(ptr, stream)), check(vrk_free(ptr))))
RELEASES(release_sync, check(vrk_free_sync(ptr)))
RELEASES(release_for_handler,
         check(vrk_handler_free(NULL, ptr, size, stream) ? VRK_ERROR_DRIVER : VRK_OK))
RELEASES(release_for_torch, vrk_torch_free(ptr, size, 0, stream))
RELEASES(release_for_cupy, vrk_cupy_free(stream, ptr, 0))

static vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;

static void *open_options(int device)
{
    (void)device;
    return &options;
}

static void *open_pool(int device)
{
    check(vrk_pool_open(&options.pool, "bench"));
    return open_options(device);
}

static void *open_pinned(int device)
{
    options.kind = VRK_MEMORY_PINNED;
    return open_options(device);
}

static void register_stream(vrk_stream stream)
{
    check(vrk_register_stream(stream));
}

BENCH_CONTESTANT(vramkeep) = {NULL, allocate, release, NULL};
BENCH_CONTESTANT(options) = {open_options, allocate_ex, release, NULL};
BENCH_CONTESTANT(pool) = {open_pool, allocate_ex, release, NULL};
BENCH_CONTESTANT(free_on_stream) = {NULL, allocate, release_on_stream, NULL};
BENCH_CONTESTANT(registered) = {NULL, allocate, release, register_stream};
BENCH_CONTESTANT(sync) = {NULL, allocate_sync, release_sync, NULL};
BENCH_CONTESTANT(handler) = {NULL, allocate_for_handler, release_for_handler, NULL};
BENCH_CONTESTANT(torch) = {NULL, allocate_for_torch, release_for_torch, NULL};
BENCH_CONTESTANT(cupy) = {NULL, allocate_for_cupy, release_for_cupy, NULL};
BENCH_CONTESTANT(recorded) = {NULL, allocate_on_default, release_recorded, NULL};
BENCH_CONTESTANT(pinned) = {open_pinned, allocate_ex, release, NULL};
