#include "tools/doctor/probe.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* PTX, which the driver compiles for whatever GPU it has. */
static const char kernels[] = ".version 7.0\n.target sm_50\n.address_size 64\n"
                              ".visible .entry spin(.param .u64 nanoseconds) {\n"
                              "  .reg .pred early; .reg .u64 now, end;\n"
                              "  ld.param.u64 end, [nanoseconds];\n"
                              "  mov.u64 now, %globaltimer; add.u64 end, end, now;\n"
                              "again:\n"
                              "  mov.u64 now, %globaltimer; setp.lt.u64 early, now, end;\n"
                              "  @early bra again;\n"
                              "  ret;\n}\n"
                              ".visible .entry copy(.param .u64 to, .param .u64 from) {\n"
                              "  .reg .u32 group, threads, index, word; .reg .u64 place;\n"
                              "  mov.u32 group, %ctaid.x; mov.u32 threads, %ntid.x;\n"
                              "  mov.u32 index, %tid.x; mad.lo.u32 index, group, threads, index;\n"
                              "  ld.param.u64 place, [from]; mad.wide.u32 place, index, 4, place;\n"
                              "  ld.u32 word, [place];\n"
                              "  ld.param.u64 place, [to]; mad.wide.u32 place, index, 4, place;\n"
                              "  st.u32 [place], word;\n"
                              "  ret;\n}\n";

const char *const vrk_page_step_names[] = {
#define NAME(step) "cuMem" #step,
    VRK_PAGE_STEPS(NAME)
#undef NAME
};

vrk_status vrk_doctor_driver(const vrk_probe_env *env, const char *call, CUresult result)
{
    const char *name = call + (strncmp(call, "cu.", 3) ? 0 : 3);
    EXPECT(result == CUDA_SUCCESS, "cu%.*s gave %s", (int)strcspn(name, "("), name,
           vrk_doctor_result(env, result));
    return VRK_OK;
}

vrk_status vrk_doctor_library(const char *call, vrk_status status)
{
    EXPECT(status == VRK_OK, "%.*s failed: %s", (int)strcspn(call, "("), call, vrk_last_error());
    return VRK_OK;
}

vrk_status vrk_doctor_find_calls(vrk_probe_env *env)
{
#define FIND(name, version) VRK_TRY(vrk_cuda_find(&env->cu, "cu" #name, version, &env->name));
    VRK_DOCTOR_CALLS(FIND)
#undef FIND
    return VRK_OK;
}

vrk_status vrk_doctor_enter(vrk_probe_env *env)
{
    DRIVER(cu.DevicePrimaryCtxRetain(&env->context, env->device));
    DRIVER(CtxSetCurrent(env->context));
    DRIVER(cu.StreamCreate(&env->stream, CU_STREAM_NON_BLOCKING));
    DRIVER(cu.StreamCreate(&env->other_stream, CU_STREAM_NON_BLOCKING));
    return VRK_OK;
}

void vrk_doctor_note(vrk_probe_env *env, const char *subject, const char *format, ...)
{
    vrk_outcome *outcome = env->outcome;
    if (outcome->finding_count < VRK_MOST_FINDINGS) {
        vrk_finding *finding = &outcome->findings[outcome->finding_count++];
        snprintf(finding->subject, sizeof finding->subject, "%s", subject);
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(finding->text, sizeof finding->text, format, arguments);
        va_end(arguments);
    }
}

vrk_status vrk_doctor_end(vrk_probe_env *env, vrk_verdict verdict, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(env->outcome->reason, sizeof env->outcome->reason, format, arguments);
    va_end(arguments);
    env->outcome->verdict = verdict;
    return VRK_OK;
}

const char *vrk_doctor_result(const vrk_probe_env *env, CUresult result)
{
    return result == CUDA_SUCCESS ? "works" : vrk_cuda_error_name(&env->cu, result);
}

vrk_status vrk_doctor_skip_for_toolkit(vrk_probe_env *env)
{
    return vrk_doctor_end(env, VRK_SKIPPED, "it needs a vramkeep built with CUDA %d.%d or later",
                          VRK_NEWER_TOOLKIT / 1000, VRK_NEWER_TOOLKIT % 1000 / 10);
}

void vrk_doctor_end_capture(vrk_probe_env *env, const char *subject, CUresult result)
{
    CUgraph graph = NULL;
    bool has_survived = env->StreamEndCapture(env->stream, &graph) == CUDA_SUCCESS;
    if (has_survived) {
        env->GraphDestroy(graph);
    }
    vrk_doctor_note(env, subject, "%s%s", vrk_doctor_result(env, result),
                    has_survived ? "" : ", and spoils the capture");
}

typedef struct thread_job {
    vrk_probe_env *env;
    vrk_status (*function)(vrk_probe_env *, void *);
    void *argument;
    vrk_status status;
    char message[VRK_MESSAGE_MAX];
} thread_job;

static void *run_job(void *argument)
{
    thread_job *job = argument;
    job->status = job->function(job->env, job->argument);
    snprintf(job->message, sizeof job->message, "%s", vrk_error_draft());
    return NULL;
}

vrk_status vrk_doctor_on_thread(vrk_probe_env *env, vrk_status (*function)(vrk_probe_env *, void *),
                                void *argument)
{
    thread_job job = {.env = env, .function = function, .argument = argument};
    pthread_t thread;
    EXPECT(!pthread_create(&thread, NULL, run_job, &job), "cannot start a thread");
    pthread_join(thread, NULL);
    EXPECT(job.status == VRK_OK, "%s", job.message);
    return VRK_OK;
}

