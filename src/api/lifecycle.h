/* The life of the process: loading, the end of a thread, fork and exit. */
#ifndef VRK_API_LIFECYCLE_H
#define VRK_API_LIFECYCLE_H

/* Call it before anything is made that the child of a fork would have to let go of. */
void vrk_watch_forks(void);

/* Debug mode's last check, for atexit(). */
void vrk_check_at_exit(void);

#endif
