/* The way in for the linker's --wrap, which also reaches a static runtime. */
#include "adapters/cudart/runtime.h"

__attribute__((used)) static const char signature[] = VRK_WRAP_SIGNATURE;

/* Runtimes before 12.3 lack these, and a program built for one never calls them. */
#pragma weak __real_cudaStreamBeginCaptureToGraph
#pragma weak __real_cudaStreamBeginCaptureToGraph_ptsz

#define WRAP(name, parameters, arguments)  \
    int __real_##name parameters;          \
    int __wrap_##name parameters;          \
    int __wrap_##name parameters           \
    {                                      \
        return vrk_serve_##name arguments; \
    }                                      \
    int vrk_real_##name parameters         \
    {                                      \
        return __real_##name arguments;    \
    }
VRK_SERVED_CALLS(WRAP)

#define CALL(name, parameters, arguments) \
    int name parameters;                  \
    int vrk_real_##name parameters        \
    {                                     \
        return name arguments;            \
    }
VRK_USED_CALLS(CALL)
