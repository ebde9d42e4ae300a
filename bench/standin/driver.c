/* The stand-in as libcuda.so.1. A context is its device plus one, and a stream holds its device
 * in its lowest bit. */
#include "base/size.h"
#include "standin/standin.h"

#include <cuda.h>
#include <stdio.h>
#include <string.h>

enum {
    DEEPEST_STACK = 8
};

static VRK_THREAD_LOCAL signed char stack[DEEPEST_STACK];
static VRK_THREAD_LOCAL unsigned depth;

#define SUCCEEDS(name, kind)         \
    static int name(void)            \
    {                                \
        return STANDIN_CHARGE(kind); \
    }

SUCCEEDS(succeed, CHEAP_QUERY)
SUCCEEDS(record_event, EVENT_RECORD)
SUCCEEDS(record_context_event, CONTEXT_EVENT)
SUCCEEDS(destroy_event, EVENT_LIFE)
SUCCEEDS(free_addresses, ADDRESSES)
SUCCEEDS(synchronize, SYNCHRONIZE)
SUCCEEDS(map, MAP)
SUCCEEDS(set_access, SET_ACCESS)
SUCCEEDS(unmap, UNMAP)

static int refuse(void)
{
    return STANDIN_NOT_SUPPORTED;
}

static int error_name(int error, const char **name)
{
    return STANDIN_ANSWER(name, error == STANDIN_OUT_OF_MEMORY ? "out of memory"
                                                               : "not in the stand-in driver");
}

static int device_count(int *count)
{
    return STANDIN_ANSWER(count, STANDIN_DEVICES);
}

static int device_name(char *name, int length)
{
    snprintf(name, (size_t)length, "Stand-in");
    return succeed();
}

static int device_uuid(CUuuid *uuid, int device)
{
    return STANDIN_ANSWER(uuid, (CUuuid){{(char)device}});
}

static int device_memory(size_t *total_bytes)
{
    size_t free_bytes;
    return standin_memory_info(&free_bytes, total_bytes);
}

