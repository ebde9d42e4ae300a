/* Compiled as by nvcc --default-stream per-thread. The rig is not, so 0 is never passed to it. */
#include "cache/cuda/rig.h"

#define PER_THREAD CU_STREAM_PER_THREAD

static buffer take_on_stream_0(void)
{
    void *pointer;
    assert_ok(vrk_malloc(&pointer, 32 * MIB, 0));
    assert_ptr_equal(info_of(pointer).stream, PER_THREAD);
    buffer taken = as_buffer(pointer, 32 * MIB);
    touch(taken, PER_THREAD);
    return taken;
}

static void *churn_on_stream_0(void *address)
{
    use_device(0);
    *(void **)address = take_on_stream_0().pointer;
    assert_ok(vrk_free(*(void **)address));
    return NULL;
}

TEST(stream_0_is_each_threads_own)
{
    start(GIB);
    void *addresses[4];
    churn_on_stream_0(&addresses[0]);
    on_another_thread(churn_on_stream_0, &addresses[1]);
    on_another_thread(churn_on_stream_0, &addresses[2]);
    churn_on_stream_0(&addresses[3]);
    assert_ptr_not_equal(addresses[1], addresses[0]);
    assert_ptr_not_equal(addresses[2], addresses[1]);
    assert_ptr_equal(addresses[3], addresses[0]);
    assert_ptr_not_equal(churn(32 * MIB, CU_STREAM_LEGACY), addresses[0]);
    assert_all_returns();
}

static void *free_it(void *pointer)
{
    use_device(0);
    assert_ok(vrk_free(pointer));
    return NULL;
}

/* There the same handle names another stream, whose events would prove nothing. */
TEST(a_use_by_stream_0_holds_when_another_thread_frees)
{
    start(GIB);
    CUstream own = new_stream();
    buffer shared = take(32 * MIB, own);
    assert_ok(vrk_record_stream(shared.pointer, 0));
    touch(shared, PER_THREAD);
    on_another_thread(free_it, shared.pointer);
    assert_ptr_not_equal(take(32 * MIB, own).pointer, shared.pointer);
    take_on_stream_0();
    fake_cuda_finish_all();
    assert_ptr_equal(take(32 * MIB, own).pointer, shared.pointer);
}

TEST(stream_0_can_be_captured)
{
    start(GIB);
    begin_capture(PER_THREAD);
    buffer scratch = take_on_stream_0();
    assert_ok(vrk_free_on_stream(scratch.pointer, 0));
    CUgraphExec graph = end_capture(PER_THREAD);
    assert_ok(vrk_free(take_on_stream_0().pointer));
    assert_cu(cuGraphLaunch(graph, 0));
    destroy_graph(graph);
    assert_all_returns();
}

int run_per_thread_tests(void)
{
    const struct CMUnitTest tests[] = {
        BOTH_MODES(stream_0_is_each_threads_own),
        BOTH_MODES(a_use_by_stream_0_holds_when_another_thread_frees),
        BOTH_MODES(stream_0_can_be_captured),
    };
    return run_isolated(tests);
}
