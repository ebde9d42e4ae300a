/* Debug mode and recording on the fake driver, which aborts at any race or spoilt capture. */
#include "cache/cuda/rig.h"
#include "nvtx_tool.h"
#include "support/command.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <vramkeep/debug.h>
#include <vramkeep/history.h>

static warning_log warnings;

static void start_debugging(void)
{
    gather_warnings(&warnings);
    configure("debug:True,quarantine_mb:8");
    start(GIB);
}

static size_t faults(void)
{
    size_t count;
    assert_ok(vrk_check_memory(&count));
    return count;
}

TEST(queued_overrun_is_found_by_the_free)
{
    start_debugging();
    CUstream own = new_stream();
    CUstream other = new_stream();
    buffer block = take(1000, own);
    share(block, own, other);
    assert_cu(cuMemsetD8Async((CUdeviceptr)block.pointer, 0, 1001, other));
    assert_ok(vrk_free(block.pointer));
    assert_contains(warnings.text, "overrun: byte 1000 of");

    unsigned char read[1000];
    assert_cu(cuMemcpyDtoH(read, (CUdeviceptr)block.pointer, sizeof read));
    assert_true(read[0] == VRK_POISON_BYTE && read[999] == VRK_POISON_BYTE);
    assert_cu(cuMemsetD8Async((CUdeviceptr)block.pointer + 7, 0, 1, own));
    assert_int_equal(faults(), 2);
    assert_contains(warnings.text, "use after free: byte 7 of");
    assert_all_returns();
}

