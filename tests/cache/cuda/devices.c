/* Several devices, the program's own contexts, and resets. */
#include "cache/cuda/rig.h"

#include <stdio.h>

static buffer take_on_device(int device, size_t size)
{
    void *pointer;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.device = device;
    assert_ok(vrk_malloc_ex(&pointer, size, NULL, &options));
    return as_buffer(pointer, size);
}

TEST(an_unused_device_gets_no_context)
{
    fake_cuda_reset(NULL);
    assert_ok(vrk_free(take_on_device(1, 4 * MIB).pointer));
    assert_true(vrk_memory_reserved(1) > 0);
    assert_int_equal(stats_of(0).reserved_bytes.all.peak, 0);
    assert_ok(vrk_release_device(0));
    assert_all_returns();
    assert_false(has_context(0));
    assert_null(current_context());
    assert_int_equal(info_of(allocate(MIB, NULL)).device, 0);
    assert_null(current_context());
}

TEST(pinned_memory_makes_no_context_on_device_0)
{
    start_on(machine(GIB), 1);
    assert_ok(vrk_free(take_kind(MIB, NULL, VRK_MEMORY_PINNED).pointer));
    assert_all_returns();
    assert_false(has_context(0));
}

TEST(memory_goes_to_the_streams_device_and_each_is_emptied_alone)
{
    start_on(machine(GIB), 1);
    CUstream remote = new_stream();
    churn(32 * MIB, NULL);
    CUcontext home = use_device(0);
    assert_int_equal(info_of(take(32 * MIB, NULL).pointer).device, 0);
    churn(32 * MIB, remote);
    churn(32 * MIB, NULL);
    assert_int_equal(vrk_memory_reserved(1), 64 * MIB);
    assert_ok(vrk_empty_device_cache(1));
    assert_int_equal(vrk_memory_reserved(1), 0);
    assert_int_equal(vrk_memory_reserved(0), 64 * MIB);
    assert_ptr_equal(current_context(), home);
}

TEST(messages_give_the_visible_ordinal_and_the_uuid)
{
    fake_cuda_config config = machine(GIB);
    config.device_count = 3;
    start_on(config, 0);
    CUuuid uuid;
    assert_cu(cuDeviceGetUuid(&uuid, 2));
    char tail[16];
    const unsigned char *bytes = (const unsigned char *)uuid.bytes;
    snprintf(tail, sizeof tail, "%02x%02x%02x)", bytes[13], bytes[14], bytes[15]);
    config.visible_devices = "2";
    start_on(config, 0);
    run_out(2 * GIB, NULL);
    assert_contains(vrk_last_error(), "on device 0 (");
    assert_contains(vrk_last_error(), "GPU-");
    assert_contains(vrk_last_error(), tail);
    assert_status(vrk_trim(1, 0), VRK_ERROR_INVALID_DEVICE);
}

TEST(a_context_of_the_programs_own_has_its_own_memory)
{
    start(GIB);
    void *primary = churn(32 * MIB, NULL);
    CUcontext made;
    assert_cu(cuCtxCreate(&made, NULL, 0, 1));
    take(32 * MIB, NULL);
    assert_false(has_context(1));
    assert_ok(vrk_release_context());
    assert_cu(cuCtxDestroy(made));
    assert_int_equal(vrk_memory_reserved(1), 0);

    assert_cu(cuCtxCreate(&made, NULL, 0, 0));
    assert_ptr_not_equal(churn(32 * MIB, NULL), primary);
    assert_all_returns();
    assert_ptr_equal(current_context(), made);
}

TEST(a_peer_reaches_present_and_future_memory)
{
    start_on(machine(GIB), 1);
    CUstream visitor = new_stream();
    use_device(0);
    buffer present = take(32 * MIB, NULL);
    assert_ok(vrk_enable_peer_access(0, 1));
    assert_ok(vrk_enable_peer_access(0, 1));
    share(present, NULL, visitor);
    assert_ok(vrk_free(present.pointer));
    buffer future = take(32 * MIB, NULL);
    assert_ptr_not_equal(future.pointer, present.pointer);
    share(future, NULL, visitor);
    assert_ok(vrk_free_sync(future.pointer));
    assert_true(fake_cuda_stream_is_idle(visitor));
    assert_all_returns();
}

