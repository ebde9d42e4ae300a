/* Finding the driver's own functions, and giving ours to a program that looks them up.
 *
 * The allocator's calls never come this way: it asks libcuda's handle for cuGetProcAddress, and
 * the driver binds its own symbols. */
#include "adapters/cudart/runtime.h"
#include "base/cancel.h"

#include <dlfcn.h>
#include <string.h>

/* The driver may have been loaded privately, or dropped from a link in which we took every call. */
static void *find_real(const char *name)
{
    VRK_NO_CANCEL;
    void *address = dlsym(RTLD_NEXT, name);
    void *driver = address ? NULL : dlopen("libcuda.so.1", RTLD_LAZY);
    return driver ? dlsym(driver, name) : address;
}

#define FORWARD(name, parameters, arguments) VRK_FORWARD(name, parameters, arguments, find_real)
VRK_DRIVER_CALLS(FORWARD)
VRK_USED_DRIVER_CALLS(FORWARD)

static const struct {
    const char *name;
    void (*ours)(void);
} stand_ins[] = {
#define DESCRIBE(name, parameters, arguments) {#name, (void (*)(void))vrk_serve_##name},
    VRK_DRIVER_CALLS(DESCRIBE)};

/* One name has several signatures, chosen by version and flags. So the answer is replaced only if
 * it is the very function that one of ours passes its calls to. */
static int substitute(int error, const char *name, void **function)
{
    if (error || !name || !function || !*function) {
        return error;
    }
    for (size_t i = 0; i < VRK_COUNT(stand_ins); i++) {
        if (!strncmp(stand_ins[i].name, name, strlen(name)) &&
            find_real(stand_ins[i].name) == *function) {
            memcpy(function, &stand_ins[i].ours, sizeof *function);
            break;
        }
    }
    return CUDA_SUCCESS;
}

#define SERVE(call, parameters, arguments)                            \
    int vrk_serve_##call parameters                                   \
    {                                                                 \
        return substitute(vrk_real_##call arguments, name, function); \
    }
/* clang-format off */
SERVE(cuGetProcAddress, (const char *name, void **function, int version, vrk_cuda_flags flags),
      (name, function, version, flags))
SERVE(cuGetProcAddress_v2,
      (const char *name, void **function, int version, vrk_cuda_flags flags, void *found),
      (name, function, version, flags, found))
VRK_TWINS(SERVE, cudaGetDriverEntryPoint,
          (const char *name, void **function, vrk_cuda_flags flags, void *found),
          (name, function, flags, found))
VRK_TWINS(SERVE, cudaGetDriverEntryPointByVersion,
          (const char *name, void **function, unsigned version, vrk_cuda_flags flags, void *found),
          (name, function, version, flags, found))
/* clang-format on */
