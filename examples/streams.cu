// One stream fills buffers and another sums them, with no synchronisation until the end.
#include <cstdio>
#include <cstdlib>
#include <cuda_runtime.h>
#include <vramkeep/vramkeep.h>

static void check(cudaError_t error)
{
    if (error != cudaSuccess) {
        std::fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
        std::exit(1);
    }
}

static void check(vrk_status status)
{
    if (status != VRK_OK) {
        std::fprintf(stderr, "vramkeep: %s\n", vrk_last_error());
        std::exit(1);
    }
}

__global__ void fill(unsigned *values, unsigned value)
{
    values[blockIdx.x * blockDim.x + threadIdx.x] = value;
}

__global__ void add_up(const unsigned *values, unsigned long long *sum)
{
    atomicAdd(sum, values[blockIdx.x * blockDim.x + threadIdx.x]);
}

int main()
{
    const unsigned blocks = 4096, threads = 256, steps = 100;
    int devices;
    check(vrk_device_count(&devices));

    cudaStream_t producer, consumer;
    cudaEvent_t filled;
    check(cudaStreamCreate(&producer));
    check(cudaStreamCreate(&consumer));
    check(cudaEventCreateWithFlags(&filled, cudaEventDisableTiming));

    unsigned long long *sum;
    check(vrk_malloc((void **)&sum, sizeof *sum, consumer));
    check(cudaMemsetAsync(sum, 0, sizeof *sum, consumer));

    for (unsigned step = 1; step <= steps; step++) {
        unsigned *values;
        check(vrk_malloc((void **)&values, sizeof *values * blocks * threads, producer));
        fill<<<blocks, threads, 0, producer>>>(values, step);
        check(cudaEventRecord(filled, producer));
        check(cudaStreamWaitEvent(consumer, filled));
        add_up<<<blocks, threads, 0, consumer>>>(values, sum);

        // Without this, the next step could refill the block while the consumer still reads it.
        check(vrk_record_stream(values, consumer));
        check(vrk_free(values));
    }

    unsigned long long total;
    check(cudaMemcpyAsync(&total, sum, sizeof total, cudaMemcpyDeviceToHost, consumer));
    check(cudaStreamSynchronize(consumer));
    check(vrk_free(sum));
    check(cudaStreamDestroy(producer));
    check(cudaStreamDestroy(consumer));

    const unsigned long long expected = 1ULL * blocks * threads * steps * (steps + 1) / 2;
    std::printf("sum %llu, expected %llu\n", total, expected);
    return total != expected;
}
