/* Which records of streams and graphs a cache keeps, and for how long. */
#include "cache/order/order.h"

#include "api/process.h"
#include "cache/cuda/rules/scene.h"

static size_t count_states(vrk_stream_kind kind, CUstream handle)
{
    size_t count = 0;
    VRK_LIST_EACH (vrk_stream_state, stream, &device_cache()->streams, link) {
        count += stream->kind == kind && stream->handle == handle && !stream->is_stale;
    }
    return count;
}

/* A small cache is pruned whenever it grows. */
static void grow(void)
{
    take(WHOLE, own);
}

TEST(every_growth_forgets_a_stream_that_holds_nothing)
{
    begin_scene();
    take(KIB, own);
    subject = take(KIB, own);
    assert_ok(vrk_record_stream(subject.pointer, other));
    grow();
    assert_ok(vrk_free_sync(subject.pointer));
    assert_int_equal(count_states(VRK_PLAIN_STATE, other), 1);
    grow();
    assert_int_equal(count_states(VRK_PLAIN_STATE, other), 0);
}

/* A walk over all the records for each new one would take quadratic time. */
TEST(but_one_more_stream_does_not_pay_for_another_pruning)
{
    begin_scene();
    take(KIB, own);
    subject = take(KIB, own);
    buffer kept = take(KIB, own);
    assert_ok(vrk_record_stream(subject.pointer, other));
    grow();
    assert_ok(vrk_free_sync(subject.pointer));
    assert_ok(vrk_record_stream(kept.pointer, third));
    assert_int_equal(count_states(VRK_PLAIN_STATE, other), 1);
}

TEST(a_graph_holds_an_arena_once_however_often_it_allocates)
{
    begin_scene();
    open_capture(own);
    subject = take(KIB, own);
    end_capture(own);
    const vrk_use *hold = vrk_find_live(device_cache(), subject.pointer)->heap->owner->graph_holds;
    assert_null(hold->next);
}

TEST(a_pool_forgets_the_graphs_that_have_gone)
{
    size_t records = 0;
    begin_scene();
    use_new_pool();
    for (int i = 0; i < 20; i++) {
        open_capture(own);
        destroy_graph(end_capture(own));
        records = i == 3 ? count_records() : records;
    }
    assert_int_equal(count_records(), records);
}

/* ---- Twins ---- */

static void record_in_a_capture(buffer used, CUstream stream)
{
    begin_capture(stream);
    assert_ok(vrk_record_stream(used.pointer, stream));
    drop_graph(end_capture(stream));
}

/* The plain state has no memory and no use, and its twin has a use of `subject`. */
static void make_twins(CUstream stream)
{
    subject = take(KIB, own);
    buffer passing = take(KIB, own);
    record_in_a_capture(subject, stream);
    assert_ok(vrk_record_stream(passing.pointer, stream));
    assert_ok(vrk_free_sync(passing.pointer));
}

TEST(a_stream_is_remembered_while_a_block_waits_for_its_twin)
{
    begin_scene();
    take(KIB, own);
    make_twins(other);
    assert_ok(vrk_register_stream(other));
    fake_cuda_fail("cuEventRecord", 1, true, PASSING_ERROR);
    free_subject();
    grow();
    fake_cuda_clear_faults();
    fake_cuda_clear_calls();
    assert_ok(vrk_empty_cache());
    assert_int_equal(pending_blocks(), 0);
    assert_int_equal(context_proofs(), 0);
}

TEST(but_not_while_none_does)
{
    begin_scene();
    make_twins(other);
    grow();
    assert_int_equal(count_states(VRK_PLAIN_STATE, other), 0);
}

TEST(a_capturing_state_can_prove_nothing_so_it_is_not_kept_for_its_twin)
{
    begin_scene();
    make_twins(other);
    buffer waiting = take(KIB, own);
    share(waiting, own, other);
    assert_ok(vrk_free_sync(subject.pointer));
    touch(waiting, other);
    assert_ok(vrk_free(waiting.pointer));
    grow();
    assert_int_equal(pending_blocks(), 1);
    assert_int_equal(count_states(VRK_CAPTURING_STATE, other), 0);
}

/* Its key comes from its context's id, which says nothing of its age among streams. */
TEST(a_per_thread_stream_answers_for_its_captures_whatever_its_contexts_id)
{
    fake_cuda_config config = machine(GIB);
    config.context_ids_above = 1000000;
    begin_scene_on(config);
    make_twins(CU_STREAM_PER_THREAD);
    free_subject();
    take(KIB, CU_STREAM_PER_THREAD);
    fake_cuda_finish_all();
    grow();
    assert_int_equal(pending_blocks(), 0);
}

