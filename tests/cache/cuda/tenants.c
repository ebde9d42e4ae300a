/* Private pools with limits, reserves and pauses. */
#include "cache/cuda/rig.h"

#include <stdlib.h>
#include <string.h>
#include <vramkeep/debug.h>

static vrk_pool enter_pool(const char *name)
{
    vrk_pool pool;
    assert_ok(vrk_pool_open(&pool, name));
    assert_ok(vrk_pool_use(pool));
    return pool;
}

static vrk_pool_stats pool_stats(vrk_pool pool)
{
    vrk_pool_stats stats = {.struct_size = sizeof stats};
    assert_ok(vrk_pool_get_stats(pool, 0, &stats));
    return stats;
}

TEST(a_pool_at_its_limit_recycles_its_own_memory_and_no_other)
{
    start(GIB);
    CUstream a = new_stream(), b = new_stream();
    void *outside = churn(300 * MIB, a);
    vrk_pool pool = enter_pool("draft model");
    assert_ok(vrk_pool_set_limit(pool, 256 * MIB));
    churn(200 * MIB, a);
    take(220 * MIB, b);
    size_t largest;
    assert_ok(vrk_get_largest_allocation(b, &largest));
    assert_int_equal(largest, 36 * MIB);
    vrk_oom_info info = run_out(100 * MIB, b);
    assert_int_equal(info.cause, VRK_OOM_LIMIT);
    assert_int_equal(info.limit_bytes, 256 * MIB);
    assert_contains(vrk_last_error(), "pool \"draft model\", which has 220.00 MiB allocated");
    assert_in_range(pool_stats(pool).peak_reserved_bytes, 220 * MIB, 256 * MIB);
    assert_ok(vrk_pool_set_limit(pool, VRK_NO_LIMIT));
    take(100 * MIB, b);
    assert_ok(vrk_pool_use(VRK_POOL_DEFAULT));
    assert_ptr_equal(take(300 * MIB, a).pointer, outside);
    run_out(600 * MIB, a);
    assert_contains(vrk_last_error(), "draft model");
    assert_status(vrk_pool_set_limit(VRK_POOL_DEFAULT, GIB), VRK_ERROR_INVALID_ARGUMENT);
}

TEST(a_pools_figures_keep_its_graphs_bytes_apart)
{
    start(GIB);
    CUstream stream = new_stream();
    vrk_pool pool = enter_pool("decode");
    buffer input = take(20 * MIB, stream);
    begin_capture(stream);
    take(40 * MIB, stream);
    churn(100 * MIB, stream);
    assert_ok(vrk_free(input.pointer));
    CUgraphExec graph = end_capture(stream);
    vrk_pool_stats stats = pool_stats(pool);
    assert_string_equal(stats.name, "decode");
    assert_int_equal(stats.allocated_bytes, 40 * MIB);
    assert_int_equal(stats.peak_allocated_bytes, 160 * MIB);
    assert_int_equal(stats.reserved_bytes, 160 * MIB);
    assert_int_equal(stats.graph_bytes, 120 * MIB);
    char *text;
    assert_ok(vrk_format_stats(&text, 0, VRK_FORMAT_TABLE));
    assert_contains(text, "pool \"decode\"");
    free(text);
    destroy_graph(graph);
    assert_int_equal(pool_stats(pool).graph_bytes, 0);
}

TEST(a_reserve_serves_requests_of_any_size)
{
    start(GIB);
    CUstream stream = new_stream();
    assert_ok(vrk_reserve(256 * MIB, stream));
    assert_int_equal(vrk_memory_allocated(0), 0);
    assert_ok(vrk_register_stream(stream));
    take(256 * MIB, new_stream());
    int64_t growths = stats_of(0).num_device_alloc;
    uint64_t seed = 1;
    for (size_t left = 256 * MIB, size; left > 0; left -= size) {
        size = vrk_min(vrk_round_up(random_size(&seed, 24), 512), left);
        take(size, stream);
    }
    assert_int_equal(stats_of(0).num_device_alloc, growths);
}

