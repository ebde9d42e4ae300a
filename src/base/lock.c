#include "base/lock.h"

#include "base/cancel.h"

#include <sched.h>
#include <time.h>

enum {
    SPIN_ROUNDS = 10,
    YIELD_ROUNDS = 4,
    LONGEST_TURN_ROUNDS = 24,
    LONGEST_SLEEP_SHIFT = 9,
    MOST_PAUSES = 2000
};

static void relax_processor(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#else
    atomic_signal_fence(memory_order_seq_cst);
#endif
}

void vrk_pause(unsigned round)
{
    if (round < SPIN_ROUNDS) {
        /* Staying away lets the holder make several calls while the data is in its cache. */
        for (unsigned i = 0; i < 8U << (round / 2); i++) {
            relax_processor();
        }
    } else if (round < SPIN_ROUNDS + YIELD_ROUNDS) {
        sched_yield();
    } else {
        VRK_NO_CANCEL;
        /* Yielding alone would starve a holder of lower priority. */
        unsigned shift = round - SPIN_ROUNDS - YIELD_ROUNDS;
        long nanoseconds = 1000L << (shift < LONGEST_SLEEP_SHIFT ? shift : LONGEST_SLEEP_SHIFT);
        nanosleep(&(struct timespec){.tv_nsec = nanoseconds}, NULL);
    }
}

bool vrk_patience_pause(vrk_patience *patience)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    int64_t now = time.tv_sec * 1000000 + time.tv_nsec / 1000;
    if (patience->round == 0) {
        patience->deadline = now + patience->microseconds;
    }
    if (now > patience->deadline) {
        return false;
    }
    vrk_pause(patience->round++);
    return true;
}

void vrk_lock_contended(vrk_lock *lock)
{
    unsigned round = 0;
    lock->waiters++;
    do {
        vrk_pause(round++);
    } while (atomic_load_explicit(&lock->held, memory_order_relaxed) || !vrk_lock_try(lock));
    lock->waiters--;
}

void vrk_lock_give_turn(vrk_lock *lock)
{
    if (lock->waiters > 0) {
        vrk_lock_release(lock);
        for (unsigned round = 0; round < LONGEST_TURN_ROUNDS && lock->waiters > 0; round++) {
            vrk_pause(round);
        }
        vrk_lock_acquire(lock);
    }
}

bool vrk_lock_unless_stuck(vrk_lock *lock)
{
    for (unsigned round = 0; round < MOST_PAUSES; round++) {
        if (vrk_lock_try(lock)) {
            return true;
        }
        vrk_pause(round);
    }
    return false;
}
