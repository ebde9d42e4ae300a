/* Controls for a fake libcuda.so.1 that is stricter than the real driver.
 *
 * A test calls the ordinary cu* functions as a program would, and uses these to shape the machine,
 * decide when work finishes, inject faults and look for leaks. All of them are thread-safe, except
 * that nothing may be inside the driver during fake_cuda_reset.
 *
 * Where the fake is harsher than most hardware:
 * - Queued work stays pending until a call waits for it or the test finishes it. A wait finishes
 *   only what it has to. cuMemFree and cuMemUnmap are not waits.
 * - Plain cuMemsetD*, cuMemcpyDtoD and cuMemcpyHtoD from pageable memory return with their work
 *   pending on the legacy stream.
 * - Every handle and address is given out again as soon as it is free.
 * - Allocations touch each other, start out as FAKE_CUDA_FRESH_BYTE and are aligned to 512 at best.
 * - The host cannot dereference device memory. Pinned and managed memory are real.
 *
 * Where NVIDIA's documentation is silent, the defaults are what an H200 did with driver 580, and
 * otherwise the worst case. As on that machine:
 * - A reset keeps the primary context's handle and retain count, and changes its id. Mappings
 *   survive it, and cuCtxGetDevice works on the dead context.
 * - Named streams and events work on a thread with no context.
 * - Work on the per-thread stream of a thread that has ended stays pending.
 * - A stream that was forked into a capture need not join back once
 *   cuStreamUpdateCaptureDependencies has emptied its dependencies. It stops capturing when the
 *   capture ends, or the stream where that began is destroyed.
 * - A second capture into one graph reports the same id, and a user object that a conditional
 *   node's body retains lives as long as the graph. (cuGraphAddNode makes only an IF node that has
 *   no dependencies and always runs.)
 * - cuCtxRecordEvent, which drivers before 12050 lack, covers every stream of the context,
 *   destroyed ones too, and spoils its captures in every mode.
 * - User objects work in child graphs. Their destructors run on another thread, after any launch in
 *   flight: there, about 120 us after a synchronisation.
 * - Virtual memory calls work during a capture, and none waits behind kernels.
 *
 * There, cuEventRecord and cuEventCreate also waited about 180 ms behind another thread's
 * cuMemFree, which `frees_wait` imitates. */
#ifndef FAKE_CUDA_H
#define FAKE_CUDA_H

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FAKE_CUDA_MAX_DEVICES 16
#define FAKE_CUDA_GRANULARITY ((size_t)2 << 20)
#define FAKE_CUDA_FRESH_BYTE 0xCD

/* ---- The machine ---- */

/* Whether cuStreamGetId, cuStreamGetCtx and cuStreamGetDevice work on a capturing stream, and on
 * the legacy stream while a blocking stream captures. One that does not spoils the capture. */
typedef enum {
    FAKE_CUDA_QUERIES_BARRED,
    FAKE_CUDA_QUERIES_NEED_RELAXED_MODE,
    FAKE_CUDA_QUERIES_ALLOWED,
    FAKE_CUDA_QUERIES_OF_CONTEXT, /* only cuStreamGetCtx works, on the capturing stream */
} fake_cuda_capture_queries;

/* What the per-thread stream is inside a program's pthread key destructor. */
typedef enum {
    FAKE_CUDA_EXIT_NEW_STREAM, /* another one, with no order after the thread's earlier work */
    FAKE_CUDA_EXIT_NO_STREAM,  /* calls give CUDA_ERROR_INVALID_HANDLE */
    FAKE_CUDA_EXIT_SAME_STREAM,
} fake_cuda_thread_exit;

/* Fabric handles can be asked for in cuMemCreate, though not exported. */
typedef enum {
    FAKE_CUDA_FABRIC_ABSENT,
    FAKE_CUDA_FABRIC_WORKS,
    FAKE_CUDA_FABRIC_NOT_PERMITTED, /* advertised, but the user can open no IMEX channel */
} fake_cuda_fabric;

/* Defaults are in brackets. Until the first fake_cuda_reset, each field but the last is read from
 * the variable FAKE_CUDA_<FIELD IN CAPITALS>: a whole number, with K, M, G or T for a size. There
 * finish_after_queries starts as 2 and background_destructors as 1, so that an unmodified program
 * makes progress. */
