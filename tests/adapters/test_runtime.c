/* The runtime's meaning is kept. The calls below reach the adapter through --wrap, and the fake
 * driver aborts on any race or broken rule. */
#include "support/check.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <fake_cuda.h>
#include <fake_cudart.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>
#include <vramkeep/debug.h>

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

/* Leaves 768 of the device's 1,024 MiB idle in the cache. */
static void fill_cache(void)
{
    assert_cuda(cudaFree(cuda_malloc(768 * MIB)));
    assert_true(vrk_memory_reserved(0) >= 768 * MIB);
}

static void check_runtime_calls_get_the_cache(const char *settings)
{
    start(settings);
    void *ptr;
    fill_cache();
    assert_cuda(cudaMallocAsync(&ptr, 300 * MIB, NULL));
    assert_cuda(cudaFree(ptr));

    struct cudaPitchedPtr volume;
    fill_cache();
    assert_cuda(cudaMalloc3D(&volume, (struct cudaExtent){MIB, 100, 3}));
    assert_int_equal(volume.ysize, 100);
    assert_int_equal(fake_cuda_count_live().device_bytes, 300 * MIB);
    assert_cuda(cudaFree(volume.ptr));

    cudaArray_t array;
    fill_cache();
    assert_cuda(cudaMallocArray(&array, &(struct cudaChannelFormatDesc){.x = 8}, MIB, 300, 0));
    assert_cuda(cudaGetLastError());
}

TEST(the_runtimes_other_allocations_get_the_cache_back)
{
    check_runtime_calls_get_the_cache("");
}

TEST(and_its_pages)
{
    check_runtime_calls_get_the_cache("expandable_segments:True,cuda_free_waits:False");
}

TEST(so_do_the_drivers_allocations)
{
    start("");
    size_t unused;
    size_t total;
    CUdeviceptr address;
    fill_cache();
    assert_cuda(cuMemGetInfo(&unused, &total));
    assert_int_equal(unused, GIB);
    assert_cuda(cuMemAlloc(&address, 300 * MIB));
    assert_cuda(cuMemFree(address));

    CUmemGenericAllocationHandle page;
    CUmemAllocationProp on_device_0 = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    fill_cache();
    assert_cuda(cudaSetDevice(1));
    assert_cuda(cuMemCreate(&page, 300 * MIB, &on_device_0, 0));
}

TEST(and_calls_that_need_memory_on_the_side)
{
    start("");
    CUcontext context;
    fill_cache();
    fake_cuda_fail("cuStreamCreate", 1, false, CUDA_ERROR_OUT_OF_MEMORY);
    make_stream(cudaStreamDefault);
    assert_int_equal(vrk_memory_reserved(0), 0);
    fill_cache();
    fake_cuda_fail("cuDevicePrimaryCtxRetain", 1, false, CUDA_ERROR_OUT_OF_MEMORY);
    assert_cuda(cuDevicePrimaryCtxRetain(&context, 1));
    assert_int_equal(vrk_memory_reserved(0), 0);
}

static void check_allocates(void *function)
{
    __typeof__(&cuMemAlloc) mem_alloc;
    CUdeviceptr address;
    memcpy(&mem_alloc, &function, sizeof function);
    fill_cache();
    assert_cuda(mem_alloc(&address, 300 * MIB));
    assert_cuda(cuMemFree(address));
}

TEST(and_functions_that_were_looked_up)
{
    start("");
    void *function;
    __typeof__(&cuGetProcAddress) look_up;
    assert_cuda(cudaGetDriverEntryPoint("cuMemAlloc", &function, cudaEnableDefault, NULL));
    check_allocates(function);
    assert_cuda(cuGetProcAddress("cuGetProcAddress", &function, 12000, 0, NULL));
    memcpy(&look_up, &function, sizeof function);
    assert_cuda(look_up("cuMemAlloc", &function, 3020, 0, NULL));
    check_allocates(function);

    /* The form of version 2000 has another signature, and stays the driver's. */
    void *old_form;
    assert_cuda(look_up("cuMemAlloc", &old_form, 2000, 0, NULL));
    assert_ptr_not_equal(old_form, function);
    assert_cuda(look_up("", &function, 12000, 0, NULL));
    assert_null(function);
}

