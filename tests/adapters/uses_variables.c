/* A program that knows nothing of vramkeep, and calls the driver through variables. */
#include "driver_variables.h"

#include <cuda_runtime_api.h>
#include <stdio.h>

int main(void)
{
    void *ptr;
    unsigned long long address;
    cudaStream_t stream;
    cudaGraph_t graph;
    fill_driver_variables();
    if (cudaMalloc(&ptr, 4096) || cuMemAlloc_v2(&address, 4096) || cuMemFree_v2(address) ||
        cudaFree(ptr)) {
        return 3;
    }
    /* At the end of a capture, vramkeep itself calls cuStreamIsCapturing. */
    if (cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) ||
        cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) ||
        cudaStreamEndCapture(stream, &graph)) {
        return 4;
    }
    puts("finished");
}
