/* What the driver is asked, and from which thread. */
#include "cache/cuda/inside/inside.h"

#include <pthread.h>

static atomic_int threads_made;

/* The linker's --wrap sends the library's calls here. */
typedef int thread_maker(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
thread_maker __real_pthread_create, __wrap_pthread_create;
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*function)(void *), void *argument)
{
    threads_made++;
    return __real_pthread_create(thread, attributes, function, argument);
}

TEST(a_deferred_free_starts_a_thread_only_while_a_capture_is_open)
{
    begin_scene();
    buffer first = take(KIB, own), second = take(KIB, own);
    slow_all_frees();
    threads_made = 0;
    assert_ok(vrk_free_deferred(first.pointer));
    assert_int_equal(threads_made, 0);
    open_capture(other);
    assert_ok(vrk_free_deferred(second.pointer));
    assert_int_equal(threads_made, 1);
    end_capture(other);
}

static vrk_driver_ops real;

/* CUDA gives the id no meaning unless the stream is capturing. */
static vrk_status ask_and_leave_the_id(vrk_driver *driver, vrk_context *context, vrk_stream stream,
                                       vrk_stream_facts *facts)
{
    uint64_t before = facts->capture_id;
    vrk_status status = real.ask_capture(driver, context, stream, facts);
    facts->capture_id = facts->is_capturing ? facts->capture_id : before;
    return status;
}

static void end_other_capture(void)
{
    drop_graph(end_capture(other));
}

TEST(a_capture_is_seen_to_have_ended_whatever_id_the_driver_then_gives)
{
    begin_scene();
    keep_company();
    assert_ok(vrk_register_stream(other));
    take_shared();
    vrk_driver *driver = vrk_process_allocator()->driver;
    real = driver->ops;
    driver->ops.ask_capture = ask_and_leave_the_id;
    begin_capture(other);
    before_call("cuStreamGetCaptureInfo", 2, end_other_capture);
    assert_ok(vrk_free(subject.pointer));
    assert_ok(vrk_empty_cache());
    assert_int_equal(pending_blocks(), 0);
}

/* Only a replay can make this request. */
TEST(a_request_for_any_stream_that_cannot_wait_fences_the_whole_context)
{
    void *pointer;
    vrk_shortage shortage;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.flags = VRK_ALLOC_NO_WAIT | VRK_ALLOC_FOR_CONTEXT;
    begin_scene();
    assert_ok(vrk_free(take_unordered(20 * WHOLE, own).pointer));
    assert_status(vrk_allocate(vrk_process_allocator(), &vrk_this_thread, 20 * WHOLE, NULL,
                               &options, &pointer, &shortage),
                  VRK_ERROR_OUT_OF_MEMORY);
    assert_int_equal(fake_cuda_calls("cuCtxRecordEvent"), 1);
    assert_int_equal(fake_cuda_calls("cuEventRecord"), 0);
}

int run_asking_tests(void)
{
    const struct CMUnitTest tests[] = {
        FIXED(a_deferred_free_starts_a_thread_only_while_a_capture_is_open),
        FIXED(a_capture_is_seen_to_have_ended_whatever_id_the_driver_then_gives),
        FIXED(a_request_for_any_stream_that_cannot_wait_fences_the_whole_context),
    };
    return run_isolated(tests);
}