static int device_attribute(int *value, int attribute)
{
    return STANDIN_ANSWER(value,
                          attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
}

static int primary_state(int device, unsigned *flags, int *is_active)
{
    (void)device;
    *flags = 0;
    return STANDIN_ANSWER(is_active, 1);
}

static int primary_context(uintptr_t *context, int device)
{
    return STANDIN_ANSWER(context, (uintptr_t)device + 1);
}

static int current_context(uintptr_t *context)
{
    return primary_context(context, standin_device);
}

static int set_context(uintptr_t context)
{
    return STANDIN_ANSWER(&standin_device, (int)context - 1);
}

static int push_context(uintptr_t context)
{
    stack[depth++ % DEEPEST_STACK] = (signed char)standin_device;
    return set_context(context);
}

static int pop_context(uintptr_t *context)
{
    *context = (uintptr_t)standin_device + 1;
    return STANDIN_ANSWER(&standin_device, stack[--depth % DEEPEST_STACK] & 1);
}

static int context_device(int *device)
{
    return STANDIN_ANSWER(device, standin_device);
}

static int context_id(uintptr_t context, uintptr_t *id)
{
    return STANDIN_ANSWER_AS(GET_ID, id, context ? context : (uintptr_t)standin_device + 1);
}

static int granularity(size_t *bytes)
{
    return STANDIN_ANSWER(bytes, 2 * VRK_MIB);
}

static int reserve(uintptr_t *address, size_t size)
{
    return STANDIN_ANSWER_AS(ADDRESSES, address, standin_reserve(size));
}

static int allocate(uintptr_t *address, size_t size)
{
    return standin_allocate(STANDIN_ALLOCATE, address, size);
}

static int free_memory(uintptr_t address)
{
    return standin_free(STANDIN_FREE, address);
}

static int create_page(uintptr_t *handle, size_t size)
{
    return standin_allocate(STANDIN_CREATE, handle, size);
}

static int release_page(uintptr_t handle)
{
    return standin_free(STANDIN_RELEASE, handle);
}

static int make_handle(uintptr_t *handle)
{
    return STANDIN_ANSWER_AS(EVENT_LIFE, handle, standin_new_handle() | (uintptr_t)standin_device);
}

static int stream_context(uintptr_t stream, uintptr_t *context)
{
    return primary_context(context, stream > 2 ? (int)(stream & 1) : standin_device);
}

static int stream_contexts(uintptr_t stream, uintptr_t *context, uintptr_t *green)
{
    *green = 0;
    return stream_context(stream, context);
}

static int stream_id(uintptr_t stream, uintptr_t *id)
{
    return STANDIN_ANSWER_AS(GET_ID, id, stream);
}

static int capture_status(uintptr_t stream, int *status)
{
    (void)stream;
    return STANDIN_ANSWER_AS(CAPTURE_STATUS, status, CU_STREAM_CAPTURE_STATUS_NONE);
}

/* A function may leave out the last parameters of the calls that it answers. */
#define ANSWERS(X)                                                                      \
    X(succeed, "cuInit cuDevicePrimaryCtxRelease cuStreamDestroy cuLaunchKernel "       \
               "cuThreadExchangeStreamCaptureMode")                                     \
    X(make_handle, "cuStreamCreate cuEventCreate cuModuleLoadData cuModuleGetFunction") \
    X(record_event, "cuEventRecord cuStreamWaitEvent")                                  \
    X(record_context_event, "cuCtxRecordEvent")                                         \
    X(destroy_event, "cuEventDestroy")                                                  \
    X(standin_query_event, "cuEventQuery")                                              \
    X(synchronize, "cuCtxSynchronize cuStreamSynchronize cuEventSynchronize")           \
    X(free_addresses, "cuMemAddressFree")                                               \
    X(standin_copy, "cuMemcpyDtoHAsync cuMemcpyHtoDAsync")                              \
    X(map, "cuMemMap")                                                                  \
    X(set_access, "cuMemSetAccess")                                                     \
    X(unmap, "cuMemUnmap")                                                              \
    X(create_page, "cuMemCreate")                                                       \
    X(release_page, "cuMemRelease")                                                     \
    X(error_name, "cuGetErrorName cuGetErrorString")                                    \
    X(device_count, "cuDeviceGetCount")                                                 \
    X(device_name, "cuDeviceGetName")                                                   \
    X(device_uuid, "cuDeviceGetUuid")                                                   \
    X(device_memory, "cuDeviceTotalMem")                                                \
    X(device_attribute, "cuDeviceGetAttribute")                                         \
    X(primary_state, "cuDevicePrimaryCtxGetState")                                      \
    X(primary_context, "cuDevicePrimaryCtxRetain")                                      \
    X(current_context, "cuCtxGetCurrent")                                               \
    X(set_context, "cuCtxSetCurrent")                                                   \
    X(push_context, "cuCtxPushCurrent")                                                 \
    X(pop_context, "cuCtxPopCurrent")                                                   \
    X(context_device, "cuCtxGetDevice")                                                 \
    X(context_id, "cuCtxGetId")                                                         \
    X(standin_memory_info, "cuMemGetInfo")                                              \
    X(allocate, "cuMemAlloc cuMemHostAlloc")                                            \
    X(free_memory, "cuMemFree cuMemFreeHost")                                           \
    X(granularity, "cuMemGetAllocationGranularity")                                     \
    X(reserve, "cuMemAddressReserve")                                                   \
    X(stream_context, "cuStreamGetCtx")                                                 \
    X(stream_contexts, "cuStreamGetCtx_v2")                                             \
    X(stream_id, "cuStreamGetId")                                                       \
    X(capture_status, "cuStreamIsCapturing cuStreamGetCaptureInfo")

void *standin_find(const char *name)
{
    static const struct {
        void (*function)(void);
        const char *names;
    } answers[] = {
#define DESCRIBE(function, names) {(void (*)(void))function, " " names " "},
        ANSWERS(DESCRIBE)
#undef DESCRIBE
    };
    char word[128];
    snprintf(word, sizeof word, " %s ", name);
    void (*function)(void) = (void (*)(void))refuse;
    for (size_t i = 0; i < VRK_COUNT(answers); i++) {
        function = strstr(answers[i].names, word) ? answers[i].function : function;
    }
    void *address;
    memcpy(&address, &function, sizeof address);
    return address;
}

STANDIN_EXPORT CUresult cuDriverGetVersion(int *driverVersion)
{
    return STANDIN_ANSWER(driverVersion, STANDIN_VERSION);
}

STANDIN_EXPORT CUresult cuGetProcAddress_v2(const char *symbol, void **pfn, int cudaVersion,
                                            cuuint64_t flags,
                                            CUdriverProcAddressQueryResult *symbolStatus)
{
    (void)flags;
    bool tells_of_green = !strcmp(symbol, "cuStreamGetCtx") && cudaVersion >= 12050;
    *pfn = standin_find(tells_of_green ? "cuStreamGetCtx_v2" : symbol);
    return STANDIN_ANSWER(symbolStatus, CU_GET_PROC_ADDRESS_SUCCESS);
}
