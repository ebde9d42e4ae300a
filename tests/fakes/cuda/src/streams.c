/* Streams: their lives, their identities, and the order that the legacy stream imposes. */
#include "capture.h"
#include "variants.h"

#include <pthread.h>

Table streams = {.tag = 3};

/* A destroyed stream stays in use until its work has finished. */
static LIST_HEAD(, Stream) in_use, spare;
static VECTOR(Stream *) per_thread_streams;
static uint64_t last_stream_id = 100;
static pthread_key_t thread_exit_key;

Stream *new_stream(Context *context, StreamKind kind, bool blocking)
{
    Stream *stream = LIST_FIRST(&spare);
    if (stream) {
        LIST_REMOVE(stream, link);
    } else {
        stream = allocate_zeroed(sizeof *stream);
    }
    *stream = (Stream){.id = ++last_stream_id,
                       .thread_id = this_thread.id,
                       .kind = kind,
                       .context = context,
                       .blocking = blocking,
                       .last_finished = stream->last_finished};
    if (kind == CREATED_STREAM) {
        stream->handle = (CUstream)table_add(&streams, stream);
    } else {
        bool per_thread = kind == PER_THREAD_STREAM;
        stream->handle = per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
        if (per_thread ? config.per_thread_streams_share_id : config.legacy_streams_share_id) {
            stream->id = (uintptr_t)stream->handle;
        }
    }
    LIST_INSERT_HEAD(&in_use, stream, link);
    return stream;
}

void recycle_if_drained(Stream *stream)
{
    if (stream->destroyed && !stream->first) {
        CLEAR(stream->clock);
        LIST_REMOVE(stream, link);
        LIST_INSERT_HEAD(&spare, stream, link);
    }
}

static void destroy_stream(Stream *stream)
{
    leave_capture(stream);
    if (stream->kind == CREATED_STREAM) {
        table_remove(&streams, (uintptr_t)stream->handle);
    }
    for (size_t i = 0; stream->kind == PER_THREAD_STREAM && i < per_thread_streams.count; i++) {
        if (per_thread_streams.items[i] == stream) {
            per_thread_streams.items[i] = per_thread_streams.items[--per_thread_streams.count];
        }
    }
    stream->destroyed = true;
    recycle_if_drained(stream);
}

void destroy_streams(const Context *context)
{
    for (Stream *stream = LIST_FIRST(&in_use), *next; stream; stream = next) {
        next = LIST_NEXT(stream, link);
        if (context_covers(context, stream->context)) {
            if (!stream->destroyed) {
                destroy_stream(stream);
            }
            discard_work(stream);
        }
    }
}

void bequeath_streams(const Context *green)
{
    for (Stream *stream = LIST_FIRST(&in_use), *next; stream; stream = next) {
        next = LIST_NEXT(stream, link);
        if (stream->context == green) {
            stream->context = green->owner;
            if (!stream->destroyed) {
                destroy_stream(stream);
            }
        }
    }
}

void watch_thread_exit(void)
{
    pthread_setspecific(thread_exit_key, &this_thread);
}

/* The key is older than the program's, so in each round this runs before their destructors. */
static void end_thread(void *unused)
{
    (void)unused;
    CONTROL();
    if (++this_thread.exit_rounds == 1 && config.thread_exit == FAKE_CUDA_EXIT_SAME_STREAM) {
        watch_thread_exit();
        return;
    }
    leave_current_context();
    for (size_t i = per_thread_streams.count; i-- > 0;) {
        if (per_thread_streams.items[i]->thread_id == this_thread.id) {
            destroy_stream(per_thread_streams.items[i]);
        }
    }
}

__attribute__((constructor)) static void watch_thread_exits(void)
{
    if (pthread_key_create(&thread_exit_key, end_thread) != 0) {
        die("cannot create a thread key");
    }
}

static Stream *per_thread_stream(Context *context)
{
    for (size_t i = 0; i < per_thread_streams.count; i++) {
        Stream *stream = per_thread_streams.items[i];
        if (stream->context == context && stream->thread_id == this_thread.id) {
            return stream;
        }
    }
    watch_thread_exit();
    Stream *stream = new_stream(context, PER_THREAD_STREAM, true);
    PUSH(per_thread_streams, stream);
    return stream;
}

CUresult find_stream(CUstream handle, Stream **stream)
{
    if (handle && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD) {
        FIND(*stream, streams, handle);
        return CUDA_SUCCESS;
    }
    Context *context;
    TRY(current_context(&context));
    bool has_ended = this_thread.exit_rounds && config.thread_exit == FAKE_CUDA_EXIT_NO_STREAM;
    if (handle == CU_STREAM_PER_THREAD && (is_green(context) || has_ended)) {
        return CUDA_ERROR_INVALID_HANDLE;
    }
    *stream = handle == CU_STREAM_PER_THREAD ? per_thread_stream(context) : context->legacy_stream;
    return CUDA_SUCCESS;
}

CUresult use_stream(CUstream handle, Stream **stream)
{
    TRY(find_stream(handle, stream));
    return check_legacy_use(*stream);
}