typedef struct {
    int driver_version;     /* [13000] below 12000, dlsym finds no cuGetProcAddress_v2 */
    int device_count;       /* [2] before CUDA_VISIBLE_DEVICES is applied */
    int init_result;        /* [0] of cuInit; with 34 (the stub) every other call gives 34 too */
    size_t capacity;        /* [80 GiB] of each device */
    size_t other_processes; /* [0] bytes that others hold on each device */
    size_t host_capacity;   /* [64 GiB] for pinned memory, and again for managed memory */
    size_t max_reservation; /* [no limit] cuMemAddressReserve is out of memory above this */
    size_t address_space;   /* [48 TiB, the most] for all reservations together */
    bool vmm;               /* [true] */
    bool rdma;              /* [true] the capability is advertised */
    bool rdma_lies;         /* [false] cuMemSetAccess gives 999 on RDMA-capable memory */
    bool peer_access;       /* [true] devices can reach each other */
    bool align_256;         /* [false] cuMemAlloc returns odd multiples of 256 */
    bool aligns_ranges;     /* [false] cuMemAddressReserve aligns to 2 MiB unasked, for PyTorch */
    bool exact_footprint;   /* [false] cuMemAlloc takes its size, not whole 2 MiB units */
    bool init_forks;        /* [false] the first cuInit forks, so atfork handlers run in it */

    /* An exported descriptor can be passed to another process that has this library. The bytes
     * are shared, and count against the exporter's device while anybody holds them. Races between
     * processes are not seen. A descriptor or a size that does not fit is no violation. */
    bool descriptor_handles;        /* [true] pages can be made for export by descriptor */
    int fabric_handles;             /* [ABSENT] a fake_cuda_fabric */
    size_t recommended_granularity; /* [2 MiB] the minimum is always FAKE_CUDA_GRANULARITY */

    /* An integrated GPU, such as a Jetson's, is these three together. */
    bool integrated;       /* [false] CU_DEVICE_ATTRIBUTE_INTEGRATED */
    size_t page_cache;     /* [0] bytes that cuMemGetInfo counts as used, yet can be allocated */
    size_t max_allocation; /* [no limit] cuMemAlloc is out of memory above this; cuMemCreate not */

    size_t finish_after_queries; /* [0, never] the Nth query of an event or stream finishes it */
    size_t max_pending_work;     /* [8192] beyond this the oldest finishes, to bound memory */
    bool events_lag;             /* [false] an event is pending even on an idle stream */
    /* [false] Using an event of a capture that has ended still fails, but breaks no rule. */
    bool forgives_ended_captures;
    bool background_destructors; /* [false] user objects need no fake_cuda_run_destructors */
    size_t destructor_delay_us;  /* [0] a pause before each background destructor */
    /* [0, never] A thread of the driver finishes all work about this long after it is queued. Only
     * that thread then runs host functions, one at a time: no query or control waits for one. */
    size_t finish_after_us;
    /* [false] cuMemFree and cuMemFreeHost then wait for the context's work, as the real ones do,
     * and hold the driver-wide lock meanwhile. Freeing memory in use is a violation still. */
    bool frees_wait;

    /* Measured on one driver. The other values are for testing against drivers that may differ. */
    int capture_queries;              /* [OF_CONTEXT] a fake_cuda_capture_queries */
    bool per_thread_streams_share_id; /* [false] 0x2 has one id in all threads */
    bool unmap_spoils_capture;        /* [false] virtual memory calls need relaxed mode during a
                                         capture, and even so its thread cannot unmap or release */
    bool partial_maps;                /* [false] cuMemMap takes less than a whole handle */
    bool reset_revokes_access;        /* [false] a primary reset clears the device's VMM rights */
    bool reset_keeps_context_id;      /* [false] */

    /* Not known. */
    bool legacy_streams_share_id; /* [true] 0x1 has one id in all contexts */
    size_t context_ids_above;     /* [0] so they start lower than the ids of streams */
    int thread_exit;              /* [NEW_STREAM] a fake_cuda_thread_exit */
    bool destructors_in_order;    /* [false] of those that are due, the oldest runs first */
    bool green_shares_events;     /* [true] a primary context and its green ones can record each
                                     other's events */

    /* [false] cuGetProcAddress gives working functions for the other forms of cuCtxGetDevice,
     * cuCtxSynchronize, cuStreamGetCaptureInfo and cuStreamUpdateCaptureDependencies, instead of
     * reporting their use. The forms that always work are 2000, 2000, 11030 and 11030. */
    bool any_abi;
    /* [true] When false, FAKE_CUDA_BAD_ARGUMENT and FAKE_CUDA_CAPTURE_RULE only return their
     * error. This is for a program that probes the driver on purpose. */
    bool report_refusals;

    /* [NULL, use the environment] stands for CUDA_VISIBLE_DEVICES; must last until cuInit. */
    const char *visible_devices;
} fake_cuda_config;

