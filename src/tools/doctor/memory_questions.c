/* More that NVIDIA's documentation leaves open. Some of these may fault the context. */
#include "tools/doctor/probe.h"

/* The result of a call that queues work, and then of the work. */
static const char *once_finished(const vrk_probe_env *env, CUresult result)
{
    return vrk_doctor_result(env, result == CUDA_SUCCESS ? env->cu.CtxSynchronize() : result);
}

static vrk_status ask_about_partial_maps(vrk_probe_env *env)
{
    vrk_trial_page page = {.size = 2 * vrk_page_size(env)};
    NEED_PAGES(page.size);
    VRK_TRY(vrk_page_advance(env, &page, 0, VRK_PAGE_Map));
    for (size_t half = 0; half < 2; half++) {
        size_t offset = half * page.size / 2;
        CUresult result =
            env->cu.MemMap(page.address + offset, page.size / 2, offset, page.handle, 0);
        vrk_doctor_note(env, half ? "Its second half" : "Its first half", "%s",
                        vrk_doctor_result(env, result));
    }
    return VRK_OK;
}

static vrk_status ask_about_neighbours(vrk_probe_env *env)
{
    size_t size = vrk_page_size(env);
    NEED_PAGES(size);
    vrk_trial_page both = {.size = 2 * size};
    VRK_TRY(vrk_page_advance(env, &both, 0, VRK_PAGE_Map));
    VRK_TRY(vrk_page_advance(env, &both, VRK_PAGE_AddressFree, VRK_PAGE_STEP_COUNT));
    vrk_trial_page halves[] = {{size, both.address, 0}, {size, both.address + size, 0}};
    for (size_t i = 0; i < 2; i++) {
        VRK_TRY(vrk_page_advance(env, &halves[i], 0, VRK_PAGE_Map));
    }
    if (halves[1].address != halves[0].address + size) {
        return vrk_doctor_end(env, VRK_SKIPPED, "the driver would not make two that touch");
    }
    both.address = halves[0].address;
    CUresult result = vrk_page_take_step(env, &both, VRK_PAGE_Map);
    vrk_doctor_note(env, "One mapping", "%s", vrk_doctor_result(env, result));
    if (result == CUDA_SUCCESS) {
        VRK_TRY(vrk_page_advance(env, &both, VRK_PAGE_Unmap, VRK_PAGE_Release));
    }
    for (size_t i = 0; i < 2; i++) {
        VRK_TRY(vrk_page_advance(env, &halves[i], VRK_PAGE_Map, VRK_PAGE_Unmap));
    }
    CUdeviceptr copy;
    DRIVER(cu.MemAlloc(&copy, both.size));
    result = env->MemcpyDtoDAsync(copy, both.address, both.size, env->stream);
    vrk_doctor_note(env, "One copy", "%s", once_finished(env, result));
    return VRK_OK;
}

static vrk_status ask_about_blocking(vrk_probe_env *env)
{
    vrk_trial_page page = {.size = vrk_page_size(env)};
    NEED_PAGES(page.size);
    for (vrk_page_step step = 0; step < VRK_PAGE_STEP_COUNT; step++) {
        VRK_TRY(vrk_doctor_delay(env, env->stream));
        double start = vrk_doctor_seconds();
        VRK_TRY(vrk_page_advance(env, &page, step, step + 1));
        double ms = (vrk_doctor_seconds() - start) * 1e3;
        vrk_doctor_note(env, vrk_page_step_names[step], "%s (%.2f ms)",
                        vrk_yes_or_no(2 * ms > VRK_DELAY_MS), ms);
        DRIVER(cu.CtxSynchronize());
    }
    vrk_doctor_note(env, "The work", "a %s of %d ms", env->spin_kernel ? "kernel" : "host function",
                    VRK_DELAY_MS);
    return VRK_OK;
}

static vrk_status ask_about_reset(vrk_probe_env *env)
{
    vrk_trial_page page = {.size = vrk_page_size(env)};
    CUcontext handle = env->context;
    unsigned long long before, after;
    VRK_TRY(vrk_page_advance(env, &page, 0, page.size ? VRK_PAGE_Unmap : 0));
    DRIVER(cu.CtxGetId(NULL, &before));
    DRIVER(DevicePrimaryCtxReset(env->device));
    VRK_TRY(vrk_doctor_enter(env));
    DRIVER(cu.CtxGetId(NULL, &after));
    vrk_doctor_note(env, "The context keeps its handle", "%s",
                    vrk_yes_or_no(handle == env->context));
    vrk_doctor_note(env, "The context keeps its id", "%s", vrk_yes_or_no(before == after));
    if (page.size) {
        CUresult result = env->MemsetD8Async(page.address, 1, page.size, env->stream);
        vrk_doctor_note(env, "Writing to an earlier mapping", "%s", once_finished(env, result));
    }
    return VRK_OK;
}

