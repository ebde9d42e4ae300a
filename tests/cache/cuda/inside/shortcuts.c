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

int run_shortcut_tests(void)
{
    const struct CMUnitTest tests[] = {
        FIXED(a_free_on_a_known_stream),
        CASE_WITH(a_warm_request_on_a_simulated_device_that_is_not_current, "",
                  "driver:sim,sim_devices:2"),
    };
    return run_isolated(tests);
}
