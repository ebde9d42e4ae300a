/* When debug mode may look at a freed block, and how many it keeps. */
#include "cache/order/quarantine.h"
#include "api/process.h"
#include "cache/cuda/rules/scene.h"

#include <vramkeep/debug.h>
#include <vramkeep/serving.h>

static warning_log warnings;

static void begin_debugging(void)
{
    gather_warnings(&warnings);
    configure("debug:True,quarantine_mb:8");
    begin_scene();
}

static void write_byte(size_t offset, CUstream stream)
{
    assert_cu(cuMemsetD8Async((CUdeviceptr)subject.pointer + offset, 0, 1, stream));
}

static void push_all_out(void)
{
    churn(WHOLE, third);
}

TEST(the_quarantine_keeps_its_newest_block_however_large)
{
    begin_debugging();
    churn(WHOLE, own);
    assert_int_equal(pending_blocks(), 1);
    assert_all_returns();
}

TEST(and_all_that_fit_exactly)
{
    begin_debugging();
    size_t guards = info_of(take(4 * MIB, own).pointer).allocated_bytes - 4 * MIB;
    for (int i = 0; i < 3; i++) {
        churn(4 * MIB - guards, own);
    }
    assert_int_equal(pending_blocks(), 2);
}

TEST(but_no_more_than_1024)
{
    begin_debugging();
    for (int i = 0; i < 1030; i++) {
        churn(1, own);
    }
    assert_int_equal(pending_blocks(), 1024);
}

TEST(nothing_is_looked_at_without_context_sync)
{
    size_t faults;
    begin_debugging();
    configure("context_sync:False");
    churn(WHOLE, own);
    push_all_out();
    assert_status(vrk_check_memory(&faults), VRK_ERROR_NOT_SUPPORTED);
    assert_int_equal(context_proofs(), 0);
}

TEST(nor_after_vrk_suspend_sync)
{
    size_t faults;
    begin_debugging();
    subject = take(KIB, own);
    take(KIB, own);
    write_byte(KIB, own);
    fake_cuda_finish_all();
    assert_ok(vrk_suspend_sync());
    assert_status(vrk_check_memory(&faults), VRK_ERROR_CAPTURE);
    assert_ok(vrk_free(subject.pointer));
    assert_int_equal(warnings.count, 0);
}

TEST(a_check_stops_at_a_synchronisation_that_fails)
{
    size_t faults;
    begin_debugging();
    take(KIB, own);
    take(KIB, own);
    fake_cuda_fail("cuCtxSynchronize", 1, false, PASSING_ERROR);
    assert_status(vrk_check_memory(&faults), VRK_ERROR_DRIVER);
    fake_cuda_clear_calls();
    assert_ok(vrk_check_memory(&faults));
    assert_int_equal(context_proofs(), 1);
}

TEST(it_waits_for_no_block_that_has_neither_guards_nor_poison)
{
    size_t faults;
    begin_debugging();
    open_third();
    end_capture(third);
    assert_ok(vrk_check_memory(&faults));
    assert_int_equal(context_proofs(), 0);
}

TEST(it_passes_over_a_device_that_was_reset)
{
    size_t faults;
    begin_debugging();
    take(KIB, stream_on_device(1));
    fake_cuda_finish_all();
    assert_cu(cuDevicePrimaryCtxReset(1));
    assert_ok(vrk_check_memory(&faults));
}

TEST(a_block_is_looked_at_once_its_graph_has_gone)
{
    begin_debugging();
    buffer large = take(WHOLE, third); /* taken now, as a miss would end the graph's use */
    subject = take(KIB, own);
    begin_capture(other);
    assert_ok(vrk_record_stream(subject.pointer, other));
    CUgraphExec graph = end_capture(other);
    write_byte(KIB, own);
    assert_ok(vrk_free(subject.pointer));
    destroy_graph(graph);
    assert_int_equal(warnings.count, 0);
    assert_ok(vrk_free(large.pointer));
    assert_contains(warnings.text, "overrun");
}

TEST(a_live_graphs_own_block_is_not_poisoned)
{
    begin_debugging();
    begin_capture(own);
    subject = take(KIB, own);
    end_capture(own);
    write_word(subject.pointer, 7);
    assert_ok(vrk_free(subject.pointer));
    assert_int_equal(read_word(subject.pointer), 7);
}

TEST(an_overrun_by_a_peer_is_waited_for)
{
    begin_debugging();
    assert_ok(vrk_enable_peer_access(0, 1));
    CUstream remote = stream_on_device(1);
    subject = take(KIB, own);
    share(subject, own, remote);
    write_byte(KIB, remote);
    assert_ok(vrk_free(subject.pointer));
    assert_contains(warnings.text, "overrun");
}

TEST(a_paused_block_is_not_looked_at)
{
    begin_debugging();
    vrk_pool pool = use_new_pool();
    subject = take(KIB, own);
    assert_ok(vrk_pool_pause(pool, 0));
    assert_ok(vrk_free(subject.pointer));
    assert_ok(vrk_pool_resume(pool));
    assert_int_equal(warnings.count, 0);
}

