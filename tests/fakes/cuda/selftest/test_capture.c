/* Capture rules, graphs and user objects. */
#include "support.h"

#define BEGIN(stream, mode) OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_##mode))
#define SPOILS(stream, call, error)                                            \
    do {                                                                       \
        BREAKS(call, error, CAPTURE_RULE);                                     \
        GIVES(cuStreamEndCapture(stream, &graph), STREAM_CAPTURE_INVALIDATED); \
    } while (0)

static CUgraph graph;

static CUgraphExec instantiate(CUstream stream)
{
    CUgraphExec executable = NULL;
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiate(&executable, graph, 0));
    return executable;
}

static CUstreamCaptureStatus status_of(CUstream stream)
{
    CUstreamCaptureStatus status;
    OK(cuStreamIsCapturing(stream, &status));
    return status;
}

static void relax(void)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    OK(cuThreadExchangeStreamCaptureMode(&mode));
}

typedef struct {
    CUstreamCaptureMode mode;
    CUresult result;
} Query;

static void *query_in_mode(void *argument)
{
    Query *query = argument;
    cuThreadExchangeStreamCaptureMode(&query->mode);
    query->result = cuEventQuery(event);
    cuThreadExchangeStreamCaptureMode(&query->mode);
    return NULL;
}

TEST(unsafe_calls_depend_on_both_modes)
{
    /* By thread (this, another), then the capture's mode, then the caller's. */
    static const bool barred[2][3][3] = {{{1, 1, 0}, {1, 1, 0}, {0, 0, 0}},
                                         {{1, 0, 0}, {0, 0, 0}, {0, 0, 0}}};
    for (int i = 0; i < 18; i++) {
        Query query = {.mode = (CUstreamCaptureMode)(i % 3)};
        OK(cuStreamBeginCapture(a, (CUstreamCaptureMode)(i / 3 % 3)));
        if (i / 9) {
            on_another_thread(query_in_mode, &query);
        } else {
            query_in_mode(&query);
        }
        if (barred[i / 9][i / 3 % 3][i % 3]) {
            SPOILS(a, query.result, STREAM_CAPTURE_UNSUPPORTED);
        } else {
            OK(query.result);
            OK(cuStreamEndCapture(a, &graph));
        }
    }
    BEGIN(a, GLOBAL);
    SPOILS(a, cuMemAlloc(&block, 1), STREAM_CAPTURE_UNSUPPORTED);
}

TEST(some_calls_are_forbidden_in_every_mode)
{
    BEGIN(a, RELAXED);
    SPOILS(a, cuStreamQuery(a), STREAM_CAPTURE_UNSUPPORTED);
    BEGIN(a, RELAXED);
    SPOILS(a, cuStreamSynchronize(a), STREAM_CAPTURE_UNSUPPORTED);
    BEGIN(a, RELAXED);
    SPOILS(a, cuCtxSynchronize(), STREAM_CAPTURE_UNSUPPORTED);
    BEGIN(a, RELAXED);
    SPOILS(a, cuCtxRecordEvent(primary, event), STREAM_CAPTURE_UNSUPPORTED);
    BEGIN(a, RELAXED);
    OK(cuEventRecord(event, a));
    SPOILS(a, cuEventQuery(event), CAPTURED_EVENT);
    BREAKS(cuStreamWaitEvent(b, event, 0), CAPTURED_EVENT, CAPTURE_RULE);
    OK(cuEventRecord(event, b));
    BEGIN(a, RELAXED);
    OK(cuStreamWaitEvent(a, event, CU_EVENT_WAIT_EXTERNAL));
    SPOILS(a, cuStreamWaitEvent(a, event, 0), STREAM_CAPTURE_ISOLATION);
    BEGIN(a, RELAXED);
    BEGIN(b, RELAXED);
    OK(cuEventRecord(event, b));
    SPOILS(a, cuStreamWaitEvent(a, event, 0), STREAM_CAPTURE_MERGE);
    assert_int_equal(status_of(b), CU_STREAM_CAPTURE_STATUS_INVALIDATED);
}

