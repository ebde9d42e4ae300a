/* What has been dealt with leaves its list, so that later walks do not grow longer. */
#include "cache/cuda/inside/inside.h"

static const vrk_stream_state *own_state(void)
{
    return vrk_find_live(device_cache(), subject.pointer)->heap->owner->stream;
}

TEST(a_stream_that_nothing_waits_for_is_no_waiter_of_its_context)
{
    begin_scene();
    take_shared();
    const vrk_list *waiters = &own_state()->whole->waiters;
    free_subject();
    assert_false(vrk_list_is_empty(waiters));
    fake_cuda_finish_all();
    assert_true(comes_back(subject, own));
    assert_true(vrk_list_is_empty(waiters));
}

TEST(a_provisional_use_that_its_graph_keeps_is_looked_at_once)
{
    begin_scene();
    open_capture(other);
    subject = take(KIB, own);
    const vrk_list *provisional = &own_state()->provisional;
    elsewhere(free_subject);
    assert_false(vrk_list_is_empty(provisional));
    end_capture(other);
    open_third();
    take(KIB, own);
    assert_true(vrk_list_is_empty(provisional));
    assert_int_equal(pending_blocks(), 1);
}

int run_list_tests(void)
{
    const struct CMUnitTest tests[] = {
        FIXED(a_stream_that_nothing_waits_for_is_no_waiter_of_its_context),
        FIXED(a_provisional_use_that_its_graph_keeps_is_looked_at_once),
    };
    return run_isolated(tests);
}
