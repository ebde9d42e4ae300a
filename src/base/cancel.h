/* No call of ours is a cancellation point: a thread that ended inside one would keep its locks.
 *
 * Put VRK_NO_CANCEL before anything that may block or run foreign code: a wait, a file, the loader,
 * the driver, a callback. It lasts to the end of the enclosing block, and a request that comes
 * meanwhile waits for the program's next cancellation point. */
#ifndef VRK_BASE_CANCEL_H
#define VRK_BASE_CANCEL_H

#include <pthread.h>

static inline int vrk_cancel_off(void)
{
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    return state;
}

static inline void vrk_cancel_restore(const int *state)
{
    pthread_setcancelstate(*state, NULL);
}

#define VRK_NO_CANCEL \
    __attribute__((cleanup(vrk_cancel_restore), unused)) const int cancel_state = vrk_cancel_off()

#endif