TEST(a_retry_hides_no_error_and_leaves_none)
{
    start("");
    void *ptr;
    fill_cache();
    assert_int_equal(cudaSetDevice(9), cudaErrorInvalidDevice);
    assert_cuda(cudaMallocAsync(&ptr, 300 * MIB, NULL));
    assert_int_equal(cudaGetLastError(), cudaErrorInvalidDevice);
    fake_cuda_clear_calls();
    assert_int_equal(cudaMallocAsync(&ptr, 900 * MIB, NULL), cudaErrorMemoryAllocation);
    assert_int_equal(cudaGetLastError(), cudaErrorMemoryAllocation);
    assert_int_equal(fake_cuda_calls("cuMemAlloc"), 2);
}

TEST(a_call_with_room_leaves_the_cache_alone)
{
    start("");
    CUdeviceptr address;
    fill_cache();
    assert_cuda(cuMemAlloc(&address, 100 * MIB));
    assert_int_equal(vrk_memory_reserved(0), 768 * MIB);
}

TEST(unsplit_segments_come_back_whatever_else_is_live)
{
    start("max_split_size_mb:64");
    CUdeviceptr address;
    fill_cache();
    cuda_malloc(2 * MIB);
    assert_cuda(cuMemAlloc(&address, 900 * MIB));
}

TEST(the_drivers_free_takes_one_block_and_not_its_segment)
{
    start("");
    char *first = cuda_malloc(1000);
    char *second = cuda_malloc(1000);
    assert_cuda(cuMemFree((uintptr_t)first));
    assert_false(vrk_owns(first));
    assert_true(touch(NULL, second, 1));
}

TEST(the_drivers_non_blocking_stream_brings_the_wait_back)
{
    start("cuda_free_waits:False");
    char *ptr = cuda_malloc(MIB);
    CUstream stream;
    assert_cuda(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    fake_cuda_work work = touch(stream, ptr, 1);
    assert_cuda(cudaFree(ptr));
    assert_true(fake_cuda_is_finished(work));
}

static cudaStream_t stream_on(int device)
{
    assert_cuda(cudaSetDevice(device));
    return make_stream(cudaStreamNonBlocking);
}

/* Whether a free on the device takes effect at once. That device is left current. */
static bool frees_at_once(int device)
{
    assert_cuda(cudaSetDevice(device));
    char *ptr = cuda_malloc(MIB);
    assert_cuda(cudaFree(ptr));
    return !vrk_owns(ptr);
}

static void end_capture(cudaStream_t stream)
{
    cudaGraph_t graph;
    size_t nodes;
    assert_cuda(cudaStreamEndCapture(stream, &graph));
    assert_cuda(cuGraphGetNodes(graph, NULL, &nodes));
    assert_int_equal(nodes, 0);
}

TEST(a_capture_stops_frees_on_its_own_device_alone)
{
    start("");
    cudaStream_t streams[] = {stream_on(0), stream_on(1)};
    assert_cuda(cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeRelaxed));
    assert_false(frees_at_once(0));
    assert_true(frees_at_once(1));

    assert_cuda(cudaStreamBeginCapture(streams[1], cudaStreamCaptureModeRelaxed));
    assert_false(frees_at_once(1));
    assert_false(frees_at_once(0));
    end_capture(streams[1]);
    assert_true(frees_at_once(1));
    assert_int_equal(vrk_memory_allocated(1), 0);
    end_capture(streams[0]);
}

static void make_wait(cudaStream_t waiter, cudaStream_t stream, int device_of_stream)
{
    cudaEvent_t event;
    assert_cuda(cudaSetDevice(device_of_stream));
    assert_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    assert_cuda(cudaEventRecord(event, stream));
    assert_cuda(cudaStreamWaitEvent(waiter, event, 0));
}

TEST(and_on_a_device_that_it_spreads_to)
{
    start("");
    cudaStream_t branch = stream_on(1);
    cudaStream_t origin = stream_on(0);
    assert_cuda(cudaStreamBeginCapture(origin, cudaStreamCaptureModeRelaxed));
    make_wait(branch, origin, 0);
    assert_false(frees_at_once(1));
    make_wait(origin, branch, 1);
    end_capture(origin);
    assert_true(frees_at_once(1));
}

