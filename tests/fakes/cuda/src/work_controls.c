/* The controls with which a test queues, holds up and finishes work. */
#include "capture.h"

static Stream *controlled_stream(CUstream handle)
{
    Stream *stream;
    if (find_stream(handle, &stream) != CUDA_SUCCESS) {
        die("%s: stream %p is dead, or needs a current context", this_thread.call, (void *)handle);
    }
    return stream;
}

static Work *pending_work(fake_cuda_work id)
{
    Work *work = oldest_work();
    while (work && work->id < id) {
        work = TAILQ_NEXT(work, by_age);
    }
    return work && work->id == id ? work : NULL;
}

fake_cuda_work fake_cuda_touch(CUstream stream, CUdeviceptr address, size_t size, uint64_t owner)
{
    CONTROL();
    fake_cuda_work id = 0;
    CUresult result =
        submit(stream, (Action){.kind = TOUCH, .to = address, .size = size, .owner = owner}, &id);
    if (result == CUDA_ERROR_INVALID_CONTEXT || result == CUDA_ERROR_CONTEXT_IS_DESTROYED) {
        die("fake_cuda_touch: stream %p needs a current context", (void *)stream);
    }
    return id;
}

void fake_cuda_set_owner(uint64_t owner)
{
    CONTROL();
    this_thread.owner = owner;
}

void fake_cuda_finish_stream(CUstream stream)
{
    CONTROL();
    finish_clock_without_blocking(&controlled_stream(stream)->clock);
}

void fake_cuda_finish_work(fake_cuda_work work)
{
    CONTROL();
    const Work *found = pending_work(work);
    if (found) {
        finish_without_blocking((Point){found->stream, work});
    }
}

void fake_cuda_finish_all(void)
{
    CONTROL();
    Clock everything = {0};
    add_context_work(&everything, NULL);
    finish_clock_without_blocking(&everything);
    CLEAR(everything);
}

static void make_plan(CUstream handle, size_t queries, uint64_t deadline_ns)
{
    Stream *stream = controlled_stream(handle);
    stream->plan = (Plan){stream->first ? stream->last->id : 0, queries, deadline_ns};
}

void fake_cuda_finish_after_queries(CUstream stream, size_t queries)
{
    CONTROL();
    make_plan(stream, queries, 0);
}

void fake_cuda_finish_after_delay(CUstream stream, unsigned milliseconds)
{
    CONTROL();
    make_plan(stream, 0, now_ns() + (uint64_t)milliseconds * 1000000);
}

fake_cuda_work fake_cuda_stall(CUstream stream)
{
    CONTROL();
    Stream *found = controlled_stream(stream);
    Work *work;
    if (found->capture || enqueue(found, &(Action){.kind = MARKER}, &work) != CUDA_SUCCESS) {
        die("a capturing stream cannot be stalled");
    }
    work->stalled = true;
    return work->id;
}

void fake_cuda_resume(fake_cuda_work stall)
{
    CONTROL();
    Work *work = pending_work(stall);
    if (work) {
        work->stalled = false;
        announce_change();
    }
}

bool fake_cuda_is_finished(fake_cuda_work work)
{
    CONTROL();
    return !pending_work(work);
}

bool fake_cuda_stream_is_idle(CUstream stream)
{
    CONTROL();
    return clock_settle(&controlled_stream(stream)->clock);
}

void fake_cuda_invalidate_capture(CUstream stream)
{
    CONTROL();
    Capture *capture = controlled_stream(stream)->capture;
    if (!capture) {
        die("stream %p has no capture to invalidate", (void *)stream);
    }
    capture->invalidated = true;
}
