/* The library at work on the real device, with every byte read back. */
#include "tools/doctor/probe.h"

#include <string.h>
#include <unistd.h>

#define BLOCK (4 * VRK_MIB)
#define EXPANDABLE "expandable_segments:True"

static CUdeviceptr at(const void *block)
{
    return (uintptr_t)block;
}

static vrk_status allocate_filled(vrk_probe_env *env, void **block, size_t size,
                                  unsigned char value)
{
    LIBRARY(vrk_malloc(block, size, env->stream));
    EXPECT(at(*block) % 256 == 0, "a block at %p is not aligned to 256 bytes", *block);
    DRIVER(MemsetD8Async(at(*block), value, size, env->stream));
    return VRK_OK;
}

/* A graph's memory comes back through a thread of the driver, in its own time. */
static vrk_status expect_nothing_reserved(vrk_probe_env *env)
{
    for (int attempt = 0; attempt < 200; attempt++, usleep(10000)) {
        LIBRARY(vrk_empty_cache());
        if (!vrk_memory_reserved(env->device)) {
            return VRK_OK;
        }
    }
    return vrk_fail(VRK_ERROR_DRIVER, "%s is still reserved after everything was freed",
                    vrk_bytes(vrk_memory_reserved(env->device)).text);
}

static vrk_status check_data(vrk_probe_env *env)
{
    static const size_t sizes[] = {1,           513,     70001,        VRK_MIB,
                                   VRK_MIB + 1, 3000001, 21 * VRK_MIB, 4096};
    void *blocks[VRK_COUNT(sizes)];
    for (size_t i = 0; i < VRK_COUNT(sizes); i++) {
        VRK_TRY(allocate_filled(env, &blocks[i], sizes[i], (unsigned char)(i + 1)));
    }
    /* Each is moved, so that later ones land in the holes that earlier ones left. */
    for (size_t i = 0; i < VRK_COUNT(sizes); i++) {
        void *moved;
        VRK_TRY(allocate_filled(env, &moved, sizes[i], 0xEE));
        DRIVER(MemcpyDtoDAsync(at(moved), at(blocks[i]), sizes[i], env->stream));
        LIBRARY(vrk_free(blocks[i]));
        blocks[i] = moved;
    }
    LIBRARY(vrk_empty_cache());
    for (size_t i = 0; i < VRK_COUNT(sizes); i++) {
        VRK_TRY(vrk_doctor_verify(env, blocks[i], sizes[i], (unsigned char)(i + 1), "a copy"));
        LIBRARY(vrk_free(blocks[i]));
    }
    return expect_nothing_reserved(env);
}

static vrk_status check_streams(vrk_probe_env *env)
{
    /* Each is a whole segment, so the freed one is all that the cache has to offer. */
    const size_t size = 12 * VRK_MIB;
    void *source, *copy, *next, *last;
    VRK_TRY(allocate_filled(env, &copy, size, 0x10));
    VRK_TRY(allocate_filled(env, &source, size, 0x11));
    DRIVER(StreamSynchronize(env->stream));
    VRK_TRY(vrk_doctor_delay(env, env->other_stream));
    DRIVER(MemcpyDtoDAsync(at(copy), at(source), size, env->other_stream));
    LIBRARY(vrk_record_stream(source, env->other_stream));
    LIBRARY(vrk_free(source));
    VRK_TRY(allocate_filled(env, &next, size, 0x12));
    DRIVER(StreamSynchronize(env->stream));
    VRK_TRY(vrk_doctor_verify(env, copy, size, 0x11, "a slow stream's copy of a freed block"));
    LIBRARY(vrk_malloc(&last, size, env->stream));
    EXPECT(next == source || last == source, "the block was not reused once the stream finished");
    return VRK_OK;
}

static vrk_status capture_and_launch(vrk_probe_env *env, CUstreamCaptureMode mode)
{
    void *result, *scratch, *bystander;
    CUgraph graph;
    CUgraphExec executable;
    VRK_TRY(allocate_filled(env, &result, BLOCK, 0x20));
    DRIVER(StreamBeginCapture(env->stream, mode));
    VRK_TRY(allocate_filled(env, &scratch, BLOCK, 0x21));
    DRIVER(MemcpyDtoDAsync(at(result), at(scratch), BLOCK, env->stream));
    LIBRARY(vrk_free(scratch));
    DRIVER(StreamEndCapture(env->stream, &graph));
    DRIVER(GraphInstantiateWithFlags(&executable, graph, 0));
    DRIVER(GraphDestroy(graph));
    LIBRARY(vrk_empty_cache());
    VRK_TRY(allocate_filled(env, &bystander, BLOCK, 0x22));
    DRIVER(GraphLaunch(executable, env->stream));
    VRK_TRY(vrk_doctor_verify(env, result, BLOCK, 0x21, "a graph's result"));
    VRK_TRY(vrk_doctor_verify(env, bystander, BLOCK, 0x22, "a block allocated after a capture"));
    DRIVER(GraphExecDestroy(executable));
    LIBRARY(vrk_free(result));
    LIBRARY(vrk_free(bystander));
    return expect_nothing_reserved(env);
}

