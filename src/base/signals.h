/* A write to a closed pipe, or past the limit on file size, must fail and not end the process. */
#ifndef VRK_BASE_SIGNALS_H
#define VRK_BASE_SIGNALS_H

#include <errno.h>
#include <signal.h>
#include <time.h>

/* Gives the mask to restore. */
static inline sigset_t vrk_block_write_signals(void)
{
    sigset_t deadly;
    sigset_t before;
    sigemptyset(&deadly);
    sigaddset(&deadly, SIGPIPE);
    sigaddset(&deadly, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &deadly, &before);
    return before;
}

/* Drops the signal that came with `error`, and leaves that in errno. */
static inline void vrk_unblock_write_signals(const sigset_t *before, int error)
{
    if (error == EPIPE || error == EFBIG) {
        sigset_t raised;
        sigemptyset(&raised);
        sigaddset(&raised, error == EPIPE ? SIGPIPE : SIGXFSZ);
        sigtimedwait(&raised, NULL, &(struct timespec){0});
    }
    pthread_sigmask(SIG_SETMASK, before, NULL);
    errno = error;
}

#endif
