/* Watching device memory from inside the program: what is free, what would fit, and a call when
 * use climbs. Other processes can change what is free at any moment. */
#ifndef VRAMKEEP_WATCH_H
#define VRAMKEEP_WATCH_H

#include <vramkeep/types.h>

typedef struct vrk_device_memory {
    size_t struct_size;
    size_t total_bytes; /* the sum of the next three */
    size_t free_bytes;
    size_t reserved_bytes; /* held by this allocator, cache included */
    size_t outside_bytes;  /* held by other processes, other libraries, and the driver */
    size_t allocated_bytes;
    size_t room_bytes; /* free or cached, within our limits and the headroom; perhaps in pieces */
} vrk_device_memory;

/* For a device on which we have no context, these two ask NVML, and make one only if it cannot
 * answer. */
VRK_API vrk_status vrk_get_device_memory(int device, vrk_device_memory *memory);

/* Gives the device with the most room_bytes, the lowest on a tie, and passes over any that cannot
 * be asked. It does not make that device current. */
VRK_API vrk_status vrk_pick_device(int *device);

/* How much vrk_malloc() on `stream` could give in one block now, from the cache or by giving
 * cache back. It allocates nothing. A GPU's driver may keep back a little of what it calls free. */
VRK_API vrk_status vrk_get_largest_allocation(vrk_stream stream, size_t *bytes);

typedef struct vrk_watermark_info {
    size_t struct_size;
    int device;
    size_t watermark_bytes;
    size_t allocated_bytes;
    size_t reserved_bytes;
} vrk_watermark_info;

/* Calls back when an allocation leaves the device's allocated bytes above `bytes`, and not again
 * until they have been back down to it. The callback runs on the allocating thread, with no lock
 * held, before the allocation returns. It may use the library, and is not called from itself.
 *
 * A device has one watermark, and a NULL callback removes it; a call already under way on another
 * thread may still finish. While more than `bytes` are reserved, allocations and frees are slower.
 */
typedef void (*vrk_watermark_callback)(const vrk_watermark_info *info, void *user_data);
VRK_API vrk_status vrk_set_watermark(int device, size_t bytes, vrk_watermark_callback callback,
                                     void *user_data);

#ifdef VRK_PER_THREAD_DEFAULT_STREAM
#define vrk_get_largest_allocation(stream, bytes) \
    vrk_get_largest_allocation(vrk_caller_stream(stream), bytes)
#endif

#endif
