/* When a stream's handle may be used, and what it stands for. */
#include "cache/order/order.h"

#include "api/process.h"
#include "cache/cuda/rules/scene.h"

#include <pthread.h>
#include <unistd.h>

static size_t registrations(void)
{
    return vrk_process_allocator()->registry.count;
}

static void replace_other(void)
{
    assert_cu(cuStreamDestroy(other));
    assert_ptr_equal(new_stream(), other);
}

static void churn_per_thread(void)
{
    for (int i = 0; i < 3; i++) {
        assert_ptr_not_equal(churn(WHOLE, CU_STREAM_PER_THREAD), subject.pointer);
    }
}

TEST(warm_calls_on_per_thread_streams_keep_to_each_threads_memory)
{
    begin_scene();
    churn(WHOLE, CU_STREAM_PER_THREAD);
    subject.pointer = churn(WHOLE, CU_STREAM_PER_THREAD);
    linger_after(churn_per_thread);
    assert_ptr_equal(churn(WHOLE, CU_STREAM_PER_THREAD), subject.pointer);
}

static void need_the_rest(void)
{
    take(800 * MIB, own);
}

TEST(a_registered_per_thread_stream_is_fenced_by_no_other_thread)
{
    begin_scene();
    assert_ok(vrk_register_stream(CU_STREAM_PER_THREAD));
    churn(700 * MIB, CU_STREAM_PER_THREAD);
    elsewhere(need_the_rest);
    assert_true(fake_cuda_stream_is_idle(CU_STREAM_PER_THREAD));
}

static void register_per_thread(void)
{
    assert_ok(vrk_register_stream(CU_STREAM_PER_THREAD));
    take(KIB, CU_STREAM_PER_THREAD);
    use_device(1);
    assert_ok(vrk_register_stream(CU_STREAM_PER_THREAD));
    assert_int_equal(registrations(), 3);
}

TEST(a_threads_registrations_end_with_it)
{
    begin_scene();
    take(KIB, stream_on_device(1));
    assert_ok(vrk_register_stream(CU_STREAM_PER_THREAD));
    elsewhere(register_per_thread);
    assert_int_equal(registrations(), 1);
}

TEST(a_registered_default_stream_still_follows_the_current_device)
{
    begin_scene();
    assert_ok(vrk_register_stream(NULL));
    churn(KIB, NULL);
    churn(KIB, NULL);
    use_device(1);
    assert_int_equal(info_of(take(KIB, NULL).pointer).device, 1);
}

TEST(a_released_handle_is_forgotten_while_others_stay_registered)
{
    begin_scene();
    CUstream streams[20];
    void *busy[VRK_COUNT(streams)];
    assert_ok(vrk_register_stream(own));
    for (size_t i = 0; i < VRK_COUNT(streams); i++) {
        streams[i] = new_stream();
        assert_ok(vrk_register_stream(streams[i]));
        assert_ok(vrk_register_stream(streams[i]));
    }
    for (size_t i = 0; i < VRK_COUNT(streams); i++) {
        churn(KIB, streams[i]);
        busy[i] = churn(KIB, streams[i]);
        assert_ok(vrk_release_stream(streams[i]));
        assert_int_equal(registrations(), VRK_COUNT(streams) - i);
        assert_cu(cuStreamDestroy(streams[i]));
        assert_ptr_equal(new_stream(), streams[i]);
        if (i % 2) {
            churn(KIB, own);
        }
        assert_ptr_not_equal(churn(KIB, streams[i]), busy[i]);
    }
}

TEST(streams_that_are_not_registered_stay_warm_beside_one_that_is)
{
    begin_scene();
    assert_ok(vrk_register_stream(own));
    churn(KIB, other);
    fake_cuda_clear_calls();
    churn(KIB, other);
    churn(KIB, other);
    assert_int_equal(fake_cuda_calls("cuStreamGetCaptureInfo"), 0);
}

