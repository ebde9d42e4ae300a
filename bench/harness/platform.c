#include "harness/platform.h"

#include "base/size.h"

static vrk_status use_simulated(int device)
{
    return device ? vrk_fail(VRK_ERROR_INVALID_DEVICE, "it needs a second device") : VRK_OK;
}

static vrk_status make_simulated(vrk_stream *stream)
{
    static uintptr_t latest = (uintptr_t)VRK_STREAM_PER_THREAD;
    *stream = (vrk_stream)++latest;
    return VRK_OK;
}

static vrk_status launch_simulated(void *ptr, size_t size, vrk_stream stream)
{
    (void)ptr, (void)size, (void)stream;
    return vrk_fail(VRK_ERROR_NOT_SUPPORTED, "it needs a GPU");
}

static vrk_status synchronize_simulated(void)
{
    return VRK_OK;
}

const bench_platform bench_simulated_platform = {use_simulated, make_simulated, launch_simulated,
                                                 synchronize_simulated, NULL};

#if VRK_WITH_CUDA
#include "driver/cuda/loader.h"

enum {
    THREADS_A_BLOCK = 256
};

/* As PTX, so that one harness with no CUDA runtime of its own serves every contestant. */
static const char fill_kernel[] = ".version 7.0\n.target sm_50\n.address_size 64\n"
                                  ".visible .entry fill(.param .u64 base, .param .u32 words) {\n"
                                  "  .reg .pred beyond; .reg .u32 r<4>; .reg .u64 address;\n"
                                  "  mov.u32 r0, %ctaid.x; mov.u32 r1, %ntid.x;\n"
                                  "  mov.u32 r2, %tid.x; mad.lo.u32 r0, r0, r1, r2;\n"
                                  "  ld.param.u32 r3, [words]; setp.ge.u32 beyond, r0, r3;\n"
                                  "  @beyond ret;\n"
                                  "  ld.param.u64 address, [base];\n"
                                  "  mad.wide.u32 address, r0, 4, address;\n"
                                  "  st.u32 [address], r0; ret;\n}\n";

static vrk_cuda_library cu;
static PFN_cuCtxSetCurrent_v4000 set_current;
static PFN_cuLaunchKernel_v4000 launch_kernel;
static CUfunction fill;

static vrk_status check(const char *what, CUresult result)
{
    return result == CUDA_SUCCESS
               ? VRK_OK
               : vrk_fail(VRK_ERROR_DRIVER, "%s: %s", what, vrk_cuda_error_name(&cu, result));
}

static vrk_status use_device(int device)
{
    CUcontext context;
    if (device >= cu.device_count) {
        return vrk_fail(VRK_ERROR_INVALID_DEVICE, "it needs a second device");
    }
    VRK_TRY(check("cannot make a context", cu.DevicePrimaryCtxRetain(&context, device)));
    return check("cannot use a context", set_current(context));
}

static vrk_status make_stream(vrk_stream *stream)
{
    return check("cannot make a stream", cu.StreamCreate(stream, CU_STREAM_NON_BLOCKING));
}

static vrk_status load_kernel(void)
{
    PFN_cuModuleLoadData_v2000 load_module;
    PFN_cuModuleGetFunction_v2000 get_function;
    CUmodule module;
    VRK_TRY(vrk_cuda_find(&cu, "cuModuleLoadData", 2000, &load_module));
    VRK_TRY(vrk_cuda_find(&cu, "cuModuleGetFunction", 2000, &get_function));
    VRK_TRY(vrk_cuda_find(&cu, "cuLaunchKernel", 4000, &launch_kernel));
    VRK_TRY(check("cannot load the kernel", load_module(&module, fill_kernel)));
    return check("cannot find the kernel", get_function(&fill, module, "fill"));
}

static vrk_status launch(void *ptr, size_t size, vrk_stream stream)
{
    if (!fill) {
        VRK_TRY(load_kernel());
    }
    unsigned words = (unsigned)(size / sizeof(uint32_t));
    void *parameters[] = {&ptr, &words};
    return check("cannot launch a kernel",
                 launch_kernel(fill, words / THREADS_A_BLOCK + 1, 1, 1, THREADS_A_BLOCK, 1, 1, 0,
                               stream, parameters, NULL));
}

static vrk_status synchronize(void)
{
    return check("work on the device failed", cu.CtxSynchronize());
}

vrk_status bench_open_driver(bench_platform *platform, bench_device *device)
{
    VRK_TRY(vrk_cuda_load(&cu));
    VRK_TRY(vrk_cuda_find(&cu, "cuCtxSetCurrent", 4000, &set_current));
    *platform = (bench_platform){use_device, make_stream, launch, synchronize, NULL};
    device->count = cu.device_count;
    VRK_TRY(check("cannot name the GPU", cu.DeviceGetName(device->name, sizeof device->name, 0)));
    return check("cannot size the GPU", cu.DeviceTotalMem(&device->total_bytes, 0));
}
#else
vrk_status bench_open_driver(bench_platform *platform, bench_device *device)
{
    (void)platform, (void)device;
    return vrk_fail(VRK_ERROR_NO_DRIVER, "this build was made with no CUDA toolkit");
}
#endif