TEST(a_reserve_is_the_last_thing_to_go)
{
    start(GIB);
    CUstream stream = new_stream(), other = new_stream();
    assert_ok(vrk_reserve(400 * MIB, stream));
    churn(400 * MIB, other);
    churn(500 * MIB, NULL);
    int64_t growths = stats_of(0).num_device_alloc;
    churn(400 * MIB, stream);
    assert_int_equal(stats_of(0).num_device_alloc, growths);
    take(GIB, other);
    assert_status(vrk_reserve(MIB, stream), VRK_ERROR_OUT_OF_MEMORY);
}

typedef struct model {
    vrk_pool pool;
    buffer weights, bias, input;
    CUgraphExec graph;
} model;

static void *last_word(buffer block)
{
    return (char *)block.pointer + block.size - sizeof(uint32_t);
}

static model load(const char *name, size_t size, uint32_t mark, CUstream stream)
{
    model m = {.pool = enter_pool(name)};
    void *hole = take(40 * MIB, stream).pointer;
    m.weights = take(size, stream);
    m.bias = take(1000, stream);
    m.input = take(3 * MIB, stream);
    assert_ok(vrk_free(hole));
    write_word(m.weights.pointer, mark);
    write_word(last_word(m.weights), mark + 1);
    write_word(last_word(m.bias), mark + 2);
    write_word(m.input.pointer, mark + 3);
    begin_capture(stream);
    churn(100 * MIB, stream);
    touch(m.weights, stream);
    touch(m.input, stream);
    assert_ok(vrk_free(m.input.pointer));
    m.graph = end_capture(stream);
    assert_cu(cuGraphLaunch(m.graph, stream));
    assert_ok(vrk_pool_use(VRK_POOL_DEFAULT));
    return m;
}

static void check(const model *m, uint32_t mark, CUstream stream)
{
    assert_int_equal(read_word(m->weights.pointer), mark);
    assert_int_equal(read_word(last_word(m->weights)), mark + 1);
    assert_int_equal(read_word(last_word(m->bias)), mark + 2);
    assert_int_equal(read_word(m->input.pointer), mark + 3);
    assert_cu(cuGraphLaunch(m->graph, stream));
    assert_consistent();
}

static void unload(const model *m)
{
    assert_ok(vrk_free(m->weights.pointer));
    assert_ok(vrk_free(m->bias.pointer));
    destroy_graph(m->graph);
    assert_ok(vrk_pool_release(m->pool));
}

TEST(two_models_take_turns_on_a_device_that_fits_one)
{
    start(480 * MIB);
    CUstream stream = new_stream();
    model first = load("first", 260 * MIB, 10, stream);
    assert_ok(vrk_pool_pause(first.pool, 0));
    assert_ok(vrk_pool_pause(first.pool, 0));
    assert_int_equal(fake_cuda_count_live().device_bytes, 0);
    assert_int_equal(vrk_memory_reserved(0) + vrk_memory_allocated(0), 0);
    assert_in_range(pool_stats(first.pool).host_bytes, 263 * MIB, 263 * MIB + 4 * KIB);
    model second = load("second", 20 * MIB, 20, stream);

    assert_status(vrk_pool_resume(first.pool), VRK_ERROR_OUT_OF_MEMORY);
    assert_contains(vrk_last_error(), "pool \"first\" needs");
    assert_true(pool_stats(first.pool).is_paused);
    assert_ok(vrk_pool_pause(second.pool, 0));
    churn(400 * MIB, stream);
    assert_ok(vrk_pool_resume(first.pool));
    check(&first, 10, stream);
    assert_int_equal(pool_stats(first.pool).host_bytes, 0);
    assert_ok(vrk_pool_pause(first.pool, VRK_PAUSE_DISCARD));
    assert_int_equal(pool_stats(first.pool).host_bytes, 0);
    assert_ok(vrk_pool_resume(second.pool));
    assert_ok(vrk_pool_resume(second.pool));
    check(&second, 20, stream);
    unload(&first);
    unload(&second);
    assert_all_returns();
    size_t faults = 0;
    vrk_check_memory(&faults);
    assert_int_equal(faults, 0);
}

