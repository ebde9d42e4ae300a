/* The library's two kinds of lock, and the one order in which all of them are taken. */
#ifndef VRK_BASE_LOCK_H
#define VRK_BASE_LOCK_H

#include "base/assert.h"
#include "base/attributes.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Innermost first: a thread may wait for a lock only if all that it holds have higher ranks.
 * src/cache/README.md says what each one guards. */
typedef enum vrk_rank {
    VRK_RANK_LEAF,
    VRK_RANK_CACHE,
    VRK_RANK_DRIVER_RELEASES,
    VRK_RANK_DRIVER_CONTEXTS,
    VRK_RANK_CAPTURES,
    VRK_RANK_GROWTH,
    VRK_RANK_ALLOCATOR,
    VRK_RANK_POOL,
    VRK_RANK_TRACE_STREAM,
    VRK_RANK_NVTX,
    VRK_RANK_QUARANTINE,
    VRK_RANK_RECORDER,
    VRK_RANK_WATERMARKS,
    VRK_RANK_SETTINGS,
    VRK_RANK_COUNT
} vrk_rank;

/* These exist only in a checked build, which knows a lock by the address of its rank. */
bool vrk_holds(const vrk_rank *lock);
bool vrk_holds_none_within(vrk_rank rank);
void vrk_note_locked(const vrk_rank *lock);
void vrk_note_unlocked(const vrk_rank *lock);
/* For a fork's child and for exit handlers, which never return to the code that took them. */
void vrk_forget_held_locks(void);

#define VRK_ASSERT_HELD(lock) VRK_ASSERT(vrk_holds(&(lock)->rank))
/* This thread holds no lock of that rank, or of a lower one. */
#define VRK_ASSERT_OUTSIDE(rank) VRK_ASSERT(vrk_holds_none_within(rank))

/* A lock for sections of some tens of nanoseconds. A zeroed one is a leaf.
 *
 * Waiters poll, and then sleep, rather than queue. Unlocking is therefore a plain store, where
 * a mutex needs a second atomic operation. Nothing that can block may run under it. */
typedef struct vrk_lock {
    atomic_int held;
    atomic_int waiters;
    vrk_rank rank;
} vrk_lock;

VRK_COLD void vrk_lock_contended(vrk_lock *lock);

/* For a long section: lets go until those who wait have had the lock, if there are any. */
void vrk_lock_give_turn(vrk_lock *lock);

/* Gives up after about a second, as the holder may be stopped in a debugger or a signal handler. */
bool vrk_lock_unless_stuck(vrk_lock *lock);

VRK_INLINE bool vrk_lock_try(vrk_lock *lock)
{
    bool is_taken = !atomic_exchange_explicit(&lock->held, 1, memory_order_acquire);
    VRK_IF_CHECKED(is_taken ? vrk_note_locked(&lock->rank) : (void)0);
    return is_taken;
}

VRK_INLINE void vrk_lock_acquire(vrk_lock *lock)
{
    VRK_ASSERT_OUTSIDE(lock->rank);
    if (VRK_UNLIKELY(!vrk_lock_try(lock))) {
        vrk_lock_contended(lock);
    }
}

VRK_INLINE void vrk_lock_release(vrk_lock *lock)
{
    VRK_IF_CHECKED(vrk_note_unlocked(&lock->rank));
    atomic_store_explicit(&lock->held, 0, memory_order_release);
}

/* A lock whose waiters sleep, for sections that may block. It needs no destroying. */
typedef struct vrk_mutex {
    pthread_mutex_t mutex;
    vrk_rank rank;
} vrk_mutex;

/* clang-format off */
#define VRK_MUTEX(rank) {PTHREAD_MUTEX_INITIALIZER, rank}
/* clang-format on */

static inline void vrk_mutex_lock(vrk_mutex *mutex)
{
    VRK_ASSERT_OUTSIDE(mutex->rank);
    pthread_mutex_lock(&mutex->mutex);
    VRK_IF_CHECKED(vrk_note_locked(&mutex->rank));
}

static inline bool vrk_mutex_try(vrk_mutex *mutex)
{
    bool is_taken = pthread_mutex_trylock(&mutex->mutex) == 0;
    VRK_IF_CHECKED(is_taken ? vrk_note_locked(&mutex->rank) : (void)0);
    return is_taken;
}

static inline void vrk_mutex_unlock(vrk_mutex *mutex)
{
    VRK_IF_CHECKED(vrk_note_unlocked(&mutex->rank));
    pthread_mutex_unlock(&mutex->mutex);
}

/* One pause in a polling loop. Pauses grow with `round`, which counts from 0, to half a
 * millisecond. */
void vrk_pause(unsigned round);

/* A bounded wait. Each vrk_patience_pause() pauses and gives true, until the time is up. */
typedef struct vrk_patience {
    int64_t microseconds;
    int64_t deadline;
    unsigned round;
} vrk_patience;

bool vrk_patience_pause(vrk_patience *patience);

#endif