/* With no context, adds the work of all of them. */
void add_context_work(Clock *clock, const Context *context)
{
    for (Stream *stream = LIST_FIRST(&in_use); stream; stream = LIST_NEXT(stream, link)) {
        if (!context || context_covers(context, stream->context)) {
            clock_merge(clock, &stream->clock);
        }
    }
}

static void follow_blocking_streams(Stream *legacy)
{
    for (Stream *stream = LIST_FIRST(&in_use); stream; stream = LIST_NEXT(stream, link)) {
        if (stream->blocking && stream->context == legacy->context && stream != legacy) {
            clock_merge(&legacy->clock, &stream->clock);
            /* A destroyed stream gets no more work, so it need not be followed again. */
            stream->blocking = !stream->destroyed;
        }
    }
}

void order_with_legacy_stream(Stream *stream)
{
    if (stream->kind == LEGACY_STREAM) {
        follow_blocking_streams(stream);
    } else if (stream->blocking) {
        clock_merge(&stream->clock, &stream->context->legacy_stream->clock);
    }
}

static CUresult create(CUstream *handle, unsigned flags)
{
    REQUIRE(handle && flags <= CU_STREAM_NON_BLOCKING);
    Context *context;
    TRY(current_context(&context));
    bool blocking = flags == CU_STREAM_DEFAULT && !is_green(context);
    *handle = new_stream(context, CREATED_STREAM, blocking)->handle;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags)
{
    ENTER(cuStreamCreate);
    return create(phStream, Flags);
}

CUresult cuStreamCreateWithPriority(CUstream *phStream, unsigned flags, int priority)
{
    ENTER(cuStreamCreateWithPriority);
    (void)priority;
    return create(phStream, flags);
}

CUresult cuStreamDestroy_v2(CUstream hStream)
{
    ENTER(cuStreamDestroy);
    Stream *stream;
    FIND(stream, streams, hStream);
    destroy_stream(stream);
    return CUDA_SUCCESS;
}

static CUresult find_to_observe(CUstream handle, Stream **stream)
{
    TRY(use_stream(handle, stream));
    TRY(check_stream_not_capturing(*stream));
    if ((*stream)->kind == LEGACY_STREAM) {
        order_with_legacy_stream(*stream);
    }
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream hStream)
{
    ENTER(cuStreamQuery);
    Stream *stream;
    TRY(find_to_observe(hStream, &stream));
    CUresult result = poll_clock(&stream->clock, ++stream->queries);
    if (result == CUDA_SUCCESS) {
        stream->queries = 0;
    }
    return result;
}

CUresult cuStreamSynchronize(CUstream hStream)
{
    ENTER(cuStreamSynchronize);
    Stream *stream;
    TRY(find_to_observe(hStream, &stream));
    return wait_for(&stream->clock);
}

static CUresult find_to_identify(CUstream handle, const void *answer, Stream **stream)
{
    REQUIRE(answer);
    TRY(find_stream(handle, stream));
    return check_identity_query(*stream);
}

CUresult cuStreamGetId(CUstream hStream, unsigned long long *streamId)
{
    ENTER(cuStreamGetId);
    Stream *stream;
    TRY(find_to_identify(hStream, streamId, &stream));
    *streamId = stream->id;
    return CUDA_SUCCESS;
}

static CUresult find_context_of(CUstream handle, const Context **context)
{
    Stream *stream;
    TRY(find_stream(handle, &stream));
    *context = stream->context;
    return config.capture_queries == FAKE_CUDA_QUERIES_OF_CONTEXT ? check_legacy_use(stream)
                                                                  : check_identity_query(stream);
}

CUresult cuStreamGetCtx_v2(CUstream hStream, CUcontext *pCtx, CUgreenCtx *pGreenCtx)
{
    ENTER(cuStreamGetCtx);
    REQUIRE(pCtx && pGreenCtx);
    const Context *context;
    TRY(find_context_of(hStream, &context));
    *pCtx = context->owner->handle;
    *pGreenCtx = context->green_handle;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream hStream, CUcontext *pctx)
{
    ENTER(cuStreamGetCtx);
    REQUIRE(pctx);
    const Context *context;
    TRY(find_context_of(hStream, &context));
    if (is_green(context) && config.driver_version < 13000) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    *pctx = context->handle;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetDevice(CUstream hStream, CUdevice *device)
{
    ENTER(cuStreamGetDevice);
    Stream *stream;
    TRY(find_to_identify(hStream, device, &stream));
    *device = stream->context->device;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetFlags(CUstream hStream, unsigned *flags)
{
    ENTER(cuStreamGetFlags);
    REQUIRE(flags);
    Stream *stream;
    TRY(find_stream(hStream, &stream));
    *flags = stream->blocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING;
    return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream hStream, CUhostFn fn, void *userData)
{
    ENTER(cuLaunchHostFunc);
    REQUIRE(fn);
    return submit(hStream, (Action){.kind = HOST_FUNCTION, .function = fn, .data = userData}, NULL);
}