TEST(only_a_blocking_capture_bars_the_legacy_stream)
{
    CUstreamCaptureStatus status;
    CUstream blocking = make_stream(0);
    BEGIN(a, RELAXED);
    OK(cuMemsetD8Async(block, 0, 1, NULL));
    BEGIN(blocking, RELAXED);
    GIVES(cuStreamIsCapturing(NULL, &status), STREAM_CAPTURE_IMPLICIT);
    assert_int_equal(status_of(blocking), CU_STREAM_CAPTURE_STATUS_ACTIVE);
    SPOILS(blocking, cuMemsetD8Async(block, 0, 1, NULL), STREAM_CAPTURE_IMPLICIT);
    OK(cuStreamEndCapture(a, &graph));
}

TEST(virtual_memory_calls_work_unless_barred)
{
    CUdeviceptr base;
    BEGIN(a, GLOBAL);
    OK(cuMemAddressReserve(&base, PAGE, 0, 0, 0));
    OK(cuStreamEndCapture(a, &graph));
    RESTART_WITH(unmap_spoils_capture, true);
    BEGIN(a, GLOBAL);
    SPOILS(a, cuMemAddressReserve(&base, PAGE, 0, 0, 0), STREAM_CAPTURE_UNSUPPORTED);
    BEGIN(a, RELAXED);
    SPOILS(a, cuMemUnmap(0, PAGE), STREAM_CAPTURE_UNSUPPORTED);
}

static void fork_and_empty(void)
{
    BEGIN(a, GLOBAL);
    fake_cuda_touch(a, block, 8, 1);
    order_after(b, a);
    OK(cuStreamUpdateCaptureDependencies(b, NULL, NULL, 0, CU_STREAM_SET_CAPTURE_DEPENDENCIES));
    assert_int_equal(status_of(b), CU_STREAM_CAPTURE_STATUS_ACTIVE);
}

TEST(an_emptied_fork_need_not_join)
{
    fork_and_empty();
    OK(cuStreamEndCapture(a, &graph));
    assert_int_equal(status_of(b), CU_STREAM_CAPTURE_STATUS_NONE);
    fork_and_empty();
    fake_cuda_touch(b, block, 8, 2);
    REPORTED(RACE);
    BREAKS(cuStreamEndCapture(a, &graph), STREAM_CAPTURE_UNJOINED, CAPTURE_RULE);
    fork_and_empty();
    OK(cuStreamDestroy(a));
    assert_int_equal(status_of(b), CU_STREAM_CAPTURE_STATUS_NONE);
    GIVES(cuStreamUpdateCaptureDependencies(b, NULL, NULL, 0, 1), ILLEGAL_STATE);
}

TEST(identity_queries_have_four_readings)
{
    unsigned long long id;
    CUcontext context;
    RESTART_WITH(capture_queries, FAKE_CUDA_QUERIES_BARRED);
    BEGIN(a, RELAXED);
    SPOILS(a, cuStreamGetCtx(a, &context), STREAM_CAPTURE_UNSUPPORTED);
    start(NULL);
    BEGIN(a, RELAXED);
    OK(cuStreamGetCtx(a, &context));
    SPOILS(a, cuStreamGetId(a, &id), STREAM_CAPTURE_UNSUPPORTED);
    RESTART_WITH(capture_queries, FAKE_CUDA_QUERIES_NEED_RELAXED_MODE);
    BEGIN(a, GLOBAL);
    SPOILS(a, cuStreamGetId(a, &id), STREAM_CAPTURE_UNSUPPORTED);
    BEGIN(a, GLOBAL);
    relax();
    OK(cuStreamGetId(a, &id));
    RESTART_WITH(capture_queries, FAKE_CUDA_QUERIES_ALLOWED);
    BEGIN(a, GLOBAL);
    OK(cuStreamGetId(a, &id));
}

static void *end_capture(void *result)
{
    *(CUresult *)result = cuStreamEndCapture(a, &graph);
    return NULL;
}

TEST(a_capture_begins_and_ends_in_its_place)
{
    CUresult result;
    BREAKS(cuStreamBeginCapture(NULL, CU_STREAM_CAPTURE_MODE_GLOBAL), STREAM_CAPTURE_UNSUPPORTED,
           CAPTURE_RULE);
    BREAKS(cuStreamEndCapture(a, &graph), ILLEGAL_STATE, CAPTURE_RULE);
    BEGIN(a, GLOBAL);
    BREAKS(cuStreamBeginCapture(a, CU_STREAM_CAPTURE_MODE_GLOBAL), ILLEGAL_STATE, CAPTURE_RULE);
    on_another_thread(end_capture, &result);
    SPOILS(a, result, STREAM_CAPTURE_WRONG_THREAD);
    BEGIN(a, GLOBAL);
    order_after(b, a);
    SPOILS(a, cuStreamEndCapture(b, &graph), STREAM_CAPTURE_UNMATCHED);
    BEGIN(a, GLOBAL);
    fake_cuda_invalidate_capture(a);
    GIVES(cuMemsetD8Async(block, 0, 1, a), STREAM_CAPTURE_INVALIDATED);
    GIVES(cuStreamEndCapture(a, &graph), STREAM_CAPTURE_INVALIDATED);
    assert_int_equal(LIVE(graphs), 0);
}