/* ---- Contexts ---- */

TEST(a_lost_contexts_stream_gives_way_to_a_new_one_with_its_key)
{
    fake_cuda_config config = machine(GIB);
    config.reset_keeps_context_id = true;
    begin_scene_on(config);
    buffer first = take(KIB, own), second = take(KIB, own);
    use_device(1);
    assert_ok(vrk_record_stream(first.pointer, NULL));
    assert_cu(cuDevicePrimaryCtxReset(1));
    assert_ok(vrk_free(first.pointer)); /* this finds the context lost */
    use_device(1);
    assert_ok(vrk_mark_last_use(second.pointer, NULL));
    assert_int_equal(count_states(VRK_PLAIN_STATE, CU_STREAM_LEGACY), 1);
}

TEST(a_context_is_remembered_until_its_spare_events_are_destroyed)
{
    begin_scene();
    buffer kept = take(KIB, own);
    subject = take(KIB, own);
    assert_ok(vrk_record_stream(subject.pointer, stream_on_device(1)));
    free_subject();
    fake_cuda_finish_all();
    churn(WHOLE, own);
    churn(2 * WHOLE, own);
    assert_ok(vrk_free(kept.pointer));
    assert_all_returns();
}

static void use_green_context(void)
{
    CUcontext context;
    assert_cu(cuCtxFromGreenCtx(&context, fake_cuda_green_context(0)));
    assert_cu(cuCtxSetCurrent(context));
}

TEST(a_green_contexts_null_stream_keeps_its_state_though_each_call_looks_it_up)
{
    begin_scene();
    use_green_context();
    void *first = churn(KIB, NULL);
    assert_ptr_equal(churn(KIB, NULL), first);
}

static void churn_unordered(void)
{
    void *pointer;
    assert_ok(vrk_malloc_sync(&pointer, KIB));
    assert_ok(vrk_free(pointer));
}

TEST(a_green_context_has_one_state_for_its_unordered_blocks)
{
    begin_scene();
    use_green_context();
    for (int i = 0; i < 3; i++) {
        churn_unordered();
    }
    assert_int_equal(vrk_memory_reserved(0), 2 * MIB);
}

TEST(a_capture_of_its_null_stream_has_nothing_to_do_with_them)
{
    begin_scene();
    use_green_context();
    begin_capture(NULL);
    for (int i = 0; i < 3; i++) {
        churn_unordered();
    }
    end_capture(NULL);
    assert_int_equal(vrk_memory_reserved(0), 2 * MIB);
    assert_int_equal(fake_cuda_calls("cuUserObjectCreate"), 0);
}

/* ---- What goes with a stream's state ---- */

static void assert_other_is_forgotten(void)
{
    grow();
    assert_int_equal(count_states(VRK_PLAIN_STATE, other), 0);
}

static const vrk_stream_state *first_context(const vrk_cache *cache)
{
    return VRK_LIST_FIRST(&cache->contexts, vrk_stream_state, context_link);
}

TEST(a_forgotten_stream_is_no_longer_due_a_fence)
{
    begin_scene();
    assert_ok(vrk_register_stream(other));
    buffer passing = take(KIB, own);
    take_shared();
    assert_ok(vrk_free_deferred(subject.pointer));
    assert_ok(vrk_free_sync(passing.pointer));
    assert_ok(vrk_suspend_sync());
    assert_true(comes_back(subject, own));
    assert_false(vrk_list_is_empty(&device_cache()->due));
    assert_other_is_forgotten();
    assert_true(vrk_list_is_empty(&device_cache()->due));
}

TEST(nor_among_the_waiters_of_its_context)
{
    begin_scene();
    take_marked(WHOLE);
    free_subject();
    assert_true(comes_back(subject, own));
    assert_false(vrk_list_is_empty(&first_context(device_cache())->waiters));
    assert_other_is_forgotten();
    assert_true(vrk_list_is_empty(&first_context(device_cache())->waiters));
}

