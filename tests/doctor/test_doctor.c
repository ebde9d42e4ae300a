/* The doctor on the fake driver: healthy, limited, and lying. */
#include "support/check.h"
#include "support/command.h"
#include "tools/doctor/doctor.h"

#include <fake_cuda.h>
#include <stdlib.h>
#include <string.h>

static const char *field(const json_t *report, const char *probe, const char *key)
{
    const json_t *entry = json_object_get(json_object_get(report, "probes"), probe);
    const json_t *value = json_object_get(entry, key);
    value = value ? value : json_object_get(json_object_get(entry, "findings"), key);
    if (!json_is_string(value)) {
        fail_msg("no %s for %s in %s", key, probe, json_dumps(entry, 0));
    }
    return json_string_value(value);
}

static const json_t *run_probe(const char *probe, const char *status, int exit_status)
{
    const command_result *result = run_vramkeep("doctor", "--json", "--only", probe);
    assert_string_equal(field(result->json, probe, "status"), status);
    assert_int_equal(result->exit_status, exit_status);
    return result->json;
}

TEST(a_sound_driver_passes_every_check)
{
    setenv("FAKE_CUDA_REPORT_REFUSALS", "0", 1);
    setenv("FAKE_CUDA_DESTRUCTOR_DELAY_US", "2000", 1);
    setenv("VRAMKEEP_ALLOC_CONF", "driver:sim", 1);
    const command_result *result = run_vramkeep("doctor", "--json", "--device", "1");
    assert_int_equal(result->exit_status, 0);
    assert_contains(json_string_value(json_object_get(result->json, "summary")),
                    "device 1: 23 passed, 0 failed");
    assert_string_equal(field(result->json, "neighbours", "One mapping"),
                        "CUDA_ERROR_INVALID_VALUE");
    assert_contains(field(result->json, "capture_queries", "cuStreamGetId, global"), "spoils");
    assert_string_equal(field(result->json, "after_reset", "The context keeps its id"), "no");
    static const char *const findings[][3] = {
        {"existing_graphs", "The two captures have one id", "yes"},
        {"no_context", "cuEventRecord", "works"},
        {"no_context", "cuEventCreate", "CUDA_ERROR_INVALID_CONTEXT"},
        {"context_events", "It covers a destroyed stream", "yes"},
        {"context_events", "During a relaxed capture", "spoils"},
        {"green_contexts", "cuStreamGetCtx of 9.2", "the green context"},
        {"green_contexts", "cuStreamGetCtx of 12.5", "the primary context"},
        {"green_contexts", "Synchronising the primary covers it", "yes"},
        {"green_contexts", "The primary context owns its memory", "yes"},
        {"green_contexts", "Capturing its null stream", "works"},
        {"thread_exit", "cuStreamGetId", "another id"},
        {"thread_exit", "The event covers that work", "no"},
        {"destructor_order", "Graphs destroyed in flight", "no"},
    };
    for (size_t i = 0; i < VRK_COUNT(findings); i++) {
        assert_contains(field(result->json, findings[i][0], findings[i][1]), findings[i][2]);
    }
    assert_contains(field(result->json, "memory_times", "cuMemAlloc, 2.00 MiB"), " us");
}

