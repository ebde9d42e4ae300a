/* The NVML that PyTorch insists on when it words an out-of-memory error. It lists no process. */
#include <cuda.h>

#define DEFINE(name, result, ...) \
    int name(__VA_ARGS__);        \
    int name(__VA_ARGS__)         \
    {                             \
        return result;            \
    }
#define UNUSED __attribute__((unused))

enum {
    NOT_SUPPORTED = 3
};

DEFINE(nvmlInit, 0, void)
DEFINE(nvmlInit_v2, 0, void)
DEFINE(nvmlDeviceGetCount_v2, cuInit(0) || cuDeviceGetCount(count), int *count)
DEFINE(nvmlDeviceGetHandleByPciBusId_v2, 0, void)
DEFINE(nvmlDeviceGetComputeRunningProcesses, (*count = 0), UNUSED void *device, int *count)
DEFINE(nvmlDeviceGetNvLinkRemoteDeviceType, NOT_SUPPORTED, void)
DEFINE(nvmlDeviceGetNvLinkRemotePciInfo_v2, NOT_SUPPORTED, void)
DEFINE(nvmlSystemGetCudaDriverVersion_v2, cuDriverGetVersion(version) != 0, int *version)
