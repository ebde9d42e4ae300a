/* The library at work on the real device, with every byte read back. */
#include "tools/doctor/checks.h"

#include <string.h>

vrk_status vrk_doctor_allocate(vrk_probe_env *env, void **block, size_t size, unsigned char value)
{
    LIBRARY(vrk_malloc(block, size, env->stream));
    EXPECT(at(*block) % 256 == 0, "a block at %p is not aligned to 256 bytes", *block);
    DRIVER(MemsetD8Async(at(*block), value, size, env->stream));
    return VRK_OK;
}

/* A graph's memory comes back through a thread of the driver, in its own time. */
vrk_status vrk_doctor_expect_released(vrk_probe_env *env)
{
    for (int attempt = 0; attempt < 200; attempt++, vrk_doctor_sleep_ms(10)) {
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
        VRK_TRY(vrk_doctor_allocate(env, &blocks[i], sizes[i], (unsigned char)(i + 1)));
    }
    /* Each is moved, so that later ones land in the holes that earlier ones left. */
    for (size_t i = 0; i < VRK_COUNT(sizes); i++) {
        void *moved;
        VRK_TRY(vrk_doctor_allocate(env, &moved, sizes[i], 0xEE));
        DRIVER(MemcpyDtoDAsync(at(moved), at(blocks[i]), sizes[i], env->stream));
        LIBRARY(vrk_free(blocks[i]));
        blocks[i] = moved;
    }
    LIBRARY(vrk_empty_cache());
    for (size_t i = 0; i < VRK_COUNT(sizes); i++) {
        VRK_TRY(vrk_doctor_verify(env, blocks[i], sizes[i], (unsigned char)(i + 1), "a copy"));
        LIBRARY(vrk_free(blocks[i]));
    }
    return vrk_doctor_expect_released(env);
}

static vrk_status check_streams(vrk_probe_env *env)
{
    /* Each is a whole segment, so the freed one is all that the cache has to offer. */
    const size_t size = 12 * VRK_MIB;
    void *source, *copy, *next, *last;
    VRK_TRY(vrk_doctor_allocate(env, &copy, size, 0x10));
    VRK_TRY(vrk_doctor_allocate(env, &source, size, 0x11));
    DRIVER(StreamSynchronize(env->stream));
    VRK_TRY(vrk_doctor_delay(env, env->other_stream));
    DRIVER(MemcpyDtoDAsync(at(copy), at(source), size, env->other_stream));
    LIBRARY(vrk_record_stream(source, env->other_stream));
    LIBRARY(vrk_free(source));
    VRK_TRY(vrk_doctor_allocate(env, &next, size, 0x12));
    DRIVER(StreamSynchronize(env->stream));
    VRK_TRY(vrk_doctor_verify(env, copy, size, 0x11, "a slow stream's copy of a freed block"));
    LIBRARY(vrk_malloc(&last, size, env->stream));
    EXPECT(next == source || last == source, "the block was not reused once the stream finished");
    return VRK_OK;
}

static vrk_status check_limit(vrk_probe_env *env)
{
    void *first, *second;
    vrk_oom_info oom = {.struct_size = sizeof oom};
    VRK_TRY(vrk_doctor_allocate(env, &first, 12 * VRK_MIB, 0x30));
    vrk_status status = vrk_malloc(&second, 14 * VRK_MIB, env->stream);
    EXPECT(status == VRK_ERROR_OUT_OF_MEMORY, "passing the limit gave %s", vrk_status_name(status));
    LIBRARY(vrk_last_oom(&oom));
    EXPECT(oom.cause == VRK_OOM_LIMIT, "the limit was not named as the cause: %s",
           vrk_last_error());
    VRK_TRY(vrk_doctor_verify(env, first, 12 * VRK_MIB, 0x30, "a block from before the failure"));
    LIBRARY(vrk_free(first));
    VRK_TRY(vrk_doctor_allocate(env, &second, 14 * VRK_MIB, 0x31));
    return vrk_doctor_verify(env, second, 14 * VRK_MIB, 0x31, "a block from after the failure");
}

