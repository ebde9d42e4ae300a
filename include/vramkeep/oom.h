/* Why memory ran out, and a callback that can free some. */
#ifndef VRAMKEEP_OOM_H
#define VRAMKEEP_OOM_H

#include <vramkeep/types.h>

typedef enum vrk_oom_cause {
    /* A request above 128 TiB is taken for a bug, and is not counted in num_ooms. */
    VRK_OOM_LARGER_THAN_DEVICE = 1,
    VRK_OOM_LIMIT = 2,         /* a limit in the settings, or a pool's limit */
    VRK_OOM_FRAGMENTATION = 3, /* enough is free, but in pieces */
    VRK_OOM_HELD_OUTSIDE = 4,  /* by other processes, or other libraries in this one */
    VRK_OOM_FULL = 5,          /* live allocations fill the device */
    VRK_OOM_BUSY = 6,          /* enough was freed, but queued work or a graph may still use it */
    VRK_OOM_REFUSED = 7,       /* by the driver, though the device has room */
} vrk_oom_cause;

typedef struct vrk_oom_info {
    size_t struct_size;
    vrk_oom_cause cause;
    int device;
    vrk_memory_kind kind;
    size_t requested_bytes; /* as the program asked */
    size_t device_total_bytes;
    size_t device_free_bytes;
    size_t outside_bytes; /* in use on the device, and not by this allocator */
    size_t limit_bytes;   /* SIZE_MAX if there is none */
    size_t allocated_bytes;
    size_t reserved_bytes;
    size_t cached_bytes; /* reserved and not allocated */
    size_t busy_bytes;   /* the part of that which queued work or a graph may still use */
    size_t largest_free_block_bytes;
} vrk_oom_info;

/* The facts behind this thread's last VRK_ERROR_OUT_OF_MEMORY. It fails if there was none. */
VRK_API vrk_status vrk_last_oom(vrk_oom_info *info);

/* The callback runs just before an allocation would fail, on the allocating thread, with no lock
 * held. It may free memory, and returns true to have the allocation tried again. `attempt` counts
 * from 1. It is not called for a request larger than the device, or for an allocation that the
 * callback itself makes. NULL removes it. */
typedef bool (*vrk_oom_callback)(const vrk_oom_info *info, int attempt, void *user_data);
VRK_API void vrk_set_oom_callback(vrk_oom_callback callback, void *user_data);

#endif
