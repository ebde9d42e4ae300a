/* A program that knows nothing of vramkeep, and takes memory from the runtime and the driver in
 * turn. It works alone on a device of 40 GiB. */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GIB ((size_t)1 << 30)
#define CHECK(call) check((int)(call), #call)

static void check(int error, const char *call)
{
    if (error) {
        printf("%s failed with %d\n", call, error);
        exit(3);
    }
}

static void use_most_and_free_it(void)
{
    void *ptr;
    CHECK(cudaMalloc(&ptr, 30 * GIB));
    CHECK(cudaFree(ptr));
}

static void allocate_with(__typeof__(&cuMemAlloc) mem_alloc)
{
    CUdeviceptr address;
    use_most_and_free_it();
    CHECK(mem_alloc(&address, 12 * GIB));
    CHECK(cuMemFree(address));
}

int main(void)
{
    void *found;
    __typeof__(&cuMemAlloc) mem_alloc;
    allocate_with(cuMemAlloc);
    CHECK(cuGetProcAddress("cuMemAlloc", &found, 12000, 0, NULL));
    memcpy(&mem_alloc, &found, sizeof found);
    allocate_with(mem_alloc);
    CHECK(cudaGetDriverEntryPoint("cuMemAlloc", &found, 0, NULL));
    memcpy(&mem_alloc, &found, sizeof found);
    allocate_with(mem_alloc);

    void *ptr;
    use_most_and_free_it();
    CHECK(cudaMallocAsync(&ptr, 12 * GIB, NULL));
    CHECK(cudaGetLastError());
    puts("finished");
}
