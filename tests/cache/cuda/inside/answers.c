/* The driver's answer about a capture may be out of date as soon as it is given. */
#include "cache/cuda/inside/inside.h"

static __typeof__(((vrk_driver_ops *)NULL)->ask_capture) really_ask;
static size_t answers_left;

static void end_and_resume(void)
{
    drop_graph(end_capture(other));
    assert_ok(vrk_resume_sync());
}

static vrk_status ask_then_end(vrk_driver *driver, vrk_context *context, vrk_stream stream,
                               vrk_stream_facts *facts)
{
    vrk_status status = really_ask(driver, context, stream, facts);
    if (answers_left > 0 && --answers_left == 0) {
        elsewhere(end_and_resume);
    }
    return status;
}

static void check_capture_that_ends_after(size_t answers)
{
    warning_log warnings;
    begin_scene();
    gather_warnings(&warnings);
    assert_ok(vrk_register_stream(other));
    take_shared();
    assert_ok(vrk_suspend_sync());
    assert_cu(cuStreamBeginCapture(other, CU_STREAM_CAPTURE_MODE_RELAXED));
    vrk_driver_ops *ops = &vrk_process_allocator()->driver->ops;
    really_ask = ops->ask_capture;
    ops->ask_capture = ask_then_end;
    answers_left = answers;
    elsewhere(free_subject);
    assert_int_equal(answers_left, 0);
    assert_null(strstr(warnings.text, "no vrk_suspend_sync"));
}

TEST(an_announced_capture_that_ends_under_a_free_is_not_blamed)
{
    check_capture_that_ends_after(1);
}

TEST(nor_if_it_ends_after_the_second_answer)
{
    check_capture_that_ends_after(2);
}

int run_answer_tests(void)
{
    const struct CMUnitTest tests[] = {
        FIXED(an_announced_capture_that_ends_under_a_free_is_not_blamed),
        FIXED(nor_if_it_ends_after_the_second_answer),
    };
    return run_isolated(tests);
}
