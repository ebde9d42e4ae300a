/* The simulated device of a replay, and what its use would cost. */
#ifndef VRK_TOOLS_REPLAY_DEVICE_H
#define VRK_TOOLS_REPLAY_DEVICE_H

#include "driver/sim/sim.h"

typedef struct vrk_costs {
    vrk_sim_calls calls;
    size_t host_waits; /* for an event, or for the whole device */
} vrk_costs;

/* A thread has one at a time. It lasts until the driver is closed. */
typedef struct vrk_replay_device {
    vrk_driver *driver;
    vrk_driver_ops plain;
    size_t withheld; /* held by others for now, beyond sim_outside */
    size_t host_waits;
    void (*on_segment)(void *user_data, size_t size); /* as each is given; may be NULL */
    void *user_data;
} vrk_replay_device;

vrk_status vrk_replay_device_open(const vrk_settings *settings, vrk_replay_device *device);

vrk_costs vrk_replay_device_costs(const vrk_replay_device *device);
vrk_costs vrk_costs_since(vrk_costs now, vrk_costs before);

/* Segments allocated plus pages created; the same for giving back; and both. */
size_t vrk_driver_allocs(const vrk_costs *costs);
size_t vrk_driver_frees(const vrk_costs *costs);
size_t vrk_driver_calls(const vrk_costs *costs);

/* What those calls would cost the host, modelled from published latencies. */
double vrk_modelled_driver_seconds(const vrk_costs *costs);

#endif
