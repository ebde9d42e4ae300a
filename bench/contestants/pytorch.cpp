/* PyTorch's CUDA caching allocator, through its raw calls, which skip the cost of a DataPtr. */
#include "harness/contestant.h"

#include <c10/cuda/CUDACachingAllocator.h>

namespace caching = c10::cuda::CUDACachingAllocator;

static void *open_allocator(int)
{
    caching::init(c10::cuda::device_count());
    return caching::get();
}

static void *allocate(void *, size_t size, cudaStream_t stream)
{
    try {
        return caching::raw_alloc_with_stream(size, stream);
    } catch (const c10::OutOfMemoryError &) {
        return nullptr;
    } catch (const c10::Error &error) {
        /* Its out-of-memory report needs NVML, which the stand-in lacks. */
        fprintf(stderr, "%s\n", error.what_without_backtrace());
        return nullptr;
    }
}

static void release(void *, void *ptr, size_t, cudaStream_t)
{
    caching::raw_delete(ptr);
}

BENCH_CONTESTANT(pytorch) = {open_allocator, allocate, release, nullptr};
