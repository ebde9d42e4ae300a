/* What a probe works with, inside a process of its own. */
#ifndef VRK_TOOLS_DOCTOR_PROBE_H
#define VRK_TOOLS_DOCTOR_PROBE_H

#include "base/size.h"
#include "driver/cuda/loader.h"

#include <sys/types.h>
#include <vramkeep/vramkeep.h>

/* The calls that the library itself has no use for. */
#define VRK_DOCTOR_CALLS(X)                   \
    X(CtxSetCurrent, 4000)                    \
    X(DevicePrimaryCtxReset, 11000)           \
    X(MemGetAddressRange, 3020)               \
    X(IpcGetMemHandle, 4010)                  \
    X(MemsetD8Async, 3020)                    \
    X(MemcpyDtoDAsync, 3020)                  \
    X(MemcpyDtoH, 3020)                       \
    X(StreamSynchronize, 2000)                \
    X(LaunchHostFunc, 10000)                  \
    X(StreamBeginCapture, 10010)              \
    X(StreamEndCapture, 10000)                \
    X(StreamUpdateCaptureDependencies, 11030) \
    X(GraphCreate, 10000)                     \
    X(GraphGetNodes, 10000)                   \
    X(GraphInstantiateWithFlags, 11040)       \
    X(GraphLaunch, 10000)                     \
    X(GraphExecDestroy, 10000)                \
    X(GraphDestroy, 10000)

enum {
    VRK_MOST_FINDINGS = 160,
    VRK_DELAY_MS = 100
};

typedef enum vrk_verdict {
    VRK_PASSED,
    VRK_WARNED,
    VRK_SKIPPED,
    VRK_FAILED
} vrk_verdict;

typedef struct vrk_finding {
    char subject[64];
    char text[192];
} vrk_finding;

/* Shared with the parent, so what was found before a crash is kept. */
typedef struct vrk_outcome {
    vrk_verdict verdict;
    char reason[VRK_MESSAGE_MAX];
    int device_count; /* once the driver has started */
    size_t finding_count;
    vrk_finding findings[VRK_MOST_FINDINGS];
} vrk_outcome;

typedef struct vrk_probe_env {
    vrk_cuda_library cu;
    VRK_DOCTOR_CALLS(VRK_CUDA_DECLARE)
    int device;
    CUcontext context; /* the device's primary one, and current */
    CUstream stream;
    CUstream other_stream;
    CUfunction spin_kernel, copy_kernel; /* see vrk_doctor_load_kernels() */
    /* Of a probe that runs in two processes: */
    int socket;
    pid_t partner; /* 0 in the partner */
    vrk_outcome *outcome;
} vrk_probe_env;

typedef struct vrk_probe {
    const char *key;
    const char *title;
    vrk_status (*run)(vrk_probe_env *env);
    const char *settings; /* of the library */
} vrk_probe;

/* Each list ends with a zeroed probe. */
extern const vrk_probe vrk_machine_probes[], vrk_checks[], vrk_graph_checks[], vrk_serving_checks[],
    vrk_sharing_checks[], vrk_capture_questions[], vrk_memory_questions[], vrk_context_questions[],
    vrk_ending_questions[], vrk_latency_probes[];

/* These return from the calling function, with the reason in the error draft. */
#define DRIVER(call) VRK_TRY(vrk_doctor_driver(env, #call, (env)->call))
#define CALL(call) VRK_TRY(vrk_doctor_driver(env, #call, call))
#define LIBRARY(call) VRK_TRY(vrk_doctor_library(#call, call))
#define EXPECT(condition, ...) \
    VRK_TRY((condition) ? VRK_OK : vrk_fail(VRK_ERROR_DRIVER, __VA_ARGS__))
vrk_status vrk_doctor_driver(const vrk_probe_env *env, const char *call, CUresult result);
vrk_status vrk_doctor_library(const char *call, vrk_status status);

