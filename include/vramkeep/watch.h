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
    size_t room_bytes; /* free plus cached, within the limits; it may be in several pieces */
} vrk_device_memory;

/* Like cudaMemGetInfo, in more detail. If the library has no context on a device, this call and
 * vrk_pick_device() ask NVML, and create a context only if NVML cannot answer. */
VRK_API vrk_status vrk_get_device_memory(int device, vrk_device_memory *memory);

/* Gives the device with the most room_bytes, or the lowest-numbered of equal ones. It skips any
 * device that does not answer, and does not change the current device. It reserves nothing, so
 * jobs that start together may pick the same one. */
VRK_API vrk_status vrk_pick_device(int *device);

/* The largest block that vrk_malloc() could give on `stream` now, if need be by giving cached
 * memory back. It allocates nothing. It allows for limits, headroom and rounding, and may give too
 * little with expandable segments, during a capture, or while freed blocks wait for other streams.
 * A driver may refuse the last few MiB that it reports as free. */
VRK_API vrk_status vrk_get_largest_allocation(vrk_stream stream, size_t *bytes);

typedef struct vrk_watermark_info {
    size_t struct_size;
    int device;
    size_t watermark_bytes;
    size_t allocated_bytes;
    size_t reserved_bytes;
} vrk_watermark_info;

/* Calls back when an allocation takes the device's allocated bytes above `bytes`. It calls again
 * only after they have fallen back to that level. The callback runs on the allocating thread, with
 * no lock held, before the allocation returns. It may use the library, and its own allocations do
 * not call it again. Threads that allocate and free right at that level can cause an extra call.
 *
 * A device has one watermark. A NULL callback removes it, but a callback that is running on another
 * thread may still finish. While more than `bytes` are reserved, allocations and frees are
 * slower. */
typedef void (*vrk_watermark_callback)(const vrk_watermark_info *info, void *user_data);
VRK_API vrk_status vrk_set_watermark(int device, size_t bytes, vrk_watermark_callback callback,
                                     void *user_data);

#ifdef VRK_PER_THREAD_DEFAULT_STREAM
#define vrk_get_largest_allocation(stream, bytes) \
    vrk_get_largest_allocation(vrk_caller_stream(stream), bytes)
#endif

#endif
