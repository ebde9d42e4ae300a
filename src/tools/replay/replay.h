/* Runs a recording through an allocator of its own, on a simulated device. */
#ifndef VRK_TOOLS_REPLAY_REPLAY_H
#define VRK_TOOLS_REPLAY_REPLAY_H

#include "tools/recording/recording.h"
#include "tools/replay/device.h"

#include <vramkeep/oom.h>
#include <vramkeep/stats.h>

/* A device that nothing fills. */
#define VRK_ROOMY_CAPACITY ((size_t)1 << 46)

enum {
    VRK_REPLAY_MOST_PASSES = 1000
};

typedef struct vrk_pass {
    vrk_costs costs;
    size_t ooms;
    size_t peak_reserved; /* in this pass or an earlier one */
} vrk_pass;

/* Of all passes together. */
typedef struct vrk_replay_result {
    vrk_stats stats;
    vrk_costs costs;
    size_t growths, releases; /* segments or runs of pages, since the history began */
    size_t ooms;
    size_t refused_steps;  /* those of them that the recorded program did not meet */
    size_t first_oom_step; /* these three count only if there was one */
    vrk_oom_info first_oom;
    char first_oom_message[VRK_MESSAGE_MAX];
} vrk_replay_result;

typedef struct vrk_replay_plan {
    vrk_settings settings; /* sim_capacity and sim_outside size the device */
    bool stops_at_oom;     /* else an allocation that fails is skipped, and so is its free */
    bool shares_pools;     /* all graphs use one */
    size_t extra_passes;   /* all is freed before each */
    vrk_pass *passes;      /* to be filled in for each pass begun; may be NULL */

    /* For a replay as recorded, which also follows changes of settings. The device has this much
     * room, and at each recorded failure what it had then. 0 for any other replay. */
    size_t usual_room;
} vrk_replay_plan;

/* A request that failed in the recording is made again, and soon freed if it succeeds. Earlier
 * blocks start in their recorded places, if their segments are of the sort that the plan has. */
vrk_status vrk_replay(const vrk_recording *recording, const vrk_replay_plan *plan,
                      vrk_replay_result *result);

/* Gives the recording the segments and addresses of a replay, in place of any that it had. The
 * recorded failures stay if `keeps_failures`; the replay's own are added. */
vrk_status vrk_place(vrk_recording *recording, const vrk_replay_plan *plan, bool keeps_failures);

/* The same, but no allocation that the program really had is lost to the replay's shortage. */
vrk_status vrk_place_as_recorded(vrk_recording *recording, vrk_replay_plan plan,
                                 const vrk_warner *warner);

/* Sets the recording's `ties` to go by address, if it has segments. */
vrk_status vrk_find_address_order(vrk_recording *recording);

/* What the allocator can have of the device, or of that what the settings allow. */
size_t vrk_room(const vrk_settings *settings);
size_t vrk_room_under_limits(const vrk_settings *settings);

#endif
