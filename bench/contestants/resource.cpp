/* vramkeep, through its memory resource for C++. */
#include "harness/contestant.h"

#include <vramkeep/memory_resource.hpp>

static void *allocate(void *, size_t size, vrk_stream stream)
{
    try {
        return vrk::memory_resource().allocate(cuda::stream_ref(stream), size);
    } catch (const vrk::out_of_memory &) {
        return nullptr;
    }
}

static void release(void *, void *ptr, size_t size, vrk_stream stream)
{
    vrk::memory_resource().deallocate(cuda::stream_ref(stream), ptr, size);
}

BENCH_CONTESTANT(resource) = {nullptr, allocate, release, nullptr};
