/* Contexts of every kind, each thread's stack of them, and peer access between them. */
#include "capture.h"
#include "variants.h"

static Table contexts = {.tag = 1};
static uint64_t last_context_id;

static CUcontext current_handle(void)
{
    return this_thread.depth ? this_thread.stack[this_thread.depth - 1] : NULL;
}

CUresult current_context(Context **context)
{
    if (!this_thread.depth) {
        return CUDA_ERROR_INVALID_CONTEXT;
    }
    *context = table_find(&contexts, (uintptr_t)current_handle());
    return *context && (*context)->active ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult find_context(CUcontext handle, Context **context)
{
    if (!handle || handle == current_handle()) {
        return current_context(context);
    }
    FIND(*context, contexts, handle);
    if (!(*context)->active) {
        return VIOLATION(DEAD_HANDLE, CUDA_ERROR_CONTEXT_IS_DESTROYED,
                         "the primary context of device %d is inactive", (*context)->device);
    }
    return CUDA_SUCCESS;
}

static Context *new_context(CUdevice device, bool primary)
{
    Context *context = allocate_zeroed(sizeof *context);
    context->handle = (CUcontext)table_add(&contexts, context);
    context->owner = context;
    context->device = device;
    context->primary = primary;
    return context;
}

static void activate(Context *context)
{
    if (!context->id || !config.reset_keeps_context_id) {
        context->id = config.context_ids_above + ++last_context_id;
    }
    context->active = true;
    context->legacy_stream = is_green(context) ? new_stream(context, GREEN_NULL_STREAM, false)
                                               : new_stream(context, LEGACY_STREAM, true);
}

bool context_covers(const Context *whole, const Context *part)
{
    return part == whole || part->owner == whole;
}

static void deactivate(Context *context)
{
    if (!context || !context->active) {
        return;
    }
    abandon_captures(context);
    destroy_streams(context);
    destroy_events(context);
    destroy_allocations(context);
    if (context->primary && config.reset_revokes_access) {
        revoke_vmm_access(context->device);
    }
    CLEAR(context->peer_ids);
    for (size_t i = 0; i < contexts.slots.count; i++) {
        Context *part = contexts.slots.items[i];
        if (part && context_covers(context, part)) {
            part->active = false;
        }
    }
}

static void destroy(Context *context)
{
    deactivate(context);
    table_remove(&contexts, (uintptr_t)context->handle);
    free(context);
}

void reset_contexts(void)
{
    /* A green context must be inactive before its primary one is freed. */
    for (int i = 0; i < device_count; i++) {
        deactivate(devices[i].primary);
    }
    for (size_t i = 0; i < contexts.slots.count; i++) {
        if (contexts.slots.items[i]) {
            destroy(contexts.slots.items[i]);
        }
    }
    device_count = 0;
}

void count_contexts(fake_cuda_live *live)
{
    for (size_t i = 0; i < contexts.slots.count; i++) {
        const Context *context = contexts.slots.items[i];
        live->contexts += context && context->active;
    }
    for (int i = 0; i < device_count; i++) {
        live->retains += devices[i].retains;
    }
}

static Context *retain_primary(CUdevice dev)
{
    Device *device = &devices[dev];
    if (!device->primary) {
        device->primary = new_context(dev, true);
    }
    if (!device->primary->active) {
        activate(device->primary);
    }
    device->retains++;
    return device->primary;
}

static CUresult release_primary(CUdevice dev)
{
    if (!devices[dev].retains) {
        return VIOLATION(BAD_ARGUMENT, CUDA_ERROR_INVALID_CONTEXT, "device %d is not retained",
                         dev);
    }
    if (--devices[dev].retains == 0) {
        deactivate(devices[dev].primary);
    }
    return CUDA_SUCCESS;
}

Context *new_green_context(CUdevice device)
{
    Context *primary = retain_primary(device);
    Context *context = new_context(device, false);
    context->owner = primary;
    activate(context);
    return context;
}

CUresult destroy_green_context(Context *context)
{
    CUdevice device = context->device;
    abandon_captures(context);
    bequeath_streams(context);
    destroy(context);
    return release_primary(device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    ENTER(cuDevicePrimaryCtxRetain);
    REQUIRE(pctx);
    TRY(check_device(dev));
    *pctx = retain_primary(dev)->handle;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice dev)
{
    ENTER(cuDevicePrimaryCtxRelease);
    TRY(check_device(dev));
    return release_primary(dev);
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice dev)
{
    ENTER(cuDevicePrimaryCtxReset);
    TRY(check_device(dev));
    deactivate(devices[dev].primary);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned *flags, int *active)
{
    ENTER(cuDevicePrimaryCtxGetState);
    REQUIRE(flags && active);
    TRY(check_device(dev));
    *flags = 0;
    *active = devices[dev].primary && devices[dev].primary->active;
    return CUDA_SUCCESS;
}

void leave_current_context(void)
{
    Context *context = table_find(&contexts, (uintptr_t)current_handle());
    if (context && context->current_in == this_thread.id) {
        context->current_in = 0;
    }
}

/* Cuts the stack to `depth`, then pushes the handle unless it is NULL. */
static CUresult switch_to(size_t depth, CUcontext handle)
{
    REQUIRE(depth < COUNT_OF(this_thread.stack));
    CUcontext top = handle || !depth ? handle : this_thread.stack[depth - 1];
    Context *next = table_find(&contexts, (uintptr_t)top);
    if (next && next->current_in && next->current_in != this_thread.id) {
        return VIOLATION(BAD_ARGUMENT, CUDA_ERROR_INVALID_CONTEXT,
                         "the green context is current in another thread");
    }
    leave_current_context();
    this_thread.stack[depth] = handle;
    this_thread.depth = depth + (handle != NULL);
    if (next && is_green(next)) {
        next->current_in = this_thread.id;
        watch_thread_exit();
    }
    return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext *pctx, unsigned flags, CUdevice dev)
{
    ENTER(cuCtxCreate);
    (void)flags;
    REQUIRE(pctx);
    TRY(check_device(dev));
    Context *context = new_context(dev, false);
    activate(context);
    *pctx = context->handle;
    return switch_to(this_thread.depth, context->handle);
}

CUresult cuCtxCreate_v4(CUcontext *pctx, CUctxCreateParams *ctxCreateParams, unsigned flags,
                        CUdevice dev)
{
    (void)ctxCreateParams;
    return cuCtxCreate_v2(pctx, flags, dev);
}

CUresult cuCtxDestroy_v2(CUcontext ctx)
{
    ENTER(cuCtxDestroy);
    Context *context;
    FIND(context, contexts, ctx);
    REQUIRE(!context->primary && !is_green(context));
    if (ctx == current_handle()) {
        TRY(switch_to(this_thread.depth - 1, NULL));
    }
    destroy(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext ctx)
{
    ENTER(cuCtxPushCurrent);
    Context *context;
    FIND(context, contexts, ctx);
    return switch_to(this_thread.depth, ctx);
}

CUresult cuCtxPopCurrent_v2(CUcontext *pctx)
{
    ENTER(cuCtxPopCurrent);
    if (!this_thread.depth) {
        return VIOLATION(BAD_ARGUMENT, CUDA_ERROR_INVALID_CONTEXT, "the context stack is empty");
    }
    if (pctx) {
        *pctx = current_handle();
    }
    return switch_to(this_thread.depth - 1, NULL);
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
    ENTER(cuCtxSetCurrent);
    if (ctx) {
        Context *context;
        FIND(context, contexts, ctx);
    }
    return switch_to(this_thread.depth ? this_thread.depth - 1 : 0, ctx);
}

CUresult cuCtxGetCurrent(CUcontext *pctx)
{
    ENTER(cuCtxGetCurrent);
    REQUIRE(pctx);
    *pctx = current_handle();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext ctx)
{
    ENTER(cuCtxGetDevice);
    REQUIRE(device);
    Context *context = table_find(&contexts, (uintptr_t)(ctx ? ctx : current_handle()));
    if (!context || !context->primary) {
        TRY(find_context(ctx, &context));
    }
    *device = context->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    return cuCtxGetDevice_v2(device, NULL);
}

CUresult cuCtxGetId(CUcontext ctx, unsigned long long *ctxId)
{
    ENTER(cuCtxGetId);
    REQUIRE(ctxId);
    Context *context;
    TRY(find_context(ctx, &context));
    *ctxId = context->id;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize_v2(CUcontext ctx)
{
    ENTER(cuCtxSynchronize);
    Context *context;
    TRY(find_context(ctx, &context));
    TRY(check_context_not_capturing(context));
    return wait_for_context(context);
}

CUresult cuCtxSynchronize(void)
{
    return cuCtxSynchronize_v2(NULL);
}

static size_t peer_index(const Context *from, const Context *to)
{
    size_t i = 0;
    while (i < from->peer_ids.count && from->peer_ids.items[i] != to->id) {
        i++;
    }
    return i;
}

bool context_reaches(const Context *from, const Context *to)
{
    from = from->owner;
    return from == to || peer_index(from, to) < from->peer_ids.count;
}

CUresult cuCtxEnablePeerAccess(CUcontext peerContext, unsigned Flags)
{
    ENTER(cuCtxEnablePeerAccess);
    REQUIRE(peerContext && Flags == 0);
    Context *context;
    Context *peer;
    TRY(current_context(&context));
    TRY(find_context(peerContext, &peer));
    context = context->owner;
    peer = peer->owner;
    if (!config.peer_access || context->device == peer->device) {
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    }
    if (context_reaches(context, peer)) {
        return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    }
    PUSH(context->peer_ids, peer->id);
    return CUDA_SUCCESS;
}

CUresult cuCtxDisablePeerAccess(CUcontext peerContext)
{
    ENTER(cuCtxDisablePeerAccess);
    REQUIRE(peerContext);
    Context *context;
    Context *peer;
    TRY(current_context(&context));
    TRY(find_context(peerContext, &peer));
    context = context->owner;
    size_t index = peer_index(context, peer->owner);
    if (index == context->peer_ids.count) {
        return CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
    }
    context->peer_ids.items[index] = context->peer_ids.items[--context->peer_ids.count];
    return CUDA_SUCCESS;
}
