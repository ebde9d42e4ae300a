/* The driver-wide lock that a program can feel, and calls that stall until a test resumes them. */
#include "streams.h"

typedef struct {
    Call call; /* CALL_COUNT for any */
    size_t calls_to_skip;
    bool holds_lock;
    bool spent;
} Stall;

static VECTOR(Stall) stalls;
static uint64_t resumptions;
static uint64_t lock_holder; /* a thread's id, or 0 */
static size_t blocked_threads;

void block_until_change(void)
{
    blocked_threads++;
    announce_blocking();
    wait_for_change();
    blocked_threads--;
}

void wait_for_wide_lock(void)
{
    while (lock_holder && lock_holder != this_thread.id) {
        block_until_change();
    }
}

void take_wide_lock(void)
{
    wait_for_wide_lock();
    lock_holder = this_thread.id;
}

void drop_wide_lock(void)
{
    lock_holder = 0;
    announce_change();
}

void stall_if_planned(Call call)
{
    bool stalled = false;
    bool holds_lock = false;
    for (size_t i = 0; i < stalls.count; i++) {
        Stall *stall = &stalls.items[i];
        if (stall->spent || (stall->call != call && stall->call != CALL_COUNT)) {
            continue;
        }
        if (stall->calls_to_skip) {
            stall->calls_to_skip--;
        } else {
            stall->spent = stalled = true;
            holds_lock |= stall->holds_lock;
        }
    }
    uint64_t before = resumptions;
    if (holds_lock) {
        take_wide_lock();
    }
    while (stalled && resumptions == before) {
        block_until_change();
    }
    if (holds_lock) {
        drop_wide_lock();
    }
}

void fake_cuda_stall_call(const char *function, size_t nth, bool holds_lock)
{
    CONTROL();
    if (nth == 0) {
        die("a stall needs a call number from 1");
    }
    Stall stall = {call_named(function), nth - 1, holds_lock, false};
    PUSH(stalls, stall);
}

void fake_cuda_resume_calls(void)
{
    CONTROL();
    stalls.count = 0;
    resumptions++;
    announce_change();
}

size_t fake_cuda_blocked_threads(void)
{
    CONTROL();
    return blocked_threads;
}

bool fake_cuda_await_blocked_threads(size_t count, unsigned milliseconds)
{
    CONTROL();
    uint64_t deadline_ns = now_ns() + (uint64_t)milliseconds * 1000000;
    while (blocked_threads < count && now_ns() < deadline_ns) {
        wait_for_blocking(deadline_ns);
    }
    return blocked_threads >= count;
}

void reset_stalls(void)
{
    CLEAR(stalls);
    lock_holder = 0;
    blocked_threads = 0;
}
