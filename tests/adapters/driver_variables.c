#include "driver_variables.h"

#include <dlfcn.h>

int (*cuMemAlloc_v2)(unsigned long long *address, size_t size);
int (*cuMemFree_v2)(unsigned long long address);
int (*cuStreamIsCapturing)(void *stream, int *status);

#define FILL(name) ((name) = __extension__(__typeof__(name)) dlsym(driver, #name))

void fill_driver_variables(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    FILL(cuMemAlloc_v2);
    FILL(cuMemFree_v2);
    FILL(cuStreamIsCapturing);
}