fake_cuda_config fake_cuda_defaults(void);

/* Destroys everything and goes back to before cuInit, as `wanted` says (NULL for the defaults).
 * Faults, stalls, counters, violations, hooks and every thread's state are cleared. User-object
 * destructors that have not run are dropped. */
void fake_cuda_reset(const fake_cuda_config *wanted);

void fake_cuda_set_other_processes(CUdevice device, size_t bytes);

/* Does what cuGreenCtxCreate does, with no need to describe resources. A green context:
 * - retains the primary one, which owns its memory, covers its work in a synchronisation or
 *   cuCtxRecordEvent, and inherits the work that is pending when it is destroyed;
 * - has a handle (cuCtxFromGreenCtx) and an id of its own;
 * - has a null stream that can be captured and orders nothing, and no per-thread stream;
 * - may be current in only one thread, or it is FAKE_CUDA_BAD_ARGUMENT.
 * For its streams, cuStreamGetCtx of version 12050 gives the primary context and the green one.
 * Version 9020 gives CUDA_ERROR_NOT_SUPPORTED before driver 13000, and then its own handle. */
CUgreenCtx fake_cuda_green_context(CUdevice device);

/* From now on calls give CUDA_ERROR_DEINITIALIZED, as they do during exit. */
void fake_cuda_deinitialize(void);

/* From now on every call that reaches a device gives `error`, and host functions are skipped.
 * Looking at devices and switching contexts still work. Only fake_cuda_reset cures it. */
void fake_cuda_set_sticky_error(CUresult error);

/* ---- Work ----
 *
 * Streams are named as in the driver API, so 0, 0x1 and 0x2 need a current context.
 *
 * An owner is any nonzero number that stands for one allocation's life. Two pieces of pending work
 * on the same physical bytes, with no order between them, are a race if their owners differ. If
 * either has no owner (0), they are a race if either writes. */

/* Names one piece of work. It is 0, which counts as finished, for captured or refused work. */
typedef uint64_t fake_cuda_work;

/* Queues, or captures, a kernel that uses the bytes and leaves their values alone. */
fake_cuda_work fake_cuda_touch(CUstream stream, CUdeviceptr address, size_t size, uint64_t owner);

/* Gives an owner to this thread's later copies and memsets. */
void fake_cuda_set_owner(uint64_t owner);

/* Declares that the host uses the bytes now, which races with pending work as above. */
void fake_cuda_host_access(CUdeviceptr address, size_t size, uint64_t owner);

/* These finish work, and what it depends on, as far as stalls allow. */
void fake_cuda_finish_stream(CUstream stream);
void fake_cuda_finish_work(fake_cuda_work work);
void fake_cuda_finish_all(void);

/* What is now queued on the stream finishes by itself: at the Nth cuEventQuery or cuStreamQuery
 * that depends on the stream, or at the first one after the delay. A stream has one such plan at a
 * time. A synchronising call does not sit out the delay. */
void fake_cuda_finish_after_queries(CUstream stream, size_t queries);
void fake_cuda_finish_after_delay(CUstream stream, unsigned milliseconds);

/* Queues work that nothing can finish, so that a wait for it really blocks. Once resumed, it is
 * ordinary pending work. */
fake_cuda_work fake_cuda_stall(CUstream stream);
void fake_cuda_resume(fake_cuda_work stall);

/* Unlike the driver's queries, these finish nothing and cannot spoil a capture. */
bool fake_cuda_is_finished(fake_cuda_work work);
bool fake_cuda_stream_is_idle(CUstream stream);
bool fake_cuda_range_is_busy(CUdeviceptr address, size_t size);

/* Spoils the stream's capture, as a mistake by the program would, with no violation. */
void fake_cuda_invalidate_capture(CUstream stream);

/* Runs, on another thread, the destructors of user objects with no references left, and waits for
 * them. Returns how many were due. */
size_t fake_cuda_run_destructors(void);