TEST(a_resume_that_fails_at_any_page_can_be_tried_again)
{
    start(GIB);
    CUstream stream = new_stream();
    model m = load("model", 20 * MIB, 10, stream);
    assert_ok(vrk_pool_pause(m.pool, 0));
    size_t nth = 1;
    for (; fake_cuda_fail("cuMemCreate", nth, true, CUDA_ERROR_OUT_OF_MEMORY),
           vrk_pool_resume(m.pool) != VRK_OK;
         nth++) {
        fake_cuda_clear_faults();
        assert_int_equal(fake_cuda_count_live().device_bytes, 0);
        assert_consistent();
    }
    assert_true(nth > 8);
    check(&m, 10, stream);
}

TEST(a_paused_pool_takes_frees_and_refuses_allocations)
{
    start(GIB);
    CUstream stream = new_stream();
    vrk_pool pool = enter_pool("model");
    buffer kept = take(MIB, stream), freed = take(60 * MIB, stream);
    churn(KIB, stream);
    write_word(kept.pointer, 7);
    share(freed, stream, new_stream());
    assert_ok(vrk_pool_pause(pool, 0));
    void *refused;
    assert_status(vrk_malloc(&refused, KIB, stream), VRK_ERROR_PAUSED);
    assert_contains(vrk_last_error(), "pool \"model\" is paused");
    assert_status(vrk_resize(kept.pointer, KIB), VRK_ERROR_PAUSED);
    assert_ok(vrk_free(freed.pointer));
    assert_consistent();
    assert_ok(vrk_pool_resume(pool));
    assert_int_equal(vrk_memory_reserved(0), 2 * MIB);
    assert_int_equal(read_word(kept.pointer), 7);
}

TEST(results_that_graphs_leave_for_each_other_are_kept)
{
    start(GIB);
    CUstream stream = new_stream();
    vrk_pool pool = enter_pool("stages");
    begin_capture(stream);
    buffer result = take(8 * MIB, stream);
    end_capture(stream);
    begin_capture(stream);
    churn(KIB, stream);
    assert_ok(vrk_free(result.pointer));
    end_capture(stream);
    write_word(result.pointer, 7);
    assert_ok(vrk_pool_pause(pool, 0));
    assert_ok(vrk_pool_resume(pool));
    assert_int_equal(read_word(result.pointer), 7);
}

static void assert_cannot_pause(vrk_pool pool, vrk_status status, const char *advice)
{
    size_t reserved = pool_stats(pool).reserved_bytes;
    assert_status(vrk_pool_pause(pool, 0), status);
    assert_contains(vrk_last_error(), advice);
    vrk_pool_stats stats = pool_stats(pool);
    assert_false(stats.is_paused);
    assert_int_equal(stats.host_bytes, 0);
    assert_int_equal(stats.reserved_bytes, reserved);
}

TEST(a_pool_that_cannot_pause_says_why)
{
    fake_cuda_config config = machine(GIB);
    config.host_capacity = 300 * MIB;
    start_on(config, 0);
    CUstream stream = new_stream();
    vrk_pool pool = enter_pool(NULL);
    void *fixed = take(32 * MIB, stream).pointer;
    assert_cannot_pause(pool, VRK_ERROR_NOT_SUPPORTED, "expandable_segments:True");
    assert_ok(vrk_free(fixed));
    assert_ok(vrk_empty_cache());
    configure("expandable_segments:True,paused_memory_limit_mb:100");
    take(400 * MIB, stream);
    assert_cannot_pause(pool, VRK_ERROR_OUT_OF_HOST_MEMORY, "paused_memory_limit_mb");
    configure("paused_memory_limit_mb:unlimited");
    assert_cannot_pause(pool, VRK_ERROR_OUT_OF_HOST_MEMORY, "will not pin");
    assert_int_equal(fake_cuda_count_live().host_allocations, 0);
    assert_ok(vrk_suspend_sync());
    assert_cannot_pause(pool, VRK_ERROR_CAPTURE, "capture");
    assert_ok(vrk_resume_sync());
    assert_ok(vrk_pool_pause(pool, VRK_PAUSE_DISCARD));
    assert_ok(vrk_release_device(0));
    assert_ok(vrk_pool_resume(pool));
    assert_all_returns();
}