/* The block goes with its device, while the suspension keeps its guest from being proven. */
TEST(nor_do_the_bytes_that_waited_for_it_count_towards_a_contexts_fence)
{
    begin_scene();
    take_kind(KIB, own, VRK_MEMORY_PINNED);
    const vrk_stream_state *whole =
        first_context(vrk_allocator_find_cache(vrk_process_allocator(), 0, VRK_MEMORY_PINNED));
    subject = take_kind(WHOLE, stream_on_device(1), VRK_MEMORY_PINNED);
    assert_ok(vrk_record_stream(subject.pointer, other));
    assert_ok(vrk_free_deferred(subject.pointer));
    assert_int_equal(whole->all_unfenced_bytes, WHOLE);
    fake_cuda_finish_all();
    assert_cu(cuDevicePrimaryCtxReset(1));
    assert_ok(vrk_suspend_sync());
    take(KIB, stream_on_device(1));
    assert_int_equal(whole->all_unfenced_bytes, 0);
}

TEST(a_stream_that_is_alone_again_offers_its_memory_to_nobody)
{
    begin_scene();
    churn(WHOLE, other);
    assert_all_returns();
    fake_cuda_clear_calls();
    churn(WHOLE, own);
    take(2 * WHOLE, own);
    assert_int_equal(fake_cuda_calls("cuEventRecord"), 0);
}

static void prune_with_no_poll(void)
{
    vrk_cache_lock(device_cache());
    vrk_streams_prune(device_cache());
    vrk_cache_unlock(device_cache());
}

TEST(a_context_is_not_forgotten_with_the_event_of_a_fence_that_was_never_polled)
{
    void *pointer;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.flags = VRK_ALLOC_NO_WAIT;
    begin_scene();
    CUstream remote = stream_on_device(1);
    buffer passing = take(KIB, own);
    subject = take(700 * MIB, own);
    assert_ok(vrk_record_stream(passing.pointer, remote));
    assert_ok(vrk_record_stream(subject.pointer, remote));
    assert_ok(vrk_free_deferred(subject.pointer));
    assert_status(vrk_malloc_ex(&pointer, 700 * MIB, own, &options), VRK_ERROR_OUT_OF_MEMORY);
    assert_int_equal(fake_cuda_calls("cuCtxRecordEvent"), 1);
    assert_ok(vrk_free_sync(passing.pointer));
    prune_with_no_poll();
    assert_all_returns();
}

/* ---- What goes with a graph ---- */

TEST(a_capture_that_only_a_declared_use_showed_is_forgotten)
{
    begin_scene();
    subject = take(KIB, own);
    record_in_a_capture(subject, other);
    free_subject();
    assert_all_returns();
    assert_int_equal(count_records(), 0);
}

TEST(so_is_one_that_no_call_has_asked_about_since_it_ended)
{
    begin_scene();
    begin_capture(own);
    run_out(2 * GIB, own);
    destroy_graph(end_capture(own));
    assert_all_returns();
    assert_int_equal(count_records(), 0);
}

/* Leaves `subject` in a pool, whose only graph has gone. */
static void outlive_a_graph(void)
{
    use_new_pool();
    begin_capture(own);
    subject = take(KIB, own);
    destroy_graph(end_capture(own));
}

TEST(a_pool_that_is_never_captured_again_lets_go_of_its_last_graph)
{
    begin_scene();
    outlive_a_graph();
    assert_ok(vrk_empty_cache());
    assert_null(vrk_find_live(device_cache(), subject.pointer)->heap->owner->graph_holds);
}

TEST(the_record_of_a_hold_is_used_again)
{
    begin_scene();
    outlive_a_graph();
    size_t capacity = device_cache()->use_records.capacity;
    for (size_t i = 0; i < capacity; i++) {
        open_capture(own);
        destroy_graph(end_capture(own));
    }
    assert_int_equal(device_cache()->use_records.capacity, capacity);
}

static size_t graphs_gone;

static void count_graphs_gone(const vrk_cache_event *event, void *unused)
{
    (void)unused;
    graphs_gone += event->kind == VRK_EVENT_GRAPHS_GONE;
}

TEST(an_observer_hears_of_a_graphs_end_though_a_pruning_came_first)
{
    begin_scene();
    take(KIB, own);
    vrk_allocator_observe(vrk_process_allocator(), (vrk_observer){.notify = count_graphs_gone});
    outlive_a_graph();
    prune_with_no_poll();
    grow();
    assert_int_equal(graphs_gone, 1);
}

/* ---- Host memory ---- */

