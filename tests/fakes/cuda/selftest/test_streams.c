/* Ordering, races, and the ways in which work finishes. */
#include "support.h"

#include <pthread.h>
#include <unistd.h>

TEST(two_owners_race_unless_ordered)
{
    fake_cuda_touch(a, block, 512, 1);
    fake_cuda_touch(b, block, 512, 1);
    fake_cuda_touch(b, block + 512, 512, 2);
    QUIET();
    fake_cuda_touch(b, block + 511, 1, 2);
    REPORTED(RACE);
    CUstream c = make_stream(CU_STREAM_NON_BLOCKING);
    order_after(b, a);
    order_after(c, b);
    fake_cuda_touch(c, block, 1024, 3);
    QUIET();
}

TEST(unowned_work_races_only_if_it_writes)
{
    OK(cuMemcpyDtoDAsync(block + 8, block, 8, a));
    OK(cuMemcpyDtoDAsync(block + 16, block, 8, b));
    assert_int_equal(cuMemsetD8Async(block, 0, 8, b), CUDA_SUCCESS);
    REPORTED(RACE);
    fake_cuda_set_owner(1);
    OK(cuMemsetD8Async(block + 64, 0, 8, a));
    OK(cuMemsetD8Async(block + 64, 0, 8, b));
}

TEST(a_wait_binds_to_the_record_of_its_time)
{
    OK(cuEventQuery(event));
    OK(cuEventRecord(event, a));
    OK(cuStreamWaitEvent(b, event, 0));
    fake_cuda_touch(a, block, 8, 1);
    OK(cuEventRecord(event, a));
    fake_cuda_touch(b, block, 8, 2);
    REPORTED(RACE);
}

TEST(the_legacy_stream_orders_blocking_streams_only)
{
    fake_cuda_touch(make_stream(0), block, 8, 1);
    fake_cuda_touch(NULL, block, 8, 2);
    fake_cuda_touch(CU_STREAM_PER_THREAD, block, 8, 3);
    QUIET();
    fake_cuda_touch(a, block, 8, 4);
    REPORTED(RACE);
    OK(cuStreamSynchronize(NULL));
    assert_int_equal(LIVE(pending_work), 1);
}

static void *touch_on_own_stream(void *id)
{
    cuCtxSetCurrent(primary);
    cuStreamGetId(CU_STREAM_PER_THREAD, id);
    fake_cuda_touch(CU_STREAM_PER_THREAD, block, 8, (uintptr_t)id);
    return NULL;
}

TEST(each_thread_has_its_own_stream)
{
    for (int shared = 0; shared < 2; shared++) {
        unsigned long long ids[2];
        RESTART_WITH(per_thread_streams_share_id, shared);
        on_another_thread(touch_on_own_stream, &ids[0]);
        on_another_thread(touch_on_own_stream, &ids[1]);
        REPORTED(RACE);
        assert_int_equal(ids[0] == ids[1], shared);
    }
}

TEST(a_reused_handle_is_another_stream)
{
    fake_cuda_touch(a, block, 8, 1);
    OK(cuStreamDestroy(a));
    BREAKS(cuEventRecord(event, a), INVALID_HANDLE, DEAD_HANDLE);
    assert_ptr_equal(make_stream(CU_STREAM_NON_BLOCKING), a);
    OK(cuStreamSynchronize(a));
    assert_true(fake_cuda_range_is_busy(block, 8));
    OK(cuCtxSynchronize());
    assert_false(fake_cuda_range_is_busy(block, 8));
    OK(cuMemFree(block));
}

TEST(a_free_is_not_a_wait)
{
    fake_cuda_touch(a, block, 8, 1);
    assert_int_equal(cuMemFree(block), CUDA_SUCCESS);
    REPORTED(FREED_IN_USE);
}

TEST(a_wait_finishes_only_what_it_must)
{
    fake_cuda_work needed = fake_cuda_touch(a, block, 8, 1);
    order_after(b, a);
    fake_cuda_work later = fake_cuda_touch(a, block, 8, 1);
    GIVES(cuStreamQuery(b), NOT_READY);
    OK(cuStreamSynchronize(b));
    assert_true(fake_cuda_is_finished(needed));
    assert_false(fake_cuda_stream_is_idle(a));
    fake_cuda_finish_work(later);
    assert_true(fake_cuda_stream_is_idle(a));
}

