/* The runtime's meaning is kept. The calls below reach the adapter through --wrap, and the fake
 * driver aborts on any race or broken rule. */
#include "support/check.h"

#include <cuda_runtime_api.h>
#include <fake_cuda.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#define assert_cuda(call) assert_int_equal(call, cudaSuccess)

static void start(const char *settings)
{
    fake_cuda_config machine = fake_cuda_defaults();
    machine.capacity = GIB;
    fake_cuda_reset(&machine);
    configure("%s", settings);
}

static char *cuda_malloc(size_t size)
{
    void *ptr;
    assert_cuda(cudaMalloc(&ptr, size));
    return ptr;
}

static cudaStream_t make_stream(unsigned flags)
{
    cudaStream_t stream;
    assert_cuda(cudaStreamCreateWithFlags(&stream, flags));
    return stream;
}

static fake_cuda_work touch(cudaStream_t stream, const void *ptr, uint64_t owner)
{
    return fake_cuda_touch(stream, (uintptr_t)ptr, 256, owner);
}

TEST(free_waits_for_every_stream)
{
    start("");
    char *ptr = cuda_malloc(MIB);
    fake_cuda_work work = touch(make_stream(cudaStreamNonBlocking), ptr, 1);
    assert_cuda(cudaFree(ptr));
    assert_true(fake_cuda_is_finished(work));
    assert_ptr_equal(cuda_malloc(MIB), ptr);
}

TEST(a_free_that_does_not_wait_orders_blocking_streams)
{
    start("cuda_free_waits:False");
    cudaStream_t before = make_stream(cudaStreamDefault);
    cudaStream_t after = make_stream(cudaStreamDefault);
    char *ptr = cuda_malloc(MIB);
    fake_cuda_work work = touch(before, ptr, 1);
    assert_cuda(cudaFree(ptr));
    assert_ptr_equal(cuda_malloc(MIB), ptr);
    fake_cuda_work next = touch(after, ptr, 2);
    assert_false(fake_cuda_is_finished(work));
    fake_cuda_finish_work(next);
    assert_true(fake_cuda_is_finished(work));
}

TEST(a_non_blocking_stream_brings_the_wait_back)
{
    start("cuda_free_waits:False");
    char *ptr = cuda_malloc(MIB);
    fake_cuda_work work = touch(NULL, ptr, 1);
    assert_cuda(cudaFree(ptr));
    cudaStream_t stream;
    assert_cuda(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0));
    assert_true(fake_cuda_is_finished(work));
    work = touch(stream, cuda_malloc(MIB), 2);
    assert_cuda(cudaFree(ptr));
    assert_true(fake_cuda_is_finished(work));
}

/* The model: a correct program never races, whatever streams it picks. */
static void churn(const char *settings)
{
    start(settings);
    uint64_t seed = 8;
    cudaStream_t streams[] = {NULL, cudaStreamPerThread, make_stream(0), make_stream(0)};
    void *blocks[12] = {0};
    for (uint64_t step = 1; step <= 1500; step++) {
        if (step == 1000) {
            streams[3] = make_stream(cudaStreamNonBlocking);
        }
        void **block = &blocks[random_below(&seed, VRK_COUNT(blocks))];
        assert_cuda(cudaFree(*block));
        cudaError_t error = cudaMalloc(block, 256 + random_size(&seed, 29));
        assert_int_equal(cudaGetLastError(), error);
        if (*block) {
            touch(streams[random_below(&seed, VRK_COUNT(streams))], *block, step);
        } else {
            assert_int_equal(error, cudaErrorMemoryAllocation);
        }
    }
    assert_true(stats_of(0).num_device_free > 0);
    assert_consistent();
}

TEST(no_order_of_streams_races)
{
    churn("cuda_free_waits:False");
}

TEST(nor_with_expandable_segments)
{
    churn("cuda_free_waits:False,expandable_segments:True,memory_limit_mb:300");
}

TEST(foreign_pointers_go_to_the_runtime_and_bad_ones_of_ours_do_not)
{
    start("");
    void *managed;
    assert_cuda(cudaMallocManaged(&managed, MIB, cudaMemAttachGlobal));
    char *ptr = cuda_malloc(MIB);
    assert_cuda(cudaFree(managed));
    assert_int_equal(fake_cuda_count_live().managed_allocations, 0);
    assert_int_equal(cudaFree(ptr + 512), cudaErrorInvalidValue);
    assert_cuda(cudaFreeAsync(ptr, NULL));
    assert_int_equal(cudaFree(ptr), cudaErrorInvalidValue);
    assert_cuda(cudaFree(NULL));
    assert_int_equal(fake_cuda_count_live().allocations, 1);
}

static void *peek(void *error)
{
    *(cudaError_t *)error = cudaPeekAtLastError();
    return NULL;
}