TEST(a_block_whose_work_could_not_be_waited_for_is_not_looked_at)
{
    begin_debugging();
    subject = take(KIB, own);
    fake_cuda_fail("cuCtxSynchronize", 1, true, PASSING_ERROR);
    write_byte(KIB, own);
    assert_ok(vrk_free(subject.pointer));
    assert_int_equal(warnings.count, 0);
    assert_false(fake_cuda_stream_is_idle(own));
}

TEST(nor_is_one_whose_pool_was_paused_after_its_free)
{
    begin_debugging();
    vrk_pool pool = use_new_pool();
    take(KIB, own);
    churn(KIB, own);
    assert_ok(vrk_pool_use(VRK_POOL_DEFAULT));
    assert_ok(vrk_pool_pause(pool, 0));
    push_all_out();
    assert_ok(vrk_pool_resume(pool));
    assert_int_equal(warnings.count, 0);
}

TEST(nor_one_in_a_pool_that_a_graph_has_come_to_hold)
{
    begin_debugging();
    use_new_pool();
    begin_capture(own);
    subject = take(KIB, own);
    destroy_graph(end_capture(own));
    begin_capture(own);
    take(KIB, own);
    touch(subject, own);
    CUgraphExec graph = end_capture(own);
    assert_ok(vrk_free(subject.pointer));
    assert_cu(cuGraphLaunch(graph, own));
    write_byte(0, own);
    push_all_out();
    assert_int_equal(warnings.count, 0);
}

/* ---- What another thread may do between the steps of a free ---- */

static void free_into_quarantine(void)
{
    assert_ok(vrk_deallocate(vrk_process_allocator(), &vrk_this_thread, subject.pointer,
                             (vrk_free_request){.quarantines = true}));
}

static vrk_status note_look(const vrk_block_view *view, void *has_looked)
{
    (void)view;
    *(bool *)has_looked = true;
    return VRK_OK;
}

static bool is_looked_at(void)
{
    bool has_looked = false;
    vrk_quarantine_examine(device_cache(), (uintptr_t)subject.pointer,
                           (vrk_examiner){note_look, &has_looked});
    return has_looked;
}

TEST(a_kept_block_is_passed_over_while_its_pool_is_paused)
{
    begin_scene();
    vrk_pool pool = use_new_pool();
    subject = take(KIB, own);
    free_into_quarantine();
    assert_ok(vrk_pools_pause(vrk_process_allocator(), &vrk_this_thread, pool, true));
    assert_false(is_looked_at());
    assert_ok(vrk_pools_resume(vrk_process_allocator(), &vrk_this_thread, pool));
    assert_true(is_looked_at());
}

TEST(or_while_a_graph_holds_its_arena)
{
    begin_scene();
    begin_capture(own);
    subject = take(KIB, own);
    free_into_quarantine();
    CUgraphExec graph = end_capture(own);
    assert_false(is_looked_at());
    destroy_graph(graph);
    assert_true(is_looked_at());
}

TEST(a_block_that_has_gone_with_its_device_takes_no_note)
{
    begin_scene();
    subject = take(KIB, own);
    free_into_quarantine();
    assert_ok(vrk_release_device(0));
    vrk_add_to_note(device_cache(), (uintptr_t)subject.pointer, VRK_BLOCK_POISONED);
    assert_false(is_looked_at());
}

TEST(a_check_keeps_no_host_memory)
{
    size_t faults;
    begin_debugging();
    take(KIB, own);
    assert_ok(vrk_check_memory(&faults));
    long before = host_allocations();
    assert_ok(vrk_check_memory(&faults));
    assert_int_equal(host_allocations(), before);
}

int run_quarantine_rules(void)
{
    const struct CMUnitTest tests[] = {
        FIXED(the_quarantine_keeps_its_newest_block_however_large),
        FIXED(and_all_that_fit_exactly),
        FIXED(but_no_more_than_1024),
        FIXED(nothing_is_looked_at_without_context_sync),
        FIXED(nor_after_vrk_suspend_sync),
        FIXED(a_check_stops_at_a_synchronisation_that_fails),
        FIXED(it_waits_for_no_block_that_has_neither_guards_nor_poison),
        FIXED(it_passes_over_a_device_that_was_reset),
        FIXED(a_block_is_looked_at_once_its_graph_has_gone),
        FIXED(a_live_graphs_own_block_is_not_poisoned),
        FIXED(an_overrun_by_a_peer_is_waited_for),
        EXPANDABLE(a_paused_block_is_not_looked_at),
        FIXED(a_block_whose_work_could_not_be_waited_for_is_not_looked_at),
        EXPANDABLE(nor_is_one_whose_pool_was_paused_after_its_free),
        FIXED(nor_one_in_a_pool_that_a_graph_has_come_to_hold),
        EXPANDABLE(a_kept_block_is_passed_over_while_its_pool_is_paused),
        FIXED(or_while_a_graph_holds_its_arena),
        FIXED(a_block_that_has_gone_with_its_device_takes_no_note),
        FIXED(a_check_keeps_no_host_memory),
    };
    return run_isolated(tests);
}