TEST(answers_follow_the_driver)
{
    static const char *const cases[][5] = {
        {"FAKE_CUDA_CAPTURE_QUERIES", "2", "capture_queries", "cuStreamGetId, global", "works"},
        {"FAKE_CUDA_UNMAP_SPOILS_CAPTURE", "1", "capture_pages", "cuMemUnmap, thread relaxed",
         "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, and spoils the capture"},
        {"FAKE_CUDA_PARTIAL_MAPS", "1", "partial_maps", "Its first half", "works"},
        {"FAKE_CUDA_RESET_REVOKES_ACCESS", "0", "after_reset", "Writing to an earlier mapping",
         "works"},
        {"FAKE_CUDA_RESET_KEEPS_CONTEXT_ID", "1", "after_reset", "The context keeps its id", "yes"},
        {"FAKE_CUDA_PER_THREAD_STREAMS_SHARE_ID", "1", "stream_ids", "In another thread",
         "legacy: same; per-thread: same"},
        {"FAKE_CUDA_DRIVER_VERSION", "12080", "green_contexts", "cuStreamGetCtx of 9.2",
         "CUDA_ERROR_NOT_SUPPORTED"},
        {"FAKE_CUDA_GREEN_SHARES_EVENTS", "0", "green_contexts",
         "Recording the primary context's event", "CUDA_ERROR_INVALID_HANDLE"},
        {"FAKE_CUDA_THREAD_EXIT", "1", "thread_exit", "cuEventRecord", "CUDA_ERROR_INVALID_HANDLE"},
        {"FAKE_CUDA_THREAD_EXIT", "2", "thread_exit", "cuStreamGetId", "the same id"},
        {"FAKE_CUDA_THREAD_EXIT", "2", "thread_exit", "The event covers that work", "yes"},
        {"FAKE_CUDA_DESTRUCTORS_IN_ORDER", "1", "destructor_order", "Graphs destroyed in flight",
         "yes (10 of 10 rounds)"},
    };
    setenv("FAKE_CUDA_REPORT_REFUSALS", "0", 1);
    for (size_t i = 0; i < VRK_COUNT(cases); i++) {
        setenv(cases[i][0], cases[i][1], 1);
        assert_string_equal(field(run_probe(cases[i][2], "answered", 0), cases[i][2], cases[i][3]),
                            cases[i][4]);
        unsetenv(cases[i][0]);
    }
}

/* The children inherit a driver that says it has made this call, and has not. */
static const char *skipped_call;

static CUresult pretend(void)
{
    return CUDA_SUCCESS;
}

static CUresult look_up(const char *name, void **function, int version, cuuint64_t flags,
                        CUdriverProcAddressQueryResult *found)
{
    CUresult result = cuGetProcAddress(name, function, version, flags, found);
    if (!strcmp(name, skipped_call)) {
        *function = (void *)(uintptr_t)pretend;
    }
    return result;
}

void *__real_dlsym(void *library, const char *name);
void *__wrap_dlsym(void *library, const char *name);
void *__wrap_dlsym(void *library, const char *name)
{
    bool is_lookup = skipped_call && !strcmp(name, "cuGetProcAddress_v2");
    return is_lookup ? (void *)(uintptr_t)look_up : __real_dlsym(library, name);
}

static json_t *run_with_lie(const char *probe, const char *call, bool *is_healthy)
{
    FILE *out = fopen(scratch_path("report"), "w+");
    skipped_call = call;
    assert_ok(vrk_doctor_run(&(vrk_doctor_plan){.only = probe}, out, VRK_FORMAT_JSON, is_healthy));
    rewind(out);
    json_t *report = json_loadf(out, 0, NULL);
    assert_non_null(report);
    fclose(out);
    return report;
}

TEST(a_wait_that_covers_nothing_is_noticed)
{
    static const char *const lies[][3] = {
        {"context_events", "cuCtxRecordEvent", "It covers a stream"},
        {"green_contexts", "cuCtxSynchronize", "Synchronising the primary covers it"},
    };
    for (size_t i = 0; i < VRK_COUNT(lies); i++) {
        bool is_healthy;
        json_t *report = run_with_lie(lies[i][0], lies[i][1], &is_healthy);
        assert_string_equal(field(report, lies[i][0], lies[i][2]), "no");
        assert_true(is_healthy);
        json_decref(report);
    }
}

TEST(each_check_fails_on_a_driver_that_lies)
{
    static const char *const lies[][2] = {
        {"data", "cuMemcpyDtoDAsync"},
        {"streams", "cuEventQuery"},
        {"graphs", "cuGraphLaunch"},
        {"witness", "cuStreamUpdateCaptureDependencies"},
        {"witness", "cuStreamDestroy"},
        {"existing_graphs", "cuGraphLaunch"},
        {"conditional_graphs", "cuGraphExecDestroy"},
        {"bare_thread", "cuCtxPopCurrent"},
        {"limit", "cuMemsetD8Async"},
        {"expandable", "cuMemSetAccess"},
        {"expandable_graphs", "cuGraphExecDestroy"},
        {"shareable", "cuMemGetAddressRange"},
        {"peers", "cuCtxEnablePeerAccess"},
        {"expandable_peers", "cuMemsetD8Async"},
        {"host_kinds", "cuMemcpyDtoDAsync"},
        {"reset", "cuMemcpyDtoH"},
        {"graph_pages", "cuGraphLaunch"},
        {"resize", "cuGraphLaunch"},
        {"pause", "cuMemcpyHtoDAsync"},
        {"pause", "cuGraphLaunch"},
        {"aliases", "cuMemcpyDtoDAsync"},
        {"ratio", "cuMemcpyDtoDAsync"},
        {"export", "cuMemsetD8Async"},
    };
    for (size_t i = 0; i < VRK_COUNT(lies); i++) {
        bool is_healthy = true;
        json_t *report = run_with_lie(lies[i][0], lies[i][1], &is_healthy);
        assert_string_equal(field(report, lies[i][0], "status"), "failed");
        print_message("%s: %s\n", lies[i][0], field(report, lies[i][0], "reason"));
        assert_false(is_healthy);
        json_decref(report);
    }
}

