// A matrix product whose operands, result and cuBLAS workspace all come from the cache.
#include <cstdio>
#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <vector>
#include <vramkeep/vramkeep.hpp>

static void check(cudaError_t error)
{
    if (error != cudaSuccess) {
        throw std::runtime_error(cudaGetErrorString(error));
    }
}

static void check(cublasStatus_t status)
{
    if (status != CUBLAS_STATUS_SUCCESS) {
        throw std::runtime_error(cublasGetStatusString(status));
    }
}

// Gives the first element of the square of an n-by-n matrix of ones.
static float square_of_ones(cublasHandle_t cublas, cudaStream_t stream, int n)
{
    const std::vector<float> ones(static_cast<std::size_t>(n) * n, 1);
    vrk::buffer<float> matrix(ones.size(), stream), square(ones.size(), stream);
    vrk::buffer<char> workspace(32 << 20, stream);

    // In this order: setting the stream also takes the handle off its last workspace.
    check(cublasSetStream(cublas, stream));
    check(cublasSetWorkspace(cublas, workspace.data(), workspace.size()));

    const float one = 1, zero = 0;
    float first;
    check(cudaMemcpyAsync(matrix.data(), ones.data(), matrix.size_bytes(), cudaMemcpyHostToDevice,
                          stream));
    check(cublasSgemm(cublas, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &one, matrix.data(), n,
                      matrix.data(), n, &zero, square.data(), n));
    check(cudaMemcpyAsync(&first, square.data(), sizeof first, cudaMemcpyDeviceToHost, stream));
    check(cudaStreamSynchronize(stream));
    return first;
}

int main()
try {
    int devices;
    vrk::check(vrk_device_count(&devices));
    cudaStream_t stream;
    cublasHandle_t cublas;
    check(cudaStreamCreate(&stream));
    check(cublasCreate(&cublas));

    bool is_right = true;
    for (int n = 1024; n >= 64; n /= 2) {
        is_right &= square_of_ones(cublas, stream, n) == static_cast<float>(n);
    }

    check(cublasDestroy(cublas));
    vrk::check(vrk_release_stream(stream));
    check(cudaStreamDestroy(stream));
    std::printf("the products are %s; peak reserved %zu MiB\n", is_right ? "right" : "WRONG",
                vrk_max_memory_reserved(0) >> 20);
    return !is_right;
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
