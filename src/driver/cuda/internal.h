/* What the files of the CUDA driver share. */
#ifndef VRK_DRIVER_CUDA_INTERNAL_H
#define VRK_DRIVER_CUDA_INTERNAL_H

#include "base/cancel.h"
#include "base/list.h"
#include "driver/cuda/loader.h"
#include "driver/driver.h"

typedef struct vrk_cuda_context {
    vrk_context base;
    CUcontext handle;      /* may come back as another context's, so it proves nothing */
    unsigned long long id; /* never repeats */
    /* Of a green context. That one may be current in only one thread, so all our own work is done
     * in its primary, which also owns its memory. */
    struct vrk_cuda_context *primary;
    struct vrk_cuda_context *older;
} vrk_cuda_context;

/* What mapping has been seen to do on a device, since its attributes can lie. Only the one
 * thread that is growing that device's cache touches it. */
typedef struct vrk_cuda_paging {
    size_t granule, export_granule;
    unsigned handle_types; /* of exportable pages; 0 if there can be none */
    bool asks_for_rdma;
    bool has_worked;
} vrk_cuda_paging;

typedef struct vrk_cuda {
    vrk_driver driver;
    vrk_cuda_library cu;
    const vrk_warner *warner;
    vrk_cuda_paging paging[VRK_MAX_DEVICES];

    vrk_mutex contexts_mutex; /* for changing these three */
    _Atomic(vrk_cuda_context *) newest_context;
    _Atomic(vrk_cuda_context *) primaries[VRK_MAX_DEVICES]; /* the latest of each device */
    bool has_retained[VRK_MAX_DEVICES]; /* a reset keeps the count, so one is enough for good */

    vrk_mutex deferred_mutex;
    vrk_list deferred;
} vrk_cuda;

static inline vrk_cuda *vrk_cuda_of(vrk_driver *driver)
{
    return VRK_CONTAINER(driver, vrk_cuda, driver);
}

static inline vrk_cuda_context *vrk_cuda_context_of(vrk_context *context)
{
    return VRK_CONTAINER(context, vrk_cuda_context, base);
}

/* Turns a result into a status and a message. */
VRK_COLD vrk_status vrk_cuda_fail(vrk_cuda *cuda, const char *call, CUresult result);

static inline vrk_status vrk_cuda_check(vrk_cuda *cuda, const char *call, CUresult result)
{
    return VRK_LIKELY(result == CUDA_SUCCESS) ? VRK_OK : vrk_cuda_fail(cuda, call, result);
}
#define VRK_CU(cuda, name, ...) vrk_cuda_check(cuda, "cu" #name, (cuda)->cu.name(__VA_ARGS__))

/* Only for calls that take memory is "out of memory" the shortage that the cache can cure. */
static inline vrk_status vrk_cuda_check_taking(vrk_cuda *cuda, const char *call, CUresult result)
{
    return result == CUDA_ERROR_OUT_OF_MEMORY ? VRK_ERROR_OUT_OF_MEMORY
                                              : vrk_cuda_check(cuda, call, result);
}
#define VRK_TAKE(cuda, name, ...) \
    vrk_cuda_check_taking(cuda, "cu" #name, (cuda)->cu.name(__VA_ARGS__))

/* context.c */

/* The stream is named, and is not capturing. */
vrk_status vrk_cuda_stream_context(vrk_cuda *cuda, vrk_stream stream, vrk_context **context);
vrk_status vrk_cuda_default_context(vrk_cuda *cuda, int device, vrk_context **context);
vrk_context *vrk_cuda_known_primary(vrk_driver *driver, int device);
void vrk_cuda_forget(vrk_driver *driver, vrk_context *context);

/* stream.c and capture.c */

/* A named stream is known by its own id, and a default stream by its context's. A green context's
 * can be captured, unlike the legacy stream, so it gets a key that `identify` never gives. */
typedef enum vrk_cuda_key_kind {
    VRK_KEY_NAMED = 1,
    VRK_KEY_LEGACY,
    VRK_KEY_PER_THREAD,
    VRK_KEY_GREEN
} vrk_cuda_key_kind;

static inline vrk_stream_key vrk_cuda_key(unsigned long long id, vrk_cuda_key_kind kind)
{
    return id * 4 + kind;
}

/* For the legacy stream this also fails, harmlessly, while a blocking stream is capturing. */
VRK_INLINE vrk_status vrk_cuda_check_not_capturing(vrk_cuda *cuda, vrk_stream stream)
{
    CUstreamCaptureStatus capture;
    VRK_TRY(VRK_CU(cuda, StreamIsCapturing, stream, &capture));
    return VRK_LIKELY(capture == CU_STREAM_CAPTURE_STATUS_NONE)
               ? VRK_OK
               : vrk_fail(VRK_ERROR_CAPTURE, "the stream is being captured into a graph");
}

vrk_status vrk_cuda_ask_capture(vrk_cuda *cuda, vrk_stream stream, vrk_stream_facts *facts);
vrk_status vrk_cuda_capturing_context(vrk_cuda *cuda, vrk_stream stream, int device,
                                      vrk_context **context);

/* deferred_release.c: giving things back, now or, if the driver refuses, later */

typedef enum vrk_cuda_resource {
    VRK_CUDA_SEGMENT,
    VRK_CUDA_HOST_SEGMENT,
    VRK_CUDA_EVENT,
    VRK_CUDA_STREAM,
    VRK_CUDA_BUSY_STREAM,
    VRK_CUDA_USER_OBJECT,
    /* These belong to no context, and outlive a reset. */
    VRK_CUDA_MAPPING,
    VRK_CUDA_HANDLE,
    VRK_CUDA_RANGE,
    VRK_CUDA_PRIMARY_RETAIN,
} vrk_cuda_resource;

void vrk_cuda_release(vrk_driver *driver, vrk_context *context, vrk_cuda_resource kind,
                      uint64_t value, size_t size);
void vrk_cuda_defer_release(vrk_driver *driver, vrk_context *context, vrk_cuda_resource kind,
                            uint64_t value, size_t size);
vrk_status vrk_cuda_retry_releases(vrk_driver *driver, int unmap_device);
/* Whether a mapping that is yet to be undone lies within these addresses. */
bool vrk_cuda_has_deferred_unmap(vrk_cuda *cuda, uintptr_t address, size_t size);
void vrk_cuda_drop_deferred(vrk_cuda *cuda);

/* Each of the other files fills in its own operations. */
void vrk_cuda_add_memory_ops(vrk_driver_ops *ops);
void vrk_cuda_add_page_ops(vrk_driver_ops *ops);
void vrk_cuda_add_stream_ops(vrk_driver_ops *ops);
void vrk_cuda_add_event_ops(vrk_driver_ops *ops);
void vrk_cuda_add_capture_ops(vrk_driver_ops *ops);
void vrk_cuda_add_content_ops(vrk_driver_ops *ops);

#endif
