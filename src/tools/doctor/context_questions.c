/* Threads with no context, green contexts, and events for a whole context. */
#include "tools/doctor/probe.h"

#define NOTE_CALL(name, ...) \
    vrk_doctor_note(env, "cu" #name, "%s", vrk_doctor_result(env, env->cu.name(__VA_ARGS__)))

static vrk_status call_with_no_context(vrk_probe_env *env, void *event)
{
    unsigned long long id;
    CUstreamCaptureStatus status;
    NOTE_CALL(StreamGetId, env->stream, &id);
    NOTE_CALL(StreamIsCapturing, env->stream, &status);
    NOTE_CALL(EventRecord, event, env->stream);
    NOTE_CALL(StreamWaitEvent, env->other_stream, event, 0);
    NOTE_CALL(EventSynchronize, event);
    NOTE_CALL(EventQuery, event);
    NOTE_CALL(EventDestroy, event);
    NOTE_CALL(EventCreate, &(CUevent){NULL}, CU_EVENT_DISABLE_TIMING);
    return VRK_OK;
}

static vrk_status ask_with_no_context(vrk_probe_env *env)
{
    CUevent event;
    DRIVER(cu.EventCreate(&event, CU_EVENT_DISABLE_TIMING));
    return vrk_doctor_on_thread(env, call_with_no_context, event);
}

#if CUDA_VERSION >= VRK_NEWER_TOOLKIT

static vrk_status ask_about_context_events(vrk_probe_env *env)
{
    NEED_CALL(CtxRecordEvent, 12050);
    CUevent whole, part;
    DRIVER(cu.EventCreate(&whole, CU_EVENT_DISABLE_TIMING));
    DRIVER(cu.EventCreate(&part, CU_EVENT_DISABLE_TIMING));
    for (int is_destroyed = 0; is_destroyed < 2; is_destroyed++) {
        VRK_TRY(vrk_doctor_delay(env, env->other_stream));
        DRIVER(cu.EventRecord(part, env->other_stream));
        if (is_destroyed) {
            DRIVER(cu.StreamDestroy(env->other_stream));
        }
        CALL(CtxRecordEvent(env->context, whole));
        DRIVER(cu.EventSynchronize(whole));
        vrk_doctor_note(env, is_destroyed ? "It covers a destroyed stream" : "It covers a stream",
                        "%s", vrk_yes_or_no(env->cu.EventQuery(part) == CUDA_SUCCESS));
    }
    DRIVER(StreamBeginCapture(env->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    vrk_doctor_end_capture(env, "During a relaxed capture", CtxRecordEvent(env->context, whole));
    return VRK_OK;
}

static vrk_status ask_about_green_stream(vrk_probe_env *env, CUstream stream, CUcontext green)
{
    NEED_CALL(StreamGetCtx, 12050);
    NEED_CALL(StreamQuery, 2000);
    PFN_cuStreamGetCtx_v9020 get_one_context;
    VRK_TRY(vrk_cuda_find(&env->cu, "cuStreamGetCtx", 9020, &get_one_context));
    for (int is_newer = 0; is_newer < 2; is_newer++) {
        CUcontext found = NULL;
        CUresult result = is_newer ? StreamGetCtx(stream, &found, &(CUgreenCtx){NULL})
                                   : get_one_context(stream, &found);
        vrk_doctor_note(env, is_newer ? "cuStreamGetCtx of 12.5" : "cuStreamGetCtx of 9.2", "%s",
                        result                  ? vrk_doctor_result(env, result)
                        : found == env->context ? "the primary context"
                        : found == green        ? "the green context"
                                                : "another context");
    }
    CUevent event;
    DRIVER(cu.EventCreate(&event, CU_EVENT_DISABLE_TIMING));
    vrk_doctor_note(env, "Recording the primary context's event", "%s",
                    vrk_doctor_result(env, env->cu.EventRecord(event, stream)));
    VRK_TRY(vrk_doctor_delay(env, stream));
    DRIVER(cu.CtxSynchronize());
    vrk_doctor_note(env, "Synchronising the primary covers it", "%s",
                    vrk_yes_or_no(StreamQuery(stream) == CUDA_SUCCESS));
    return VRK_OK;
}

static vrk_status ask_inside_green_context(vrk_probe_env *env, CUcontext green)
{
    NEED_CALL(PointerGetAttribute, 4000);
    unsigned long long primary_id, id;
    CUdeviceptr block;
    CUcontext owner;
    CUgraph graph;
    DRIVER(cu.CtxGetId(NULL, &primary_id));
    DRIVER(CtxSetCurrent(green));
    DRIVER(cu.CtxGetId(NULL, &id));
    vrk_doctor_note(env, "It has an id of its own", "%s", vrk_yes_or_no(id != primary_id));
    DRIVER(cu.MemAlloc(&block, VRK_MIB));
    CALL(PointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, block));
    vrk_doctor_note(env, "The primary context owns its memory", "%s",
                    vrk_yes_or_no(owner == env->context));
    vrk_doctor_note(env, "cuStreamGetId of the per-thread stream", "%s",
                    vrk_doctor_result(env, env->cu.StreamGetId(CU_STREAM_PER_THREAD, &id)));
    CUresult result = env->StreamBeginCapture(NULL, CU_STREAM_CAPTURE_MODE_GLOBAL);
    result = result ? result : env->StreamEndCapture(NULL, &graph);
    vrk_doctor_note(env, "Capturing its null stream", "%s", vrk_doctor_result(env, result));
    DRIVER(CtxSetCurrent(env->context));
    return VRK_OK;
}

static vrk_status ask_about_green_contexts(vrk_probe_env *env)
{
    NEED_CALL(GreenCtxStreamCreate, 12050);
    NEED_CALL(DeviceGetDevResource, 12040);
    NEED_CALL(DevSmResourceSplitByCount, 12040);
    NEED_CALL(DevResourceGenerateDesc, 12040);
    NEED_CALL(GreenCtxCreate, 12040);
    NEED_CALL(CtxFromGreenCtx, 12040);
    CUdevResource all = {0}, share = {0};
    CUdevResourceDesc description;
    CUgreenCtx handle;
    CUcontext green;
    CUstream stream;
    unsigned shares = 1;
    CALL(DeviceGetDevResource(env->device, &all, CU_DEV_RESOURCE_TYPE_SM));
    CALL(DevSmResourceSplitByCount(&share, &shares, &all, NULL, 0, all.sm.smCount / 2));
    CALL(DevResourceGenerateDesc(&description, &share, 1));
    CALL(GreenCtxCreate(&handle, description, env->device, CU_GREEN_CTX_DEFAULT_STREAM));
    CALL(CtxFromGreenCtx(&green, handle));
    CALL(GreenCtxStreamCreate(&stream, handle, CU_STREAM_NON_BLOCKING, 0));
    VRK_TRY(ask_about_green_stream(env, stream, green));
    return ask_inside_green_context(env, green);
}

#endif

const vrk_probe vrk_context_questions[] = {
    {"no_context", "Named streams on a thread with no context", ask_with_no_context, NULL},
    {"context_events", "One event for a whole context", NEWER(ask_about_context_events), NULL},
    {"green_contexts", "A green context", NEWER(ask_about_green_contexts), NULL},
    {0},
};