TEST(a_resumed_pool_is_open_to_peers_old_and_new)
{
    start_on(machine(GIB), 1);
    CUstream remote = new_stream();
    use_device(0);
    vrk_pool pool = enter_pool("model");
    buffer here = take(32 * MIB, NULL), there = take(32 * MIB, remote);
    assert_ok(vrk_pool_pause(pool, 0));
    assert_int_equal(fake_cuda_count_live().device_bytes, 0);
    assert_ok(vrk_enable_peer_access(0, 1));
    fake_cuda_set_other_processes(0, GIB);
    assert_status(vrk_pool_resume(pool), VRK_ERROR_OUT_OF_MEMORY);
    assert_int_equal(fake_cuda_count_live().device_bytes, 0);
    fake_cuda_set_other_processes(0, 0);
    assert_ok(vrk_pool_resume(pool));
    touch(here, remote);
    touch(there, remote);
}

TEST(what_is_freed_while_paused_leaves_the_host)
{
    start(GIB);
    configure("paused_memory_limit_mb:900");
    for (int i = 0; i < 3; i++) {
        vrk_pool pool = enter_pool("model");
        void *weights = take(600 * MIB, NULL).pointer;
        if (i == 1) {
            take(20 * MIB, NULL);
        }
        assert_ok(vrk_pool_pause(pool, 0));
        assert_ok(vrk_free(weights));
        assert_ok(vrk_pool_release(pool));
    }
}

typedef struct bystander {
    void *blocks[2];
    int waits, device;
} bystander;

static void *free_and_trim(void *argument)
{
    const bystander *b = argument;
    use_device(b->device);
    fake_cuda_exempt_thread(true);
    assert_ok(vrk_free(b->blocks[b->device]));
    assert_ok(vrk_trim(b->device, 0));
    return NULL;
}

static void free_on_the_first_device(const char *function, void *argument)
{
    bystander *b = argument;
    if (!strcmp(function, "cuCtxSynchronize") && ++b->waits == 2) {
        assert_cu(cuCtxGetDevice(&b->device));
        b->device = !b->device;
        on_another_thread(free_and_trim, b);
    }
}

TEST(memory_may_go_back_in_the_middle_of_a_pause)
{
    start(GIB);
    vrk_pool pool = enter_pool("model");
    bystander b = {0};
    void *kept[2];
    for (int i = 0; i < 2; i++) {
        use_device(i);
        b.blocks[i] = take(100 * MIB, NULL).pointer;
        write_word(kept[i] = take(20 * MIB, NULL).pointer, 7);
    }
    fake_cuda_set_call_hook(free_on_the_first_device, &b);
    assert_ok(vrk_pool_pause(pool, 0));
    assert_ok(vrk_pool_resume(pool));
    assert_int_equal(vrk_memory_reserved(b.device), 20 * MIB);
    use_device(b.device);
    assert_int_equal(read_word(kept[b.device]), 7);
}

TEST(a_pool_pauses_after_a_context_has_died)
{
    start(GIB);
    vrk_pool pool = enter_pool("model");
    take(100 * MIB, NULL);
    assert_cu(cuDevicePrimaryCtxReset(0));
    use_device(0);
    assert_ok(vrk_pool_pause(pool, 0));
    assert_int_equal(pool_stats(pool).paused_bytes, 0);
}

