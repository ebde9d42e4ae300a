/* Which records of streams and graphs a cache keeps, and for how long. */
#include "cache/cuda/rules/scene.h"
#include "cache/internal.h"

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

int run_record_rules(void)
{
    const struct CMUnitTest tests[] = {
        FIXED(every_growth_forgets_a_stream_that_holds_nothing),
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
    };
    return run_isolated(tests);
}
