/* The _ptsz twins, for which stream 0 is the per-thread stream. */
#include "variants.h"

#define TWIN(name, parameters, ...)                      \
    CUresult name##_ptsz parameters                      \
    {                                                    \
        stream = stream ? stream : CU_STREAM_PER_THREAD; \
        return name(__VA_ARGS__);                        \
    }

/* clang-format off */
TWIN(cuStreamQuery, (CUstream stream), stream)
TWIN(cuStreamSynchronize, (CUstream stream), stream)
TWIN(cuStreamGetId, (CUstream stream, unsigned long long *id), stream, id)
TWIN(cuStreamGetCtx, (CUstream stream, CUcontext *context), stream, context)
TWIN(cuStreamGetCtx_v2,
     (CUstream stream, CUcontext *context, CUgreenCtx *green),
     stream, context, green)
TWIN(cuStreamGetDevice, (CUstream stream, CUdevice *device), stream, device)
TWIN(cuStreamGetFlags, (CUstream stream, unsigned *flags), stream, flags)
TWIN(cuStreamWaitEvent, (CUstream stream, CUevent event, unsigned flags), stream, event, flags)
TWIN(cuEventRecord, (CUevent event, CUstream stream), event, stream)
TWIN(cuEventRecordWithFlags, (CUevent event, CUstream stream, unsigned flags), event, stream, flags)
TWIN(cuLaunchHostFunc, (CUstream stream, CUhostFn function, void *data), stream, function, data)
TWIN(cuStreamBeginCapture_v2, (CUstream stream, CUstreamCaptureMode mode), stream, mode)
TWIN(cuStreamBeginCaptureToGraph,
     (CUstream stream, CUgraph graph, const CUgraphNode *nodes, const CUgraphEdgeData *edges,
      size_t count, CUstreamCaptureMode mode),
     stream, graph, nodes, edges, count, mode)
TWIN(cuStreamEndCapture, (CUstream stream, CUgraph *graph), stream, graph)
TWIN(cuStreamIsCapturing, (CUstream stream, CUstreamCaptureStatus *status), stream, status)
TWIN(cuStreamGetCaptureInfo,
     (CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id),
     stream, status, id)
TWIN(cuStreamGetCaptureInfo_v2,
     (CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph, const
      CUgraphNode **nodes, size_t *count),
     stream, status, id, graph, nodes, count)
TWIN(cuStreamGetCaptureInfo_v3,
     (CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph, const
      CUgraphNode **nodes, const CUgraphEdgeData **edges, size_t *count),
     stream, status, id, graph, nodes, edges, count)
TWIN(cuStreamUpdateCaptureDependencies,
     (CUstream stream, CUgraphNode *nodes, size_t count, unsigned flags),
     stream, nodes, count, flags)
TWIN(cuStreamUpdateCaptureDependencies_v2,
     (CUstream stream, CUgraphNode *nodes, const CUgraphEdgeData *edges, size_t count,
      unsigned flags),
     stream, nodes, edges, count, flags)
TWIN(cuGraphLaunch, (CUgraphExec graph, CUstream stream), graph, stream)
TWIN(cuMemsetD8Async,
     (CUdeviceptr to, unsigned char value, size_t count, CUstream stream),
     to, value, count, stream)
TWIN(cuMemsetD32Async,
     (CUdeviceptr to, unsigned value, size_t count, CUstream stream),
     to, value, count, stream)
TWIN(cuMemcpyHtoDAsync_v2,
     (CUdeviceptr to, const void *from, size_t size, CUstream stream),
     to, from, size, stream)
TWIN(cuMemcpyDtoHAsync_v2,
     (void *to, CUdeviceptr from, size_t size, CUstream stream),
     to, from, size, stream)
TWIN(cuMemcpyDtoDAsync_v2,
     (CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream),
     to, from, size, stream)
/* clang-format on */