static void take_without_waiting(size_t size, CUstream stream)
{
    void *pointer;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.flags = VRK_ALLOC_NO_WAIT;
    assert_ok(vrk_malloc_ex(&pointer, size, stream, &options));
}

TEST(a_reserve_saves_a_request_that_cannot_wait)
{
    start(GIB);
    assert_ok(vrk_reserve(600 * MIB, new_stream()));
    take_without_waiting(600 * MIB, new_stream());
}

TEST(a_reserve_outlasts_a_request_that_it_could_not_save)
{
    start(GIB);
    CUstream stream = new_stream();
    take(500 * MIB, NULL);
    assert_ok(vrk_reserve(200 * MIB, stream));
    run_out(900 * MIB, NULL);
    assert_int_equal(vrk_memory_reserved(0), 700 * MIB);
}

TEST(a_request_gets_past_its_pools_limit_and_then_the_devices)
{
    start(GIB);
    void *outside = take(700 * MIB, NULL).pointer;
    assert_ok(vrk_pool_set_limit(enter_pool("model"), 500 * MIB));
    assert_ok(vrk_free_sync(take(200 * MIB, NULL).pointer));
    assert_ok(vrk_free_sync(outside));
    take_without_waiting(450 * MIB, new_stream());
}

TEST(a_resume_takes_a_reserve_only_if_it_must)
{
    start(GIB);
    vrk_pool pool = enter_pool("model");
    take(500 * MIB, NULL);
    assert_ok(vrk_pool_use(VRK_POOL_DEFAULT));
    for (size_t reserve = 100 * MIB; reserve < GIB; reserve += 500 * MIB) {
        assert_ok(vrk_pool_pause(pool, VRK_PAUSE_DISCARD));
        assert_ok(vrk_reserve(reserve, new_stream()));
        churn(900 * MIB - reserve, NULL);
        assert_ok(vrk_pool_resume(pool));
        assert_int_equal(vrk_memory_reserved(0), reserve < 500 * MIB ? 600 * MIB : 500 * MIB);
    }
}

int run_tenant_tests(void)
{
    const struct CMUnitTest tests[] = {
        BOTH_MODES(a_pool_at_its_limit_recycles_its_own_memory_and_no_other),
        BOTH_MODES(a_pools_figures_keep_its_graphs_bytes_apart),
        BOTH_MODES(a_reserve_serves_requests_of_any_size),
        CASE_WITH(a_reserve_serves_requests_of_any_size, "_unsplit", "max_split_size_mb:32"),
        BOTH_MODES(a_reserve_is_the_last_thing_to_go),
        EXPANDABLE(two_models_take_turns_on_a_device_that_fits_one),
        CASE_WITH(two_models_take_turns_on_a_device_that_fits_one, "_debug",
                  "expandable_segments:True,debug:True"),
        EXPANDABLE(a_resume_that_fails_at_any_page_can_be_tried_again),
        EXPANDABLE(a_paused_pool_takes_frees_and_refuses_allocations),
        EXPANDABLE(results_that_graphs_leave_for_each_other_are_kept),
        FIXED(a_pool_that_cannot_pause_says_why),
        EXPANDABLE(a_resumed_pool_is_open_to_peers_old_and_new),
        EXPANDABLE(what_is_freed_while_paused_leaves_the_host),
        EXPANDABLE(memory_may_go_back_in_the_middle_of_a_pause),
        EXPANDABLE(a_pool_pauses_after_a_context_has_died),
        BOTH_MODES(a_reserve_saves_a_request_that_cannot_wait),
        BOTH_MODES(a_reserve_outlasts_a_request_that_it_could_not_save),
        BOTH_MODES(a_request_gets_past_its_pools_limit_and_then_the_devices),
        EXPANDABLE(a_resume_takes_a_reserve_only_if_it_must),
    };
    return run_isolated(tests);
}
