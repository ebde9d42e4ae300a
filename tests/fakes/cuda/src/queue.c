/* Pending work: queueing it, finishing it, and waiting for it. */
#include "capture.h"

#include <time.h>

static TAILQ_HEAD(, Work) pending = TAILQ_HEAD_INITIALIZER(pending);
static size_t pending_count;
static uint64_t last_work_id;
static bool device_thread_alive;

uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

size_t count_pending_work(void)
{
    return pending_count;
}

Work *oldest_work(void)
{
    return TAILQ_FIRST(&pending);
}

/* Each round finishes what was pending before its pause. */
static void *device_main(void *unused)
{
    (void)unused;
    CONTROL();
    this_thread.is_device = true;
    while (config.finish_after_us && pending_count) {
        Clock due = {0};
        add_context_work(&due, NULL);
        sleep_us(config.finish_after_us);
        if (config.finish_after_us) {
            finish_clock_without_blocking(&due);
        }
        CLEAR(due);
    }
    device_thread_alive = false;
    announce_change();
    return NULL;
}

void pause_device(void)
{
    config.finish_after_us = 0;
    /* Threads do not survive a fork. */
    device_thread_alive &= !process.forked;
    while (device_thread_alive) {
        wait_for_change();
    }
}

static bool is_held_up(const Work *work)
{
    bool is_for_device = work->task.action.kind == HOST_FUNCTION && config.finish_after_us;
    return work->stalled || work->running || (is_for_device && !this_thread.is_device);
}

CUresult enqueue(Stream *stream, const Action *action, Work **queued)
{
    Task task;
    TRY(prepare_task(&task, action, stream->context));
    Work *work = allocate_zeroed(sizeof *work);
    *work = (Work){.id = ++last_work_id, .stream = stream, .task = task};
    order_with_legacy_stream(stream);
    clock_settle(&stream->clock);
    for (size_t i = 0; i < stream->clock.count; i++) {
        if (stream->clock.items[i].stream != stream) {
            PUSH(work->after, stream->clock.items[i]);
        }
    }
    track_pending(&work->task.written, stream, work->id);
    track_pending(&work->task.read, stream, work->id);
    clock_add(&stream->clock, (Point){stream, work->id});
    *(stream->first ? &stream->last->next : &stream->first) = work;
    stream->last = work;
    TAILQ_INSERT_TAIL(&pending, work, by_age);
    pending_count++;
    if (config.finish_after_us && !device_thread_alive) {
        start_background_thread(device_main);
        device_thread_alive = true;
    }
    *queued = work;
    return CUDA_SUCCESS;
}

/* The program may overwrite pageable memory as soon as the call returns. */
static void stage_source(Work *work)
{
    Action *action = &work->task.action;
    if (action->from_pageable && action->size) {
        work->staged_source = allocate_zeroed(action->size);
        memcpy(work->staged_source, (const void *)(uintptr_t)action->from, action->size);
        action->from = (uintptr_t)work->staged_source;
    }
}

CUresult submit(CUstream handle, Action action, uint64_t *id)
{
    limit_pending_work();
    Stream *stream;
    TRY(use_stream(handle, &stream));
    if (stream->capture) {
        return capture_action(stream, &action);
    }
    Work *work;
    TRY(enqueue(stream, &action, &work));
    stage_source(work);
    take_from_graphs(&work->task.written);
    take_from_graphs(&work->task.read);
    if (id) {
        *id = work->id;
    }
    return CUDA_SUCCESS;
}

static void retire_first(Stream *stream)
{
    Work *work = stream->first;
    stream->first = work->next;
    stream->last_finished = work->id;
    TAILQ_REMOVE(&pending, work, by_age);
    pending_count--;
    release_task(&work->task);
    drop_references(&work->references);
    CLEAR(work->after);
    free(work->staged_source);
    free(work);
    recycle_if_drained(stream);
    announce_change();
}

void discard_work(Stream *stream)
{
    while (stream->first) {
        retire_first(stream);
    }
}

static void run_first(Stream *stream)
{
    Work *work = stream->first;
    uint64_t id = work->id;
    if (work->task.action.kind == HOST_FUNCTION && !process.sticky_error) {
        work->running = true;
        run_on_driver_thread(work->task.action.function, work->task.action.data);
    } else {
        move_bytes(&work->task);
    }
    /* A context may have been destroyed, with its work, while the host function ran. */
    if (stream->last_finished < id) {
        retire_first(stream);
    }
}

bool finish_without_blocking(Point point)
{
    while (point.stream->last_finished < point.work) {
        Stream *stream = point.stream;
        while (!clock_settle(&stream->first->after)) {
            stream = stream->first->after.items[0].stream;
        }
        if (is_held_up(stream->first)) {
            return false;
        }
        run_first(stream);
    }
    return true;
}

/* What goes before the oldest work has finished, unless it is held up by a stall. */
void limit_pending_work(void)
{
    Work *work = oldest_work();
    while (work && pending_count > config.max_pending_work) {
        if (work == work->stream->first && !is_held_up(work) && clock_settle(&work->after)) {
            run_first(work->stream);
            work = oldest_work();
        } else {
            work = TAILQ_NEXT(work, by_age);
        }
    }
}

/* Callers work on a copy because the original may change or go while the lock is dropped. */
static Clock snapshot(const Clock *clock)
{
    Clock copy = {0};
    clock_merge(&copy, clock);
    return copy;
}

void finish_clock_without_blocking(const Clock *clock)
{
    Clock target = snapshot(clock);
    for (size_t i = 0; i < target.count; i++) {
        finish_without_blocking(target.items[i]);
    }
    CLEAR(target);
}

CUresult wait_for(const Clock *clock)
{
    Clock target = snapshot(clock);
    for (size_t i = 0; i < target.count; i++) {
        while (!finish_without_blocking(target.items[i]) && !process.sticky_error) {
            block_until_change();
        }
    }
    CLEAR(target);
    return process.sticky_error;
}

CUresult wait_for_context(const Context *context)
{
    Clock everything = {0};
    add_context_work(&everything, context);
    CUresult result = wait_for(&everything);
    CLEAR(everything);
    return result;
}

static void follow_plan(Stream *stream)
{
    Plan *plan = &stream->plan;
    if (plan->work <= stream->last_finished) {
        return;
    }
    if (plan->queries_left ? --plan->queries_left == 0 : now_ns() >= plan->deadline_ns) {
        finish_without_blocking((Point){stream, plan->work});
    }
}

CUresult poll_clock(const Clock *clock, size_t queries_so_far)
{
    Clock target = snapshot(clock);
    for (size_t i = 0; i < target.count; i++) {
        follow_plan(target.items[i].stream);
    }
    if (config.finish_after_queries && queries_so_far >= config.finish_after_queries) {
        finish_clock_without_blocking(&target);
    }
    bool finished = clock_settle(&target);
    CLEAR(target);
    return finished ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}
