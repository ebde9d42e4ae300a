/* RMM's pool and arena, each holding all of the device from the start: their fastest setting. */
#include "harness/contestant.h"

#include <rmm/mr/device/arena_memory_resource.hpp>
#include <rmm/mr/device/cuda_memory_resource.hpp>
#include <rmm/mr/device/pool_memory_resource.hpp>

using pool = rmm::mr::pool_memory_resource<rmm::mr::cuda_memory_resource>;
using arena = rmm::mr::arena_memory_resource<rmm::mr::cuda_memory_resource>;

/* librmm.so holds a private copy of NVIDIA's runtime, which cannot start on the stand-in. These
 * replace the functions that reach it; they do the same through the shared one. The accessors of
 * its stream type stay calls into that library, as for any user of the package. Inlined, they would
 * save 195 of the pool's 852 instructions a pair. */
rmm::cuda_device_id rmm::get_current_cuda_device()
{
    int device = 0;
    RMM_CUDA_TRY(cudaGetDevice(&device));
    return cuda_device_id{device};
}

std::pair<size_t, size_t> rmm::available_device_memory()
{
    std::pair<size_t, size_t> free_and_total;
    RMM_CUDA_TRY(cudaMemGetInfo(&free_and_total.first, &free_and_total.second));
    return free_and_total;
}

void rmm::cuda_stream_view::synchronize() const
{
    RMM_CUDA_TRY(cudaStreamSynchronize(value()));
}

void rmm::cuda_stream_view::synchronize_no_throw() const noexcept
{
    cudaStreamSynchronize(value());
}

template <typename resource> static void *open_resource(int)
{
    static rmm::mr::cuda_memory_resource upstream;
    /* A real driver does not grant quite all that it calls free. */
    for (size_t percent : {100, 98, 90}) {
        try {
            size_t bytes = rmm::available_device_memory().first / 100 * percent;
            return new resource(&upstream, rmm::align_down(bytes + 255, 256));
        } catch (const std::exception &error) {
            if (percent == 90) {
                fprintf(stderr, "%s\n", error.what());
            }
        }
    }
    return nullptr;
}

template <typename resource> static void *allocate(void *state, size_t size, cudaStream_t stream)
{
    try {
        return static_cast<resource *>(state)->allocate(size, rmm::cuda_stream_view(stream));
    } catch (const rmm::bad_alloc &) {
        return nullptr;
    }
}

template <typename resource>
static void release(void *state, void *ptr, size_t size, cudaStream_t stream)
{
    static_cast<resource *>(state)->deallocate(ptr, size, rmm::cuda_stream_view(stream));
}

BENCH_CONTESTANT(rmm_pool) = {open_resource<pool>, allocate<pool>, release<pool>, nullptr};
BENCH_CONTESTANT(rmm_arena) = {open_resource<arena>, allocate<arena>, release<arena>, nullptr};
