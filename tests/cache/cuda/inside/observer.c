/* What the observer is told. */
#include "cache/cuda/inside/inside.h"

static vrk_cache_event last;
static size_t graphs_gone;

static void remember(const vrk_cache_event *event, void *unused)
{
    (void)unused;
    last = *event;
    graphs_gone += event->kind == VRK_EVENT_GRAPHS_GONE;
}

static void begin_observing(void)
{
    begin_scene();
    take(KIB, own);
    vrk_allocator_observe(vrk_process_allocator(), (vrk_observer){.notify = remember});
}

TEST(host_visible_memory_is_no_devices)
{
    begin_observing();
    for (int kind = 0; kind < 3; kind++) {
        subject = take_kind(KIB, own, (vrk_memory_kind)kind);
        assert_int_equal(last.address, (uintptr_t)subject.pointer);
        assert_int_equal(last.device, kind == VRK_MEMORY_DEVICE ? 0 : VRK_NO_DEVICE);
    }
}

TEST(the_end_of_an_arenas_graphs_is_told_once)
{
    begin_observing();
    open_capture(other);
    CUgraphExec graph = end_capture(other);
    take(WHOLE, own);
    assert_int_equal(graphs_gone, 0);
    destroy_graph(graph);
    take(WHOLE, own);
    take(WHOLE, own);
    assert_int_equal(graphs_gone, 1);
}

TEST(even_if_the_cache_does_not_grow_in_between)
{
    begin_observing();
    void *idle[] = {take(WHOLE, third).pointer, take(WHOLE, third).pointer};
    open_capture(other);
    destroy_graph(end_capture(other));
    for (size_t i = 0; i < VRK_COUNT(idle); i++) {
        assert_ok(vrk_free_sync(idle[i]));
    }
    size_t reserved = vrk_memory_reserved(0);
    take(WHOLE, own);
    take(WHOLE, own);
    assert_int_equal(vrk_memory_reserved(0), reserved);
    assert_int_equal(graphs_gone, 1);
}

int run_observer_tests(void)
{
    const struct CMUnitTest tests[] = {
        FIXED(host_visible_memory_is_no_devices),
        FIXED(the_end_of_an_arenas_graphs_is_told_once),
        FIXED(even_if_the_cache_does_not_grow_in_between),
    };
    return run_isolated(tests);
}
