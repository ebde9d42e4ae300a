/* Runs a recording through an allocator of its own, on a simulated device. */
#ifndef VRK_TOOLS_REPLAY_REPLAY_H
#define VRK_TOOLS_REPLAY_REPLAY_H

#include "driver/sim/sim.h"
#include "tools/recording/recording.h"

#include <vramkeep/oom.h>
#include <vramkeep/stats.h>

/* A device that nothing fills. */
#define VRK_ROOMY_CAPACITY ((size_t)1 << 46)

typedef struct vrk_replay_result {
    vrk_stats stats;
    vrk_sim_calls calls;
    size_t ooms;
    size_t refused_steps;  /* those of them that the recorded program did not meet */
    size_t first_oom_step; /* these three count only if there was one */
    vrk_oom_info first_oom;
    char first_oom_message[VRK_MESSAGE_MAX];
} vrk_replay_result;

typedef struct vrk_replay_plan {
    vrk_settings settings; /* sim_capacity sizes the device */
    bool stops_at_oom;     /* else an allocation that fails is skipped, and so is its free */
} vrk_replay_plan;

/* A request that failed in the recording is made again, and freed at once if it succeeds. Earlier
 * blocks start in their recorded places, if both their segments and the plan's are fixed. */
vrk_status vrk_replay(const vrk_recording *recording, const vrk_replay_plan *plan,
                      vrk_replay_result *result);

/* Segments allocated plus pages created, and the same for giving back. */
size_t vrk_driver_allocs(const vrk_sim_calls *calls);
size_t vrk_driver_frees(const vrk_sim_calls *calls);

/* What those calls would cost the host, modelled from published latencies. */
double vrk_modelled_driver_seconds(const vrk_sim_calls *calls);

/* Gives the recording the segments and addresses of a replay, in place of any that it had. The
 * recorded failures stay if `keeps_failures`; the replay's own are added. */
vrk_status vrk_place(vrk_recording *recording, const vrk_settings *settings, bool keeps_failures);

/* The same, but no allocation that the program really had is lost to the replay's shortage. */
vrk_status vrk_place_as_recorded(vrk_recording *recording, const vrk_settings *settings,
                                 const vrk_warner *warner);

/* The recorded settings, with the memory that the allocator could have had as sim_capacity: what
 * it held and what was free when it failed, or else the whole device, or VRK_ROOMY_CAPACITY. */
vrk_status vrk_recorded_conditions(const vrk_recording *recording, const vrk_warner *warner,
                                   vrk_settings *settings);

/* sim_capacity, or what the settings allow of it. */
size_t vrk_room_under_limits(const vrk_settings *settings);

#endif
