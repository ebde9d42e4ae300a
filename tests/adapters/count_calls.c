/* Preloaded beside the program, this reports what the fake driver itself saw. */
#include <fake_cuda.h>
#include <stdio.h>

__attribute__((destructor)) static void report(void)
{
    printf("cuMemAlloc: %zu, cuCtxSynchronize: %zu.\n", fake_cuda_calls("cuMemAlloc"),
           fake_cuda_calls("cuCtxSynchronize"));
}
