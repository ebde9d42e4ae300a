/* Names and descriptions of results. */
#include "calls.h"

#define ERROR(name, text)                            \
    {                                                \
        CUDA_ERROR_##name, "CUDA_ERROR_" #name, text \
    }

static const struct {
    CUresult code;
    const char *name;
    const char *text;
} results[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    ERROR(INVALID_VALUE, "invalid argument"),
    ERROR(OUT_OF_MEMORY, "out of memory"),
    ERROR(NOT_INITIALIZED, "the driver is not initialised"),
    ERROR(DEINITIALIZED, "the driver is shutting down"),
    ERROR(STUB_LIBRARY, "the driver is a stub"),
    ERROR(DEVICE_UNAVAILABLE, "the device is busy or unavailable"),
    ERROR(NO_DEVICE, "no device was found"),
    ERROR(INVALID_DEVICE, "no such device"),
    ERROR(INVALID_CONTEXT, "no usable context"),
    ERROR(ECC_UNCORRECTABLE, "uncorrectable memory error"),
    ERROR(PEER_ACCESS_UNSUPPORTED, "the devices cannot reach each other"),
    ERROR(OPERATING_SYSTEM, "a system call failed"),
    ERROR(INVALID_HANDLE, "invalid handle"),
    ERROR(ILLEGAL_STATE, "not valid in this state"),
    ERROR(NOT_FOUND, "not found"),
    ERROR(NOT_READY, "work is still pending"),
    ERROR(ILLEGAL_ADDRESS, "a kernel used an illegal address"),
    ERROR(LAUNCH_TIMEOUT, "a kernel ran too long"),
    ERROR(PEER_ACCESS_ALREADY_ENABLED, "peer access is already on"),
    ERROR(PEER_ACCESS_NOT_ENABLED, "peer access is not on"),
    ERROR(CONTEXT_IS_DESTROYED, "the context is destroyed"),
    ERROR(ASSERT, "an assertion failed in a kernel"),
    ERROR(HARDWARE_STACK_ERROR, "a kernel's stack is corrupt"),
    ERROR(ILLEGAL_INSTRUCTION, "a kernel ran an illegal instruction"),
    ERROR(MISALIGNED_ADDRESS, "a kernel used a misaligned address"),
    ERROR(INVALID_ADDRESS_SPACE, "a kernel used the wrong address space"),
    ERROR(INVALID_PC, "a kernel jumped to a bad address"),
    ERROR(LAUNCH_FAILED, "a kernel failed"),
    ERROR(NOT_PERMITTED, "not permitted"),
    ERROR(NOT_SUPPORTED, "not supported"),
    ERROR(SYSTEM_DRIVER_MISMATCH, "the library and the kernel module differ"),
    ERROR(COMPAT_NOT_SUPPORTED_ON_DEVICE, "no forward compatibility on this device"),
    ERROR(STREAM_CAPTURE_UNSUPPORTED, "not allowed during a capture"),
    ERROR(STREAM_CAPTURE_INVALIDATED, "the capture was spoiled earlier"),
    ERROR(STREAM_CAPTURE_MERGE, "two captures would be merged"),
    ERROR(STREAM_CAPTURE_UNMATCHED, "the capture began on another stream"),
    ERROR(STREAM_CAPTURE_UNJOINED, "the capture has an unjoined stream"),
    ERROR(STREAM_CAPTURE_ISOLATION, "a dependency would leave the capture"),
    ERROR(STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a capture"),
    ERROR(CAPTURED_EVENT, "the event was last recorded in a capture"),
    ERROR(STREAM_CAPTURE_WRONG_THREAD, "the capture began on another thread"),
    ERROR(GRAPH_EXEC_UPDATE_FAILURE, "the executable graph cannot be updated"),
    ERROR(EXTERNAL_DEVICE, "an external device failed"),
    ERROR(UNKNOWN, "unknown error"),
};

static CUresult describe(CUresult error, bool by_name, const char **out)
{
    REQUIRE(out);
    for (size_t i = 0; i < COUNT_OF(results); i++) {
        if (results[i].code == error) {
            *out = by_name ? results[i].name : results[i].text;
            return CUDA_SUCCESS;
        }
    }
    *out = NULL;
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult error, const char **pStr)
{
    ENTER(cuGetErrorName);
    return describe(error, true, pStr);
}

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
    ENTER(cuGetErrorString);
    return describe(error, false, pStr);
}
