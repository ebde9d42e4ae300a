/* When a miss fences its own stream, so that other streams can have its free segments. */
#include "cache/cuda/rules/scene.h"

static size_t fences_of_a_miss(void)
{
    fake_cuda_clear_calls();
    take(KIB, own);
    return fake_cuda_calls("cuEventRecord");
}

static void begin_with_two_streams(void)
{
    begin_scene();
    take(KIB, other);
}

static void leave_idle_segments(size_t count)
{
    void *pointers[20];
    for (size_t i = 0; i < count; i++) {
        pointers[i] = take(WHOLE, own).pointer;
    }
    for (size_t i = 0; i < count; i++) {
        assert_ok(vrk_free_sync(pointers[i]));
    }
}

TEST(a_miss_offers_a_segment_that_lacks_only_a_proof)
{
    begin_with_two_streams();
    churn(WHOLE, own);
    assert_int_equal(fences_of_a_miss(), 1);
}

TEST(it_still_does_once_the_cache_has_been_emptied)
{
    begin_scene();
    churn(KIB, own);
    assert_all_returns();
    take(KIB, other);
    churn(WHOLE, own);
    assert_int_equal(fences_of_a_miss(), 1);
}

TEST(segments_that_are_idle_need_no_fence)
{
    begin_with_two_streams();
    leave_idle_segments(3);
    assert_int_equal(fences_of_a_miss(), 0);
}

TEST(but_a_fence_is_cheaper_than_looking_at_many)
{
    begin_with_two_streams();
    leave_idle_segments(20);
    assert_int_equal(fences_of_a_miss(), 1);
}

TEST(or_at_many_pools)
{
    begin_with_two_streams();
    for (int i = 0; i < 20; i++) {
        use_new_pool();
        take(WHOLE, own);
    }
    assert_int_equal(fences_of_a_miss(), 1);
}

int run_offer_rules(void)
{
    const struct CMUnitTest tests[] = {
        FIXED(a_miss_offers_a_segment_that_lacks_only_a_proof),
        FIXED(it_still_does_once_the_cache_has_been_emptied),
        FIXED(segments_that_are_idle_need_no_fence),
        FIXED(but_a_fence_is_cheaper_than_looking_at_many),
        FIXED(or_at_many_pools),
    };
    return run_isolated(tests);
}
