/* Stalled calls, the driver-wide lock, callbacks that come by themselves, and threads that end. */
#include "support.h"

#include <pthread.h>
#include <semaphore.h>

enum {
    PATIENCE_MS = 30000
};

typedef struct {
    pthread_t thread;
    CUresult (*call)(void);
    CUresult result;
} Caller;

static void *make_call(void *argument)
{
    Caller *caller = argument;
    cuCtxSetCurrent(primary);
    caller->result = caller->call();
    return NULL;
}

static void start_call(Caller *caller, CUresult (*call)(void), size_t blocked_then)
{
    caller->call = call;
    assert_int_equal(pthread_create(&caller->thread, NULL, make_call, caller), 0);
    assert_true(fake_cuda_await_blocked_threads(blocked_then, PATIENCE_MS));
}

static void finish_call(Caller *caller)
{
    pthread_join(caller->thread, NULL);
    OK(caller->result);
}

static CUresult free_block(void)
{
    return cuMemFree(block);
}

static CUresult record_on_b(void)
{
    return cuEventRecord(event, b);
}

TEST(a_stalled_call_holds_up_only_its_thread)
{
    Caller freeing;
    fake_cuda_stall_call("cuMemFree", 1, false);
    assert_false(fake_cuda_await_blocked_threads(1, 1));
    start_call(&freeing, free_block, 1);
    OK(record_on_b());
    assert_int_equal(LIVE(allocations), 1);
    fake_cuda_resume_calls();
    finish_call(&freeing);
    assert_int_equal(LIVE(allocations), 0);
}

TEST(a_stall_under_the_lock_holds_up_other_threads)
{
    Caller freeing;
    Caller recording;
    CUcontext current;
    fake_cuda_stall_call("cuMemFree", 1, true);
    start_call(&freeing, free_block, 1);
    start_call(&recording, record_on_b, 2);
    OK(cuCtxGetCurrent(&current));
    fake_cuda_resume_calls();
    finish_call(&freeing);
    finish_call(&recording);
}

TEST(a_free_can_wait_for_work_under_the_lock)
{
    Caller freeing;
    Caller recording;
    RESTART_WITH(frees_wait, true);
    fake_cuda_work stall = fake_cuda_stall(a);
    start_call(&freeing, free_block, 1);
    start_call(&recording, record_on_b, 2);
    fake_cuda_resume(stall);
    finish_call(&freeing);
    finish_call(&recording);
    assert_true(fake_cuda_is_finished(stall));
}

static void note_call(const char *function, void *data)
{
    *(const char **)data = function;
}

TEST(the_call_hook_sees_cheap_calls_too)
{
    const char *seen = "";
    CUcontext current;
    fake_cuda_set_call_hook(note_call, &seen);
    OK(cuCtxGetCurrent(&current));
    assert_string_equal(seen, "cuCtxGetCurrent");
    fake_cuda_exempt_thread(true);
    OK(cuEventQuery(event));
    assert_string_equal(seen, "cuCtxGetCurrent");
}

static sem_t started, may_end;

static void wait_for_the_test(void *unused)
{
    (void)unused;
    sem_post(&started);
    sem_wait(&may_end);
}

TEST(callbacks_come_with_no_call_to_bring_them)
{
    fake_cuda_config config = fake_cuda_defaults();
    config.finish_after_us = config.destructor_delay_us = 120;
    config.finish_after_queries = 1;
    config.background_destructors = true;
    start(&config);
    sem_init(&started, 0, 0);
    sem_init(&may_end, 0, 0);
    OK(cuLaunchHostFunc(a, wait_for_the_test, NULL));
    GIVES(cuStreamQuery(a), NOT_READY);
    sem_wait(&started);
    sem_post(&may_end);
    OK(cuStreamSynchronize(a));

    CUuserObject object;
    OK(cuUserObjectCreate(&object, NULL, wait_for_the_test, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    OK(cuUserObjectRelease(object, 1));
    sem_wait(&started);
    sem_post(&may_end);
}

static uintptr_t last_destroyed;

static void note_destruction(void *number)
{
    last_destroyed = (uintptr_t)number;
}

TEST(destructors_keep_their_order_only_if_asked)
{
    for (int in_order = 0; in_order < 2; in_order++) {
        RESTART_WITH(destructors_in_order, in_order);
        for (uintptr_t number = 1; number <= 3; number++) {
            CUuserObject object;
            OK(cuUserObjectCreate(&object, (void *)number, note_destruction, 1,
                                  CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
            OK(cuUserObjectRelease(object, 1));
        }
        assert_int_equal(fake_cuda_run_destructors(), 3);
        assert_int_equal(last_destroyed, in_order ? 3 : 1);
    }
}

typedef struct {
    pthread_key_t key;
    fake_cuda_work work;
    unsigned long long id, id_at_exit;
    CUresult at_exit;
} Ending;

static void record_at_exit(void *argument)
{
    Ending *ending = argument;
    cuStreamGetId(CU_STREAM_PER_THREAD, &ending->id_at_exit);
    ending->at_exit = cuEventRecord(event, CU_STREAM_PER_THREAD);
}

static void *work_and_end(void *argument)
{
    Ending *ending = argument;
    cuCtxSetCurrent(primary);
    cuStreamGetId(CU_STREAM_PER_THREAD, &ending->id);
    ending->work = fake_cuda_touch(CU_STREAM_PER_THREAD, block, 8, 1);
    pthread_setspecific(ending->key, ending);
    return NULL;
}

TEST(an_ended_thread_leaves_its_work_pending)
{
    for (int how = FAKE_CUDA_EXIT_NEW_STREAM; how <= FAKE_CUDA_EXIT_SAME_STREAM; how++) {
        RESTART_WITH(thread_exit, how);
        Ending ending = {0};
        assert_int_equal(pthread_key_create(&ending.key, record_at_exit), 0);
        on_another_thread(work_and_end, &ending);
        pthread_key_delete(ending.key);
        bool same = how == FAKE_CUDA_EXIT_SAME_STREAM;
        assert_int_equal(ending.at_exit != CUDA_SUCCESS, how == FAKE_CUDA_EXIT_NO_STREAM);
        assert_int_equal(ending.id == ending.id_at_exit, same);
        assert_false(fake_cuda_is_finished(ending.work));
        OK(cuEventSynchronize(event));
        assert_int_equal(fake_cuda_is_finished(ending.work), same);
        OK(cuCtxSynchronize());
        assert_true(fake_cuda_is_finished(ending.work));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(a_stalled_call_holds_up_only_its_thread),
        CASE(a_stall_under_the_lock_holds_up_other_threads),
        CASE(a_free_can_wait_for_work_under_the_lock),
        CASE(the_call_hook_sees_cheap_calls_too),
        CASE(callbacks_come_with_no_call_to_bring_them),
        CASE(destructors_keep_their_order_only_if_asked),
        CASE(an_ended_thread_leaves_its_work_pending),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
