/* The library at work on the real device, with every byte read back. */
#include "tools/doctor/exam.h"

#include <string.h>
#include <unistd.h>

#define BLOCK (4 * VRK_MIB)
#define EXPANDABLE "expandable_segments:True"

static CUdeviceptr at(const void *block)
{
    return (uintptr_t)block;
}

static vrk_status allocate_filled(vrk_exam *exam, void **block, size_t size, unsigned char value)
{
    LIBRARY(vrk_malloc(block, size, exam->stream));
    EXPECT(at(*block) % 256 == 0, "a block at %p is not aligned to 256 bytes", *block);
    DRIVER(MemsetD8Async(at(*block), value, size, exam->stream));
    return VRK_OK;
}

/* A graph's memory comes back through a thread of the driver, in its own time. */
static vrk_status expect_nothing_reserved(vrk_exam *exam)
{
    for (int attempt = 0; attempt < 200; attempt++, usleep(10000)) {
        LIBRARY(vrk_empty_cache());
        if (!vrk_memory_reserved(exam->device)) {
            return VRK_OK;
        }
    }
    return vrk_fail(VRK_ERROR_DRIVER, "%s is still reserved after everything was freed",
                    vrk_bytes(vrk_memory_reserved(exam->device)).text);
}

static vrk_status check_data(vrk_exam *exam)
{
    static const size_t sizes[] = {1,           513,     70001,        VRK_MIB,
                                   VRK_MIB + 1, 3000001, 21 * VRK_MIB, 4096};
    void *blocks[VRK_COUNT(sizes)];
    for (size_t i = 0; i < VRK_COUNT(sizes); i++) {
        VRK_TRY(allocate_filled(exam, &blocks[i], sizes[i], (unsigned char)(i + 1)));
    }
    /* Each is moved, so that later ones land in the holes that earlier ones left. */
    for (size_t i = 0; i < VRK_COUNT(sizes); i++) {
        void *moved;
        VRK_TRY(allocate_filled(exam, &moved, sizes[i], 0xEE));
        DRIVER(MemcpyDtoDAsync(at(moved), at(blocks[i]), sizes[i], exam->stream));
        LIBRARY(vrk_free(blocks[i]));
        blocks[i] = moved;
    }
    LIBRARY(vrk_empty_cache());
    for (size_t i = 0; i < VRK_COUNT(sizes); i++) {
        VRK_TRY(vrk_exam_verify(exam, blocks[i], sizes[i], (unsigned char)(i + 1), "a copy"));
        LIBRARY(vrk_free(blocks[i]));
    }
    return expect_nothing_reserved(exam);
}

static vrk_status check_streams(vrk_exam *exam)
{
    /* Each is a whole segment, so the freed one is all that the cache has to offer. */
    const size_t size = 12 * VRK_MIB;
    void *source, *copy, *next, *last;
    VRK_TRY(allocate_filled(exam, &copy, size, 0x10));
    VRK_TRY(allocate_filled(exam, &source, size, 0x11));
    DRIVER(StreamSynchronize(exam->stream));
    VRK_TRY(vrk_exam_delay(exam, exam->other_stream));
    DRIVER(MemcpyDtoDAsync(at(copy), at(source), size, exam->other_stream));
    LIBRARY(vrk_record_stream(source, exam->other_stream));
    LIBRARY(vrk_free(source));
    VRK_TRY(allocate_filled(exam, &next, size, 0x12));
    DRIVER(StreamSynchronize(exam->stream));
    VRK_TRY(vrk_exam_verify(exam, copy, size, 0x11, "a slow stream's copy of a freed block"));
    LIBRARY(vrk_malloc(&last, size, exam->stream));
    EXPECT(next == source || last == source, "the block was not reused once the stream finished");
    return VRK_OK;
}

static vrk_status capture_and_launch(vrk_exam *exam, CUstreamCaptureMode mode)
{
    void *result, *scratch, *bystander;
    CUgraph graph;
    CUgraphExec executable;
    VRK_TRY(allocate_filled(exam, &result, BLOCK, 0x20));
    DRIVER(StreamBeginCapture(exam->stream, mode));
    VRK_TRY(allocate_filled(exam, &scratch, BLOCK, 0x21));
    DRIVER(MemcpyDtoDAsync(at(result), at(scratch), BLOCK, exam->stream));
    LIBRARY(vrk_free(scratch));
    DRIVER(StreamEndCapture(exam->stream, &graph));
    DRIVER(GraphInstantiateWithFlags(&executable, graph, 0));
    DRIVER(GraphDestroy(graph));
    LIBRARY(vrk_empty_cache());
    VRK_TRY(allocate_filled(exam, &bystander, BLOCK, 0x22));
    DRIVER(GraphLaunch(executable, exam->stream));
    VRK_TRY(vrk_exam_verify(exam, result, BLOCK, 0x21, "a graph's result"));
    VRK_TRY(vrk_exam_verify(exam, bystander, BLOCK, 0x22, "a block allocated after a capture"));
    DRIVER(GraphExecDestroy(executable));
    LIBRARY(vrk_free(result));
    LIBRARY(vrk_free(bystander));
    return expect_nothing_reserved(exam);
}

