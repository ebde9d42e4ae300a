/* How much memory counts as kept by graphs. */
#include "cache/cuda/rules/scene.h"

#include <vramkeep/serving.h>
#include <vramkeep/watch.h>

static size_t room(void)
{
    vrk_device_memory memory = {.struct_size = sizeof memory};
    assert_ok(vrk_get_device_memory(0, &memory));
    return memory.room_bytes;
}

TEST(a_block_that_a_graph_and_others_keep_is_taken_from_the_room_once)
{
    begin_scene();
    take_shared();
    begin_capture(third);
    buffer scratch = take(WHOLE, third);
    assert_ok(vrk_free(subject.pointer));
    CUgraphExec graph = end_capture(third);
    open_third();
    assert_ok(vrk_free(scratch.pointer));
    end_capture(third);
    assert_int_equal(room(), GIB - 2 * WHOLE - 2 * MIB);
    destroy_graph(graph);
}

TEST(so_is_a_graphs_own_block_that_a_later_graph_keeps)
{
    begin_scene();
    churn(2 * WHOLE, own);
    begin_capture(third);
    subject = take(WHOLE, third);
    end_capture(third);
    begin_capture(other);
    take(WHOLE, other);
    free_subject();
    end_capture(other);
    assert_int_equal(room(), GIB - 2 * WHOLE);
}

/* The cached block is room that a miscount would take away. */
static void check_pause_leaves_all_room(vrk_pool pool)
{
    assert_ok(vrk_pool_use(VRK_POOL_DEFAULT));
    assert_ok(vrk_pool_pause(pool, VRK_PAUSE_DISCARD));
    churn(2 * WHOLE, own);
    assert_int_equal(room(), GIB);
}

TEST(a_paused_graphs_scratch_takes_no_room)
{
    begin_scene();
    vrk_pool pool = use_new_pool();
    begin_capture(third);
    churn(WHOLE, third);
    end_capture(third);
    check_pause_leaves_all_room(pool);
}

TEST(nor_does_a_paused_block_that_a_graph_keeps)
{
    begin_scene();
    vrk_pool pool = use_new_pool();
    take_idle();
    begin_capture(third);
    assert_ok(vrk_record_stream(subject.pointer, third));
    end_capture(third);
    free_subject();
    check_pause_leaves_all_room(pool);
}

int run_held_byte_rules(void)
{
    const struct CMUnitTest tests[] = {
        FIXED(a_block_that_a_graph_and_others_keep_is_taken_from_the_room_once),
        FIXED(so_is_a_graphs_own_block_that_a_later_graph_keeps),
        EXPANDABLE(a_paused_graphs_scratch_takes_no_room),
        EXPANDABLE(nor_does_a_paused_block_that_a_graph_keeps),
    };
    return run_isolated(tests);
}