TEST(forks_must_be_joined)
{
    CUcontext other;
    CUevent foreign;
    OK(cuCtxCreate(&other, NULL, 0, 1));
    OK(cuEventCreate(&foreign, 0));
    BEGIN(a, GLOBAL);
    GIVES(cuEventRecord(foreign, a), INVALID_HANDLE);
    order_after(b, a);
    order_after(a, b);
    fake_cuda_touch(a, block, 8, 1);
    assert_int_equal(status_of(b), CU_STREAM_CAPTURE_STATUS_ACTIVE);
    OK(cuStreamEndCapture(a, &graph));
    assert_int_equal(status_of(b), CU_STREAM_CAPTURE_STATUS_NONE);

    BEGIN(a, GLOBAL);
    order_after(b, a);
    order_after(a, b);
    fake_cuda_touch(b, block, 8, 1);
    BREAKS(cuStreamEndCapture(a, &graph), STREAM_CAPTURE_UNJOINED, CAPTURE_RULE);
}

TEST(branches_of_a_capture_can_race)
{
    BEGIN(a, GLOBAL);
    fake_cuda_touch(a, block, 8, 1);
    order_after(b, a);
    fake_cuda_touch(b, block, 8, 2);
    QUIET();
    fake_cuda_touch(a, block, 8, 3);
    REPORTED(RACE);
}

TEST(captured_work_runs_at_each_launch)
{
    BEGIN(a, GLOBAL);
    OK(cuMemsetD32Async(block, 6, 1, a));
    CUgraphExec executable = instantiate(a);
    assert_int_equal(read_word(block), 0xCDCDCDCD);
    OK(cuGraphLaunch(executable, a));
    OK(cuGraphLaunch(executable, b));
    OK(cuStreamSynchronize(b));
    assert_int_equal(read_word(block), 6);
    fake_cuda_touch(b, block, 4, 1);
    assert_int_equal(cuGraphLaunch(executable, a), CUDA_SUCCESS);
    REPORTED(RACE);
}

TEST(a_launch_needs_its_memory_as_it_was)
{
    BEGIN(a, GLOBAL);
    fake_cuda_touch(a, block, 8, 1);
    fake_cuda_touch(a, block, 8, 2);
    fake_cuda_touch(a, block + 8, 8, 3);
    CUgraphExec executable = instantiate(a);
    fake_cuda_touch(a, block + 8, 8, 3);
    OK(cuGraphLaunch(executable, a));
    fake_cuda_touch(a, block + 8, 8, 4);
    assert_int_equal(cuGraphLaunch(executable, a), CUDA_SUCCESS);
    REPORTED(STALE_GRAPH);

    BEGIN(a, GLOBAL);
    fake_cuda_touch(a, block, 8, 5);
    executable = instantiate(a);
    fake_cuda_finish_all();
    OK(cuMemFree(block));
    OK(cuMemAlloc(&block, 4 * MIB));
    assert_int_equal(cuGraphLaunch(executable, a), CUDA_SUCCESS);
    REPORTED(STALE_GRAPH);
}