static vrk_status check_expandable(vrk_probe_env *env)
{
    NEED_PAGES(vrk_page_size(env));
    void *before, *hole, *after;
    vrk_pointer_info info = {.struct_size = sizeof info};
    VRK_TRY(vrk_doctor_allocate(env, &before, BLOCK, 0x40));
    LIBRARY(vrk_malloc(&hole, 64 * VRK_MIB, env->stream));
    VRK_TRY(vrk_doctor_allocate(env, &after, BLOCK, 0x41));
    LIBRARY(vrk_get_pointer_info(hole, &info));
    if (!info.expandable) {
        return vrk_doctor_end(env, VRK_WARNED, "the library fell back to fixed segments");
    }
    size_t reserved = vrk_memory_reserved(env->device);
    LIBRARY(vrk_free(hole));
    LIBRARY(vrk_empty_cache());
    EXPECT(vrk_memory_reserved(env->device) + 32 * VRK_MIB <= reserved,
           "the pages between two live blocks were not returned");
    VRK_TRY(vrk_doctor_allocate(env, &hole, 20 * VRK_MIB, 0x42));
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
    VRK_TRY(vrk_doctor_allocate(env, &earlier, BLOCK, 0x50));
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
    VRK_TRY(vrk_doctor_allocate(env, &block, BLOCK, 0x70));
    LIBRARY(vrk_release_device(env->device));
    DRIVER(DevicePrimaryCtxReset(env->device));
    VRK_TRY(vrk_doctor_enter(env));
    VRK_TRY(vrk_doctor_allocate(env, &block, BLOCK, 0x71));
    return vrk_doctor_verify(env, block, BLOCK, 0x71, "a block from after the reset");
}

static vrk_status work_with_no_context(vrk_probe_env *env, void *block)
{
    void *scratch;
    CUcontext current;
    LIBRARY(vrk_malloc(block, BLOCK, env->stream));
    LIBRARY(vrk_malloc(&scratch, BLOCK, env->stream));
    LIBRARY(vrk_record_stream(scratch, env->other_stream));
    LIBRARY(vrk_free(scratch));
    DRIVER(cu.CtxGetCurrent(&current));
    EXPECT(!current, "the library left a context current in the thread");
    return VRK_OK;
}

static vrk_status check_bare_thread(vrk_probe_env *env)
{
    void *block = NULL;
    VRK_TRY(vrk_doctor_on_thread(env, work_with_no_context, &block));
    DRIVER(MemsetD8Async(at(block), 0x80, BLOCK, env->stream));
    VRK_TRY(vrk_doctor_verify(env, block, BLOCK, 0x80, "the thread's block"));
    LIBRARY(vrk_free(block));
    return vrk_doctor_expect_released(env);
}

const vrk_probe vrk_checks[] = {
    {"data", "Blocks keep their bytes through fills, copies and reuse", check_data, NULL},
    {"streams", "A block is not reused while another stream reads it", check_streams, NULL},
    {"limit", "Running out under our own limit is clean", check_limit, "memory_limit_mb:24"},
    {"expandable", "Expandable segments grow, and return idle pages", check_expandable, EXPANDABLE},
    {"shareable", "CUDA IPC can export a shareable block", check_shareable, EXPANDABLE},
    {"peers", "A peer device can write our blocks", check_peers, NULL},
    {"expandable_peers", "Peers, with expandable segments", check_peers, EXPANDABLE},
    {"host_kinds", "The host and the device share pinned and managed blocks", check_host_kinds,
     NULL},
    {"bare_thread", "A thread with no context can allocate on a named stream", check_bare_thread,
     NULL},
    {"reset", "The library works after a device reset", check_reset, NULL},
    {0},
};
