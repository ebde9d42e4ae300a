/* The life of the process: loading, the end of a thread, fork and exit. */
#ifndef VRK_API_LIFECYCLE_H
#define VRK_API_LIFECYCLE_H

#include <stdatomic.h>

/* The program's live threads that have called the library. */
extern atomic_size_t vrk_live_callers;

/* Every thread comes here before it first reaches the allocator or the settings. */
void vrk_note_caller(void);

/* Debug mode's last check, for atexit(). */
void vrk_check_at_exit(void);

#endif
