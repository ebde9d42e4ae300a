/* A program that calls the CUDA runtime, and knows nothing of vramkeep. */
#include <stddef.h>

int cudaMalloc(void **ptr, size_t size);
int cudaFree(void *ptr);

int main(void)
{
    for (int step = 0; step < 1000; step++) {
        void *buffer;
        if (cudaMalloc(&buffer, 1 << 20) || cudaFree(buffer)) {
            return 1;
        }
    }
    return 0;
}
