/* What a stream capture tolerates, which NVIDIA's documentation leaves open. */
#include "tools/doctor/probe.h"

static const char *const mode_names[] = {[CU_STREAM_CAPTURE_MODE_GLOBAL] = "global",
                                         [CU_STREAM_CAPTURE_MODE_THREAD_LOCAL] = "thread-local",
                                         [CU_STREAM_CAPTURE_MODE_RELAXED] = "relaxed"};

static void end_capture(vrk_probe_env *env, const char *call, const char *mode, CUresult result)
{
    char subject[64];
    snprintf(subject, sizeof subject, "%s, %s", call, mode);
    vrk_doctor_end_capture(env, subject, result);
}

static vrk_status ask_about_queries(vrk_probe_env *env)
{
    for (CUstreamCaptureMode mode = 0; mode < VRK_COUNT(mode_names); mode++) {
        unsigned long long id;
        CUcontext context;
        DRIVER(StreamBeginCapture(env->stream, mode));
        end_capture(env, "cuStreamGetId", mode_names[mode], env->cu.StreamGetId(env->stream, &id));
        DRIVER(StreamBeginCapture(env->stream, mode));
        end_capture(env, "cuStreamGetCtx", mode_names[mode],
                    env->cu.StreamGetCtx(env->stream, &context));
    }
    return VRK_OK;
}

static vrk_status ask_about_pages(vrk_probe_env *env)
{
    size_t size = vrk_page_size(env);
    NEED_PAGES(size);
    for (int is_relaxed = 0; is_relaxed < 2; is_relaxed++) {
        vrk_trial_page page = {.size = size};
        for (vrk_page_step step = 0; step < VRK_PAGE_STEP_COUNT; step++) {
            CUstreamCaptureMode mode =
                is_relaxed ? CU_STREAM_CAPTURE_MODE_RELAXED : CU_STREAM_CAPTURE_MODE_GLOBAL;
            DRIVER(StreamBeginCapture(env->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
            DRIVER(cu.ThreadExchangeStreamCaptureMode(&mode));
            CUresult result = vrk_page_take_step(env, &page, step);
            DRIVER(cu.ThreadExchangeStreamCaptureMode(&mode));
            end_capture(env, vrk_page_step_names[step], is_relaxed ? "thread relaxed" : "global",
                        result);
            if (result != CUDA_SUCCESS) {
                VRK_TRY(vrk_page_advance(env, &page, step, step + 1));
            }
        }
    }
    return VRK_OK;
}

const vrk_probe vrk_capture_questions[] = {
    {"capture_queries", "Asking a capturing stream about itself", ask_about_queries, NULL},
    {"capture_pages", "Virtual memory calls during a global capture", ask_about_pages, NULL},
    {0},
};
