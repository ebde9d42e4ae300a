/* Finding the driver's own functions, and giving ours to a program that looks them up.
 *
 * The allocator's calls never come this way: it asks libcuda's handle for cuGetProcAddress, and
 * the driver binds its own symbols. */
#include "adapters/cudart/runtime.h"
#include "base/cancel.h"

#include <dlfcn.h>
#include <string.h>

/* Only the driver itself is searched: elsewhere the name may be a variable's. */
void *vrk_driver_function(const char *name, int flags)
{
    void *driver = dlopen(VRK_DRIVER_LIBRARY, RTLD_LAZY | flags); /* and so it stays */
    return driver ? dlsym(driver, name) : NULL;
}

static void *find_real(const char *name)
{
    return vrk_driver_function(name, 0);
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

void *vrk_driver_stand_in(const char *name)
{
    void *ours = NULL;
    for (size_t i = 0; i < VRK_COUNT(stand_ins) && name[0] == 'c' && name[1] == 'u'; i++) {
        if (!strcmp(stand_ins[i].name, name)) {
            memcpy(&ours, &stand_ins[i].ours, sizeof ours);
        }
    }
    return ours;
}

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