TEST(the_last_error_is_kept_as_the_runtime_keeps_it)
{
    start("");
    void *ptr;
    assert_cuda(cudaFree(cuda_malloc(600 * MIB)));
    cuda_malloc(700 * MIB);
    assert_null(cuda_malloc(0));
    assert_cuda(cudaGetLastError());

    assert_int_equal(cudaSetDevice(9), cudaErrorInvalidDevice);
    assert_int_equal(cudaMalloc(&ptr, SIZE_MAX), cudaErrorMemoryAllocation);
    cuda_malloc(MIB);
    cudaError_t elsewhere;
    pthread_t thread;
    pthread_create(&thread, NULL, peek, &elsewhere);
    pthread_join(thread, NULL);
    assert_cuda(elsewhere);
    assert_int_equal(cudaPeekAtLastError(), cudaErrorMemoryAllocation);
    assert_int_equal(cudaGetLastError(), cudaErrorMemoryAllocation);
    assert_cuda(cudaGetLastError());

    assert_int_equal(cudaMalloc(NULL, 1), cudaErrorInvalidValue);
    assert_int_equal(cudaSetDevice(9), cudaErrorInvalidDevice);
    assert_int_equal(cudaGetLastError(), cudaErrorInvalidDevice);
    assert_cuda(cudaGetLastError());
}

TEST(a_fault_surfaces_in_free)
{
    start("");
    char *ptr = cuda_malloc(MIB);
    fake_cuda_set_sticky_error(CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_int_equal(cudaFree(ptr), cudaErrorIllegalAddress);
}

TEST(rows_are_padded_and_cannot_overflow)
{
    start("");
    void *ptr;
    size_t pitch;
    assert_cuda(cudaMallocPitch(&ptr, &pitch, 1000, 7));
    assert_int_equal(pitch, 1024);
    assert_int_equal(info_of(ptr).requested_bytes, 7 * 1024);
    assert_int_equal(cudaMallocPitch(&ptr, &pitch, SIZE_MAX - 1, 1), cudaErrorMemoryAllocation);
    assert_int_equal(cudaMallocPitch(&ptr, &pitch, 4 * GIB, 4 * GIB), cudaErrorMemoryAllocation);
}

static void check_idle_cache_is_free(const char *settings)
{
    start(settings);
    size_t unused;
    size_t total;
    assert_cuda(cudaFree(cuda_malloc(600 * MIB)));
    cuda_malloc(100 * MIB);
    assert_cuda(cudaMemGetInfo(&unused, &total));
    assert_int_equal(total, GIB);
    assert_int_equal(unused, 924 * MIB);
    configure("memory_limit_mb:700");
    assert_cuda(cudaMemGetInfo(&unused, &total));
    assert_int_equal(unused, 600 * MIB);
}

TEST(the_idle_cache_counts_as_free)
{
    check_idle_cache_is_free("");
}

TEST(and_on_the_simulated_device)
{
    check_idle_cache_is_free("driver:sim,sim_capacity_mb:1024");
}

TEST(a_reset_empties_its_device_alone)
{
    start("expandable_segments:True");
    char *kept = cuda_malloc(MIB);
    assert_cuda(cudaSetDevice(1));
    cuda_malloc(100 * MIB);
    assert_cuda(cudaDeviceReset());
    assert_int_equal(vrk_memory_reserved(1), 0);
    char *fresh = cuda_malloc(MIB);
    assert_int_equal(info_of(fresh).device, 1);
    touch(NULL, fresh, 1);
    assert_cuda(cudaFree(kept));
}

TEST(peer_access_reaches_expandable_segments)
{
    start("expandable_segments:True");
    char *ptr = cuda_malloc(MIB);
    assert_cuda(cudaSetDevice(1));
    assert_cuda(cudaDeviceEnablePeerAccess(0, 0));
    assert_true(touch(NULL, ptr, 1));
}

TEST(free_waits_for_peers_too)
{
    start("");
    char *ptr = cuda_malloc(MIB);
    assert_cuda(cudaSetDevice(1));
    assert_cuda(cudaDeviceEnablePeerAccess(0, 0));
    fake_cuda_work work = touch(make_stream(cudaStreamNonBlocking), ptr, 1);
    assert_cuda(cudaSetDevice(0));
    assert_cuda(cudaFree(ptr));
    assert_true(fake_cuda_is_finished(work));
    assert_int_equal(info_of(cuda_malloc(MIB)).device, 0);
}

static void *reset(void *unused)
{
    assert_cuda(cudaDeviceReset());
    return unused;
}

TEST(malloc_works_after_a_reset_by_another_thread)
{
    start("");
    cuda_malloc(MIB);
    pthread_t thread;
    pthread_create(&thread, NULL, reset, NULL);
    pthread_join(thread, NULL);
    touch(NULL, cuda_malloc(MIB), 1);
}

static atomic_uint_fast64_t last_owner;

static void *churn_beside_others(void *device)
{
    assert_cuda(cudaSetDevice((int)(intptr_t)device));
    for (int i = 0; i < 300; i++) {
        char *ptr = cuda_malloc((size_t)512 << i % 14);
        touch(cudaStreamPerThread, ptr, ++last_owner);
        assert_cuda(cudaFree(ptr));
    }
    assert_cuda(cudaGetLastError());
    return NULL;
}

TEST(threads_free_while_another_captures)
{
    start("cuda_free_waits:False");
    cudaStream_t stream = make_stream(cudaStreamDefault);
    pthread_t threads[4];
    for (size_t i = 0; i < VRK_COUNT(threads); i++) {
        pthread_create(&threads[i], NULL, churn_beside_others, (void *)(i % 2));
    }
    while (last_owner < 300) {
        sched_yield();
    }
    for (int i = 0; i < 20; i++) {
        cudaGraph_t graph;
        assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
        usleep(200);
        assert_cuda(cudaStreamEndCapture(stream, &graph));
    }
    for (size_t i = 0; i < VRK_COUNT(threads); i++) {
        pthread_join(threads[i], NULL);
    }
    assert_cuda(cudaFree(cuda_malloc(1)));
    assert_int_equal(vrk_memory_allocated(0) + vrk_memory_allocated(1), 0);
    assert_consistent();
}

static cudaStream_t rival_stream;
static pthread_t rival;
static atomic_bool rival_captures;

static void *begin_rival_capture(void *unused)
{
    assert_cuda(cudaStreamBeginCapture(rival_stream, cudaStreamCaptureModeRelaxed));
    rival_captures = true;
    return unused;
}

cudaError_t __real_cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t __wrap_cudaEventRecord(cudaEvent_t event, cudaStream_t stream);

/* Gives another thread time to begin a capture just before the adapter's event. */
cudaError_t __wrap_cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    if (rival_stream) {
        pthread_create(&rival, NULL, begin_rival_capture, NULL);
        for (int i = 0; i < 50 && !rival_captures; i++) {
            usleep(1000);
        }
    }
    return __real_cudaEventRecord(event, stream);
}