TEST(work_can_finish_by_itself)
{
    fake_cuda_touch(a, block, 8, 1);
    OK(cuEventRecord(event, a));
    fake_cuda_finish_after_queries(a, 2);
    GIVES(cuEventQuery(event), NOT_READY);
    OK(cuEventQuery(event));
    fake_cuda_touch(a, block, 8, 1);
    fake_cuda_finish_after_delay(a, 1000000);
    GIVES(cuStreamQuery(a), NOT_READY);
    fake_cuda_finish_after_delay(a, 1);
    usleep(2000);
    OK(cuStreamQuery(a));

    RESTART_WITH(events_lag, true);
    OK(cuEventRecord(event, a));
    GIVES(cuEventQuery(event), NOT_READY);
    RESTART_WITH(max_pending_work, 4);
    fake_cuda_work stall = fake_cuda_stall(b);
    for (int i = 0; i < 100; i++) {
        fake_cuda_touch(a, block, 8, 1);
    }
    assert_in_range(LIVE(pending_work), 4, 5);
    assert_false(fake_cuda_is_finished(stall));
}

static void *resume_once_blocked(void *stall)
{
    while (fake_cuda_blocked_threads() == 0) {
        usleep(100);
    }
    fake_cuda_resume(*(fake_cuda_work *)stall);
    return NULL;
}

TEST(a_stall_really_blocks)
{
    pthread_t thread;
    fake_cuda_work stall = fake_cuda_stall(a);
    order_after(b, a);
    fake_cuda_finish_all();
    GIVES(cuEventQuery(event), NOT_READY);
    assert_int_equal(pthread_create(&thread, NULL, resume_once_blocked, &stall), 0);
    OK(cuStreamSynchronize(b));
    assert_true(fake_cuda_is_finished(stall));
    pthread_join(thread, NULL);
}

static void call_the_driver(void *result)
{
    *(CUresult *)result = cuEventQuery(event);
}

TEST(host_functions_run_in_order_and_may_not_call)
{
    CUresult result = CUDA_SUCCESS;
    OK(cuLaunchHostFunc(a, call_the_driver, &result));
    assert_int_equal(result, CUDA_SUCCESS);
    fake_cuda_finish_stream(a);
    BREAKS(result, NOT_PERMITTED, CALL_IN_CALLBACK);
    OK(cuLaunchHostFunc(a, call_the_driver, &result));
    fake_cuda_set_sticky_error(CUDA_ERROR_ASSERT);
    fake_cuda_finish_all();
    QUIET();
}

enum {
    THREADS = 8,
    ROUNDS = 5000
};

/* Passes one range from stream to stream, each made for one use. Counts the calls that fail. */
static void *churn(void *failures)
{
    CUevent done;
    CUdeviceptr memory;
    int failed = cuCtxSetCurrent(primary) || cuEventCreate(&done, 0) || cuMemAlloc(&memory, MIB);
    for (uint64_t round = 1; round <= ROUNDS && !failed; round++) {
        CUstream stream;
        failed = cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) ||
                 cuStreamWaitEvent(stream, done, 0) ||
                 !fake_cuda_touch(stream, memory, MIB, round) || cuEventRecord(done, stream) ||
                 cuStreamDestroy(stream) || (round % 20 == 0 && cuEventSynchronize(done));
    }
    *(int *)failures = failed || cuMemFree(memory);
    return NULL;
}

TEST(many_threads_with_streams_that_come_and_go)
{
    pthread_t threads[THREADS];
    int failures[THREADS];
    for (int i = 0; i < THREADS; i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, churn, &failures[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(failures[i], 0);
    }
    assert_int_equal(LIVE(pending_work), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(two_owners_race_unless_ordered),
        CASE(unowned_work_races_only_if_it_writes),
        CASE(a_wait_binds_to_the_record_of_its_time),
        CASE(the_legacy_stream_orders_blocking_streams_only),
        CASE(each_thread_has_its_own_stream),
        CASE(a_reused_handle_is_another_stream),
        CASE(a_free_is_not_a_wait),
        CASE(a_wait_finishes_only_what_it_must),
        CASE(work_can_finish_by_itself),
        CASE(a_stall_really_blocks),
        CASE(host_functions_run_in_order_and_may_not_call),
        CASE(many_threads_with_streams_that_come_and_go),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
