/* A lock for sections of some tens of nanoseconds.
 *
 * Waiters poll, and then sleep, rather than queue. Unlocking is therefore a plain store, where
 * a mutex needs a second atomic operation. Nothing that can block may run under it. */
#ifndef VRK_BASE_LOCK_H
#define VRK_BASE_LOCK_H

#include "base/attributes.h"

#include <stdatomic.h>
#include <stdbool.h>

typedef struct vrk_lock {
    atomic_int held;
} vrk_lock;

VRK_COLD void vrk_lock_contended(vrk_lock *lock);

VRK_INLINE bool vrk_lock_try(vrk_lock *lock)
{
    return !atomic_exchange_explicit(&lock->held, 1, memory_order_acquire);
}

VRK_INLINE void vrk_lock_acquire(vrk_lock *lock)
{
    if (VRK_UNLIKELY(!vrk_lock_try(lock))) {
        vrk_lock_contended(lock);
    }
}

VRK_INLINE void vrk_lock_release(vrk_lock *lock)
{
    atomic_store_explicit(&lock->held, 0, memory_order_release);
}

/* One pause in a polling loop. Pauses grow with `round`, which counts from 0, to half a
 * millisecond. */
void vrk_pause(unsigned round);

#endif