TEST(what_a_machine_lacks_is_skipped_or_warned_of)
{
    setenv("FAKE_CUDA_DEVICE_COUNT", "1", 1);
    run_probe("peers", "skipped", 0);
    setenv("FAKE_CUDA_DESCRIPTOR_HANDLES", "0", 1);
    run_probe("export", "skipped", 0);
    setenv("FAKE_CUDA_VMM", "0", 1);
    run_probe("pause", "skipped", 0);
    run_probe("expandable", "skipped", 0);
    setenv("FAKE_CUDA_DRIVER_VERSION", "12000", 1);
    run_probe("driver", CUDA_VERSION > 12000 ? "warning" : "ok", 0);
    run_probe("graphs", "ok", 0);
    run_probe("conditional_graphs", "skipped", 0);
    assert_contains(field(run_probe("context_events", "skipped", 0), "context_events", "reason"),
                    "CUDA 12.5");
    setenv("FAKE_CUDA_CAPACITY", "8M", 1);
    assert_contains(field(run_probe("data", "failed", 1), "data", "reason"), "vrk_malloc failed");
}

TEST(no_driver_is_a_negative_answer_and_a_bad_flag_is_bad_usage)
{
    assert_int_equal(run_vramkeep("doctor", "--device", "2")->exit_status, 2);
    assert_int_equal(run_vramkeep("doctor", "--device", "one")->exit_status, 2);
    assert_contains(run_vramkeep("doctor", "--only", "graph")->err, "graphs");
    setenv("FAKE_CUDA_DRIVER_VERSION", "11040", 1);
    const command_result *result = run_vramkeep("doctor");
    assert_int_equal(result->exit_status, 1);
    assert_contains(result->out, "too old");
    assert_lacks(result->out, "passed");
}

TEST(nvml_is_compared_with_cuda)
{
#ifdef FAKE_NVML_FOLDER
    char path[8192];
    snprintf(path, sizeof path, "%s:%s", FAKE_NVML_FOLDER, getenv("LD_LIBRARY_PATH"));
    setenv("LD_LIBRARY_PATH", path, 1);
    assert_string_equal(field(run_probe("nvml", "ok", 0), "nvml", "This process"),
                        "listed, with its memory");
    setenv("FAKE_NVML", "gpu total=16G", 1);
    assert_contains(field(run_probe("nvml", "warning", 0), "nvml", "reason"), "CUDA gives it 80");
    setenv("FAKE_NVML", "gpu temp=40", 1);
    run_probe("nvml", "warning", 0);
    setenv("FAKE_CUDA_INTEGRATED", "1", 1);
    assert_contains(field(run_probe("nvml", "ok", 0), "nvml", "Memory used"), "shares the host's");
    setenv("FAKE_NVML", "driver init=18", 1);
    run_probe("nvml", "warning", 0);
#else
    skip();
#endif
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sound_driver_passes_every_check),
        cmocka_unit_test(answers_follow_the_driver),
        cmocka_unit_test(a_wait_that_covers_nothing_is_noticed),
        cmocka_unit_test(each_check_fails_on_a_driver_that_lies),
        cmocka_unit_test(what_a_machine_lacks_is_skipped_or_warned_of),
        cmocka_unit_test(no_driver_is_a_negative_answer_and_a_bad_flag_is_bad_usage),
        cmocka_unit_test(nvml_is_compared_with_cuda),
    };
    return run_isolated(tests);
}