TEST(frees_go_on_however_a_capture_ends)
{
    start("");
    cudaGraph_t graph;
    cudaStream_t stream = stream_on(0);
    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    assert_cuda(cuStreamEndCapture(stream, &graph));
    assert_true(frees_at_once(0));

    __typeof__(&cuStreamEndCapture) end_unseen;
    void *function = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuStreamEndCapture");
    memcpy(&end_unseen, &function, sizeof function);
    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    assert_cuda(end_unseen(stream, &graph));
    assert_cuda(cuStreamDestroy(stream));
    assert_true(frees_at_once(0));
}

TEST(a_capture_begun_through_the_driver_is_not_spoiled)
{
    start("");
    cudaStream_t stream = stream_on(0);
    assert_cuda(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    assert_false(frees_at_once(0));
    end_capture(stream);
    assert_true(frees_at_once(0));
}

cudaError_t cudaStreamBeginCapture_ptsz(cudaStream_t stream, enum cudaStreamCaptureMode mode);

TEST(nor_is_one_on_the_per_thread_stream)
{
    start("");
    assert_cuda(cudaSetDevice(0));
    assert_cuda(cudaStreamBeginCapture_ptsz(NULL, cudaStreamCaptureModeRelaxed));
    assert_false(frees_at_once(0));
    assert_true(frees_at_once(1));
    assert_cuda(cudaSetDevice(0));
    end_capture(cudaStreamPerThread);
    assert_true(frees_at_once(0));
}

TEST(nor_is_one_that_the_allocator_cannot_watch)
{
    start("");
    cudaStream_t stream = stream_on(0);
    fake_cuda_fail("cuStreamCreate", 1, false, CUDA_ERROR_UNKNOWN);
    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    assert_int_equal(fake_cuda_faults_fired(), 1);
    assert_false(frees_at_once(0));
    end_capture(stream);
    assert_true(frees_at_once(0));
}

static void *ask_and_allocate(void *unused)
{
    size_t free_bytes;
    size_t total;
    assert_cuda(cudaMemGetInfo(&free_bytes, &total));
    assert_cuda(cudaFree(cuda_malloc(MIB)));
    return unused;
}

TEST(a_threads_first_calls_spoil_no_capture)
{
    start("");
    cudaStream_t stream = stream_on(0);
    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    pthread_t thread;
    pthread_create(&thread, NULL, ask_and_allocate, NULL);
    pthread_join(thread, NULL);
    end_capture(stream);
}

TEST(a_lazy_runtime_starts_each_device)
{
    start("");
    fake_cudart_is_lazy = true;
    for (int turn = 0; turn < 4; turn++) {
        assert_cuda(cudaSetDevice(turn % 2));
        char *ptr = cuda_malloc(MIB);
        assert_int_equal(info_of(ptr).device, turn % 2);
        assert_true(touch(NULL, ptr, 1));
    }
}

static void *allocate_managed(size_t size)
{
    void *ptr;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.kind = VRK_MEMORY_MANAGED;
    assert_ok(vrk_malloc_ex(&ptr, size, NULL, &options));
    return ptr;
}

int vrk_serve_cuStreamAttachMemAsync(CUstream stream, CUdeviceptr ptr, size_t size, unsigned flags);

TEST(attaching_a_block_leaves_its_segment_alone)
{
    start("");
    cudaStream_t stream = stream_on(0);
    void *ours = allocate_managed(1000);
    assert_cuda(cudaStreamAttachMemAsync(stream, ours, 0, cudaMemAttachSingle));
    assert_cuda(cudaStreamAttachMemAsync(stream, ours, 1000, cudaMemAttachHost));
    /* The fake driver lacks this call, so no program could be linked to it. */
    assert_cuda(vrk_serve_cuStreamAttachMemAsync(stream, (uintptr_t)ours, 0, CU_MEM_ATTACH_SINGLE));
    assert_int_equal(cudaStreamAttachMemAsync(stream, ours, 10, cudaMemAttachHost),
                     cudaErrorInvalidValue);
    assert_int_equal(fake_cudart_attachments, 0);

    void *theirs;
    assert_cuda(cudaMallocManaged(&theirs, 1000, cudaMemAttachGlobal));
    assert_cuda(cudaStreamAttachMemAsync(stream, theirs, 0, cudaMemAttachSingle));
    assert_int_equal(fake_cudart_attachments, 1);
}

TEST(it_is_refused_where_the_host_would_count_on_it)
{
    fake_cuda_config machine = fake_cuda_defaults();
    machine.integrated = true;
    fake_cuda_reset(&machine);
    cudaStream_t stream = stream_on(0);
    void *ours = allocate_managed(1000);
    assert_cuda(cudaStreamAttachMemAsync(stream, ours, 0, cudaMemAttachGlobal));
    assert_int_equal(cudaStreamAttachMemAsync(stream, ours, 0, cudaMemAttachHost),
                     cudaErrorNotSupported);
    assert_int_equal(fake_cudart_attachments, 0);
}

TEST(peers_enabled_unseen_reach_pages_even_after_a_reset)
{
    fake_cuda_config machine = fake_cuda_defaults();
    machine.reset_revokes_access = true;
    fake_cuda_reset(&machine);
    configure("expandable_segments:True");
    char *ptr = cuda_malloc(MIB);
    assert_true(info_of(ptr).expandable);
    assert_true(touch(stream_on(1), ptr, 1));
    assert_cuda(cudaDeviceSynchronize());
    assert_cuda(cudaDeviceReset());
    assert_true(touch(stream_on(1), ptr, 1));
}

TEST(with_no_path_between_devices_segments_are_fixed)
{
    fake_cuda_config machine = fake_cuda_defaults();
    machine.peer_access = false;
    fake_cuda_reset(&machine);
    configure("expandable_segments:True");
    assert_false(info_of(cuda_malloc(MIB)).expandable);
}

/* The first cudaMalloc and the first cudaFree have more to do than the rest, and go another way. */
TEST(one_place_in_the_program_has_one_stack_whichever_way_its_call_went)
{
    start("debug:True");
    char texts[2][4096];
    for (volatile size_t i = 0; i < VRK_COUNT(texts); i++) { /* so that the loop is not unrolled */
        char *ptr = cuda_malloc(MIB);
        assert_cuda(cudaFree(ptr));
        assert_ok(vrk_describe_address(ptr, texts[i], sizeof texts[i]));
        assert_contains(texts[i], __func__);
    }
    assert_string_equal(strchr(texts[0], '\n'), strchr(texts[1], '\n'));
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
        cmocka_unit_test(the_runtimes_other_allocations_get_the_cache_back),
        cmocka_unit_test(and_its_pages),
        cmocka_unit_test(so_do_the_drivers_allocations),
        cmocka_unit_test(and_calls_that_need_memory_on_the_side),
        cmocka_unit_test(and_functions_that_were_looked_up),
        cmocka_unit_test(a_retry_hides_no_error_and_leaves_none),
        cmocka_unit_test(a_call_with_room_leaves_the_cache_alone),
        cmocka_unit_test(unsplit_segments_come_back_whatever_else_is_live),
        cmocka_unit_test(the_drivers_free_takes_one_block_and_not_its_segment),
        cmocka_unit_test(the_drivers_non_blocking_stream_brings_the_wait_back),
        cmocka_unit_test(a_capture_stops_frees_on_its_own_device_alone),
        cmocka_unit_test(and_on_a_device_that_it_spreads_to),
        cmocka_unit_test(frees_go_on_however_a_capture_ends),
        cmocka_unit_test(a_capture_begun_through_the_driver_is_not_spoiled),
        cmocka_unit_test(nor_is_one_on_the_per_thread_stream),
        cmocka_unit_test(nor_is_one_that_the_allocator_cannot_watch),
        cmocka_unit_test(a_threads_first_calls_spoil_no_capture),
        cmocka_unit_test(a_lazy_runtime_starts_each_device),
        cmocka_unit_test(attaching_a_block_leaves_its_segment_alone),
        cmocka_unit_test(it_is_refused_where_the_host_would_count_on_it),
        cmocka_unit_test(peers_enabled_unseen_reach_pages_even_after_a_reset),
        cmocka_unit_test(with_no_path_between_devices_segments_are_fixed),
        cmocka_unit_test(one_place_in_the_program_has_one_stack_whichever_way_its_call_went),
    };
    return run_isolated(tests);
}
