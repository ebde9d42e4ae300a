/* Stands between a program and the CUDA runtime, and serves cudaMalloc from the cache.
 *
 * preload.c and wrap.c are the two ways in. All of it rests on the public API, so the process has
 * one allocator. The errors that we give have the same numbers in the driver's API. */
#ifndef VRK_ADAPTERS_CUDART_RUNTIME_H
#define VRK_ADAPTERS_CUDART_RUNTIME_H

#include "adapters/cudart/calls.h"
#include "base/attributes.h"

#include <stdatomic.h>
#include <string.h>
#include <vramkeep/vramkeep.h>

enum {
    CUDA_SUCCESS = 0,
    CUDA_INVALID_VALUE = 1,
    CUDA_OUT_OF_MEMORY = 2,
    CUDA_NO_DRIVER = 35,
    CUDA_NO_DEVICE = 100,
    CUDA_NOT_SUPPORTED = 801
};

/* vrk_serve_NAME is our version of a call, and vrk_real_NAME is the original. The way in defines
 * the runtime's originals, and driver.c the driver's. */
#define VRK_DECLARE_SERVED(name, parameters, arguments) int vrk_serve_##name parameters;
#define VRK_DECLARE_REAL(name, parameters, arguments) int vrk_real_##name parameters;
VRK_RUNTIME_CALLS(VRK_DECLARE_SERVED)
VRK_RUNTIME_CALLS(VRK_DECLARE_REAL)
VRK_USED_RUNTIME_CALLS(VRK_DECLARE_REAL)
VRK_DRIVER_CALLS(VRK_DECLARE_SERVED)
VRK_DRIVER_CALLS(VRK_DECLARE_REAL)
VRK_USED_DRIVER_CALLS(VRK_DECLARE_REAL)

/* Defines vrk_real_NAME as the function that `find` gives for the name. */
#define VRK_FORWARD(name, parameters, arguments, find) \
    int vrk_real_##name parameters                     \
    {                                                  \
        static _Atomic(void *) known;                  \
        void *address = known;                         \
        int(*real) parameters;                         \
        if (!address) {                                \
            known = address = find(#name);             \
        }                                              \
        memcpy(&real, &address, sizeof real);          \
        return real ? real arguments : CUDA_NO_DRIVER; \
    }

#define VRK_EXPORTED __attribute__((visibility("default")))

/* A program linked through wrap.c holds this text, by which the preload library knows it. */
#define VRK_WRAP_SIGNATURE "cudaMalloc is wrapped by vramkeep"

/* driver.c */

#define VRK_DRIVER_LIBRARY "libcuda.so.1"

/* The driver's function of this name, or NULL. `flags` are for dlopen. */
void *vrk_driver_function(const char *name, int flags);

/* Our version of it, or NULL if we have none. */
void *vrk_driver_stand_in(const char *name);

/* redirect.c */

/* Sends to us the driver calls of the program or library that `inside` points into. */
void vrk_redirect_driver_calls(const void *inside);

/* state.c */

typedef struct vrk_runtime_settings {
    bool free_waits;
    bool is_shareable;
    bool is_simulated;
} vrk_runtime_settings;

extern VRK_HIDDEN _Atomic(const vrk_runtime_settings *) vrk_runtime_known_settings;
const vrk_runtime_settings *vrk_runtime_read_settings(void);

/* As they were when first asked for. */
static inline const vrk_runtime_settings *vrk_runtime_settings_in_force(void)
{
    const vrk_runtime_settings *known = vrk_runtime_known_settings;
    return VRK_LIKELY(known) ? known : vrk_runtime_read_settings();
}

/* Makes `error` the thread's last error, unless it is success, and gives it. */
int vrk_runtime_result(int error);
int vrk_runtime_status(vrk_status status);

/* What a real call gave. The simulated device needs no driver, so there its lack is no error. */
int vrk_runtime_forwarded(int error);

int vrk_runtime_current_device(int *device);

/* Prints a warning the first time that this line is reached. */
#define VRK_WARN_ONCE(...)                           \
    do {                                             \
        static atomic_flag given = ATOMIC_FLAG_INIT; \
        if (!atomic_flag_test_and_set(&given)) {     \
            vrk_runtime_warn(__VA_ARGS__);           \
        }                                            \
    } while (0)
VRK_PRINTF(1, 2) void vrk_runtime_warn(const char *format, ...);

/* memory.c */

bool vrk_runtime_has_served(void);

/* Makes each thread's next cudaMalloc look again at what it has to do besides allocating. */
void vrk_runtime_break_routine(void);

/* retry.c */

typedef struct vrk_retry {
    bool is_runtime;
    int earlier_error; /* the runtime's last error before the call */
    int count;
    int64_t releases; /* to the driver, as of the latest retry */
} vrk_retry;

vrk_retry vrk_retry_for_runtime(void);
vrk_retry vrk_retry_for_driver(void);

/* If `error` is a shortage, gives the cache back. Says whether to make the call again. */
bool vrk_retry_after(vrk_retry *retry, int error);

/* Sets `error` to the outcome of `call`, whose `api` is runtime or driver. */
#define VRK_RETRY(api, error, call)          \
    vrk_retry retry = vrk_retry_for_##api(); \
    do {                                     \
        (error) = (call);                    \
    } while (vrk_retry_after(&retry, error))

/* freeing.c */

/* Whether the pointer lies outside all memory that the cache holds. */
bool vrk_runtime_is_foreign(const void *ptr);

/* Carries out the frees that captures put off, where those have ended. Tells whether that was all.
 */
bool vrk_runtime_free_postponed(void);

/* From now on the free of a block of `owner` waits for `peer` too, until either is reset. */
void vrk_runtime_note_peer(int owner, int peer);
void vrk_runtime_forget_peers(int device);

/* From now on cudaFree waits, whatever the setting. `reason` completes "the program ...". */
void vrk_runtime_start_waiting(const char *reason);

#endif
