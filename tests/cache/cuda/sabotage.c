/* Breaks the allocator on purpose, through its table of driver operations, to show that the fake
 * notices. Each program first runs on the sound allocator, where it must draw no report. */
#include "api/process.h"
#include "cache/cuda/rig.h"
#include "cache/types.h"

static vrk_driver_ops sound;

static vrk_driver_ops *run_sound(void (*program)(void))
{
    start(GIB);
    program();
    fake_cuda_finish_all();
    assert_all_returns();
    vrk_driver_ops *ops = &vrk_process_allocator()->driver->ops;
    sound = *ops;
    return ops;
}

static void assert_reported(void (*program)(void), fake_cuda_violation kind)
{
    fake_cuda_collect_violations(true);
    program();
    assert_int_equal(fake_cuda_take_violations().kind, kind);
}

static void reuse_after_sharing(void)
{
    buffer shared = take(32 * MIB, NULL);
    share(shared, NULL, new_stream());
    assert_ok(vrk_free(shared.pointer));
    churn(32 * MIB, NULL);
}

static vrk_status always_done(vrk_driver *driver, vrk_context *context,
                              vrk_driver_event *const *events, size_t count, size_t *finished)
{
    vrk_status status = sound.query(driver, context, events, count, finished);
    *finished = count;
    return status;
}

TEST(trusting_an_unfinished_event_is_reported)
{
    run_sound(reuse_after_sharing)->query = always_done;
    assert_reported(reuse_after_sharing, FAKE_CUDA_RACE);
}

static void reuse_a_handle(void)
{
    for (int i = 0; i < 2; i++) {
        CUstream stream = new_stream();
        churn(32 * MIB, stream);
        assert_cu(cuStreamDestroy(stream));
    }
}

static vrk_stream_key first_key_for_ever(vrk_driver *driver, vrk_stream stream)
{
    static vrk_stream_key first;
    first = first ? first : sound.identify(driver, stream);
    return first;
}

TEST(mistaking_a_new_stream_for_an_old_one_is_reported)
{
    run_sound(reuse_a_handle)->identify = first_key_for_ever;
    assert_reported(reuse_a_handle, FAKE_CUDA_RACE);
}

static void empty_a_busy_cache(void)
{
    churn(32 * MIB, NULL);
    assert_ok(vrk_empty_cache());
}

static vrk_status never_wait(vrk_driver *driver, vrk_context *context)
{
    (void)driver;
    (void)context;
    return VRK_OK;
}

TEST(releasing_memory_without_waiting_is_reported)
{
    run_sound(empty_a_busy_cache)->synchronize = never_wait;
    assert_reported(empty_a_busy_cache, FAKE_CUDA_FREED_IN_USE);
}

static void empty_during_and_after_a_capture(void)
{
    CUstream stream = new_stream();
    churn(32 * MIB, stream);
    begin_capture(stream);
    churn(64 * MIB, stream);
    vrk_empty_cache();
    CUgraph graph;
    if (cuStreamEndCapture(stream, &graph) == CUDA_SUCCESS) {
        CUgraphExec executable;
        assert_cu(cuGraphInstantiate(&executable, graph, 0));
        assert_cu(cuGraphDestroy(graph));
        assert_ok(vrk_empty_cache());
        cuGraphLaunch(executable, stream);
        destroy_graph(executable);
    }
}

static vrk_status gone_at_once(vrk_driver *driver, vrk_context *context, vrk_stream stream,
                               atomic_bool *is_gone)
{
    (void)stream;
    *is_gone = true;
    return never_wait(driver, context);
}

TEST(forgetting_a_live_graph_is_reported)
{
    run_sound(empty_during_and_after_a_capture)->watch_graph = gone_at_once;
    assert_reported(empty_during_and_after_a_capture, FAKE_CUDA_STALE_GRAPH);
}

static vrk_status never_open(vrk_driver *driver, vrk_context *context, vrk_capture_probe *witness,
                             bool *is_open)
{
    vrk_status status = sound.ask_probe(driver, context, witness, is_open);
    *is_open = false;
    return status;
}

TEST(synchronising_during_a_capture_is_reported)
{
    run_sound(empty_during_and_after_a_capture)->ask_probe = never_open;
    assert_reported(empty_during_and_after_a_capture, FAKE_CUDA_CAPTURE_RULE);
}

int run_sabotage_tests(void)
{
    const struct CMUnitTest tests[] = {
        BOTH_MODES(trusting_an_unfinished_event_is_reported),
        FIXED(mistaking_a_new_stream_for_an_old_one_is_reported),
        BOTH_MODES(releasing_memory_without_waiting_is_reported),
        FIXED(forgetting_a_live_graph_is_reported),
        FIXED(synchronising_during_a_capture_is_reported),
    };
    return run_isolated(tests);
}