TEST(devices_with_no_path_say_so)
{
    fake_cuda_config config = machine(GIB);
    config.peer_access = false;
    start_on(config, 0);
    assert_status(vrk_enable_peer_access(0, 1), VRK_ERROR_NOT_SUPPORTED);
    assert_false(has_context(1));
}

/* The handle has been a capturing stream on each device, and the wrong one is current. */
TEST(a_known_stream_is_captured_on_its_own_device)
{
    start(GIB);
    for (int round = 0; round < 4; round++) {
        int device = round % 2;
        use_device(device);
        CUstream stream = new_stream();
        take(MIB, stream);
        use_device(!device);
        begin_capture(stream);
        assert_int_equal(info_of(take(MIB, stream).pointer).device, device);
        assert_cu(cuGraphLaunch(end_capture(stream), stream));
        assert_cu(cuStreamDestroy(stream));
    }
}

static void *allocate_with_no_context(void *stream)
{
    assert_int_equal(info_of(take(MIB, stream).pointer).device, 1);
    return NULL;
}

TEST(a_capture_on_device_1_makes_no_context_on_device_0)
{
    start_on(machine(GIB), 1);
    CUstream stream = new_stream();
    take(MIB, stream);
    begin_capture(stream);
    on_another_thread(allocate_with_no_context, stream);
    end_capture(stream);
    assert_false(has_context(0));
}

static buffer leave_all_sorts_behind(void)
{
    CUstream own = new_stream();
    CUstream other = new_stream();
    buffer pending = take(32 * MIB, own);
    share(pending, own, other);
    assert_ok(vrk_free(pending.pointer));
    churn(32 * MIB, NULL);
    take_kind(MIB, own, VRK_MEMORY_PINNED);
    begin_capture(own);
    take(MIB, own);
    end_capture(own);
    return take(64 * MIB, NULL);
}

TEST(a_released_device_can_be_reset)
{
    fake_cuda_config config = machine(GIB);
    config.reset_keeps_context_id = true; /* so that nothing but our call tells of it */
    start_on(config, 0);
    for (int round = 0; round < 2; round++) {
        buffer stale = leave_all_sorts_behind();
        assert_ok(vrk_release_device(0));
        assert_int_equal(vrk_memory_reserved(0) + fake_cuda_count_live().device_bytes, 0);
        assert_cu(cuDevicePrimaryCtxReset(0));
        assert_status(vrk_free(stale.pointer), VRK_ERROR_INVALID_POINTER);
        churn(900 * MIB, NULL);
    }
    assert_all_returns();
}

TEST(an_unannounced_reset_is_noticed)
{
    start(GIB);
    for (int round = 0; round < 2; round++) {
        leave_all_sorts_behind();
        fake_cuda_finish_all();
        assert_cu(cuDevicePrimaryCtxReset(0));
        if (round) {
            use_device(0);
        }
        churn(32 * MIB, NULL);
        churn(1000 * MIB, NULL);
        assert_int_equal(vrk_memory_allocated(0), 0);
    }
    assert_all_returns();
}

/* After a reset the driver gives the old addresses out again, for any kind of memory. */
TEST(a_reset_leaves_no_stale_block_in_other_caches)
{
    start(GIB);
    buffer stale = take_kind(32 * MIB, NULL, VRK_MEMORY_MANAGED);
    take(32 * MIB, NULL);
    fake_cuda_finish_all();
    assert_cu(cuDevicePrimaryCtxReset(0));
    use_device(0);
    take_kind(MIB, NULL, VRK_MEMORY_PINNED);
    assert_int_equal(vrk_memory_allocated(0), 0);
    assert_true(!vrk_owns(stale.pointer) || info_of(stale.pointer).kind == VRK_MEMORY_PINNED);
}

