/* The simulated device. Its work finishes the moment it is queued, and it never captures. */
#ifndef VRK_DRIVER_SIM_SIM_H
#define VRK_DRIVER_SIM_SIM_H

#include "driver/driver.h"

/* With `has_bytes` the host can read and write the memory. Without, addresses are mere numbers,
 * which is quicker and has no limit of size. */
vrk_status vrk_sim_open(const vrk_settings *settings, bool has_bytes, vrk_driver **driver);

/* Chooses the calling thread's current device. */
vrk_status vrk_sim_choose_device(vrk_driver *driver, int device);

/* The calls that succeeded, on all devices. */
typedef struct vrk_sim_calls {
    size_t segments_allocated, segment_bytes_allocated;
    size_t segments_freed, segment_bytes_freed;
    size_t pages_created, pages_released;
    size_t ranges_reserved, ranges_freed;
    size_t pages_aliased, aliases_unmapped; /* the second counts runs of pages */
} vrk_sim_calls;

vrk_sim_calls vrk_sim_count_calls(vrk_driver *driver);

#endif