TEST(a_release_ends_the_right_to_use_a_handle_even_if_the_stream_is_named_again)
{
    begin_scene();
    assert_ok(vrk_register_stream(other));
    churn(KIB, other);
    assert_ok(vrk_release_stream(other));
    churn(700 * MIB, other);
    assert_cu(cuStreamDestroy(other));
    need_the_rest();
}

TEST(a_stream_may_be_registered_after_its_first_use)
{
    begin_scene();
    churn(700 * MIB, other);
    assert_ok(vrk_register_stream(other));
    need_the_rest();
    assert_int_equal(context_proofs(), 0);
}

TEST(releasing_a_device_ends_just_its_own_registrations)
{
    begin_scene();
    assert_ok(vrk_register_stream(own));
    assert_ok(vrk_register_stream(stream_on_device(1)));
    take(KIB, own);
    assert_ok(vrk_release_device(0));
    assert_int_equal(registrations(), 1);
}

TEST(a_reset_ends_them_too)
{
    begin_scene();
    CUstream remote = stream_on_device(1);
    use_device(1);
    assert_ok(vrk_register_stream(remote));
    take(KIB, remote);
    assert_cu(cuDevicePrimaryCtxReset(1));
    use_device(1);
    take(KIB, NULL);
    assert_int_equal(registrations(), 0);
}

static void check_stale_record(bool has_second_user)
{
    begin_scene();
    keep_company();
    take_shared();
    if (has_second_user) {
        assert_ok(vrk_record_stream(subject.pointer, third));
    }
    replace_other();
    take(KIB, other);
    assert_ok(vrk_free(subject.pointer));
    fake_cuda_finish_stream(other);
    fake_cuda_finish_stream(third);
    assert_false(comes_back(subject, own));
}

TEST(a_handle_that_is_known_to_have_come_back_is_not_fenced_for_its_old_stream)
{
    check_stale_record(false);
}

TEST(however_many_streams_the_block_has)
{
    check_stale_record(true);
}

TEST(a_handle_that_a_free_finds_changed_is_left_alone_from_then_on)
{
    begin_scene();
    take_shared();
    buffer first = subject;
    take_shared();
    replace_other();
    assert_ok(vrk_free(first.pointer));
    assert_cu(cuStreamDestroy(other));
    assert_ok(vrk_free(subject.pointer));
    assert_all_returns();
}

/* To ask a stream who it is spoils a capture that another thread begins just then. */
static void check_no_stream_is_asked_its_id(void)
{
    for (int users = 1; users <= 2; users++) {
        take_shared();
        share(subject, own, users == 2 ? third : other);
        fake_cuda_clear_calls();
        assert_ok(vrk_free(subject.pointer));
        assert_int_equal(fake_cuda_calls("cuEventRecord"), users);
        assert_int_equal(fake_cuda_calls("cuStreamGetId"), 0);
        assert_int_equal(fake_cuda_calls("cuStreamGetCaptureInfo"), 0);
    }
}

TEST(a_free_asks_no_stream_its_id_once_other_threads_call)
{
    begin_scene();
    keep_company();
    check_no_stream_is_asked_its_id();
}

TEST(nor_a_registered_one)
{
    begin_scene();
    assert_ok(vrk_register_stream(other));
    assert_ok(vrk_register_stream(third));
    check_no_stream_is_asked_its_id();
}

TEST(and_the_one_that_it_names_just_once)
{
    begin_scene();
    take_shared();
    slow_all_frees();
    fake_cuda_clear_calls();
    assert_ok(vrk_free_on_stream(subject.pointer, other));
    assert_in_range(fake_cuda_calls("cuStreamGetId"), 1, 2);
    assert_int_equal(fake_cuda_calls("cuStreamGetCaptureInfo"), 0);
}

TEST(a_blocks_own_stream_may_be_destroyed_before_any_free)
{
    begin_scene();
    buffer pinned = take_kind(WHOLE, own, VRK_MEMORY_PINNED);
    subject = take(WHOLE, own);
    assert_cu(cuStreamDestroy(own));
    slow_all_frees();
    assert_ok(vrk_free(pinned.pointer));
    assert_ok(vrk_free(subject.pointer));
    assert_ok(vrk_resume_sync());
    assert_all_returns();
}