/* Declares a call for CALL to make, or skips the probe if the driver lacks it. */
#define NEED_CALL(name, version)                                                        \
    VRK_CUDA_DECLARE(name, version)                                                     \
    do {                                                                                \
        if (vrk_cuda_find(&env->cu, "cu" #name, version, &name) != VRK_OK) {            \
            return vrk_doctor_end(env, VRK_SKIPPED, "it needs a driver for CUDA %d.%d", \
                                  (version) / 1000, (version) % 1000 / 10);             \
        }                                                                               \
    } while (0)

/* NEWER names a probe that older headers cannot compile, and that is skipped with those. */
#define VRK_NEWER_TOOLKIT 12050
#if CUDA_VERSION >= VRK_NEWER_TOOLKIT
#define NEWER(probe) probe
#else
#define NEWER(probe) vrk_doctor_skip_for_toolkit
#endif
vrk_status vrk_doctor_skip_for_toolkit(vrk_probe_env *env);

/* Makes the device's context current, and two streams in it. */
vrk_status vrk_doctor_enter(vrk_probe_env *env);
vrk_status vrk_doctor_find_calls(vrk_probe_env *env);

VRK_PRINTF(3, 4)
void vrk_doctor_note(vrk_probe_env *env, const char *subject, const char *format, ...);

/* Ends a probe with a verdict other than passed or failed: `return vrk_doctor_end(...)`. */
VRK_PRINTF(3, 4)
vrk_status vrk_doctor_end(vrk_probe_env *env, vrk_verdict verdict, const char *format, ...);

/* "works", or the name of the error. */
const char *vrk_doctor_result(const vrk_probe_env *env, CUresult result);

static inline const char *vrk_yes_or_no(bool answer)
{
    return answer ? "yes" : "no";
}

/* Ends the capture on the probe's stream, and notes what a call made during it gave and did. */
void vrk_doctor_end_capture(vrk_probe_env *env, const char *subject, CUresult result);

/* Runs the function on a new thread, which has no context, and waits for that thread to end. */
vrk_status vrk_doctor_on_thread(vrk_probe_env *env, vrk_status (*function)(vrk_probe_env *, void *),
                                void *argument);

bool vrk_doctor_has(const vrk_probe_env *env, int device, CUdevice_attribute attribute);
double vrk_doctor_seconds(void);
void vrk_doctor_sleep_ms(int milliseconds);

/* False if the driver cannot run them. Call it before a capture, or work that must overlap. */
bool vrk_doctor_load_kernels(vrk_probe_env *env);

/* Copies whole KiB on the probe's stream: with a kernel, or failing that a memcpy. */
vrk_status vrk_doctor_copy(vrk_probe_env *env, CUdeviceptr to, CUdeviceptr from, size_t size);

/* Keeps the stream busy for VRK_DELAY_MS: with a kernel, or failing that a host function. */
vrk_status vrk_doctor_delay(vrk_probe_env *env, CUstream stream);

/* Waits for the context, and checks every byte. */
vrk_status vrk_doctor_verify(vrk_probe_env *env, const void *block, size_t size,
                             unsigned char value, const char *what);

/* One page's life under the virtual memory calls, a step at a time. */
#define VRK_PAGE_STEPS(X) \
    X(AddressReserve) X(Create) X(Map) X(SetAccess) X(Unmap) X(Release) X(AddressFree)

typedef enum vrk_page_step {
#define VRK_ENUMERATE(name) VRK_PAGE_##name,
    VRK_PAGE_STEPS(VRK_ENUMERATE) VRK_PAGE_STEP_COUNT
#undef VRK_ENUMERATE
} vrk_page_step;

extern const char *const vrk_page_step_names[VRK_PAGE_STEP_COUNT];

typedef struct vrk_trial_page {
    size_t size;         /* a power of two */
    CUdeviceptr address; /* at first, a hint */
    CUmemGenericAllocationHandle handle;
} vrk_trial_page;

/* The smallest size of a page, or 0 if the device has none. */
size_t vrk_page_size(const vrk_probe_env *env);
CUresult vrk_page_take_step(const vrk_probe_env *env, vrk_trial_page *page, vrk_page_step step);
vrk_status vrk_page_advance(const vrk_probe_env *env, vrk_trial_page *page, vrk_page_step from,
                            vrk_page_step before);

#define NEED_PAGES(size)                                                          \
    do {                                                                          \
        if (!(size)) {                                                            \
            return vrk_doctor_end(env, VRK_SKIPPED,                               \
                                  "the device has no virtual memory management"); \
        }                                                                         \
    } while (0)

#endif
