/* Green contexts, and the share of a device's multiprocessors that one is made from. */
#include "streams.h"

#define DESCRIPTION ((CUdevResourceDesc)0xDE5C)

static Table green_contexts = {.tag = 8};

static CUdevResource share_of(unsigned multiprocessors)
{
    return (CUdevResource){.type = CU_DEV_RESOURCE_TYPE_SM, .sm.smCount = multiprocessors};
}

CUresult cuDeviceGetDevResource(CUdevice device, CUdevResource *resource, CUdevResourceType type)
{
    ENTER(cuDeviceGetDevResource);
    REQUIRE(resource && type == CU_DEV_RESOURCE_TYPE_SM);
    TRY(check_device(device));
    *resource = share_of(MULTIPROCESSORS);
    return CUDA_SUCCESS;
}

CUresult cuDevSmResourceSplitByCount(CUdevResource *result, unsigned *nbGroups,
                                     const CUdevResource *input, CUdevResource *remaining,
                                     unsigned useFlags, unsigned minCount)
{
    ENTER(cuDevSmResourceSplitByCount);
    REQUIRE(nbGroups && input && input->type == CU_DEV_RESOURCE_TYPE_SM && useFlags == 0);
    unsigned all = input->sm.smCount;
    unsigned each = (unsigned)round_up(minCount ? minCount : 1, 8);
    *nbGroups = result ? (unsigned)smaller(*nbGroups, all / each) : all / each;
    for (unsigned i = 0; result && i < *nbGroups; i++) {
        result[i] = share_of(each);
    }
    if (remaining) {
        *remaining = share_of(all - *nbGroups * each);
    }
    return CUDA_SUCCESS;
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc *phDesc, CUdevResource *resources,
                                   unsigned nbResources)
{
    ENTER(cuDevResourceGenerateDesc);
    REQUIRE(phDesc && resources && nbResources > 0 && resources->type == CU_DEV_RESOURCE_TYPE_SM);
    *phDesc = DESCRIPTION;
    return CUDA_SUCCESS;
}

static CUresult create(CUgreenCtx *handle, CUdevice device)
{
    TRY(check_device(device));
    if (config.driver_version < 12040) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    Context *context = new_green_context(device);
    *handle = context->green_handle = (CUgreenCtx)table_add(&green_contexts, context);
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxCreate(CUgreenCtx *phCtx, CUdevResourceDesc desc, CUdevice dev, unsigned flags)
{
    ENTER(cuGreenCtxCreate);
    REQUIRE(phCtx && desc == DESCRIPTION && flags == CU_GREEN_CTX_DEFAULT_STREAM);
    return create(phCtx, dev);
}

CUgreenCtx fake_cuda_green_context(CUdevice device)
{
    CONTROL();
    CUgreenCtx handle;
    if (create(&handle, device) != CUDA_SUCCESS) {
        die("a green context needs cuInit, a device %d and a driver of 12040 or later", device);
    }
    return handle;
}

CUresult cuGreenCtxDestroy(CUgreenCtx hCtx)
{
    ENTER(cuGreenCtxDestroy);
    Context *context;
    FIND(context, green_contexts, hCtx);
    table_remove(&green_contexts, (uintptr_t)hCtx);
    return destroy_green_context(context);
}

CUresult cuCtxFromGreenCtx(CUcontext *pContext, CUgreenCtx hCtx)
{
    ENTER(cuCtxFromGreenCtx);
    REQUIRE(pContext);
    Context *context;
    FIND(context, green_contexts, hCtx);
    *pContext = context->handle;
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxStreamCreate(CUstream *phStream, CUgreenCtx greenCtx, unsigned flags,
                                int priority)
{
    ENTER(cuGreenCtxStreamCreate);
    (void)priority;
    REQUIRE(phStream && flags == CU_STREAM_NON_BLOCKING);
    Context *context;
    FIND(context, green_contexts, greenCtx);
    if (!context->active) {
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    }
    *phStream = new_stream(context, CREATED_STREAM, false)->handle;
    return CUDA_SUCCESS;
}

void reset_green_contexts(void)
{
    for (size_t i = 0; i < green_contexts.slots.count; i++) {
        const Context *context = green_contexts.slots.items[i];
        if (context) {
            table_remove(&green_contexts, (uintptr_t)context->green_handle);
        }
    }
}
