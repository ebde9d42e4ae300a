/* The process's one allocator, and what the public calls share. */
#ifndef VRK_API_PROCESS_H
#define VRK_API_PROCESS_H

#include "cache/inspect.h"

#include <vramkeep/vramkeep.h>

extern VRK_THREAD_LOCAL vrk_caller vrk_this_thread;

/* Gives the allocator, and on the first call reads the settings and opens the driver. */
vrk_status vrk_process_start(vrk_allocator **allocator);

/* The same, for a call that names a device. */
vrk_status vrk_process_start_on(int device, vrk_allocator **allocator);

/* NULL if it has not started, or belongs to the parent of this process. */
vrk_allocator *vrk_process_allocator(void);

/* For a call that takes a pointer, which cannot be ours if nothing has started. */
vrk_status vrk_process_owner_of(const void *pointer, vrk_allocator **allocator);

/* Gives each distinct warning once, to the program's callback or to standard error. */
extern const vrk_warner vrk_process_warner;

/* watch.c: before the allocator is first used, after each allocation that took the slow path
 * (with no lock held), and in the child of a fork. */
void vrk_watch_start(vrk_allocator *allocator, const vrk_settings *settings);
void vrk_watch_after_allocation(vrk_allocator *allocator, const void *pointer);
void vrk_watch_in_child(void);

/* These keep the published pools fresh: when one is opened, after a call that changes some, and
 * after any other slow call that may block. */
void vrk_watch_new_pool(void);
void vrk_watch_pools(vrk_allocator *allocator);
void vrk_watch_after_call(void);

/* neighbours.c: true if the request is worth trying again. `patience` starts zeroed for each
 * request. */
bool vrk_wait_for_room(const vrk_shortage *shortage, const vrk_oom_info *info,
                       vrk_patience *patience);

/* In the child of a fork, lets go of the parent's allocator. */
void vrk_process_in_child(void);

/* A copy of the settings in force. */
vrk_status vrk_process_settings(vrk_settings *settings);

/* Starts the allocator, and runs `action` while the settings cannot change. */
vrk_status vrk_process_with_settings(vrk_status (*action)(vrk_allocator *, const vrk_settings *));

/* Around fork(), so that the child finds no mutex held. */
void vrk_warnings_lock(void);
void vrk_warnings_unlock(void);

#endif
