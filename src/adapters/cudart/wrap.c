/* The way in for the linker's --wrap, which also reaches a static runtime. */
#include "adapters/cudart/runtime.h"

__attribute__((used)) static const char signature[] = VRK_WRAP_SIGNATURE;

#define WRAP(name, parameters, arguments)  \
    int __wrap_##name parameters;          \
    int __wrap_##name parameters           \
    {                                      \
        return vrk_serve_##name arguments; \
    }
VRK_RUNTIME_CALLS(WRAP)

/* It has the first priority that is open to programs, since their constructors may use CUDA. */
__attribute__((constructor(101))) static void redirect_this_object(void)
{
    vrk_redirect_driver_calls(signature);
}

/* They are weak, since each release of the runtime lacks some. */
#define CALL_WRAPPED(name, parameters, arguments)                            \
    int __real_##name parameters __attribute__((weak));                      \
    int vrk_real_##name parameters                                           \
    {                                                                        \
        return __real_##name ? __real_##name arguments : CUDA_NOT_SUPPORTED; \
    }
VRK_RUNTIME_CALLS(CALL_WRAPPED)

#define CALL(name, parameters, arguments) \
    int name parameters;                  \
    int vrk_real_##name parameters        \
    {                                     \
        return name arguments;            \
    }
VRK_USED_RUNTIME_CALLS(CALL)