bool vrk_doctor_has(const vrk_probe_env *env, int device, CUdevice_attribute attribute)
{
    int value = 0;
    return env->cu.DeviceGetAttribute(&value, attribute, device) == CUDA_SUCCESS && value;
}

double vrk_doctor_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void vrk_doctor_sleep_ms(int milliseconds)
{
    nanosleep(&(struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000L}, NULL);
}

static void CUDA_CB sleep_on_stream(void *unused)
{
    (void)unused;
    vrk_doctor_sleep_ms(VRK_DELAY_MS);
}

bool vrk_doctor_load_kernels(vrk_probe_env *env)
{
    PFN_cuModuleLoadData_v2000 load;
    PFN_cuModuleGetFunction_v2000 get_function;
    CUmodule module;
    return env->copy_kernel ||
           (vrk_cuda_find(&env->cu, "cuModuleLoadData", 2000, &load) == VRK_OK &&
            vrk_cuda_find(&env->cu, "cuModuleGetFunction", 2000, &get_function) == VRK_OK &&
            load(&module, kernels) == CUDA_SUCCESS &&
            get_function(&env->spin_kernel, module, "spin") == CUDA_SUCCESS &&
            get_function(&env->copy_kernel, module, "copy") == CUDA_SUCCESS);
}

static vrk_status launch(vrk_probe_env *env, CUfunction kernel, unsigned groups, unsigned threads,
                         CUstream stream, void **parameters)
{
    PFN_cuLaunchKernel_v4000 LaunchKernel;
    VRK_TRY(vrk_cuda_find(&env->cu, "cuLaunchKernel", 4000, &LaunchKernel));
    CALL(LaunchKernel(kernel, groups, 1, 1, threads, 1, 1, 0, stream, parameters, NULL));
    return VRK_OK;
}

vrk_status vrk_doctor_copy(vrk_probe_env *env, CUdeviceptr to, CUdeviceptr from, size_t size)
{
    if (!vrk_doctor_load_kernels(env)) {
        DRIVER(MemcpyDtoDAsync(to, from, size, env->stream));
        return VRK_OK;
    }
    return launch(env, env->copy_kernel, (unsigned)(size / VRK_KIB), VRK_KIB / sizeof(uint32_t),
                  env->stream, (void *[]){&to, &from});
}

vrk_status vrk_doctor_delay(vrk_probe_env *env, CUstream stream)
{
    if (!vrk_doctor_load_kernels(env)) {
        DRIVER(LaunchHostFunc(stream, sleep_on_stream, NULL));
        return VRK_OK;
    }
    uint64_t nanoseconds = VRK_DELAY_MS * UINT64_C(1000000);
    return launch(env, env->spin_kernel, 1, 1, stream, (void *[]){&nanoseconds});
}

vrk_status vrk_doctor_verify(vrk_probe_env *env, const void *block, size_t size,
                             unsigned char value, const char *what)
{
    static unsigned char seen[1 << 20], wanted[sizeof seen];
    DRIVER(cu.CtxSynchronize());
    memset(wanted, value, vrk_min(size, sizeof wanted));
    for (size_t done = 0; done < size; done += sizeof seen) {
        size_t count = vrk_min(size - done, sizeof seen);
        memset(seen, ~value, count);
        DRIVER(MemcpyDtoH(seen, (uintptr_t)block + done, count));
        size_t at = memcmp(seen, wanted, count) ? 0 : count;
        while (at < count && seen[at] == value) {
            at++;
        }
        EXPECT(at == count, "%s holds 0x%02x at byte %zu, where 0x%02x was written", what, seen[at],
               done + at, value);
    }
    return VRK_OK;
}

static CUmemAllocationProp page_properties(const vrk_probe_env *env)
{
    return (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = env->device}};
}

size_t vrk_page_size(const vrk_probe_env *env)
{
    CUmemAllocationProp properties = page_properties(env);
    size_t size = 0;
    if (vrk_doctor_has(env, env->device, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)) {
        env->cu.MemGetAllocationGranularity(&size, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    }
    return size;
}

CUresult vrk_page_take_step(const vrk_probe_env *env, vrk_trial_page *page, vrk_page_step step)
{
    const vrk_cuda_library *cu = &env->cu;
    CUmemAllocationProp properties = page_properties(env);
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    switch (step) {
    case VRK_PAGE_AddressReserve:
        return cu->MemAddressReserve(&page->address, page->size, page->size, page->address, 0);
    case VRK_PAGE_Create:
        return cu->MemCreate(&page->handle, page->size, &properties, 0);
    case VRK_PAGE_Map:
        return cu->MemMap(page->address, page->size, 0, page->handle, 0);
    case VRK_PAGE_SetAccess:
        return cu->MemSetAccess(page->address, page->size, &access, 1);
    case VRK_PAGE_Unmap:
        return cu->MemUnmap(page->address, page->size);
    case VRK_PAGE_Release:
        return cu->MemRelease(page->handle);
    default:
        return cu->MemAddressFree(page->address, page->size);
    }
}

vrk_status vrk_page_advance(const vrk_probe_env *env, vrk_trial_page *page, vrk_page_step from,
                            vrk_page_step before)
{
    for (vrk_page_step step = from; step < before && step < VRK_PAGE_STEP_COUNT; step++) {
        CUresult result = vrk_page_take_step(env, page, step);
        EXPECT(result == CUDA_SUCCESS, "%s gave %s", vrk_page_step_names[step],
               vrk_doctor_result(env, result));
    }
    return VRK_OK;
}
