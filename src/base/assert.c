/* What only a checked build has: failing an assertion, and the list of each thread's locks. */
#include "base/lock.h"

#ifdef VRK_CHECKED

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Outermost first. Ranks fall along it, but for locks that were only tried. */
static _Thread_local struct {
    const vrk_rank *locks[2 * VRK_RANK_COUNT];
    size_t count;
} held;

void vrk_assert_failed(const char *what, const char *file, int line)
{
    fprintf(stderr, "vramkeep: %s:%d: assertion failed: %s\n", file, line, what);
    abort();
}

bool vrk_holds_none_within(vrk_rank rank)
{
    for (size_t i = 0; i < held.count; i++) {
        if (*held.locks[i] <= rank) {
            return false;
        }
    }
    return true;
}

static size_t place_of(const vrk_rank *lock)
{
    size_t place = 0;
    while (place < held.count && held.locks[place] != lock) {
        place++;
    }
    return place;
}

bool vrk_holds(const vrk_rank *lock)
{
    return place_of(lock) < held.count;
}

void vrk_note_locked(const vrk_rank *lock)
{
    VRK_ASSERT(held.count < VRK_COUNT(held.locks));
    held.locks[held.count++] = lock;
}

void vrk_note_unlocked(const vrk_rank *lock)
{
    size_t place = place_of(lock);
    VRK_ASSERT(place < held.count);
    memmove(&held.locks[place], &held.locks[place + 1], (--held.count - place) * sizeof lock);
}

void vrk_forget_held_locks(void)
{
    held.count = 0;
}

#endif