TEST(a_registration_keeps_no_host_memory_after_its_release)
{
    begin_scene();
    assert_ok(vrk_register_stream(own));
    long before = host_allocations();
    assert_ok(vrk_register_stream(other));
    assert_ok(vrk_register_stream(other));
    assert_int_equal(host_allocations(), before + 1);
    assert_ok(vrk_release_stream(other));
    assert_int_equal(host_allocations(), before);
}

TEST(nor_do_many_after_the_end_of_their_allocator)
{
    vrk_driver *driver;
    vrk_allocator *allocator;
    vrk_caller caller = {0};
    begin_scene();
    take(KIB, own);
    long before = host_allocations();
    assert_ok(vrk_cuda_open(NULL, &driver));
    assert_ok(vrk_allocator_create(driver, &device_cache()->settings, NULL, &allocator));
    for (int i = 0; i < 20; i++) {
        assert_ok(vrk_add_registration(allocator, &caller, new_stream()));
    }
    vrk_allocator_destroy(allocator);
    assert_int_equal(host_allocations(), before);
}

TEST(a_stale_stream_and_its_twin_forget_each_other)
{
    begin_scene();
    make_twins(other);
    vrk_cache *cache = device_cache();
    vrk_cache_lock(cache);
    vrk_context *context = vrk_find_live(cache, subject.pointer)->heap->owner->stream->context;
    vrk_stream_state *capturing =
        vrk_stream_by_handle(cache, VRK_CAPTURING_STATE, context, other, 0);
    vrk_stream_state *plain = capturing->twin;
    assert_non_null(plain);
    vrk_stream_make_stale(plain);
    assert_null(plain->twin);
    assert_null(capturing->twin);
    vrk_cache_unlock(cache);
}

/* Or vrk_suspend_sync would wait for ever. */
TEST(a_fence_on_a_context_leaves_no_lockout_behind)
{
    begin_scene();
    for (int i = 0; i < 4; i++) {
        assert_ok(vrk_free(take_unordered(WHOLE, own).pointer));
    }
    assert_true(fake_cuda_calls("cuCtxRecordEvent") > 0);
    assert_int_equal(device_cache()->allocator->captures.lockouts, 0);
}

int run_record_rules(void)
{
    const struct CMUnitTest tests[] = {
        FIXED(every_growth_forgets_a_stream_that_holds_nothing),
        FIXED(but_one_more_stream_does_not_pay_for_another_pruning),
        FIXED(a_graph_holds_an_arena_once_however_often_it_allocates),
        FIXED(a_pool_forgets_the_graphs_that_have_gone),
        FIXED(a_stream_is_remembered_while_a_block_waits_for_its_twin),
        FIXED(but_not_while_none_does),
        FIXED(a_capturing_state_can_prove_nothing_so_it_is_not_kept_for_its_twin),
        FIXED(a_per_thread_stream_answers_for_its_captures_whatever_its_contexts_id),
        FIXED(a_lost_contexts_stream_gives_way_to_a_new_one_with_its_key),
        FIXED(a_context_is_remembered_until_its_spare_events_are_destroyed),
        FIXED(a_green_contexts_null_stream_keeps_its_state_though_each_call_looks_it_up),
        FIXED(a_green_context_has_one_state_for_its_unordered_blocks),
        FIXED(a_capture_of_its_null_stream_has_nothing_to_do_with_them),
        FIXED(a_forgotten_stream_is_no_longer_due_a_fence),
        FIXED(nor_among_the_waiters_of_its_context),
        FIXED(nor_do_the_bytes_that_waited_for_it_count_towards_a_contexts_fence),
        FIXED(a_stream_that_is_alone_again_offers_its_memory_to_nobody),
        FIXED(a_context_is_not_forgotten_with_the_event_of_a_fence_that_was_never_polled),
        FIXED(a_capture_that_only_a_declared_use_showed_is_forgotten),
        FIXED(so_is_one_that_no_call_has_asked_about_since_it_ended),
        FIXED(a_pool_that_is_never_captured_again_lets_go_of_its_last_graph),
        FIXED(the_record_of_a_hold_is_used_again),
        FIXED(an_observer_hears_of_a_graphs_end_though_a_pruning_came_first),
        FIXED(a_registration_keeps_no_host_memory_after_its_release),
        FIXED(nor_do_many_after_the_end_of_their_allocator),
        FIXED(a_stale_stream_and_its_twin_forget_each_other),
        FIXED(a_fence_on_a_context_leaves_no_lockout_behind),
    };
    return run_isolated(tests);
}
