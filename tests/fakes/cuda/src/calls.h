/* What every driver call passes through: the lock, counters, faults and reports of broken rules.
 * One lock guards all of the fake's state. Internal functions expect it held. */
#ifndef FAKE_CUDA_CALLS_H
#define FAKE_CUDA_CALLS_H

#include "containers.h"
#include "fake_cuda.h"

enum {
    BEFORE_INIT = 1, /* works before cuInit */
    HOST_ONLY = 2,   /* does not surface a sticky error */
    BLOCKS = 4,      /* can block on a real driver */
    UNSAFE = 8,      /* "potentially unsafe" during a capture */
    VMM = 16,        /* as UNSAFE, if unmap_spoils_capture */
    NO_LOCK = 32,    /* does not wait for the driver-wide lock */
};

typedef enum {
#define CALL(name, traits) CALL_##name,
#include "call_list.h"
#undef CALL
    CALL_COUNT
} Call;

typedef struct {
    uint64_t id;
    uint64_t epoch; /* the reset that this state belongs to */
    CUcontext stack[64];
    size_t depth;
    CUstreamCaptureMode capture_mode;
    uint64_t owner;
    const char *call;
    bool exempt;
    bool in_hook;
    bool in_callback;
    bool is_device;       /* the thread that finishes work by itself */
    unsigned exit_rounds; /* of key destructors, so far */
} Thread;

typedef struct {
    bool initialized;
    bool deinitialized;
    bool forked;
    CUresult sticky_error;
} Process;

extern _Thread_local Thread this_thread;
extern Process process;
extern fake_cuda_config config;

void lock_driver(void);
void unlock_driver(void);
void wait_for_change(void);
void announce_change(void);
/* A signal of its own, or blocked threads would wake each other for ever. */
void announce_blocking(void);
void wait_for_blocking(uint64_t deadline_ns);
/* Drops the lock meanwhile. */
void sleep_us(size_t microseconds);
void start_background_thread(void *(*function)(void *));
/* Drops the lock while it waits for the function, which may make no driver call. */
void run_on_driver_thread(CUhostFn function, void *data);

/* Both return with the lock held. */
CUresult enter_call(Call call);
CUresult enter_control(const char *name);
void leave_call(const CUresult *unused);

#define TRY(expression)                \
    do {                               \
        CUresult tried = (expression); \
        if (tried != CUDA_SUCCESS) {   \
            return tried;              \
        }                              \
    } while (0)

/* The first statement of a driver call or a control. The lock is held until the function returns.
 */
#define ENTER(name)                                                                        \
    __attribute__((cleanup(leave_call))) const CUresult entered = enter_call(CALL_##name); \
    TRY(entered)
#define CONTROL() \
    __attribute__((cleanup(leave_call), unused)) const CUresult entered = enter_control(__func__)

void report(fake_cuda_violation kind, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
#define VIOLATION(kind, result, ...) (report(FAKE_CUDA_##kind, __VA_ARGS__), (result))
#define REQUIRE(condition)                                                                    \
    do {                                                                                      \
        if (!(condition)) {                                                                   \
            return VIOLATION(BAD_ARGUMENT, CUDA_ERROR_INVALID_VALUE, "needs %s", #condition); \
        }                                                                                     \
    } while (0)

/* Sets `object` from a handle in a Table, or reports the handle and returns. */
#define FIND(object, table, handle)                                  \
    do {                                                             \
        (object) = table_find(&(table), (uintptr_t)(handle));        \
        if (!(object)) {                                             \
            return VIOLATION(DEAD_HANDLE, CUDA_ERROR_INVALID_HANDLE, \
                             "%#jx is not among the live " #table,   \
                             (uintmax_t)(uintptr_t)(handle));        \
        }                                                            \
    } while (0)

/* As wait_for_change, and counts the thread as blocked. */
void block_until_change(void);
/* The driver-wide lock is only a model: calls wait for it, and controls do not. */
void wait_for_wide_lock(void);
void take_wide_lock(void);
void drop_wide_lock(void);
void stall_if_planned(Call call);
/* NULL gives CALL_COUNT. */
Call call_named(const char *name);

void reset_stalls(void);
void reset_calls(void);
void reset_violations(void);
void reset_lookup(void);

#endif
