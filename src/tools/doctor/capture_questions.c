/* What a stream capture tolerates, which NVIDIA's documentation leaves open. The library assumes
 * the worst of each answer. */
#include "tools/doctor/exam.h"

static const char *const mode_names[] = {[CU_STREAM_CAPTURE_MODE_GLOBAL] = "global",
                                         [CU_STREAM_CAPTURE_MODE_THREAD_LOCAL] = "thread-local",
                                         [CU_STREAM_CAPTURE_MODE_RELAXED] = "relaxed"};

static void end_capture(vrk_exam *exam, const char *call, const char *mode, CUresult result)
{
    CUgraph graph = NULL;
    bool has_survived = exam->StreamEndCapture(exam->stream, &graph) == CUDA_SUCCESS;
    if (has_survived) {
        exam->GraphDestroy(graph);
    }
    char subject[64];
    snprintf(subject, sizeof subject, "%s, %s", call, mode);
    vrk_exam_note(exam, subject, "%s%s", vrk_exam_result(exam, result),
                  has_survived ? "" : ", and spoils the capture");
}

static vrk_status ask_about_queries(vrk_exam *exam)
{
    for (CUstreamCaptureMode mode = 0; mode < VRK_COUNT(mode_names); mode++) {
        unsigned long long id;
        CUcontext context;
        DRIVER(StreamBeginCapture(exam->stream, mode));
        end_capture(exam, "cuStreamGetId", mode_names[mode],
                    exam->cu.StreamGetId(exam->stream, &id));
        DRIVER(StreamBeginCapture(exam->stream, mode));
        end_capture(exam, "cuStreamGetCtx", mode_names[mode],
                    exam->cu.StreamGetCtx(exam->stream, &context));
    }
    return VRK_OK;
}

static vrk_status ask_about_pages(vrk_exam *exam)
{
    size_t size = vrk_page_size(exam);
    NEED_PAGES(size);
    for (int is_relaxed = 0; is_relaxed < 2; is_relaxed++) {
        vrk_page page = {.size = size};
        for (vrk_page_step step = 0; step < VRK_PAGE_STEP_COUNT; step++) {
            CUstreamCaptureMode mode =
                is_relaxed ? CU_STREAM_CAPTURE_MODE_RELAXED : CU_STREAM_CAPTURE_MODE_GLOBAL;
            DRIVER(StreamBeginCapture(exam->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
            DRIVER(cu.ThreadExchangeStreamCaptureMode(&mode));
            CUresult result = vrk_page_take_step(exam, &page, step);
            DRIVER(cu.ThreadExchangeStreamCaptureMode(&mode));
            end_capture(exam, vrk_page_step_names[step], is_relaxed ? "thread relaxed" : "global",
                        result);
            if (result != CUDA_SUCCESS) {
                VRK_TRY(vrk_page_advance(exam, &page, step, step + 1));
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
