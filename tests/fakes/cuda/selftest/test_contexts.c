/* Green contexts, dead and absent contexts, events for a whole context, and integrated GPUs. */
#include "support.h"

#include <cudaTypedefs.h>

static CUgreenCtx green;
static CUcontext converted;
static CUstream green_stream;

static void make_green(void)
{
    green = fake_cuda_green_context(0);
    OK(cuCtxFromGreenCtx(&converted, green));
    OK(cuGreenCtxStreamCreate(&green_stream, green, CU_STREAM_NON_BLOCKING, 0));
}

TEST(the_old_query_refuses_green_streams_before_13)
{
    CUcontext context;
    CUgreenCtx found;
    make_green();
    OK(cuStreamGetCtx(green_stream, &context));
    assert_ptr_equal(context, converted);
    RESTART_WITH(driver_version, 12080);
    make_green();
    GIVES(cuStreamGetCtx(green_stream, &context), NOT_SUPPORTED);
    PFN_cuStreamGetCtx_v12050 get_contexts;
    OK(cuGetProcAddress("cuStreamGetCtx", (void **)&get_contexts, 12050, 1, NULL));
    OK(get_contexts(green_stream, &context, &found));
    assert_ptr_equal(context, primary);
    assert_ptr_equal(found, green);
    OK(get_contexts(a, &context, &found));
    assert_null(found);
}

TEST(the_primary_context_owns_and_covers_a_green_one)
{
    unsigned long long ids[2];
    CUdeviceptr memory;
    CUcontext owner;
    CUgraph graph;
    make_green();
    OK(cuCtxGetId(NULL, &ids[0]));
    OK(cuCtxPushCurrent(converted));
    OK(cuCtxGetId(NULL, &ids[1]));
    assert_int_not_equal(ids[0], ids[1]);
    OK(cuMemAlloc(&memory, MIB));
    OK(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, memory));
    assert_ptr_equal(owner, primary);
    OK(cuStreamBeginCapture(NULL, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuStreamEndCapture(NULL, &graph));
    GIVES(cuStreamQuery(CU_STREAM_PER_THREAD), INVALID_HANDLE);

    fake_cuda_work outside = fake_cuda_touch(a, block, 8, 1);
    OK(cuCtxSynchronize());
    assert_false(fake_cuda_is_finished(outside));
    fake_cuda_work inside = fake_cuda_touch(NULL, memory, 8, 2);
    OK(cuCtxPopCurrent(NULL));
    OK(cuCtxSynchronize());
    assert_true(fake_cuda_is_finished(inside));

    inside = fake_cuda_touch(green_stream, memory, 8, 2);
    OK(cuGreenCtxDestroy(green));
    assert_false(fake_cuda_is_finished(inside));
    OK(cuCtxSynchronize());
    OK(cuMemFree(memory));
    assert_int_equal(LIVE(retains), 1);
}

static void *make_green_current(void *result)
{
    *(CUresult *)result = cuCtxSetCurrent(converted);
    return NULL;
}

TEST(a_green_context_is_current_in_one_thread)
{
    CUresult result;
    make_green();
    OK(cuCtxPushCurrent(converted));
    on_another_thread(make_green_current, &result);
    BREAKS(result, INVALID_CONTEXT, BAD_ARGUMENT);
    OK(cuCtxPopCurrent(NULL));
    on_another_thread(make_green_current, &result);
    OK(result);
    OK(cuCtxPushCurrent(converted));
}

TEST(a_reset_ends_green_contexts_and_leaves_the_device_known)
{
    CUdevice device = -1;
    make_green();
    fake_cuda_touch(green_stream, block, 8, 1);
    OK(cuDevicePrimaryCtxReset(0));
    assert_int_equal(LIVE(contexts) + LIVE(streams) + LIVE(pending_work), 0);
    OK(cuCtxGetDevice(&device));
    assert_int_equal(device, 0);
    OK(cuGreenCtxDestroy(green));
}

TEST(named_streams_and_events_need_no_context)
{
    unsigned long long id;
    OK(cuCtxSetCurrent(NULL));
    fake_cuda_touch(a, block, 8, 1);
    OK(cuStreamGetId(a, &id));
    order_after(b, a);
    GIVES(cuEventQuery(event), NOT_READY);
    OK(cuStreamSynchronize(b));
    GIVES(cuEventRecord(event, NULL), INVALID_CONTEXT);
}

TEST(one_event_covers_a_context_and_spoils_its_captures)
{
    make_green();
    fake_cuda_touch(green_stream, block, 8, 1);
    fake_cuda_touch(b, block + 8, 8, 2);
    OK(cuStreamDestroy(b));
    OK(cuCtxRecordEvent(primary, event));
    OK(cuEventSynchronize(event));
    assert_int_equal(LIVE(pending_work), 0);
    OK(cuStreamBeginCapture(a, CU_STREAM_CAPTURE_MODE_RELAXED));
    BREAKS(cuCtxRecordEvent(primary, event), STREAM_CAPTURE_UNSUPPORTED, CAPTURE_RULE);

    void *function;
    RESTART_WITH(driver_version, 12040);
    OK(cuGetProcAddress("cuCtxRecordEvent", &function, 12040, 1, NULL));
    assert_null(function);
}

TEST(an_integrated_gpu_has_more_room_than_it_says)
{
    fake_cuda_config config = fake_cuda_defaults();
    config.integrated = true;
    config.capacity = 8 * GIB;
    config.page_cache = 6 * GIB;
    config.max_allocation = 3 * GIB;
    start(&config);
    int integrated;
    size_t free_bytes;
    size_t total;
    OK(cuDeviceGetAttribute(&integrated, CU_DEVICE_ATTRIBUTE_INTEGRATED, 0));
    assert_true(integrated);
    OK(cuMemGetInfo(&free_bytes, &total));
    assert_int_equal(free_bytes, 2 * GIB - 4 * MIB);
    OK(cuMemAlloc(&block, 3 * GIB));
    GIVES(cuMemAlloc(&block, 4 * GIB), OUT_OF_MEMORY);
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    OK(cuMemCreate(&handle, 4 * GIB, &properties, 0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(the_old_query_refuses_green_streams_before_13),
        CASE(the_primary_context_owns_and_covers_a_green_one),
        CASE(a_green_context_is_current_in_one_thread),
        CASE(a_reset_ends_green_contexts_and_leaves_the_device_known),
        CASE(named_streams_and_events_need_no_context),
        CASE(one_event_covers_a_context_and_spoils_its_captures),
        CASE(an_integrated_gpu_has_more_room_than_it_says),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