TEST(a_free_under_way_does_not_spoil_a_new_capture)
{
    start("cuda_free_waits:False");
    cudaGraph_t graph;
    rival_stream = make_stream(cudaStreamDefault);
    assert_cuda(cudaFree(cuda_malloc(MIB)));
    pthread_join(rival, NULL);
    assert_cuda(cudaStreamEndCapture(rival_stream, &graph));
}

TEST(ipc_refuses_part_of_a_segment)
{
    start("");
    cudaIpcMemHandle_t handle;
    assert_cuda(cudaIpcGetMemHandle(&handle, cuda_malloc(1000)));
    assert_int_equal(cudaIpcGetMemHandle(&handle, cuda_malloc(1000)), cudaErrorNotSupported);
    assert_int_equal(cudaGetLastError(), cudaErrorNotSupported);
}

TEST(ipc_takes_every_shareable_block)
{
    start("cuda_malloc_shareable:True,expandable_segments:True");
    cudaIpcMemHandle_t handle;
    assert_cuda(cudaIpcGetMemHandle(&handle, cuda_malloc(1000)));
    assert_cuda(cudaIpcGetMemHandle(&handle, cuda_malloc(1000)));
}

TEST(a_free_during_a_capture_is_put_off)
{
    start("");
    cudaGraph_t graph;
    cudaStream_t stream = make_stream(cudaStreamNonBlocking);
    char *ptr = cuda_malloc(MIB);
    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    assert_cuda(cudaFree(ptr));
    assert_int_equal(cudaFree(ptr), cudaErrorInvalidValue);
    assert_ptr_not_equal(cuda_malloc(MIB), ptr);
    assert_cuda(cudaStreamEndCapture(stream, &graph));
    assert_ptr_equal(cuda_malloc(MIB), ptr);

    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    fake_cuda_invalidate_capture(stream);
    assert_int_equal(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
    assert_cuda(cudaFree(ptr));
    assert_false(vrk_owns(ptr));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(free_waits_for_every_stream),
        cmocka_unit_test(a_free_that_does_not_wait_orders_blocking_streams),
        cmocka_unit_test(a_non_blocking_stream_brings_the_wait_back),
        cmocka_unit_test(no_order_of_streams_races),
        cmocka_unit_test(nor_with_expandable_segments),
        cmocka_unit_test(foreign_pointers_go_to_the_runtime_and_bad_ones_of_ours_do_not),
        cmocka_unit_test(the_last_error_is_kept_as_the_runtime_keeps_it),
        cmocka_unit_test(a_fault_surfaces_in_free),
        cmocka_unit_test(rows_are_padded_and_cannot_overflow),
        cmocka_unit_test(the_idle_cache_counts_as_free),
        cmocka_unit_test(and_on_the_simulated_device),
        cmocka_unit_test(a_reset_empties_its_device_alone),
        cmocka_unit_test(peer_access_reaches_expandable_segments),
        cmocka_unit_test(free_waits_for_peers_too),
        cmocka_unit_test(malloc_works_after_a_reset_by_another_thread),
        cmocka_unit_test(threads_free_while_another_captures),
        cmocka_unit_test(a_free_under_way_does_not_spoil_a_new_capture),
        cmocka_unit_test(ipc_refuses_part_of_a_segment),
        cmocka_unit_test(ipc_takes_every_shareable_block),
        cmocka_unit_test(a_free_during_a_capture_is_put_off),
    };
    return run_isolated(tests);
}
