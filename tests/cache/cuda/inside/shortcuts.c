/* Calls that must not need the slow path, though that would give the same answer. */
#include "cache/cuda/inside/inside.h"

TEST(a_free_on_a_known_stream)
{
    begin_scene();
    take(KIB, other);
    CUstream streams[] = {own, other};
    for (size_t i = 0; i < VRK_COUNT(streams); i++) {
        void *pointer = take(KIB, own).pointer;
        assert_ok(vrk_deallocate_fast(&vrk_this_thread, pointer, VRK_FREE_ON_STREAM, streams[i]));
    }
    assert_int_equal(pending_blocks(), 1);
}

/* Every request of a replay is like this. */
TEST(a_warm_request_on_a_simulated_device_that_is_not_current)
{
    void *pointer;
    vrk_stream stream = (vrk_stream)0x100;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.device = 1;
    assert_ok(vrk_malloc_ex(&pointer, KIB, stream, &options));
    assert_ok(vrk_free(pointer));
    assert_ptr_equal(vrk_allocate_cached(&vrk_this_thread, KIB, stream, &options), pointer);
}

TEST(a_record_on_a_known_stream)
{
    begin_scene();
    take(KIB, other);
    assert_true(vrk_declare_use_fast(&vrk_this_thread, take(KIB, own).pointer, other));
}

static void look_nearby_in_vain(void)
{
    vrk_caller caller = {.last_cache = cache_for(VRK_MEMORY_DEVICE)};
    assert_false(vrk_is_live_nearby(&caller, subject.pointer));
}

TEST(asking_whether_a_block_is_live_unless_another_thread_has_the_lock)
{
    begin_scene();
    subject = take(KIB, own);
    assert_true(vrk_is_live_nearby(&vrk_this_thread, subject.pointer));
    vrk_cache_lock(cache_for(VRK_MEMORY_DEVICE));
    elsewhere(look_nearby_in_vain);
    vrk_cache_unlock(cache_for(VRK_MEMORY_DEVICE));
}

TEST(a_request_on_the_last_stream_even_after_a_free_with_fences)
{
    begin_scene();
    take_shared();
    share(subject, own, third);
    churn(KIB, own);
    churn(KIB, own);
    vrk_stream_key key = cache_for(VRK_MEMORY_DEVICE)->fast_key;
    assert_int_not_equal(key, VRK_NO_FAST_KEY);
    assert_ok(vrk_free(subject.pointer));
    assert_int_equal(cache_for(VRK_MEMORY_DEVICE)->fast_key, key);
}

int run_shortcut_tests(void)
{
    const struct CMUnitTest tests[] = {
        FIXED(a_free_on_a_known_stream),
        CASE_WITH(a_warm_request_on_a_simulated_device_that_is_not_current, "",
                  "driver:sim,sim_devices:2"),
        FIXED(a_record_on_a_known_stream),
        FIXED(asking_whether_a_block_is_live_unless_another_thread_has_the_lock),
        FIXED(a_request_on_the_last_stream_even_after_a_free_with_fences),
    };
    return run_isolated(tests);
}
