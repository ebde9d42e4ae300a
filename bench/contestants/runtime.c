/* The CUDA runtime's own allocators. On the stand-in they cost only what it charges. */
#include "harness/contestant.h"

#include <cuda_runtime_api.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static int succeeds(cudaError_t error)
{
    if (error != cudaSuccess && error != cudaErrorMemoryAllocation) {
        fprintf(stderr, "the CUDA runtime failed: %s\n", cudaGetErrorString(error));
    }
    return error == cudaSuccess;
}

static void *allocate_raw(void *state, size_t size, cudaStream_t stream)
{
    (void)state, (void)stream;
    void *ptr;
    return succeeds(cudaMalloc(&ptr, size)) ? ptr : NULL;
}

static void release_raw(void *state, void *ptr, size_t size, cudaStream_t stream)
{
    (void)state, (void)size, (void)stream;
    if (!succeeds(cudaFree(ptr))) {
        abort();
    }
}

static void *allocate_async(void *state, size_t size, cudaStream_t stream)
{
    (void)state;
    void *ptr;
    return succeeds(cudaMallocAsync(&ptr, size, stream)) ? ptr : NULL;
}

static void release_async(void *state, void *ptr, size_t size, cudaStream_t stream)
{
    (void)state, (void)size;
    if (!succeeds(cudaFreeAsync(ptr, stream))) {
        abort();
    }
}

/* By default the pool gives its free memory back at every synchronisation. */
static void *raise_threshold(int device)
{
    cudaMemPool_t pool;
    uint64_t threshold = UINT64_MAX;
    return succeeds(cudaDeviceGetDefaultMemPool(&pool, device)) &&
                   succeeds(
                       cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold))
               ? pool
               : NULL;
}

BENCH_CONTESTANT(cuda_malloc) = {NULL, allocate_raw, release_raw, NULL};
BENCH_CONTESTANT(cuda_async) = {NULL, allocate_async, release_async, NULL};
BENCH_CONTESTANT(cuda_async_keeping) = {raise_threshold, allocate_async, release_async, NULL};