static vrk_status check_graphs(vrk_exam *exam)
{
    VRK_TRY(capture_and_launch(exam, CU_STREAM_CAPTURE_MODE_GLOBAL));
    VRK_TRY(capture_and_launch(exam, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    return capture_and_launch(exam, CU_STREAM_CAPTURE_MODE_RELAXED);
}

/* The library learns that a capture has ended in this way: see driver/cuda/capture.c. */
static vrk_status check_witness(vrk_exam *exam)
{
    CUevent event;
    CUdeviceptr block;
    CUgraph graph;
    CUstreamCaptureStatus during, after;
    size_t nodes = 0;
    DRIVER(cu.MemAlloc(&block, BLOCK));
    DRIVER(cu.EventCreate(&event, CU_EVENT_DISABLE_TIMING));
    DRIVER(StreamBeginCapture(exam->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    DRIVER(cu.EventRecord(event, exam->stream));
    DRIVER(cu.StreamWaitEvent(exam->other_stream, event, 0));
    DRIVER(cu.EventRecord(event, exam->other_stream));
    DRIVER(cu.StreamWaitEvent(exam->stream, event, 0));
    DRIVER(MemsetD8Async(block, 0, BLOCK, exam->stream));
    DRIVER(cu.StreamIsCapturing(exam->other_stream, &during));
    DRIVER(StreamEndCapture(exam->stream, &graph));
    DRIVER(cu.StreamIsCapturing(exam->other_stream, &after));
    DRIVER(GraphGetNodes(graph, NULL, &nodes));
    EXPECT(during == CU_STREAM_CAPTURE_STATUS_ACTIVE,
           "the stream left the capture early, so allocating during a capture is not safe here");
    EXPECT(after == CU_STREAM_CAPTURE_STATUS_NONE, "the stream still captures after the end");
    EXPECT(nodes == 1, "a graph of one memset has %zu nodes", nodes);
    return VRK_OK;
}

static vrk_status check_limit(vrk_exam *exam)
{
    void *first, *second;
    vrk_oom_info oom = {.struct_size = sizeof oom};
    VRK_TRY(allocate_filled(exam, &first, 12 * VRK_MIB, 0x30));
    vrk_status status = vrk_malloc(&second, 14 * VRK_MIB, exam->stream);
    EXPECT(status == VRK_ERROR_OUT_OF_MEMORY, "passing the limit gave %s", vrk_status_name(status));
    LIBRARY(vrk_last_oom(&oom));
    EXPECT(oom.cause == VRK_OOM_LIMIT, "the limit was not named as the cause: %s",
           vrk_last_error());
    VRK_TRY(vrk_exam_verify(exam, first, 12 * VRK_MIB, 0x30, "a block from before the failure"));
    LIBRARY(vrk_free(first));
    VRK_TRY(allocate_filled(exam, &second, 14 * VRK_MIB, 0x31));
    return vrk_exam_verify(exam, second, 14 * VRK_MIB, 0x31, "a block from after the failure");
}

static vrk_status check_expandable(vrk_exam *exam)
{
    NEED_PAGES(vrk_page_size(exam));
    void *before, *hole, *after;
    vrk_pointer_info info = {.struct_size = sizeof info};
    VRK_TRY(allocate_filled(exam, &before, BLOCK, 0x40));
    LIBRARY(vrk_malloc(&hole, 64 * VRK_MIB, exam->stream));
    VRK_TRY(allocate_filled(exam, &after, BLOCK, 0x41));
    LIBRARY(vrk_get_pointer_info(hole, &info));
    if (!info.expandable) {
        return vrk_exam_end(exam, VRK_WARNED, "the library fell back to fixed segments");
    }
    size_t reserved = vrk_memory_reserved(exam->device);
    LIBRARY(vrk_free(hole));
    LIBRARY(vrk_empty_cache());
    EXPECT(vrk_memory_reserved(exam->device) + 32 * VRK_MIB <= reserved,
           "the pages between two live blocks were not returned");
    VRK_TRY(allocate_filled(exam, &hole, 20 * VRK_MIB, 0x42));
    VRK_TRY(vrk_exam_verify(exam, hole, 20 * VRK_MIB, 0x42, "a block on pages mapped again"));
    VRK_TRY(vrk_exam_verify(exam, before, BLOCK, 0x40, "the block before unmapped pages"));
    VRK_TRY(vrk_exam_verify(exam, after, BLOCK, 0x41, "the block after unmapped pages"));
    LIBRARY(vrk_free(before));
    LIBRARY(vrk_free(hole));
    LIBRARY(vrk_free(after));
    return check_data(exam);
}

static vrk_status check_shareable(vrk_exam *exam)
{
    void *block;
    CUdeviceptr base = 0;
    size_t size = 0;
    CUipcMemHandle handle;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.flags = VRK_ALLOC_SHAREABLE;
    LIBRARY(vrk_malloc_ex(&block, 160000, exam->stream, &options));
    DRIVER(MemGetAddressRange(&base, &size, at(block)));
    EXPECT(base == at(block) && size >= 160000, "the block is not a driver allocation of its own");
    CUresult result = exam->IpcGetMemHandle(&handle, base);
    if (result == CUDA_ERROR_NOT_SUPPORTED) {
        return vrk_exam_end(exam, VRK_SKIPPED, "the device has no CUDA IPC");
    }
    return vrk_exam_driver(exam, "IpcGetMemHandle", result);
}

static vrk_status check_peers(vrk_exam *exam)
{
    int peer = -1;
    for (int device = exam->cu.device_count - 1; device >= 0; device--) {
        int can_reach = 0;
        if (device != exam->device) {
            DRIVER(cu.DeviceCanAccessPeer(&can_reach, device, exam->device));
        }
        peer = can_reach ? device : peer;
    }
    if (peer < 0) {
        return vrk_exam_end(exam, VRK_SKIPPED, "no other device can reach this one");
    }
    void *earlier, *later;
    CUcontext visitor;
    VRK_TRY(allocate_filled(exam, &earlier, BLOCK, 0x50));
    LIBRARY(vrk_enable_peer_access(exam->device, peer));
    LIBRARY(vrk_malloc(&later, 40 * VRK_MIB, exam->stream));
    DRIVER(cu.CtxSynchronize());
    DRIVER(cu.DevicePrimaryCtxRetain(&visitor, peer));
    DRIVER(CtxSetCurrent(visitor));
    DRIVER(MemsetD8Async(at(earlier), 0x51, BLOCK, NULL));
    DRIVER(MemsetD8Async(at(later), 0x52, BLOCK, NULL));
    DRIVER(cu.CtxSynchronize());
    DRIVER(CtxSetCurrent(exam->context));
    VRK_TRY(vrk_exam_verify(exam, earlier, BLOCK, 0x51, "a block from before access was given"));
    return vrk_exam_verify(exam, later, BLOCK, 0x52, "a block from after access was given");
}

static vrk_status check_host_kinds(vrk_exam *exam)
{
    bool has_managed = vrk_exam_has(exam, exam->device, CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY);
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    for (int i = 0; i < 1 + has_managed; i++) {
        void *on_host, *on_device;
        options.kind = i ? VRK_MEMORY_MANAGED : VRK_MEMORY_PINNED;
        LIBRARY(vrk_malloc_ex(&on_host, BLOCK, exam->stream, &options));
        LIBRARY(vrk_malloc(&on_device, BLOCK, exam->stream));
        memset(on_host, 0x60 + i, BLOCK);
        DRIVER(MemcpyDtoDAsync(at(on_device), at(on_host), BLOCK, exam->stream));
        VRK_TRY(vrk_exam_verify(exam, on_device, BLOCK, (unsigned char)(0x60 + i),
                                i ? "a copy of managed memory" : "a copy of pinned memory"));
    }
    return VRK_OK;
}

static vrk_status check_reset(vrk_exam *exam)
{
    void *block;
    VRK_TRY(allocate_filled(exam, &block, BLOCK, 0x70));
    LIBRARY(vrk_release_device(exam->device));
    DRIVER(DevicePrimaryCtxReset(exam->device));
    VRK_TRY(vrk_exam_enter(exam));
    VRK_TRY(allocate_filled(exam, &block, BLOCK, 0x71));
    return vrk_exam_verify(exam, block, BLOCK, 0x71, "a block from after the reset");
}

const vrk_probe vrk_checks[] = {
    {"data", "Blocks keep their bytes through fills, copies and reuse", check_data, NULL},
    {"streams", "A block is not reused while another stream reads it", check_streams, NULL},
    {"graphs", "A graph keeps its memory while it lives, in every mode", check_graphs, NULL},
    {"witness", "A stream forked and joined stays in the capture until it ends", check_witness,
     NULL},
    {"limit", "Running out under our own limit is clean", check_limit, "memory_limit_mb:24"},
    {"expandable", "Expandable segments grow, and return idle pages", check_expandable, EXPANDABLE},
    {"expandable_graphs", "Graphs, with expandable segments", check_graphs, EXPANDABLE},
    {"shareable", "CUDA IPC can export a shareable block", check_shareable, EXPANDABLE},
    {"peers", "A peer device can write our blocks", check_peers, NULL},
    {"expandable_peers", "Peers, with expandable segments", check_peers, EXPANDABLE},
    {"host_kinds", "The host and the device share pinned and managed blocks", check_host_kinds,
     NULL},
    {"reset", "The library works after a device reset", check_reset, NULL},
    {0},
};
