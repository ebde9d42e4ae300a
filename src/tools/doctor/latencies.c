/* How long the driver's calls keep the host, on an idle device. */
#include "tools/doctor/probe.h"

#include <stdlib.h>

enum {
    SAMPLES = 15,
    BATCH = 200 /* of a call that is cheaper than reading the clock */
};

typedef double samples[SAMPLES];

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void note_median(vrk_probe_env *env, const char *call, size_t size, samples seconds)
{
    char subject[64];
    snprintf(subject, sizeof subject, "%s%s%s", call, size ? ", " : "",
             size ? vrk_bytes(size).text : "");
    qsort(seconds, SAMPLES, sizeof *seconds, compare);
    vrk_doctor_note(env, subject, "%.3f us", seconds[SAMPLES / 2] * 1e6);
}

#define TIME(title, statement)                                   \
    do {                                                         \
        samples seconds;                                         \
        for (int i = 0; i < SAMPLES; i++) {                      \
            double start = vrk_doctor_seconds();                 \
            for (int n = 0; n < BATCH; n++) {                    \
                statement;                                       \
            }                                                    \
            seconds[i] = (vrk_doctor_seconds() - start) / BATCH; \
        }                                                        \
        note_median(env, title, 0, seconds);                     \
    } while (0)

/* Unlike DRIVER, it adds no call of ours to what is timed. */
#define TIME_CALL(name, ...)                                            \
    TIME(                                                               \
        "cu" #name, CUresult result = env->cu.name(__VA_ARGS__);        \
        if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY) { \
            return vrk_doctor_driver(env, #name, result);               \
        })

static vrk_status time_queries(vrk_probe_env *env)
{
    CUcontext context;
    CUstreamCaptureStatus capture;
    CUevent event;
    unsigned long long id;
    size_t free_bytes, total;
    DRIVER(cu.EventCreate(&event, CU_EVENT_DISABLE_TIMING));
    TIME_CALL(CtxGetCurrent, &context);
    TIME_CALL(CtxGetId, NULL, &id);
    TIME_CALL(StreamIsCapturing, env->stream, &capture);
    TIME_CALL(StreamGetId, env->stream, &id);
    TIME_CALL(EventRecord, event, env->stream);
    TIME_CALL(EventQuery, event);
    TIME_CALL(MemGetInfo, &free_bytes, &total);

    void *block;
    TIME("vrk_malloc and vrk_free, default stream", LIBRARY(vrk_malloc(&block, 4096, NULL));
         LIBRARY(vrk_free(block)));
    TIME("vrk_malloc and vrk_free, named stream", LIBRARY(vrk_malloc(&block, 4096, env->stream));
         LIBRARY(vrk_free(block)));
    return VRK_OK;
}

static vrk_status time_segments(vrk_probe_env *env, size_t size)
{
    samples taking, returning;
    for (int i = 0; i < SAMPLES; i++) {
        CUdeviceptr address;
        double start = vrk_doctor_seconds();
        DRIVER(cu.MemAlloc(&address, size));
        double middle = vrk_doctor_seconds();
        DRIVER(cu.MemFree(address));
        returning[i] = vrk_doctor_seconds() - middle;
        taking[i] = middle - start;
    }
    note_median(env, "cuMemAlloc", size, taking);
    note_median(env, "cuMemFree", size, returning);
    return VRK_OK;
}

static vrk_status time_pages(vrk_probe_env *env, size_t size)
{
    samples seconds[VRK_PAGE_STEP_COUNT];
    for (int i = 0; i < SAMPLES; i++) {
        vrk_trial_page page = {.size = size};
        for (vrk_page_step step = 0; step < VRK_PAGE_STEP_COUNT; step++) {
            double start = vrk_doctor_seconds();
            VRK_TRY(vrk_page_advance(env, &page, step, step + 1));
            seconds[step][i] = vrk_doctor_seconds() - start;
        }
    }
    for (vrk_page_step step = 0; step < VRK_PAGE_STEP_COUNT; step++) {
        note_median(env, vrk_page_step_names[step], size, seconds[step]);
    }
    return VRK_OK;
}

static vrk_status time_memory(vrk_probe_env *env)
{
    size_t page_size = vrk_page_size(env);
    for (size_t pages = 1; page_size && pages <= 8; pages *= 8) {
        VRK_TRY(time_pages(env, pages * page_size));
    }
    static const size_t sizes[] = {4096, 2 * VRK_MIB, 20 * VRK_MIB, 256 * VRK_MIB};
    for (size_t i = 0; i < VRK_COUNT(sizes); i++) {
        VRK_TRY(time_segments(env, sizes[i]));
    }
    return VRK_OK;
}

const vrk_probe vrk_latency_probes[] = {
    {"query_times", "Queries, events and the fast path", time_queries, NULL},
    {"memory_times", "Taking and returning memory", time_memory, NULL},
    {0},
};
