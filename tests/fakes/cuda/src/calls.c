#include "calls.h"

#include "capture.h"

#include <pthread.h>
#include <time.h>

typedef struct {
    Call call; /* CALL_COUNT for any */
    size_t calls_to_skip;
    bool persistent;
    bool spent;
    CUresult result;
} Fault;

typedef struct {
    CUhostFn function;
    void *data;
} Callback;

typedef struct {
    fake_cuda_hook function;
    void *data;
} Hook;

static const struct {
    const char *name;
    unsigned traits;
} calls[] = {
#define CALL(name, traits) {#name, traits},
#include "call_list.h"
#undef CALL
};

_Thread_local Thread this_thread;
Process process;

static pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static pthread_cond_t blocking = PTHREAD_COND_INITIALIZER;
static uint64_t epoch = 1;
static uint64_t last_thread_id;
static size_t call_counts[CALL_COUNT + 1]; /* the last is the total */
static VECTOR(Fault) faults;
static size_t faults_fired;
static Hook call_hook, blocking_hook;

void lock_driver(void)
{
    pthread_mutex_lock(&driver_lock);
}

void unlock_driver(void)
{
    pthread_mutex_unlock(&driver_lock);
}

void wait_for_change(void)
{
    /* A thread cancelled here would keep the lock. */
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    pthread_cond_wait(&changed, &driver_lock);
    pthread_setcancelstate(state, NULL);
}

void announce_change(void)
{
    pthread_cond_broadcast(&changed);
}

void announce_blocking(void)
{
    pthread_cond_broadcast(&blocking);
}

static struct timespec time_of(uint64_t ns)
{
    return (struct timespec){(time_t)(ns / 1000000000), (long)(ns % 1000000000)};
}

void wait_for_blocking(uint64_t deadline_ns)
{
    struct timespec deadline = time_of(deadline_ns);
    pthread_cond_clockwait(&blocking, &driver_lock, CLOCK_MONOTONIC, &deadline);
}

void sleep_us(size_t microseconds)
{
    struct timespec delay = time_of((uint64_t)microseconds * 1000);
    unlock_driver();
    nanosleep(&delay, NULL);
    lock_driver();
}

void start_background_thread(void *(*function)(void *))
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, function, NULL) != 0) {
        die("cannot start a background thread");
    }
    pthread_detach(thread);
}

/* The lock is remade, not taken before the fork: that would order it against the locks which the
 * program's own atfork handlers take. */
static void enter_child(void)
{
    pthread_mutex_init(&driver_lock, NULL);
    pthread_cond_init(&changed, NULL);
    pthread_cond_init(&blocking, NULL);
    reset_stalls();
    process.forked = process.initialized;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, enter_child);
}

static void *driver_thread_main(void *argument)
{
    const Callback *callback = argument;
    this_thread.in_callback = true;
    callback->function(callback->data);
    return NULL;
}

void run_on_driver_thread(CUhostFn function, void *data)
{
    Callback callback = {function, data};
    pthread_t thread;
    unlock_driver();
    if (pthread_create(&thread, NULL, driver_thread_main, &callback) != 0) {
        die("cannot start a thread for a callback");
    }
    pthread_join(thread, NULL);
    lock_driver();
}

CUresult enter_control(const char *name)
{
    lock_driver();
    if (this_thread.epoch != epoch) {
        this_thread = (Thread){
            .id = ++last_thread_id, .epoch = epoch, .in_callback = this_thread.in_callback};
    }
    this_thread.call = name;
    return CUDA_SUCCESS;
}

static CUresult injected_fault(Call call)
{
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < faults.count; i++) {
        Fault *fault = &faults.items[i];
        if (fault->spent || (fault->call != call && fault->call != CALL_COUNT)) {
            continue;
        }
        if (fault->calls_to_skip) {
            fault->calls_to_skip--;
        } else {
            fault->spent = !fault->persistent;
            result = fault->result;
        }
    }
    faults_fired += result != CUDA_SUCCESS;
    return result;
}

