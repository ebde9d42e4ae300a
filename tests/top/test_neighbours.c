/* Sharing GPUs with other libraries and processes, on the fake CUDA driver and the fake NVML. */
#include "top/support.h"

#include <fake_cuda.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

static void start_machine(size_t capacity, const char *visible_devices)
{
    fake_cuda_config config = fake_cuda_defaults();
    config.capacity = capacity;
    config.device_count = 3;
    config.visible_devices = visible_devices;
    fake_cuda_reset(&config);
}

static void enter_device_0(void)
{
    CUcontext context;
    assert_int_equal(cuInit(0), CUDA_SUCCESS);
    assert_int_equal(cuDevicePrimaryCtxRetain(&context, 0), CUDA_SUCCESS);
    assert_int_equal(cuCtxSetCurrent(context), CUDA_SUCCESS);
}

/* Churns with at most 4 GiB live, and counts the times that 900 MiB could not be had directly. */
static int times_starved(bool may_fragment)
{
    void *blocks[64] = {0};
    size_t sizes[64] = {0};
    size_t live = 0;
    uint64_t seed = 11;
    int starved = 0;
    for (int step = 0; step < 1500; step++) {
        size_t i = random_below(&seed, VRK_COUNT(blocks));
        size_t size =
            step % 4 ? random_size(&seed, 28) : random_below(&seed, (size_t)step * MIB + 1);
        assert_ok(vrk_free(blocks[i]));
        live -= sizes[i];
        sizes[i] = live + size <= 4 * GIB ? size : 0;
        if (vrk_malloc(&blocks[i], sizes[i], 0) != VRK_OK) {
            assert_true(may_fragment);
            assert_contains(vrk_last_error(), "Set expandable_segments:True");
            sizes[i] = 0;
        }
        live += sizes[i];
        CUdeviceptr direct;
        if (cuMemAlloc(&direct, 900 * MIB) == CUDA_SUCCESS) {
            assert_int_equal(cuMemFree(direct), CUDA_SUCCESS);
        } else {
            starved++;
        }
    }
    for (size_t i = 0; i < VRK_COUNT(blocks); i++) {
        assert_ok(vrk_free(blocks[i]));
    }
    return starved;
}

TEST(headroom_keeps_the_cache_from_starving_other_libraries)
{
    start_machine(8 * GIB, NULL);
    enter_device_0();
    assert_true(times_starved(true) > 0);
    assert_ok(vrk_empty_cache());
    configure("headroom_mb:1073741824B");
    assert_int_equal(times_starved(true), 0);
    assert_true(vrk_memory_reserved(0) > 2 * GIB);
    assert_ok(vrk_trim(0, 2 * GIB));
    assert_in_range(vrk_memory_reserved(0), 1, 2 * GIB);

    configure("expandable_segments:True");
    assert_int_equal(times_starved(false), 0);
}

TEST(headroom_follows_a_neighbour_that_comes_and_goes)
{
    start_machine(8 * GIB, NULL);
    enter_device_0();
    configure("headroom_mb:1024");
    fake_cuda_set_other_processes(0, 4 * GIB);
    assert_int_equal(run_out(3500 * MIB, 0).cause, VRK_OOM_LIMIT);
    assert_contains(vrk_last_error(), "headroom_mb");
    fake_cuda_set_other_processes(0, 0);
    allocate(7 * GIB, 0);
}

TEST(picking_a_gpu_makes_no_context)
{
    int picked;
    vrk_device_memory memory = {.struct_size = sizeof memory};
    start_machine(8 * GIB, "2,0,1");
    describe_machine("gpu total=8G, used=5G; gpu total=8G, used=1G, reserved=512M; "
                     "gpu total=8G, used=3G");
    assert_ok(vrk_pick_device(&picked));
    assert_int_equal(picked, 2);
    assert_ok(vrk_get_device_memory(2, &memory));
    assert_int_equal(memory.outside_bytes, 1536 * MIB);
    assert_int_equal(memory.free_bytes, 8 * GIB - 1536 * MIB);
    assert_int_equal(fake_cuda_calls("cuDevicePrimaryCtxRetain"), 0);

    /* Where we have a context, CUDA's own word counts. */
    allocate(100 * MIB, 0);
    assert_ok(vrk_get_device_memory(0, &memory));
    assert_int_equal(memory.free_bytes, 8 * GIB - 100 * MIB);
    assert_int_equal(fake_cuda_count_live().contexts, 1);
}

TEST(picking_passes_over_a_lost_gpu_and_finds_mig_instances)
{
    int picked;
    vrk_device_memory memory = {.struct_size = sizeof memory};
    start_machine(8 * GIB, NULL);
    describe_machine("gpu handle=15; mig total=1G; gpu total=8G, used=7G");
    assert_ok(vrk_pick_device(&picked));
    assert_int_equal(picked, 2);
    assert_status(vrk_get_device_memory(0, &memory), VRK_ERROR_DRIVER);
    assert_contains(vrk_last_error(), "GPU is lost");
    describe_machine("gpu total=8G; mig total=4G, used=1G");
    assert_ok(vrk_get_device_memory(1, &memory));
    assert_int_equal(memory.free_bytes, 3 * GIB);
    assert_int_equal(fake_cuda_calls("cuDevicePrimaryCtxRetain"), 0);
}

TEST(without_nvml_cuda_is_asked)
{
    int picked;
    start_machine(8 * GIB, NULL);
    describe_machine("driver init=18");
    enter_device_0();
    fake_cuda_set_other_processes(0, 2 * GIB);
    fake_cuda_set_other_processes(2, GIB);
    assert_ok(vrk_pick_device(&picked));
    assert_int_equal(picked, 1);
}