/* ---- Faults and counters ----
 *
 * A function is named with no suffix, as in "cuMemAlloc". NULL means every function. */

/* The Nth call from now (1 is the next) does nothing and returns `result`; so do all later ones if
 * `persistent`. Several faults may be set together. */
void fake_cuda_fail(const char *function, size_t nth, bool persistent, CUresult result);
size_t fake_cuda_faults_fired(void);
/* Removes the faults and zeroes fake_cuda_faults_fired. */
void fake_cuda_clear_faults(void);

/* An exempt thread's calls are not failed, stalled, counted or hooked, though they wait for the
 * driver-wide lock. Returns the previous setting. */
bool fake_cuda_exempt_thread(bool exempt);

size_t fake_cuda_calls(const char *function);
void fake_cuda_clear_calls(void);

/* Runs at the start of each call that can block on a real driver, on the caller's thread, with no
 * lock of the fake held. Driver calls that the hook makes are not hooked. NULL removes it. */
typedef void (*fake_cuda_hook)(const char *function, void *data);
void fake_cuda_set_blocking_hook(fake_cuda_hook hook, void *data);
/* The same for every call, and before the other hook. */
void fake_cuda_set_call_hook(fake_cuda_hook hook, void *data);

/* The Nth call from now stalls before it does anything, until fake_cuda_resume_calls. With
 * `holds_lock` it holds the driver-wide lock meanwhile, so that other threads' calls wait too: all
 * but those that get or set the thread's context or capture mode, or name an error. Controls never
 * wait for that lock. Several stalls may be set together. */
void fake_cuda_stall_call(const char *function, size_t nth, bool holds_lock);
/* Lets stalled calls go on, and removes the stalls that were not reached. */
void fake_cuda_resume_calls(void);

/* Threads in a stalled call, or waiting for the driver-wide lock or for work that is held up. */
size_t fake_cuda_blocked_threads(void);
/* Waits until there are at least `count`. False if the time ran out. */
bool fake_cuda_await_blocked_threads(size_t count, unsigned milliseconds);

typedef struct {
    size_t allocations; /* of cuMemAlloc */
    size_t host_allocations;
    size_t managed_allocations;
    size_t handles; /* physical ones that still hold memory, released or not */
    size_t mappings;
    size_t reservations;
    size_t events;
    size_t streams;      /* of cuStreamCreate */
    size_t retains;      /* of primary contexts */
    size_t contexts;     /* active primary ones and user-made ones */
    size_t graphs;       /* executable ones too */
    size_t user_objects; /* until their destructor starts */
    size_t pending_work;
    size_t device_bytes; /* taken by this process on all devices */
} fake_cuda_live;

fake_cuda_live fake_cuda_count_live(void);

/* ---- Broken rules ----
 *
 * A violation prints a message and aborts, unless it is being collected. Errors that a correct
 * program can meet are not violations: out of memory, not supported, no current context, an
 * unknown pointer in a query, an event of another context, a capture that is already spoiled. */

typedef enum {
    FAKE_CUDA_NO_VIOLATION,
    FAKE_CUDA_BAD_ARGUMENT,     /* the real driver would refuse the call */
    FAKE_CUDA_CAPTURE_RULE,     /* the call is not allowed during a capture */
    FAKE_CUDA_DEAD_HANDLE,      /* destroyed, or never made */
    FAKE_CUDA_WRONG_ABI,        /* looked up with the version of another signature */
    FAKE_CUDA_CALL_IN_CALLBACK, /* from a host function or a user object's destructor */
    FAKE_CUDA_BAD_ACCESS,       /* work names bytes that its context cannot reach */
    FAKE_CUDA_RACE,             /* bytes are used with no order after pending work on them */
    FAKE_CUDA_FREED_IN_USE,     /* freed, unmapped or made inaccessible under pending work */
    FAKE_CUDA_STALE_GRAPH,      /* a launch names bytes that, since they were captured, were freed
                                   or used by another owner outside any graph, or that are unmapped
                                   now. New pages at the same addresses will do. */
} fake_cuda_violation;

typedef struct {
    size_t count;
    fake_cuda_violation kind; /* of the first */
    char message[320];        /* of the first */
} fake_cuda_violations;

void fake_cuda_collect_violations(bool collect);
/* Returns what has been collected, and forgets it. */
fake_cuda_violations fake_cuda_take_violations(void);

#ifdef __cplusplus
}
#endif

#endif
