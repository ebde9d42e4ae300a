/* Compiles only if the toolkit's declaration of each call takes the arguments that we pass on. */
#include "adapters/cudart/calls.h"

#include <cuda.h>
#include <cuda_runtime_api.h>

/* The table has calls that older toolkits lack. */
#if CUDA_VERSION >= 13000

#pragma GCC diagnostic ignored "-Wsign-conversion" /* an enum is passed as int */

#undef VRK_TWINS
#define VRK_TWINS(X, name, parameters, arguments) X(name, parameters, arguments)
#define vrk_cuda_extent struct cudaExtent

/* Older forms, which the headers no longer declare. */
#undef cuGetProcAddress
#define cuGetProcAddress(...) cuGetProcAddress_v2(__VA_ARGS__, NULL)
#define cudaGraphInstantiate(exec, graph, node, log, size) \
    ((void)(log), (void)(size), cudaGraphInstantiate(exec, graph, (uintptr_t)(node)))
#define cuCtxCreate_v2 ((PFN_cuCtxCreate_v3020)NULL)
#define cuCtxCreate_v3 ((PFN_cuCtxCreate_v11040)NULL)
#include <cudaTypedefs.h>

#define EXPAND(...) __VA_ARGS__
#define CHECK(name, parameters, arguments) \
    CHECK_CALL(check_##name, parameters, EXPAND(name arguments))
#define CHECK_CALL(function, parameters, call)                        \
    __attribute__((unused)) static size_t function parameters         \
    {                                                                 \
        return sizeof(call); /* NOLINT(bugprone-sizeof-expression) */ \
    }
VRK_RUNTIME_CALLS(CHECK)
VRK_DRIVER_CALLS(CHECK)
VRK_USED_RUNTIME_CALLS(CHECK)
VRK_USED_DRIVER_CALLS(CHECK)

#endif
