// An ordinary CUDA program, which knows nothing of vramkeep. An argument leaves the GPU work out.
#include <cstdio>
#include <cuda_runtime.h>

__global__ void count(unsigned *values)
{
    values[threadIdx.x] = threadIdx.x;
}

int main(int argc, char **)
{
    for (int step = 0; step < 1000; step++) {
        unsigned *values;
        cudaMalloc(&values, 64 << 20);
        if (argc == 1) {
            cudaMemsetAsync(values, 0, 1024);
            count<<<1, 256>>>(values);
        }
        cudaFree(values);
        if (cudaError_t error = cudaGetLastError()) {
            std::printf("failed with error %d\n", error);
            return 3;
        }
    }
    std::puts("finished");
}