static void map_new_page(CUdeviceptr address, size_t size)
{
    CUmemAllocationProp prop = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUmemAccessDesc grant = {prop.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle;
    OK(cuMemCreate(&handle, size, &prop, 0));
    OK(cuMemMap(address, size, 0, handle, 0));
    OK(cuMemRelease(handle));
    OK(cuMemSetAccess(address, size, &grant, 1));
}

/* The graph uses the 8 bytes around the middle of one large page, which is then unmapped. */
static CUgraphExec capture_and_unmap(CUdeviceptr *base)
{
    OK(cuMemAddressReserve(base, 2 * PAGE, PAGE, 0, 0));
    map_new_page(*base, 2 * PAGE);
    BEGIN(a, GLOBAL);
    fake_cuda_set_owner(1);
    OK(cuMemsetD32Async(*base + PAGE - 4, 6, 2, a));
    CUgraphExec executable = instantiate(a);
    OK(cuMemUnmap(*base, 2 * PAGE));
    return executable;
}

TEST(a_graph_follows_new_pages_at_its_addresses)
{
    CUdeviceptr base;
    CUgraphExec executable = capture_and_unmap(&base);
    map_new_page(base, PAGE);
    BREAKS(cuGraphLaunch(executable, a), INVALID_VALUE, STALE_GRAPH);
    map_new_page(base + PAGE, PAGE);
    OK(cuGraphLaunch(executable, a));
    fake_cuda_host_access(base + PAGE, 4, 0);
    REPORTED(RACE);
    OK(cuStreamSynchronize(a));
    assert_int_equal(read_word(base + PAGE), 6);

    fake_cuda_touch(a, base + PAGE, 4, 2);
    assert_int_equal(cuGraphLaunch(executable, a), CUDA_SUCCESS);
    REPORTED(STALE_GRAPH);
}

TEST(a_graph_does_not_follow_a_new_reservation)
{
    CUdeviceptr base;
    CUdeviceptr again;
    CUgraphExec executable = capture_and_unmap(&base);
    OK(cuMemAddressFree(base, 2 * PAGE));
    OK(cuMemAddressReserve(&again, 2 * PAGE, PAGE, 0, 0));
    assert_int_equal(again, base);
    map_new_page(base, 2 * PAGE);
    assert_int_equal(cuGraphLaunch(executable, a), CUDA_SUCCESS);
    REPORTED(STALE_GRAPH);
}

static void count_up(void *count)
{
    ++*(int *)count;
}

TEST(a_user_object_outlives_every_copy_and_launch)
{
    int destroyed = 0;
    CUuserObject object;
    CUstreamCaptureStatus status;
    CUgraph clone;
    CUgraphExecUpdateResultInfo info;
    REFUSED(cuUserObjectCreate(&object, &destroyed, count_up, 1, 0));
    BEGIN(a, GLOBAL);
    OK(cuStreamGetCaptureInfo(a, &status, NULL, &graph, NULL, NULL, NULL));
    BREAKS(cuGraphDestroy(graph), ILLEGAL_STATE, CAPTURE_RULE);
    OK(cuUserObjectCreate(&object, &destroyed, count_up, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    OK(cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
    REFUSED(cuUserObjectRelease(object, 1));
    CUgraphExec executable = instantiate(a);
    OK(cuGraphClone(&clone, graph));
    OK(cuGraphDestroy(graph));
    OK(cuGraphReleaseUserObject(clone, object, 1));
    OK(cuGraphLaunch(executable, a));
    OK(cuGraphExecUpdate(executable, clone, &info));
    assert_int_equal(fake_cuda_run_destructors(), 0);
    OK(cuStreamSynchronize(a));
    assert_int_equal(destroyed, 0);
    assert_int_equal(fake_cuda_run_destructors(), 1);
    assert_int_equal(destroyed, 1);

    BEGIN(a, GLOBAL);
    fake_cuda_touch(a, block, 8, 1);
    OK(cuStreamEndCapture(a, &graph));
    GIVES(cuGraphExecUpdate(executable, graph, &info), GRAPH_EXEC_UPDATE_FAILURE);
    OK(cuGraphExecDestroy(executable));
    BREAKS(cuGraphLaunch(executable, a), INVALID_HANDLE, DEAD_HANDLE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(unsafe_calls_depend_on_both_modes),
        CASE(some_calls_are_forbidden_in_every_mode),
        CASE(only_a_blocking_capture_bars_the_legacy_stream),
        CASE(virtual_memory_calls_work_unless_barred),
        CASE(an_emptied_fork_need_not_join),
        CASE(identity_queries_have_four_readings),
        CASE(a_capture_begins_and_ends_in_its_place),
        CASE(forks_must_be_joined),
        CASE(branches_of_a_capture_can_race),
        CASE(captured_work_runs_at_each_launch),
        CASE(a_launch_needs_its_memory_as_it_was),
        CASE(a_graph_follows_new_pages_at_its_addresses),
        CASE(a_graph_does_not_follow_a_new_reservation),
        CASE(a_user_object_outlives_every_copy_and_launch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
