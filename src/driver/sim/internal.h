/* What the files of the simulated device share. */
#ifndef VRK_DRIVER_SIM_INTERNAL_H
#define VRK_DRIVER_SIM_INTERNAL_H

#include "driver/sim/sim.h"

#define VRK_SIM_GRANULE (2 * VRK_MIB)

typedef struct vrk_sim_device {
    vrk_context context;
    size_t used;
} vrk_sim_device;

typedef struct vrk_sim {
    vrk_driver driver;
    bool has_bytes;
    size_t capacity;
    pthread_key_t current_device;
    vrk_mutex mutex; /* guards the rest */
    uintptr_t next_address;
    vrk_sim_calls calls;
    vrk_sim_device devices[VRK_MAX_DEVICES];
} vrk_sim;

static inline vrk_sim *vrk_sim_of(vrk_driver *driver)
{
    return VRK_CONTAINER(driver, vrk_sim, driver);
}

/* As mmap(), at `address` unless that is 0. */
void *vrk_sim_map_anonymous(uintptr_t address, size_t size, int protection);

/* Each of the other files fills in its own operations. */
void vrk_sim_add_memory_ops(vrk_driver_ops *ops);
void vrk_sim_add_page_ops(vrk_driver_ops *ops);
void vrk_sim_add_content_ops(vrk_driver_ops *ops);
void vrk_sim_add_event_ops(vrk_driver_ops *ops);

#endif
