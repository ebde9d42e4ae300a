/* The search for the smallest device that a recording fits. */
#include "analysis/replay.h"
#include "pool/sizes.h"

typedef struct trial {
    const vrk_recording *recording;
    vrk_replay_plan plan;
    vrk_replay_result result;
} trial;

static vrk_status try_units(trial *t, size_t units, bool *fits)
{
    t->plan.settings.sim_capacity = units * VRK_SEGMENT_UNIT;
    VRK_TRY(vrk_replay(t->recording, &t->plan, &t->result));
    *fits = t->result.ooms == 0;
    return VRK_OK;
}

static vrk_status look_above(trial *t, size_t units, vrk_min_capacity *found)
{
    static const size_t extra_per_thousand[] = {2, 5, 10, 20, 50, 100};
    for (size_t i = 0; i < VRK_COUNT(extra_per_thousand); i++) {
        size_t larger = units + 1 + units * extra_per_thousand[i] / 1000;
        bool fits;
        VRK_TRY(try_units(t, larger, &fits));
        found->larger_failure = fits ? found->larger_failure : larger * VRK_SEGMENT_UNIT;
    }
    return VRK_OK;
}

vrk_status vrk_find_min_capacity(const vrk_recording *recording, const vrk_settings *settings,
                                 vrk_min_capacity *found)
{
    static const size_t roomy = VRK_ROOMY_CAPACITY / VRK_SEGMENT_UNIT;
    trial t = {.recording = recording, .plan = {.settings = *settings, .stops_at_oom = true}};
    bool fits;
    *found = (vrk_min_capacity){0};
    VRK_TRY(try_units(&t, roomy, &fits));
    if (!fits) {
        return VRK_OK;
    }
    size_t too_few =
        vrk_excess((size_t)t.result.stats.requested_bytes.all.peak, 1) / VRK_SEGMENT_UNIT;
    size_t enough =
        vrk_max(vrk_round_up((size_t)t.result.stats.reserved_bytes.all.peak, VRK_SEGMENT_UNIT) /
                    VRK_SEGMENT_UNIT,
                1);
    /* Under a fraction, or beside other users, the device must be larger than the peak. */
    for (;; too_few = enough, enough = vrk_min(2 * enough, roomy)) {
        VRK_TRY(try_units(&t, enough, &fits));
        if (fits) {
            break;
        }
    }
    while (enough - too_few > 1) {
        size_t middle = too_few + (enough - too_few) / 2;
        VRK_TRY(try_units(&t, middle, &fits));
        *(fits ? &enough : &too_few) = middle;
    }
    found->bytes = enough * VRK_SEGMENT_UNIT;
    return look_above(&t, enough, found);
}
