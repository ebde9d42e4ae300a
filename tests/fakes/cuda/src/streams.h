/* Streams, events and the work queued on them.
 *
 * Work ids rise through the life of the process, and a stream finishes its work in order, so a
 * Point (a stream and an id) stands for that work and all before it on the stream. A Clock is a
 * vector clock of Points. Finished ones are dropped, which keeps clocks short. */
#ifndef FAKE_CUDA_STREAMS_H
#define FAKE_CUDA_STREAMS_H

#include "memory.h"

typedef struct Capture Capture;
typedef struct UserObject UserObject;
typedef struct Work Work;

typedef struct {
    Stream *stream;
    uint64_t work;
} Point;
typedef VECTOR(Point) Clock;

void clock_add(Clock *clock, Point point);
void clock_merge(Clock *clock, const Clock *other);
bool clock_covers(const Clock *clock, const Stream *stream, uint64_t work);
/* Drops what has finished, and says whether that was everything. */
bool clock_settle(Clock *clock);

typedef enum {
    CREATED_STREAM,
    LEGACY_STREAM,
    PER_THREAD_STREAM,
    GREEN_NULL_STREAM
} StreamKind;

/* Work that finishes by itself. */
typedef struct {
    uint64_t work;
    size_t queries_left; /* if 0, the deadline applies */
    uint64_t deadline_ns;
} Plan;

/* Streams are recycled and never freed, so a Point in an old clock stays valid. */
struct Stream {
    LIST_ENTRY(Stream) link;
    CUstream handle;
    uint64_t id;
    uint64_t thread_id;
    StreamKind kind;
    Context *context;
    bool blocking;
    bool destroyed;
    Clock clock; /* what its next work comes after */
    Work *first, *last;
    uint64_t last_finished;
    size_t merge_place; /* scratch for clock_merge */
    size_t queries;
    Plan plan;
    Capture *capture;
    size_t branch; /* its place in the capture */
};

extern Table streams;

Stream *new_stream(Context *context, StreamKind kind, bool blocking);
CUresult find_stream(CUstream handle, Stream **stream);
/* As find_stream, for a call that queues on the stream or waits for it. */
CUresult use_stream(CUstream handle, Stream **stream);
void order_with_legacy_stream(Stream *stream);
void add_context_work(Clock *clock, const Context *context);
void recycle_if_drained(Stream *stream);
void destroy_streams(const Context *context);
/* Destroys a green context's streams, and leaves their work to the primary one. */
void bequeath_streams(const Context *green);
/* Has the calling thread's streams and context let go of when it ends. */
void watch_thread_exit(void);

typedef enum {
    MARKER,
    TOUCH,
    FILL,
    COPY,
    HOST_FUNCTION,
    EXTERNAL_RECORD,
    EXTERNAL_WAIT
} ActionKind;

/* What a piece of work or a graph node does. */
typedef struct {
    ActionKind kind;
    CUdeviceptr to, from;
    bool to_pageable, from_pageable; /* ordinary host memory, which is not tracked */
    size_t size;
    uint32_t pattern;
    uint64_t owner;
    CUhostFn function;
    void *data;
    CUevent event;
} Action;

typedef struct {
    Action action;
    Footprint written, read;
} Task;

CUresult prepare_task(Task *task, const Action *action, const Context *context);
void release_task(Task *task);
void move_bytes(const Task *task);

/* One entry for each reference held. */
typedef VECTOR(UserObject *) References;

struct Work {
    TAILQ_ENTRY(Work) by_age;
    Work *next;
    uint64_t id;
    Stream *stream;
    Clock after;
    Task task;
    void *staged_source;
    References references; /* of the graph whose launch this ends */
    bool stalled;
    bool running; /* its host function has been called */
};

/* Queues the action as it is, whether or not the stream is capturing. */
CUresult enqueue(Stream *stream, const Action *action, Work **queued);
/* What a program's call does: captures or queues. `id` may be NULL. */
CUresult submit(CUstream handle, Action action, uint64_t *id);
void discard_work(Stream *stream);
size_t count_pending_work(void);
Work *oldest_work(void);

/* These may drop the lock. */
bool finish_without_blocking(Point point);
void finish_clock_without_blocking(const Clock *clock);
void limit_pending_work(void);
CUresult wait_for(const Clock *clock);
CUresult wait_for_context(const Context *context);
void pause_device(void);
CUresult poll_clock(const Clock *clock, size_t queries_so_far);
uint64_t now_ns(void);

enum {
    MAX_BRANCHES = 64
};

/* How many nodes of each branch of a capture come before some place in it. */
typedef struct {
    uint32_t steps[MAX_BRANCHES];
} CaptureClock;

typedef struct {
    CUevent handle;
    Context *context;
    bool timed;
    uint64_t recorded_ns; /* 0 if never recorded */
    Clock clock;
    size_t queries;
    uint64_t capture_id; /* nonzero if the last record was captured, as the rest describe */
    size_t branch;
    CaptureClock capture_clock;
} Event;

extern Table events;

void record_event(Event *event, Stream *stream);
void destroy_events(const Context *context);

#endif