static vrk_status check_graphs(vrk_probe_env *env)
{
    VRK_TRY(capture_and_launch(env, CU_STREAM_CAPTURE_MODE_GLOBAL));
    VRK_TRY(capture_and_launch(env, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    return capture_and_launch(env, CU_STREAM_CAPTURE_MODE_RELAXED);
}

/* The library learns that a capture has ended in this way: see driver/cuda/capture.c. */
static vrk_status check_witness(vrk_probe_env *env)
{
    CUevent event;
    CUdeviceptr block;
    CUgraph graph;
    CUstreamCaptureStatus during, after;
    size_t nodes = 0;
    DRIVER(cu.MemAlloc(&block, BLOCK));
    DRIVER(cu.EventCreate(&event, CU_EVENT_DISABLE_TIMING));
    DRIVER(StreamBeginCapture(env->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    DRIVER(cu.EventRecord(event, env->stream));
    DRIVER(cu.StreamWaitEvent(env->other_stream, event, 0));
    DRIVER(cu.EventRecord(event, env->other_stream));
    DRIVER(cu.StreamWaitEvent(env->stream, event, 0));
    DRIVER(MemsetD8Async(block, 0, BLOCK, env->stream));
    DRIVER(cu.StreamIsCapturing(env->other_stream, &during));
    DRIVER(StreamEndCapture(env->stream, &graph));
    DRIVER(cu.StreamIsCapturing(env->other_stream, &after));
    DRIVER(GraphGetNodes(graph, NULL, &nodes));
    EXPECT(during == CU_STREAM_CAPTURE_STATUS_ACTIVE,
           "the stream left the capture early, so allocating during a capture is not safe here");
    EXPECT(after == CU_STREAM_CAPTURE_STATUS_NONE, "the stream still captures after the end");
    EXPECT(nodes == 1, "a graph of one memset has %zu nodes", nodes);
    return VRK_OK;
}

static vrk_status check_limit(vrk_probe_env *env)
{
    void *first, *second;
    vrk_oom_info oom = {.struct_size = sizeof oom};
    VRK_TRY(allocate_filled(env, &first, 12 * VRK_MIB, 0x30));
    vrk_status status = vrk_malloc(&second, 14 * VRK_MIB, env->stream);
    EXPECT(status == VRK_ERROR_OUT_OF_MEMORY, "passing the limit gave %s", vrk_status_name(status));
    LIBRARY(vrk_last_oom(&oom));
    EXPECT(oom.cause == VRK_OOM_LIMIT, "the limit was not named as the cause: %s",
           vrk_last_error());
    VRK_TRY(vrk_doctor_verify(env, first, 12 * VRK_MIB, 0x30, "a block from before the failure"));
    LIBRARY(vrk_free(first));
    VRK_TRY(allocate_filled(env, &second, 14 * VRK_MIB, 0x31));
    return vrk_doctor_verify(env, second, 14 * VRK_MIB, 0x31, "a block from after the failure");
}

static vrk_status check_expandable(vrk_probe_env *env)
{
    NEED_PAGES(vrk_page_size(env));
    void *before, *hole, *after;
    vrk_pointer_info info = {.struct_size = sizeof info};
    VRK_TRY(allocate_filled(env, &before, BLOCK, 0x40));
    LIBRARY(vrk_malloc(&hole, 64 * VRK_MIB, env->stream));
    VRK_TRY(allocate_filled(env, &after, BLOCK, 0x41));
    LIBRARY(vrk_get_pointer_info(hole, &info));
    if (!info.expandable) {
        return vrk_doctor_end(env, VRK_WARNED, "the library fell back to fixed segments");
    }
    size_t reserved = vrk_memory_reserved(env->device);
    LIBRARY(vrk_free(hole));
    LIBRARY(vrk_empty_cache());
    EXPECT(vrk_memory_reserved(env->device) + 32 * VRK_MIB <= reserved,
           "the pages between two live blocks were not returned");
    VRK_TRY(allocate_filled(env, &hole, 20 * VRK_MIB, 0x42));
    VRK_TRY(vrk_doctor_verify(env, hole, 20 * VRK_MIB, 0x42, "a block on pages mapped again"));
    VRK_TRY(vrk_doctor_verify(env, before, BLOCK, 0x40, "the block before unmapped pages"));
    VRK_TRY(vrk_doctor_verify(env, after, BLOCK, 0x41, "the block after unmapped pages"));
    LIBRARY(vrk_free(before));
    LIBRARY(vrk_free(hole));
    LIBRARY(vrk_free(after));
    return check_data(env);
}

static vrk_status check_shareable(vrk_probe_env *env)
{
    void *block;
    CUdeviceptr base = 0;
    size_t size = 0;
    CUipcMemHandle handle;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.flags = VRK_ALLOC_SHAREABLE;
    LIBRARY(vrk_malloc_ex(&block, 160000, env->stream, &options));
    DRIVER(MemGetAddressRange(&base, &size, at(block)));
    EXPECT(base == at(block) && size >= 160000, "the block is not a driver allocation of its own");
    CUresult result = env->IpcGetMemHandle(&handle, base);
    if (result == CUDA_ERROR_NOT_SUPPORTED) {
        return vrk_doctor_end(env, VRK_SKIPPED, "the device has no CUDA IPC");
    }
    return vrk_doctor_driver(env, "IpcGetMemHandle", result);
}

static vrk_status check_peers(vrk_probe_env *env)
{
    int peer = -1;
    for (int device = env->cu.device_count - 1; device >= 0; device--) {
        int can_reach = 0;
        if (device != env->device) {
            DRIVER(cu.DeviceCanAccessPeer(&can_reach, device, env->device));
        }
        peer = can_reach ? device : peer;
    }
    if (peer < 0) {
        return vrk_doctor_end(env, VRK_SKIPPED, "no other device can reach this one");
    }
    void *earlier, *later;
    CUcontext visitor;
    VRK_TRY(allocate_filled(env, &earlier, BLOCK, 0x50));
    LIBRARY(vrk_enable_peer_access(env->device, peer));
    LIBRARY(vrk_malloc(&later, 40 * VRK_MIB, env->stream));
    DRIVER(cu.CtxSynchronize());
    DRIVER(cu.DevicePrimaryCtxRetain(&visitor, peer));
    DRIVER(CtxSetCurrent(visitor));
    DRIVER(MemsetD8Async(at(earlier), 0x51, BLOCK, NULL));
    DRIVER(MemsetD8Async(at(later), 0x52, BLOCK, NULL));
    DRIVER(cu.CtxSynchronize());
    DRIVER(CtxSetCurrent(env->context));
    VRK_TRY(vrk_doctor_verify(env, earlier, BLOCK, 0x51, "a block from before access was given"));
    return vrk_doctor_verify(env, later, BLOCK, 0x52, "a block from after access was given");
}

static vrk_status check_host_kinds(vrk_probe_env *env)
{
    bool has_managed = vrk_doctor_has(env, env->device, CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY);
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    for (int i = 0; i < 1 + has_managed; i++) {
        void *on_host, *on_device;
        options.kind = i ? VRK_MEMORY_MANAGED : VRK_MEMORY_PINNED;
        LIBRARY(vrk_malloc_ex(&on_host, BLOCK, env->stream, &options));
        LIBRARY(vrk_malloc(&on_device, BLOCK, env->stream));
        memset(on_host, 0x60 + i, BLOCK);
        DRIVER(MemcpyDtoDAsync(at(on_device), at(on_host), BLOCK, env->stream));
        VRK_TRY(vrk_doctor_verify(env, on_device, BLOCK, (unsigned char)(0x60 + i),
                                  i ? "a copy of managed memory" : "a copy of pinned memory"));
    }
    return VRK_OK;
}

static vrk_status check_reset(vrk_probe_env *env)
{
    void *block;
    VRK_TRY(allocate_filled(env, &block, BLOCK, 0x70));
    LIBRARY(vrk_release_device(env->device));
    DRIVER(DevicePrimaryCtxReset(env->device));
    VRK_TRY(vrk_doctor_enter(env));
    VRK_TRY(allocate_filled(env, &block, BLOCK, 0x71));
    return vrk_doctor_verify(env, block, BLOCK, 0x71, "a block from after the reset");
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
