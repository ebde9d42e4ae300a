/* CUB's caching allocator with its defaults, which cache nothing above 2 MiB. */
#include "harness/contestant.h"

#include <cub/util_allocator.cuh>

using allocator = cub::CachingDeviceAllocator;

/* One for each device, so that devices share no lock. */
static void *open_allocator(int)
{
    return new allocator;
}

static void *allocate(void *state, size_t size, cudaStream_t stream)
{
    void *ptr;
    return static_cast<allocator *>(state)->DeviceAllocate(&ptr, size, stream) ? nullptr : ptr;
}

static void release(void *state, void *ptr, size_t, cudaStream_t)
{
    if (static_cast<allocator *>(state)->DeviceFree(ptr)) {
        abort();
    }
}

BENCH_CONTESTANT(cub) = {open_allocator, allocate, release, nullptr};