typedef struct default_ids {
    CUcontext context;
    unsigned long long legacy, per_thread;
} default_ids;

static vrk_status read_ids(vrk_probe_env *env, void *argument)
{
    default_ids *ids = argument;
    DRIVER(CtxSetCurrent(ids->context));
    DRIVER(cu.StreamGetId(CU_STREAM_LEGACY, &ids->legacy));
    DRIVER(cu.StreamGetId(CU_STREAM_PER_THREAD, &ids->per_thread));
    return VRK_OK;
}

static void compare_ids(vrk_probe_env *env, const char *subject, default_ids a, default_ids b)
{
    vrk_doctor_note(env, subject, "legacy: %s; per-thread: %s",
                    a.legacy == b.legacy ? "same" : "differs",
                    a.per_thread == b.per_thread ? "same" : "differs");
}

static vrk_status ask_about_stream_ids(vrk_probe_env *env)
{
    default_ids here = {.context = env->context};
    default_ids there = here;
    VRK_TRY(read_ids(env, &here));
    VRK_TRY(vrk_doctor_on_thread(env, read_ids, &there));
    compare_ids(env, "In another thread", here, there);

    CUresult (*CtxCreate)(CUcontext *, unsigned, CUdevice);
    VRK_TRY(vrk_cuda_find(&env->cu, "cuCtxCreate", 3020, &CtxCreate));
    CALL(CtxCreate(&there.context, 0, env->device));
    VRK_TRY(read_ids(env, &there));
    compare_ids(env, "In another context", here, there);
    return VRK_OK;
}

static vrk_status ask_about_nothing(vrk_probe_env *env)
{
    CUdeviceptr address = 0;
    void *on_host = NULL;
    const vrk_cuda_library *cu = &env->cu;
    vrk_doctor_note(env, "cuMemAlloc", "%s", vrk_doctor_result(env, cu->MemAlloc(&address, 0)));
    vrk_doctor_note(env, "cuMemFree", "%s", vrk_doctor_result(env, cu->MemFree(0)));
    vrk_doctor_note(env, "cuMemHostAlloc", "%s",
                    vrk_doctor_result(env, cu->MemHostAlloc(&on_host, 0, 0)));
    vrk_doctor_note(env, "cuMemAllocManaged", "%s",
                    vrk_doctor_result(env, cu->MemAllocManaged(&address, 0, CU_MEM_ATTACH_GLOBAL)));
    return VRK_OK;
}

static vrk_status ask_about_footprints(vrk_probe_env *env)
{
    static const size_t sizes[] = {1, 64 * VRK_KIB, VRK_MIB, VRK_MIB + 1, 2 * VRK_MIB + 1};
    for (size_t i = 0; i < VRK_COUNT(sizes); i++) {
        CUdeviceptr blocks[32];
        CUdeviceptr bits = 0;
        size_t before, after, total;
        DRIVER(cu.MemGetInfo(&before, &total));
        for (size_t n = 0; n < VRK_COUNT(blocks); n++) {
            DRIVER(cu.MemAlloc(&blocks[n], sizes[i]));
            bits |= blocks[n];
        }
        DRIVER(cu.MemGetInfo(&after, &total));
        char subject[64];
        snprintf(subject, sizeof subject, "%zu blocks of %zu B", VRK_COUNT(blocks), sizes[i]);
        vrk_doctor_note(env, subject, "take %s, aligned to %s",
                        vrk_bytes(vrk_excess(before, after)).text, vrk_bytes(bits & -bits).text);
        for (size_t n = 0; n < VRK_COUNT(blocks); n++) {
            DRIVER(cu.MemFree(blocks[n]));
        }
    }
    return VRK_OK;
}

const vrk_probe vrk_memory_questions[] = {
    {"partial_maps", "Mapping part of a handle", ask_about_partial_maps, NULL},
    {"neighbours", "Crossing from one reservation into the next", ask_about_neighbours, NULL},
    {"blocking", "Whether a call waits for unrelated work", ask_about_blocking, NULL},
    {"after_reset", "After a device reset", ask_about_reset, NULL},
    {"stream_ids", "The ids of the default streams", ask_about_stream_ids, NULL},
    {"zero_sizes", "Allocating no bytes, and freeing no address", ask_about_nothing, NULL},
    {"footprints", "What cuMemAlloc really takes", ask_about_footprints, NULL},
    {0},
};