TEST(a_context_that_was_reset_is_revived_and_retained_once)
{
    start(GIB);
    size_t retains = fake_cuda_count_live().retains;
    for (int i = 0; i < 3; i++) {
        assert_cu(cuDevicePrimaryCtxReset(0));
        churn(32 * MIB, NULL);
        fake_cuda_finish_all();
        assert_int_equal(fake_cuda_count_live().retains, retains + 1);
    }
    assert_all_returns();
}

static void *press_on_stream(void *stream)
{
    churn(700 * MIB, stream);
    assert_null(current_context());
    return NULL;
}

static void check_green_context(int driver_version)
{
    fake_cuda_config config = machine(GIB);
    config.driver_version = driver_version;
    start_on(config, 0);
    CUcontext green;
    assert_cu(cuCtxFromGreenCtx(&green, fake_cuda_green_context(0)));
    assert_cu(cuCtxSetCurrent(green));
    CUstream stream = new_stream();
    churn(600 * MIB, NULL);
    on_another_thread(press_on_stream, stream);
    assert_ptr_equal(current_context(), green);

    begin_capture(NULL);
    void *scratch = churn(32 * MIB, NULL);
    CUgraphExec graph = end_capture(NULL);
    assert_ptr_not_equal(churn(32 * MIB, NULL), scratch);
    assert_ok(vrk_empty_cache());
    assert_cu(cuGraphLaunch(graph, stream));
    destroy_graph(graph);
    assert_all_returns();
}

TEST(a_green_context_works_before_cuda_13)
{
    check_green_context(12080);
}

TEST(and_from_cuda_13_on)
{
    check_green_context(13000);
}

TEST(learning_of_a_captures_end_makes_no_stream_of_the_programs_wait)
{
    start(GIB);
    CUstream stream = new_stream();
    begin_capture(stream);
    churn(KIB, stream);
    assert_int_equal(fake_cuda_calls("cuStreamWaitEvent"), 1); /* that of our own stream */
    assert_int_equal(fake_cuda_calls("cuStreamUpdateCaptureDependencies"), 1);
    destroy_graph(end_capture(stream));
    assert_all_returns();
}

/* The host that runs this test has at least a few hundred MiB available. */
TEST(an_integrated_gpus_page_cache_counts_as_room)
{
    fake_cuda_config config = machine(GIB);
    config.integrated = true;
    config.page_cache = 1000 * MIB;
    start_on(config, 0);
    configure("headroom_mb:64");
    take(100 * MIB, NULL);
}

int run_device_tests(void)
{
    const struct CMUnitTest tests[] = {
        BOTH_MODES(an_unused_device_gets_no_context),
        FIXED(pinned_memory_makes_no_context_on_device_0),
        BOTH_MODES(memory_goes_to_the_streams_device_and_each_is_emptied_alone),
        FIXED(messages_give_the_visible_ordinal_and_the_uuid),
        BOTH_MODES(a_context_of_the_programs_own_has_its_own_memory),
        BOTH_MODES(a_peer_reaches_present_and_future_memory),
        FIXED(devices_with_no_path_say_so),
        FIXED(a_known_stream_is_captured_on_its_own_device),
        FIXED(a_capture_on_device_1_makes_no_context_on_device_0),
        BOTH_MODES(a_released_device_can_be_reset),
        BOTH_MODES(an_unannounced_reset_is_noticed),
        BOTH_MODES(a_context_that_was_reset_is_revived_and_retained_once),
        BOTH_MODES(a_green_context_works_before_cuda_13),
        BOTH_MODES(and_from_cuda_13_on),
        FIXED(learning_of_a_captures_end_makes_no_stream_of_the_programs_wait),
        BOTH_MODES(an_integrated_gpus_page_cache_counts_as_room),
        FIXED(a_reset_leaves_no_stale_block_in_other_caches),
    };
    return run_isolated(tests);
}
