/* Copies and memsets: the bytes that they name when queued, and move when they finish. */
#include "streams.h"
#include "variants.h"

CUresult prepare_task(Task *task, const Action *action, const Context *context)
{
    *task = (Task){.action = *action};
    Accessor by = {context, action->owner, .writes = true, .is_copy = action->kind == COPY};
    CUresult result = CUDA_SUCCESS;
    if (!action->to_pageable) {
        result = resolve_footprint(&task->written, action->to, action->size, by);
    }
    if (result == CUDA_SUCCESS && action->kind == COPY && !action->from_pageable) {
        by.writes = false;
        result = resolve_footprint(&task->read, action->from, action->size, by);
    }
    if (result != CUDA_SUCCESS) {
        release_task(task);
    }
    return result;
}

void release_task(Task *task)
{
    release_footprint(&task->written);
    release_footprint(&task->read);
}

/* Reads the bytes of a copy's source that start `skip` bytes into it. */
static void read_source(const Task *task, size_t skip, unsigned char *to, size_t size)
{
    if (task->action.from_pageable) {
        memcpy(to, (const void *)(uintptr_t)(task->action.from + skip), size);
        return;
    }
    for (size_t i = 0; i < task->read.count && size; i++) {
        const Access *access = &task->read.items[i];
        size_t skipped = smaller(skip, access->size);
        size_t part = smaller(size, access->size - skipped);
        backing_read(access->backing, access->offset + skipped, to, part);
        skip -= skipped;
        to += part;
        size -= part;
    }
}

static void copy_into(const Task *task, const Access *access)
{
    static unsigned char buffer[256 << 10];
    for (size_t done = 0; done < access->size; done += sizeof buffer) {
        size_t part = smaller(sizeof buffer, access->size - done);
        read_source(task, access->address - task->action.to + done, buffer, part);
        backing_write(access->backing, access->offset + done, buffer, part);
    }
}

void move_bytes(const Task *task)
{
    const Action *action = &task->action;
    if (action->to_pageable) {
        read_source(task, 0, (unsigned char *)(uintptr_t)action->to, action->size);
    }
    for (size_t i = 0; i < task->written.count; i++) {
        const Access *access = &task->written.items[i];
        if (action->kind == FILL) {
            backing_fill(access->backing, access->offset, action->pattern, access->size);
        } else if (action->kind == COPY) {
            copy_into(task, access);
        }
    }
}

static CUresult fill(CUstream stream, CUdeviceptr to, uint32_t pattern, size_t count, size_t width)
{
    REQUIRE(to % width == 0 && count <= SIZE_MAX / width);
    return submit(stream,
                  (Action){.kind = FILL,
                           .to = to,
                           .size = count * width,
                           .pattern = pattern,
                           .owner = this_thread.owner},
                  NULL);
}

static Action copy(CUdeviceptr to, CUdeviceptr from, size_t size)
{
    return (Action){.kind = COPY, .to = to, .from = from, .size = size, .owner = this_thread.owner};
}

static bool is_pageable(const void *pointer)
{
    return pointer && !mapping_at((uintptr_t)pointer);
}

static Action copy_from_host(CUdeviceptr to, const void *from, size_t size)
{
    Action action = copy(to, (uintptr_t)from, size);
    action.from_pageable = is_pageable(from);
    return action;
}

static Action copy_to_host(void *to, CUdeviceptr from, size_t size)
{
    Action action = copy((uintptr_t)to, from, size);
    action.to_pageable = is_pageable(to);
    return action;
}

static CUresult drain(CUstream handle)
{
    Stream *stream;
    TRY(use_stream(handle, &stream));
    order_with_legacy_stream(stream);
    return wait_for(&stream->clock);
}

/* The plain calls take the default stream as a parameter, to serve their per-thread twins too. */

static CUresult plain_memset_8(CUdeviceptr to, unsigned char value, size_t count, CUstream stream)
{
    ENTER(cuMemsetD8);
    return fill(stream, to, value * 0x01010101U, count, 1);
}

static CUresult plain_memset_32(CUdeviceptr to, unsigned value, size_t count, CUstream stream)
{
    ENTER(cuMemsetD32);
    return fill(stream, to, value, count, 4);
}

/* From pageable memory it waits for earlier work, but returns once the source is staged. */
static CUresult plain_copy_from_host(CUdeviceptr to, const void *from, size_t size, CUstream stream)
{
    ENTER(cuMemcpyHtoD);
    Action action = copy_from_host(to, from, size);
    if (action.from_pageable) {
        TRY(drain(stream));
    }
    TRY(submit(stream, action, NULL));
    return action.from_pageable ? CUDA_SUCCESS : drain(stream);
}

static CUresult plain_copy_to_host(void *to, CUdeviceptr from, size_t size, CUstream stream)
{
    ENTER(cuMemcpyDtoH);
    TRY(submit(stream, copy_to_host(to, from, size), NULL));
    return drain(stream);
}

static CUresult plain_copy(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    ENTER(cuMemcpyDtoD);
    return submit(stream, copy(to, from, size), NULL);
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream)
{
    ENTER(cuMemsetD8Async);
    return fill(hStream, dstDevice, uc * 0x01010101U, N, 1);
}

CUresult cuMemsetD32Async(CUdeviceptr dstDevice, unsigned ui, size_t N, CUstream hStream)
{
    ENTER(cuMemsetD32Async);
    return fill(hStream, dstDevice, ui, N, 4);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount,
                              CUstream hStream)
{
    ENTER(cuMemcpyHtoDAsync);
    return submit(hStream, copy_from_host(dstDevice, srcHost, ByteCount), NULL);
}

CUresult cuMemcpyDtoHAsync_v2(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount,
                              CUstream hStream)
{
    ENTER(cuMemcpyDtoHAsync);
    return submit(hStream, copy_to_host(dstHost, srcDevice, ByteCount), NULL);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount,
                              CUstream hStream)
{
    ENTER(cuMemcpyDtoDAsync);
    return submit(hStream, copy(dstDevice, srcDevice, ByteCount), NULL);
}

#define PLAIN_PAIR(name, body, parameters, ...)         \
    CUresult name parameters                            \
    {                                                   \
        return body(__VA_ARGS__, CU_STREAM_LEGACY);     \
    }                                                   \
    CUresult name##_ptds parameters                     \
    {                                                   \
        return body(__VA_ARGS__, CU_STREAM_PER_THREAD); \
    }

PLAIN_PAIR(cuMemsetD8_v2, plain_memset_8, (CUdeviceptr dstDevice, unsigned char uc, size_t N),
           dstDevice, uc, N)
PLAIN_PAIR(cuMemsetD32_v2, plain_memset_32, (CUdeviceptr dstDevice, unsigned ui, size_t N),
           dstDevice, ui, N)
PLAIN_PAIR(cuMemcpyHtoD_v2, plain_copy_from_host,
           (CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount), dstDevice, srcHost,
           ByteCount)
PLAIN_PAIR(cuMemcpyDtoH_v2, plain_copy_to_host,
           (void *dstHost, CUdeviceptr srcDevice, size_t ByteCount), dstHost, srcDevice, ByteCount)
PLAIN_PAIR(cuMemcpyDtoD_v2, plain_copy,
           (CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount), dstDevice, srcDevice,
           ByteCount)
