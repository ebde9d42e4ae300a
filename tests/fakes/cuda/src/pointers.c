/* Questions about an address. An unknown one is an ordinary error, as programs ask to find out. */
#include "memory.h"

#define ANSWER(type, value) (*(type *)data = (type)(value), CUDA_SUCCESS)

CUresult cuMemGetAddressRange_v2(CUdeviceptr *pbase, size_t *psize, CUdeviceptr dptr)
{
    ENTER(cuMemGetAddressRange);
    Context *context;
    TRY(current_context(&context));
    const Mapping *mapping = mapping_at(dptr);
    if (!mapping) {
        return CUDA_ERROR_NOT_FOUND;
    }
    if (pbase) {
        *pbase = mapping->range.base;
    }
    if (psize) {
        *psize = mapping->range.size;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *pdptr, void *p, unsigned Flags)
{
    ENTER(cuMemHostGetDevicePointer);
    REQUIRE(pdptr && Flags == 0);
    const Mapping *mapping = mapping_at((uintptr_t)p);
    if (!mapping || mapping->kind != PINNED_MEMORY) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    *pdptr = (uintptr_t)p;
    return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *pHandle, CUdeviceptr dptr)
{
    ENTER(cuIpcGetMemHandle);
    REQUIRE(pHandle);
    Context *context;
    TRY(current_context(&context));
    const Mapping *mapping = mapping_at(dptr);
    if (!mapping || mapping->kind != DEVICE_MEMORY || mapping->range.base != dptr) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    memset(pHandle, 0, sizeof *pHandle);
    memcpy(pHandle->reserved, &mapping->id, sizeof mapping->id);
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr ptr)
{
    ENTER(cuPointerGetAttribute);
    REQUIRE(data);
    const Mapping *mapping = mapping_at(ptr);
    if (!mapping) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    const Range *whole = mapping->reservation ? mapping->reservation : &mapping->range;
    const CUmemAllocationProp *properties =
        mapping->physical ? &mapping->physical->properties : NULL;
    switch ((int)attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return ANSWER(CUcontext, mapping->context ? mapping->context->handle : NULL);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return ANSWER(unsigned,
                      mapping->kind == PINNED_MEMORY ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return ANSWER(CUdeviceptr, ptr);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return mapping->backing->host_visible ? ANSWER(void *, (uintptr_t)ptr)
                                              : CUDA_ERROR_INVALID_VALUE;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        return ANSWER(unsigned long long, mapping->id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return ANSWER(unsigned, mapping->kind == MANAGED_MEMORY);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return ANSWER(int, mapping->device);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return ANSWER(unsigned, mapping->kind == DEVICE_MEMORY);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return ANSWER(CUdeviceptr, whole->base);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return ANSWER(size_t, whole->size);
    case CU_POINTER_ATTRIBUTE_MAPPED:
        return ANSWER(unsigned, 1);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        return ANSWER(unsigned, properties ? properties->requestedHandleTypes : 0);
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
        return ANSWER(unsigned, properties ? properties->allocFlags.gpuDirectRDMACapable
                                           : config.rdma && mapping->kind == DEVICE_MEMORY);
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}