static void take_a_name(void)
{
    prctl(PR_SET_NAME, "hog\033[2J");
}

TEST(the_message_names_who_holds_the_card)
{
    char expected[200];
    int neighbour = start_program("", take_a_name);
    start_machine(8 * GIB, NULL);
    enter_device_0();
    fake_cuda_set_other_processes(0, 7 * GIB);
    describe_machine("gpu total=8G; process pid=self, bytes=1M; process pid=5000001, bytes=1G, "
                     "graphics=1; process pid=%d, bytes=6G; gpu; process pid=5000002",
                     neighbour);
    assert_int_equal(run_out(2 * GIB, 0).cause, VRK_OOM_HELD_OUTSIDE);
    snprintf(expected, sizeof expected,
             " Other processes on the device: pid %d (hog\\x1b[2J) holds 6.00 GiB, pid 5000001 "
             "holds 1.00 GiB.",
             neighbour);
    assert_contains(vrk_last_error(), expected);

    /* These pids are not of our namespace, so the name that goes with one here would mislead. */
    describe_machine("gpu; process pid=%d", neighbour);
    run_out(2 * GIB, 0);
    assert_contains(vrk_last_error(), "outside the container");
    assert_lacks(vrk_last_error(), "hog");

    describe_machine("gpu; process pid=self");
    run_out(2 * GIB, 0);
    assert_contains(vrk_last_error(), "no other process");
    describe_machine("driver init=999");
    run_out(2 * GIB, 0);
    assert_contains(vrk_last_error(), "out of memory");
    assert_lacks(vrk_last_error(), "NVML");
}

static void allocate_on_first_visible(void)
{
    start_machine(8 * GIB, "2");
    allocate(100 * MIB, 0);
}

TEST(top_joins_by_uuid_when_the_orders_differ)
{
    int pid = start_program("", allocate_on_first_visible);
    describe_machine("gpu; gpu; gpu total=8G; process pid=%d, bytes=500M", pid);
    const json_t *top = run_vramkeep("top", "--json", "--pid", text_of(pid))->json;
    assert_int_equal(length_of(top, "processes"), 1);
    const json_t *process = item_at(top, "processes", 0);
    assert_int_equal(json_count(process, "device"), 2);
    assert_int_equal(json_count(process, "cuda_device"), 0);
    assert_int_equal(json_count(process, "used_bytes"), 500 * MIB);
    assert_int_equal(json_count(process, "allocated_bytes"), 100 * MIB);
    assert_true(json_is_false(json_object_get(process, "simulated")));

    describe_machine("gpu; mig total=1G; mig total=8G; process pid=%d, bytes=500M", pid);
    top = run_vramkeep("top", "--json", "--pid", text_of(pid), "--gpu", "0.1")->json;
    assert_int_equal(json_count(item_at(top, "processes", 0), "allocated_bytes"), 100 * MIB);

    describe_machine("driver init=9");
    top = run_vramkeep("top", "--json", "--pid", text_of(pid))->json;
    assert_string_equal(text_at(item_at(top, "gpus", 0), "label"), "cuda0");
    assert_int_equal(json_count(item_at(top, "gpus", 0), "total_bytes"), 8 * GIB);
    assert_true(is_unknown(item_at(top, "gpus", 0), "used_bytes"));
}

static void capture_in_one_pool_and_pause_another(void)
{
    CUcontext context;
    CUstream stream;
    CUgraph graph;
    vrk_pool graphs;
    vrk_pool weights;
    assert_int_equal(cuInit(0) | cuDevicePrimaryCtxRetain(&context, 0), CUDA_SUCCESS);
    assert_int_equal(cuCtxSetCurrent(context) | cuStreamCreate(&stream, 0), CUDA_SUCCESS);
    assert_ok(vrk_pool_open(&weights, "weights"));
    assert_ok(vrk_pool_open(&graphs, "graphs"));
    assert_ok(vrk_pool_use(weights));
    allocate(20 * MIB, stream);
    assert_ok(vrk_pool_pause(weights, VRK_PAUSE_DISCARD));
    assert_ok(vrk_pool_use(graphs));
    assert_int_equal(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_SUCCESS);
    assert_ok(vrk_free(allocate(40 * MIB, stream)));
    assert_int_equal(cuStreamEndCapture(stream, &graph), CUDA_SUCCESS);
}

TEST(top_shows_what_pools_have_paused_and_what_graphs_hold)
{
    int pid = start_program("expandable_segments:True", capture_in_one_pool_and_pause_another);
    const char *text = run_vramkeep("top", "--pid", text_of(pid))->out;
    assert_contains(text, "pool graphs: 40.0M reserved, 40.0M held by graphs\n");
    assert_contains(text, "pool weights: 20.0M paused\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(headroom_keeps_the_cache_from_starving_other_libraries),
        cmocka_unit_test(headroom_follows_a_neighbour_that_comes_and_goes),
        cmocka_unit_test(picking_a_gpu_makes_no_context),
        cmocka_unit_test(picking_passes_over_a_lost_gpu_and_finds_mig_instances),
        cmocka_unit_test(without_nvml_cuda_is_asked),
        cmocka_unit_test(the_message_names_who_holds_the_card),
        cmocka_unit_test(top_joins_by_uuid_when_the_orders_differ),
        cmocka_unit_test(top_shows_what_pools_have_paused_and_what_graphs_hold),
    };
    return run_isolated(tests);
}