static void fault_after_a_free(void)
{
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    void *pointer;
    options.tag = "scratch";
    assert_ok(vrk_malloc_ex(&pointer, 1234, NULL, &options));
    assert_ok(vrk_free(pointer));
    allocate(4321, NULL);
    fake_cuda_set_sticky_error(CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST(the_first_sight_of_a_fault_tells_the_latest_frees_and_allocations)
{
    start_debugging();
    fault_after_a_free();
    size_t count;
    assert_status(vrk_check_memory(&count), VRK_ERROR_DEVICE_FAULT);
    assert_contains(warnings.text, "CUDA error 700");
    assert_contains(warnings.text, "the latest free on device 0: 1234 bytes");
    assert_contains(warnings.text, "allocated with the tag \"scratch\"");
    assert_contains(warnings.text, "\n  freed\n    in ");
    assert_contains(warnings.text, "the latest allocation on device 0: 4321 bytes");
    assert_contains(warnings.text, "compute-sanitizer");
}

static void end_by_warnings(void)
{
    _exit(!strstr(warnings.text, "the latest free on device 0: 1234 bytes") ||
          !strstr(warnings.text, "debug:True"));
}

/* Exit handlers run last first, so this one judges the library's. */
TEST(so_does_the_exit_after_one_that_no_call_saw)
{
    atexit(end_by_warnings);
    gather_warnings(&warnings);
    configure("record_events:100");
    start(GIB);
    fault_after_a_free();
    assert_int_equal(warnings.count, 0);
    exit(1);
}

static CUgraphExec capture_scratch(CUstream stream, size_t size)
{
    begin_capture(stream);
    churn(size, stream);
    return end_capture(stream);
}

TEST(recordings_hold_graphs_and_their_ends)
{
    configure("record_events:1000,record_file:%s", scratch_path("run.trace"));
    start(800 * MIB);
    CUstream stream = new_stream();
    take(200 * MIB, stream);
    destroy_graph(capture_scratch(stream, 400 * MIB));
    fake_cuda_finish_all();
    capture_scratch(stream, 400 * MIB);
    run_out(300 * MIB, stream);
    assert_ok(vrk_save_snapshot(scratch_path("run.pickle")));
    static const char *const names[] = {"run.trace", "run.pickle"};
    for (size_t i = 0; i < VRK_COUNT(names); i++) {
        const command_result *run = run_vramkeep("tune", scratch_path(names[i]));
        assert_contains(run->out, "A replay matches the recording");
        assert_contains(run->out, "it needs 900.00 MiB");
        assert_contains(run->out, "400.00 MiB is held by CUDA graphs");
    }
}

TEST(correct_program_meets_no_race_and_no_warning)
{
    start_debugging();
    CUstream streams[] = {NULL, new_stream(), new_stream()};
    uint64_t seed = 5;
    for (int i = 0; i < 300; i++) {
        CUstream stream = streams[random_below(&seed, 3)];
        buffer block = take_kind(random_size(&seed, 21), stream, (vrk_memory_kind)(i % 3));
        if (i % 4 == 0) {
            share(block, stream, streams[random_below(&seed, 3)]);
        }
        assert_ok(i % 5 ? vrk_free(block.pointer) : vrk_free_deferred(block.pointer));
    }
    assert_int_equal(faults() + (size_t)warnings.count, 0);
    assert_all_returns();
}

TEST(captures_and_their_graphs_are_unharmed)
{
    start_debugging();
    CUstream stream = new_stream();
    CUstream other = new_stream();
    buffer input = take(1000, stream);
    assert_cu(cuMemsetD8Async((CUdeviceptr)input.pointer, 42, 1000, stream));
    begin_capture(stream);
    assert_ok(vrk_record_stream(input.pointer, stream));
    touch(input, stream);
    assert_ptr_equal(churn(MIB, stream), churn(MIB, stream));
    churn(MIB, other);
    assert_ok(vrk_free_on_stream(take(MIB, stream).pointer, stream));
    size_t count;
    assert_status(vrk_check_memory(&count), VRK_ERROR_CAPTURE);
    assert_status(vrk_free_sync(input.pointer), VRK_ERROR_CAPTURE);
    assert_true(vrk_owns(input.pointer));
    CUgraphExec graph = end_capture(stream);

    assert_ok(vrk_free(input.pointer));
    assert_cu(cuGraphLaunch(graph, stream));
    assert_cu(cuCtxSynchronize());
    unsigned char read;
    assert_cu(cuMemcpyDtoH(&read, (CUdeviceptr)input.pointer, 1));
    assert_int_equal(read, 42);
    destroy_graph(graph);
    assert_int_equal(faults() + (size_t)warnings.count, 0);
    assert_all_returns();
}

TEST(deferred_free_calls_no_driver)
{
    start_debugging();
    void *pointer = allocate(1000, NULL);
    assert_cu(cuMemsetD8((CUdeviceptr)pointer + 1000, 0, 1));
    fake_cuda_clear_calls();
    assert_ok(vrk_free_deferred(pointer));
    assert_int_equal(fake_cuda_calls(NULL), 0);
    assert_ok(vrk_empty_cache());
    assert_contains(warnings.text, "overrun");
}

TEST(deferred_frees_do_not_outgrow_the_quarantine)
{
    start_debugging();
    CUstream stream = new_stream();
    for (int i = 0; i < 100; i++) {
        assert_ok(vrk_free_deferred(take_kind(MIB / 2, stream, VRK_MEMORY_DEVICE).pointer));
    }
    assert_in_range(stats_of(0).active_bytes.all.peak, 8 * MIB, 9 * MIB);
}

typedef struct rival {
    CUstream stream;
    pthread_t thread;
    bool has_started;
    atomic_bool is_capturing;
    atomic_bool may_end;
} rival;

static void *capture_as_rival(void *argument)
{
    rival *r = argument;
    fake_cuda_exempt_thread(true);
    use_device(0);
    assert_ok(vrk_suspend_sync());
    assert_cu(cuStreamBeginCapture(r->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    r->is_capturing = true;
    while (!r->may_end) {
        usleep(100);
    }
    destroy_graph(end_capture(r->stream));
    assert_ok(vrk_resume_sync());
    return NULL;
}

/* Gives another thread time to begin a capture just before the guards are read. */
static void let_rival_in(const char *function, void *argument)
{
    rival *r = argument;
    if (strstr(function, "cuMemcpyDtoH") && !r->has_started) {
        r->has_started = pthread_create(&r->thread, NULL, capture_as_rival, r) == 0;
        for (int i = 0; i < 50 && !r->is_capturing; i++) {
            usleep(1000);
        }
    }
}

TEST(checks_do_not_spoil_a_capture_that_another_thread_begins)
{
    start_debugging();
    rival r = {0};
    assert_cu(cuStreamCreate(&r.stream, CU_STREAM_DEFAULT));
    void *pointer = allocate(1000, new_stream());
    fake_cuda_set_blocking_hook(let_rival_in, &r);
    assert_ok(vrk_free(pointer));
    fake_cuda_set_blocking_hook(NULL, NULL);
    assert_true(r.has_started);
    r.may_end = true;
    pthread_join(r.thread, NULL);
}

TEST(a_peer_may_use_a_block_unwarned)
{
    start_debugging();
    assert_ok(vrk_enable_peer_access(0, 1));
    CUstream own = new_stream();
    buffer block = take(1000, own);
    fake_cuda_finish_all();
    use_device(1);
    CUstream peer = new_stream();
    assert_ok(vrk_record_stream(block.pointer, peer));
    touch(block, peer);
    use_device(0);
    assert_ok(vrk_mark_last_use(block.pointer, peer));
    assert_ok(vrk_free(block.pointer));
    assert_int_equal(faults() + (size_t)warnings.count, 0);
}

TEST(stream_of_another_device_is_warned_of)
{
    start_debugging();
    CUstream stream = new_stream();
    use_device(1);
    void *elsewhere = allocate(1000, stream);
    assert_contains(warnings.text,
                    "device 1 is current, but the stream of an allocation belongs to device 0");
    assert_ok(vrk_free_on_stream(allocate(1000, NULL), stream));
    assert_contains(warnings.text, "the stream of a free belongs to device 0");
    use_device(0);
    assert_ok(vrk_free(elsewhere));
    assert_int_equal(warnings.count, 2);
}

TEST(after_a_fault_addresses_are_still_known)
{
    start_debugging();
    char *pointer = allocate(1000, NULL);
    fake_cuda_set_sticky_error(CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_ok(vrk_free(pointer));
    char text[2048];
    size_t count;
    assert_status(vrk_check_memory(&count), VRK_ERROR_DEVICE_FAULT);
    assert_ok(vrk_describe_address(pointer + 4, text, sizeof text));
    assert_contains(text, "byte 4 of a freed allocation of 1000 bytes");
}

TEST(free_that_waits_for_a_stream_is_recorded_twice)
{
    const char *path = scratch_path("trace");
    configure("record_events:100,record_file:%s", path);
    start(GIB);
    CUstream own = new_stream();
    buffer block = take(MIB, own);
    share(block, own, new_stream());
    assert_ok(vrk_free(block.pointer));
    churn(512, own);
    assert_ok(vrk_empty_cache());
    assert_ok(vrk_flush_recording());
    const command_result *lines =
        run_program((const char *[]){"grep", "-o", "^[apfe]", path, NULL});
    assert_string_equal(lines->out, "a\np\na\nf\nf\ne\n");
    assert_ok(vrk_save_snapshot(scratch_path("snapshot")));
    assert_int_equal(
        json_count(run_vramkeep("replay", scratch_path("snapshot"), "--json")->json, "events"), 4);
}

TEST(nvtx_shows_blocks_and_activity)
{
    if (!nvtx_tool_sees_memory()) {
        skip();
    }
    configure("nvtx:True");
    start(GIB);
    allocate(512, NULL);
    assert_ok(vrk_push_tag("weights"));
    assert_ok(vrk_free(allocate(1000, NULL)));
    assert_ok(vrk_add_marker("epoch 3"));
    assert_ok(vrk_release_device(0));
    assert_ok(vrk_empty_cache());
    assert_string_equal(nvtx_tool_log(),
                        "domain vramkeep;"
                        "mark segment allocated 2097152;heap 2097152;region +0 512;"
                        "(vrk_malloc 1000;region +512 1000;name +512 weights;)"
                        "(vrk_free 0;end +512;)"
                        "mark epoch 3 0;"
                        "(vrk_trim 0;end +0;mark segment freed 2097152;end heap;)");
}

TEST(nvtx_is_not_called_before_there_is_a_context)
{
    if (!nvtx_tool_sees_memory()) {
        skip();
    }
    configure("nvtx:True");
    fake_cuda_config config = machine(GIB);
    fake_cuda_reset(&config);
    stats_of(0);
    assert_ok(vrk_add_marker("early"));
    assert_ok(vrk_empty_cache());
    assert_false(has_context(0));
    assert_string_equal(nvtx_tool_log(), "");
    run_out(2 * GIB, NULL);
    assert_true(has_context(0));
    assert_contains(nvtx_tool_log(), "domain vramkeep;(recording a failure 0;mark out of memory");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        BOTH_MODES(queued_overrun_is_found_by_the_free),
        BOTH_MODES(recordings_hold_graphs_and_their_ends),
        BOTH_MODES(the_first_sight_of_a_fault_tells_the_latest_frees_and_allocations),
        cmocka_unit_test(so_does_the_exit_after_one_that_no_call_saw),
        BOTH_MODES(correct_program_meets_no_race_and_no_warning),
        BOTH_MODES(captures_and_their_graphs_are_unharmed),
        FIXED(deferred_free_calls_no_driver),
        FIXED(deferred_frees_do_not_outgrow_the_quarantine),
        FIXED(checks_do_not_spoil_a_capture_that_another_thread_begins),
        FIXED(a_peer_may_use_a_block_unwarned),
        FIXED(stream_of_another_device_is_warned_of),
        FIXED(after_a_fault_addresses_are_still_known),
        FIXED(free_that_waits_for_a_stream_is_recorded_twice),
        FIXED(nvtx_shows_blocks_and_activity),
        FIXED(nvtx_is_not_called_before_there_is_a_context),
    };
    return run_isolated(tests);
}