static void run_hook(Hook hook, const char *name)
{
    if (!hook.function || this_thread.in_hook) {
        return;
    }
    this_thread.in_hook = true;
    unlock_driver();
    hook.function(name, hook.data);
    enter_control(name);
    this_thread.in_hook = false;
}

static CUresult process_error(Call call)
{
    unsigned traits = calls[call].traits;
    if (config.init_result == CUDA_ERROR_STUB_LIBRARY && call != CALL_cuGetProcAddress &&
        call != CALL_cuDriverGetVersion) {
        return CUDA_ERROR_STUB_LIBRARY;
    }
    if (traits & BEFORE_INIT && call != CALL_cuInit) {
        return CUDA_SUCCESS;
    }
    if (process.deinitialized) {
        return CUDA_ERROR_DEINITIALIZED;
    }
    if (process.forked || (!process.initialized && call != CALL_cuInit)) {
        return CUDA_ERROR_NOT_INITIALIZED;
    }
    return traits & HOST_ONLY ? CUDA_SUCCESS : process.sticky_error;
}

CUresult enter_call(Call call)
{
    unsigned traits = calls[call].traits;
    enter_control(calls[call].name);
    if (this_thread.in_callback) {
        return VIOLATION(CALL_IN_CALLBACK, CUDA_ERROR_NOT_PERMITTED,
                         "called from a host function or a user object's destructor");
    }
    if (!this_thread.exempt) {
        call_counts[call]++;
        call_counts[CALL_COUNT]++;
        run_hook(call_hook, calls[call].name);
        if (traits & BLOCKS) {
            run_hook(blocking_hook, calls[call].name);
        }
        stall_if_planned(call);
    }
    if (!(traits & NO_LOCK)) {
        wait_for_wide_lock();
    }
    TRY(this_thread.exempt ? CUDA_SUCCESS : injected_fault(call));
    TRY(process_error(call));
    bool unsafe = traits & UNSAFE || (traits & VMM && config.unmap_spoils_capture);
    return unsafe ? check_unsafe_call() : CUDA_SUCCESS;
}

void leave_call(const CUresult *unused)
{
    (void)unused;
    unlock_driver();
}

Call call_named(const char *name)
{
    if (!name) {
        return CALL_COUNT;
    }
    for (size_t i = 0; i < CALL_COUNT; i++) {
        if (strcmp(calls[i].name, name) == 0) {
            return (Call)i;
        }
    }
    die("no function is named %s (leave out any suffix)", name);
}

void fake_cuda_fail(const char *function, size_t nth, bool persistent, CUresult result)
{
    CONTROL();
    if (nth == 0 || result == CUDA_SUCCESS) {
        die("a fault needs a call number from 1, and an error");
    }
    Fault fault = {call_named(function), nth - 1, persistent, false, result};
    PUSH(faults, fault);
}

size_t fake_cuda_faults_fired(void)
{
    CONTROL();
    return faults_fired;
}

void fake_cuda_clear_faults(void)
{
    CONTROL();
    faults.count = 0;
    faults_fired = 0;
}

bool fake_cuda_exempt_thread(bool exempt)
{
    CONTROL();
    bool previous = this_thread.exempt;
    this_thread.exempt = exempt;
    return previous;
}

size_t fake_cuda_calls(const char *function)
{
    CONTROL();
    return call_counts[call_named(function)];
}

void fake_cuda_clear_calls(void)
{
    CONTROL();
    memset(call_counts, 0, sizeof call_counts);
}

void fake_cuda_set_blocking_hook(fake_cuda_hook hook, void *data)
{
    CONTROL();
    blocking_hook = (Hook){hook, data};
}

void fake_cuda_set_call_hook(fake_cuda_hook hook, void *data)
{
    CONTROL();
    call_hook = (Hook){hook, data};
}

void reset_calls(void)
{
    epoch++;
    process = (Process){0};
    memset(call_counts, 0, sizeof call_counts);
    CLEAR(faults);
    faults_fired = 0;
    call_hook = blocking_hook = (Hook){0};
}
