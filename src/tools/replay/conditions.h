/* The conditions that a recording ran under, as far as it shows them. */
#ifndef VRK_TOOLS_REPLAY_CONDITIONS_H
#define VRK_TOOLS_REPLAY_CONDITIONS_H

#include "tools/replay/check.h"
#include "tools/replay/failure.h"

typedef struct vrk_conditions {
    vrk_settings settings; /* those in force, with the device as sim_capacity and sim_outside */
    size_t usual_room;     /* see vrk_replay_plan */
    bool was_full;         /* only its flushes tell the size of the device */
    bool has_unnamed_cap;  /* a guess at it is in settings.memory_fraction */
    bool cannot_expand;    /* this version or platform has no expandable segments */
    bool has_failed;
    vrk_failure failure; /* the last */
    vrk_check check;
} vrk_conditions;

/* Where the recording leaves a choice, this takes the one whose replay comes nearest to it. */
vrk_status vrk_infer_conditions(vrk_recording *recording, const vrk_warner *warner,
                                vrk_conditions *conditions);

/* Warns of what was only guessed about the device. */
void vrk_conditions_warn(const vrk_conditions *conditions, const vrk_warner *warner);

static inline vrk_replay_plan vrk_plan_as_recorded(const vrk_conditions *conditions)
{
    return (vrk_replay_plan){.settings = conditions->settings,
                             .usual_room = conditions->usual_room};
}

/* The same settings on a device of their own, with none of the limits that were only inferred. */
vrk_settings vrk_settings_alone(const vrk_recording *recording, const vrk_conditions *conditions,
                                vrk_settings settings);

#endif