TEST(after_a_fault_no_handle_is_used_unless_a_call_names_it)
{
    begin_scene();
    assert_ok(vrk_register_stream(third));
    churn(4 * WHOLE, third);
    take_shared();
    buffer first = subject;
    take_shared();
    share(subject, own, third);
    meet_fault();
    fake_cuda_clear_calls();
    assert_ok(vrk_free(first.pointer));
    assert_ok(vrk_free(subject.pointer));
    assert_status(vrk_empty_cache(), VRK_ERROR_DEVICE_FAULT);
    assert_int_equal(fake_cuda_calls("cuEventCreate") + fake_cuda_calls("cuEventRecord"), 0);
}

TEST(a_release_reports_a_fault_that_its_fence_meets)
{
    begin_scene();
    take(KIB, own);
    take_kind(KIB, own, VRK_MEMORY_PINNED);
    fake_cuda_fail("cuEventRecord", 1, false, CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_status(vrk_release_stream(own), VRK_ERROR_DEVICE_FAULT);
}

TEST(a_release_that_cannot_ask_about_its_stream_fails)
{
    begin_scene();
    take(KIB, own);
    fake_cuda_fail("cuStreamGetCaptureInfo", 1, false, PASSING_ERROR);
    assert_status(vrk_release_stream(own), VRK_ERROR_DRIVER);
    begin_capture(own);
    assert_status(vrk_release_stream(own), VRK_ERROR_CAPTURE);
    end_capture(own);
}

TEST(releasing_a_stream_twice_or_one_that_was_never_used_costs_no_event)
{
    begin_scene();
    take(KIB, own);
    assert_ok(vrk_release_stream(own));
    assert_ok(vrk_release_stream(own));
    assert_ok(vrk_release_stream(other));
    assert_int_equal(fake_cuda_calls("cuEventRecord"), 1);
}

TEST(a_known_stream_is_not_asked_about_again_at_a_miss)
{
    void *pointer;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    begin_scene();
    CUstream streams[] = {own, stream_on_device(1)};
    for (size_t round = 0; round < 3; round++) {
        fake_cuda_clear_calls();
        for (int i = 0; i < 12; i++) {
            int device = i % 2;
            options.kind = (vrk_memory_kind)(i / 2 % 3);
            options.device = i < 6 ? VRK_DEVICE_OF_STREAM : device;
            assert_ok(vrk_malloc_ex(&pointer, 12 * MIB, streams[device], &options));
            assert_int_equal(info_of(pointer).kind, options.kind);
            assert_ok(vrk_mark_last_use(pointer, streams[device]));
        }
        assert_true(round == 0 || fake_cuda_calls("cuStreamGetCaptureInfo") == 0);
    }
}

TEST(nor_after_a_call_on_another_device)
{
    void *pointer;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.flags = VRK_ALLOC_SHAREABLE;
    begin_scene();
    take(KIB, own);
    take(KIB, stream_on_device(1));
    fake_cuda_clear_calls();
    assert_ok(vrk_malloc_ex(&pointer, KIB, own, &options));
    assert_int_equal(fake_cuda_calls("cuStreamGetCaptureInfo"), 0);
}

TEST(a_stream_gets_no_memory_from_a_device_where_it_is_only_a_guest)
{
    begin_scene();
    CUstream remote = stream_on_device(1);
    assert_ok(vrk_record_stream(take(KIB, own).pointer, remote));
    allocate(KIB, remote);
    assert_int_equal(vrk_memory_reserved(1), 2 * MIB);
}

TEST(options_cannot_put_a_stream_on_another_device)
{
    void *pointer;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    begin_scene();
    options.device = 1;
    for (int kind = 0; kind < 3; kind++) {
        options.kind = (vrk_memory_kind)kind;
        take_kind(KIB, own, options.kind);
        assert_status(vrk_malloc_ex(&pointer, KIB, own, &options), VRK_ERROR_INVALID_DEVICE);
    }
}

TEST(options_choose_the_device_of_a_default_stream_in_a_warm_call)
{
    void *pointer;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    begin_scene();
    for (int i = 0; i < 6; i++) {
        fake_cuda_clear_calls();
        options.device = i % 2;
        assert_ok(vrk_malloc_ex(&pointer, KIB, NULL, &options));
        assert_int_equal(info_of(pointer).device, options.device);
        assert_ok(vrk_free(pointer));
    }
    assert_int_equal(fake_cuda_calls("cuCtxGetCurrent"), 0);
}

TEST(a_thread_does_not_remember_a_registration_that_has_ended)
{
    begin_scene();
    assert_ok(vrk_register_stream(own));
    for (int round = 0; round < 8; round++) {
        other = new_stream();
        assert_ok(vrk_register_stream(other));
        churn(KIB, other);
        churn(KIB, other);
        assert_ok(vrk_release_stream(other));
        if (round % 2) {
            churn(KIB, own);
        }
        void *busy = churn(KIB, other);
        replace_other();
        assert_ptr_not_equal(churn(KIB, other), busy);
    }
}

TEST(registering_a_new_stream_gives_no_right_to_the_handle_of_an_old_one)
{
    begin_scene();
    keep_company();
    subject = take_kind(WHOLE, other, VRK_MEMORY_PINNED);
    replace_other();
    assert_ok(vrk_register_stream(other));
    assert_ok(vrk_suspend_sync());
    assert_ok(vrk_free(subject.pointer));
    fake_cuda_finish_stream(other);
    assert_false(comes_back_as(subject, own, VRK_MEMORY_PINNED));
}

TEST(the_legacy_stream_is_one_stream_by_either_name)
{
    begin_scene();
    assert_ok(vrk_register_stream(NULL));
    void *cached = churn(WHOLE, NULL);
    assert_ok(vrk_release_stream(CU_STREAM_LEGACY));
    assert_int_equal(registrations(), 0);
    assert_ptr_equal(churn(WHOLE, CU_STREAM_LEGACY), cached);
}

TEST(a_per_thread_stream_can_be_released_before_its_blocks_are_freed)
{
    begin_scene();
    subject = take(WHOLE, CU_STREAM_PER_THREAD);
    assert_ok(vrk_release_stream(CU_STREAM_PER_THREAD));
    slow_all_frees();
    assert_ok(vrk_free(subject.pointer));
    fake_cuda_finish_all();
    assert_true(comes_back(subject, own));
}

static void free_late(void *pointer)
{
    assert_ok(vrk_free(pointer));
}

static void end_holding_subject(void)
{
    static pthread_key_t key;
    take(KIB, CU_STREAM_PER_THREAD);
    assert_int_equal(pthread_key_create(&key, free_late), 0);
    assert_int_equal(pthread_setspecific(key, subject.pointer), 0);
}

TEST(a_threads_last_destructor_does_not_undo_another_streams_release)
{
    begin_scene();
    subject = take(WHOLE, other);
    assert_ok(vrk_release_stream(other));
    slow_all_frees();
    elsewhere(end_holding_subject);
    fake_cuda_finish_all();
    assert_true(comes_back(subject, own));
}

TEST(a_reset_that_keeps_the_contexts_id_leaves_no_stream_state_in_use)
{
    fake_cuda_config config = machine(GIB);
    config.reset_keeps_context_id = true;
    begin_scene_on(config);
    churn(WHOLE, NULL);
    assert_ok(vrk_release_device(0));
    assert_cu(cuDevicePrimaryCtxReset(0));
    use_device(0);
    churn(WHOLE, NULL);
    assert_all_returns();
}

static pthread_t releaser;
static atomic_bool has_released;

static void *release_own(void *unused)
{
    use_device(0);
    assert_ok(vrk_release_stream(own));
    has_released = true;
    return unused;
}

static void see_release_wait(void)
{
    assert_int_equal(pthread_create(&releaser, NULL, release_own, NULL), 0);
    usleep(100000);
    assert_false(has_released);
}

TEST(a_release_waits_for_the_free_of_a_graphs_block_to_finish_with_the_handle)
{
    begin_scene();
    assert_ok(vrk_register_stream(own));
    assert_ok(vrk_suspend_sync());
    begin_capture(own);
    subject = take(WHOLE, own);
    end_capture(own);
    before_call("cuStreamGetCaptureInfo", 1, see_release_wait);
    assert_ok(vrk_free(subject.pointer));
    assert_int_equal(pthread_join(releaser, NULL), 0);
}

TEST(a_registered_stream_is_asked_about_a_capture_only_where_that_could_tell_something)
{
    begin_scene();
    assert_ok(vrk_register_stream(own));
    buffer pinned = take_kind(KIB, own, VRK_MEMORY_PINNED), named = take(KIB, own);
    fake_cuda_clear_calls();
    assert_ok(vrk_free(pinned.pointer));
    assert_ok(vrk_suspend_sync());
    assert_ok(vrk_free_on_stream(named.pointer, own));
    assert_int_equal(fake_cuda_calls("cuStreamGetCaptureInfo"), 0);
    begin_capture(own);
    buffer scratch = take(KIB, own);
    fake_cuda_clear_calls();
    assert_ok(vrk_free(scratch.pointer));
    assert_int_equal(fake_cuda_calls("cuStreamGetCaptureInfo"), 0);
    end_capture(own);
}

TEST(a_warm_call_asks_who_its_stream_is_just_once)
{
    begin_scene();
    take(KIB, other);
    take_kind(KIB, own, VRK_MEMORY_PINNED);
    for (int round = 0; round < 3; round++) {
        fake_cuda_clear_calls();
        subject = take(KIB, own);
        assert_ok(vrk_record_stream(subject.pointer, other));
        assert_ok(vrk_record_stream(subject.pointer, other));
        assert_ok(vrk_record_stream(NULL, other));
        assert_ok(vrk_free_on_stream(NULL, other));
        assert_ok(vrk_free_on_stream(take(KIB, own).pointer, own));
        void *passed = take(KIB, own).pointer;
        take_kind(KIB, own, VRK_MEMORY_PINNED);
        assert_ok(vrk_free_on_stream(passed, other));
        assert_true(round == 0 || fake_cuda_calls("cuStreamGetId") == 8);
    }
}

TEST(a_warm_request_for_any_stream_does_not_look_its_context_up_again)
{
    begin_scene();
    take_unordered(KIB, own);
    fake_cuda_clear_calls();
    take_unordered(KIB, own);
    assert_int_equal(fake_cuda_calls(NULL), 1);
}

TEST(the_registry_passes_on_the_drivers_key_for_a_stream_that_it_lacks)
{
    begin_scene();
    assert_ok(vrk_register_stream(own));
    vrk_allocator *allocator = vrk_process_allocator();
    vrk_stream_key key = allocator->driver->ops.identify(allocator->driver, other);
    for (int i = 0; i < 2; i++) {
        assert_int_equal(vrk_identify_by_registry(allocator, &vrk_this_thread, other), key);
    }
}

/* Among these handles is the one that has the same hash. */
TEST(a_registered_per_thread_stream_passes_for_no_other_handle)
{
    begin_scene();
    assert_ok(vrk_register_stream(CU_STREAM_PER_THREAD));
    for (uintptr_t handle = 0; handle < 4096; handle++) {
        assert_false(vrk_is_registered(&vrk_process_allocator()->registry, (vrk_stream)handle,
                                       (vrk_stream_name){0}));
    }
}

TEST(a_registered_handle_follows_the_current_simulated_device)
{
    vrk_stream stream = (vrk_stream)0x100;
    assert_ok(vrk_register_stream(stream));
    for (int i = 0; i < 6; i++) {
        assert_ok(vrk_sim_set_device(i % 2));
        assert_int_equal(info_of(allocate(KIB, stream)).device, i % 2);
    }
}

/* So a benchmark on it takes the same path as a program on a GPU. */
TEST(a_lone_simulated_device_is_not_asked_about_a_registered_handle)
{
    vrk_stream stream = (vrk_stream)0x100;
    assert_ok(vrk_register_stream(stream));
    void *pointer = allocate(KIB, stream);
    assert_ok(vrk_free(pointer));
    vrk_process_allocator()->driver->ops.identify = NULL;
    assert_ptr_equal(allocate(KIB, stream), pointer);
}

TEST(a_green_contexts_default_stream_is_waited_for_where_it_cannot_be_named)
{
    begin_scene();
    CUcontext primary = current_context();
    CUcontext green;
    assert_cu(cuCtxFromGreenCtx(&green, fake_cuda_green_context(0)));
    subject = take(WHOLE, own);
    assert_cu(cuCtxSetCurrent(green));
    share(subject, own, NULL);
    assert_cu(cuCtxSetCurrent(primary));
    free_subject();
    assert_false(comes_back(subject, own));
    assert_ok(vrk_empty_cache());
    assert_int_equal(pending_blocks(), 0);
}

/* ---- Registering, and the calls that it saves ---- */

static void warm_up(CUstream stream)
{
    for (int i = 0; i < 3; i++) {
        subject = as_buffer(churn(WHOLE, stream), WHOLE);
    }
}

static void assert_is_not_asked_its_id(CUstream stream)
{
    fake_cuda_clear_calls();
    warm_up(stream);
    assert_int_equal(fake_cuda_calls("cuStreamGetId"), 0);
}

TEST(a_warm_stream_is_not_asked_its_id_from_the_moment_it_is_registered)
{
    begin_scene();
    warm_up(own);
    assert_ok(vrk_register_stream(own));
    assert_is_not_asked_its_id(own);
}

TEST(even_if_its_thread_had_found_it_missing_from_the_registry)
{
    begin_scene();
    assert_ok(vrk_register_stream(own));
    warm_up(other);
    assert_ok(vrk_register_stream(other));
    assert_is_not_asked_its_id(other);
}

TEST(or_from_the_moment_a_suspension_ends)
{
    begin_scene();
    assert_ok(vrk_register_stream(own));
    warm_up(own);
    assert_ok(vrk_suspend_sync());
    assert_ok(vrk_resume_sync());
    assert_is_not_asked_its_id(own);
}

TEST(a_thread_needs_no_lock_to_recognise_a_registered_handle_again)
{
    begin_scene();
    assert_ok(vrk_register_stream(own));
    vrk_allocator *allocator = vrk_process_allocator();
    vrk_stream_key key = vrk_identify_by_registry(allocator, &vrk_this_thread, own);
    vrk_lock_acquire(&allocator->registry.lock);
    assert_int_equal(vrk_identify_by_registry(allocator, &vrk_this_thread, own), key);
    vrk_lock_release(&allocator->registry.lock);
}

static warning_log warnings;

static void replace_a_registered_stream(void)
{
    gather_warnings(&warnings);
    begin_scene();
    assert_ok(vrk_register_stream(other));
    warm_up(other);
    replace_other();
}

TEST(registering_a_handle_that_came_back_unreleased_warns_and_ends_the_old_registration)
{
    replace_a_registered_stream();
    assert_ok(vrk_register_stream(other));
    assert_contains(warnings.text, "destroyed with no vrk_release_stream");
    assert_int_equal(registrations(), 1);
    assert_false(comes_back(subject, other));
}

TEST(so_does_releasing_it)
{
    replace_a_registered_stream();
    assert_ok(vrk_release_stream(other));
    assert_contains(warnings.text, "destroyed with no vrk_release_stream");
    assert_int_equal(registrations(), 0);
}

TEST(a_handle_that_comes_back_after_a_reset_is_registered_with_no_warning)
{
    gather_warnings(&warnings);
    begin_scene();
    CUstream remote = stream_on_device(1);
    assert_ok(vrk_register_stream(remote));
    assert_cu(cuDevicePrimaryCtxReset(1));
    assert_ptr_equal(stream_on_device(1), remote);
    assert_ok(vrk_register_stream(remote));
    assert_lacks(warnings.text, "vrk_release_stream");
    assert_int_equal(registrations(), 1);
}

/* ---- The end of a stream ---- */

TEST(a_release_does_not_vouch_for_a_warm_call_that_follows_it)
{
    begin_scene();
    warm_up(own);
    assert_ok(vrk_release_stream(own));
    fake_cuda_finish_stream(own);
    assert_ptr_equal(churn(WHOLE, own), subject.pointer);
    assert_false(comes_back(subject, other));
}

static void synchronise_and_free(void)
{
    assert_ok(vrk_free_sync(take(KIB, own).pointer));
    assert_ok(vrk_free_deferred(subject.pointer));
    assert_int_equal(pending_blocks(), 1);
}

static void synchronise_and_free_elsewhere(void)
{
    elsewhere(synchronise_and_free);
}

TEST(nothing_waits_for_a_stream_that_was_proven_during_its_release)
{
    begin_scene();
    take_shared();
    before_call("cuEventRecord", 1, synchronise_and_free_elsewhere);
    assert_ok(vrk_release_stream(other));
    assert_int_equal(pending_blocks(), 0);
}

static void make_stale(CUstream stream)
{
    vrk_cache *cache = device_cache();
    vrk_stream_name name = {cache->driver->ops.identify(cache->driver, stream), 0};
    vrk_cache_lock(cache);
    vrk_stream_make_stale(vrk_stream_find(cache, name));
    vrk_cache_unlock(cache);
}

TEST(a_stale_state_serves_no_warm_call_though_the_key_is_the_same)
{
    begin_scene();
    warm_up(own);
    make_stale(own);
    assert_false(comes_back(subject, own));
}

TEST(nor_is_its_handle_used_though_it_was_registered)
{
    begin_scene();
    assert_ok(vrk_register_stream(other));
    churn(700 * MIB, other);
    make_stale(other);
    assert_cu(cuStreamDestroy(other));
    need_the_rest();
    assert_int_equal(context_proofs(), 1);
}

TEST(a_warm_stream_follows_a_change_of_style_at_once)
{
    begin_scene();
    warm_up(own);
    configure("expandable_segments:True");
    take(WHOLE, own);
    assert_int_not_equal(fake_cuda_count_live().mappings, 0);
}

static int ends_expected;

static void expect_end(void)
{
    ends_expected++;
}

/* Each time would cost an exit handler. */
TEST(a_threads_end_is_prepared_for_once)
{
    begin_scene();
    vrk_this_thread.on_own_stream = expect_end;
    take(WHOLE, own);
    assert_int_equal(ends_expected, 0);
    take(WHOLE, CU_STREAM_PER_THREAD);
    take(WHOLE, CU_STREAM_PER_THREAD);
    assert_int_equal(ends_expected, 1);
}

TEST(an_announced_capture_of_a_registered_stream_brings_no_warning)
{
    begin_scene();
    gather_warnings(&warnings);
    assert_ok(vrk_register_stream(own));
    assert_ok(vrk_suspend_sync());
    open_capture(own);
    end_capture(own);
    assert_ok(vrk_resume_sync());
    assert_string_equal(warnings.text, "");
}

int run_handle_rules(void)
{
    const struct CMUnitTest tests[] = {
        FIXED(warm_calls_on_per_thread_streams_keep_to_each_threads_memory),
        FIXED(a_registered_per_thread_stream_is_fenced_by_no_other_thread),
        FIXED(a_threads_registrations_end_with_it),
        FIXED(a_registered_default_stream_still_follows_the_current_device),
        FIXED(a_released_handle_is_forgotten_while_others_stay_registered),
        FIXED(streams_that_are_not_registered_stay_warm_beside_one_that_is),
        FIXED(a_release_ends_the_right_to_use_a_handle_even_if_the_stream_is_named_again),
        FIXED(a_stream_may_be_registered_after_its_first_use),
        FIXED(releasing_a_device_ends_just_its_own_registrations),
        FIXED(a_reset_ends_them_too),
        FIXED(a_handle_that_is_known_to_have_come_back_is_not_fenced_for_its_old_stream),
        FIXED(however_many_streams_the_block_has),
        FIXED(a_handle_that_a_free_finds_changed_is_left_alone_from_then_on),
        FIXED(a_free_asks_no_stream_its_id_once_other_threads_call),
        FIXED(nor_a_registered_one),
        FIXED(and_the_one_that_it_names_just_once),
        FIXED(a_blocks_own_stream_may_be_destroyed_before_any_free),
        FIXED(after_a_fault_no_handle_is_used_unless_a_call_names_it),
        FIXED(a_release_reports_a_fault_that_its_fence_meets),
        FIXED(a_release_that_cannot_ask_about_its_stream_fails),
        FIXED(releasing_a_stream_twice_or_one_that_was_never_used_costs_no_event),
        FIXED(a_known_stream_is_not_asked_about_again_at_a_miss),
        FIXED(nor_after_a_call_on_another_device),
        FIXED(a_stream_gets_no_memory_from_a_device_where_it_is_only_a_guest),
        FIXED(options_cannot_put_a_stream_on_another_device),
        FIXED(options_choose_the_device_of_a_default_stream_in_a_warm_call),
        FIXED(a_thread_does_not_remember_a_registration_that_has_ended),
        FIXED(registering_a_new_stream_gives_no_right_to_the_handle_of_an_old_one),
        FIXED(a_green_contexts_default_stream_is_waited_for_where_it_cannot_be_named),
        FIXED(the_legacy_stream_is_one_stream_by_either_name),
        FIXED(a_per_thread_stream_can_be_released_before_its_blocks_are_freed),
        FIXED(a_threads_last_destructor_does_not_undo_another_streams_release),
        FIXED(a_reset_that_keeps_the_contexts_id_leaves_no_stream_state_in_use),
        FIXED(a_release_waits_for_the_free_of_a_graphs_block_to_finish_with_the_handle),
        FIXED(a_registered_stream_is_asked_about_a_capture_only_where_that_could_tell_something),
        FIXED(a_warm_call_asks_who_its_stream_is_just_once),
        FIXED(a_warm_request_for_any_stream_does_not_look_its_context_up_again),
        FIXED(the_registry_passes_on_the_drivers_key_for_a_stream_that_it_lacks),
        FIXED(a_registered_per_thread_stream_passes_for_no_other_handle),
        CASE_WITH(a_registered_handle_follows_the_current_simulated_device, "",
                  "driver:sim,sim_devices:2"),
        CASE_WITH(a_lone_simulated_device_is_not_asked_about_a_registered_handle, "",
                  "driver:sim,sim_devices:1"),
        FIXED(a_warm_stream_is_not_asked_its_id_from_the_moment_it_is_registered),
        FIXED(even_if_its_thread_had_found_it_missing_from_the_registry),
        FIXED(or_from_the_moment_a_suspension_ends),
        FIXED(a_thread_needs_no_lock_to_recognise_a_registered_handle_again),
        FIXED(registering_a_handle_that_came_back_unreleased_warns_and_ends_the_old_registration),
        FIXED(so_does_releasing_it),
        FIXED(a_handle_that_comes_back_after_a_reset_is_registered_with_no_warning),
        FIXED(a_release_does_not_vouch_for_a_warm_call_that_follows_it),
        FIXED(nothing_waits_for_a_stream_that_was_proven_during_its_release),
        FIXED(a_stale_state_serves_no_warm_call_though_the_key_is_the_same),
        FIXED(nor_is_its_handle_used_though_it_was_registered),
        FIXED(a_warm_stream_follows_a_change_of_style_at_once),
        FIXED(a_threads_end_is_prepared_for_once),
        FIXED(an_announced_capture_of_a_registered_stream_brings_no_warning),
    };
    return run_isolated(tests);
}
