#include "tools/replay/capacity.h"

#include "heap/sizes.h"

#define UNIT VRK_SEGMENT_UNIT

/* The effort on each side of the edge: so many events, but at least so many replays. */
enum {
    EVENTS_BELOW = 4000000,
    FEWEST_REPLAYS_BELOW = 4,
    EVENTS_ABOVE = 1000000,
    FEWEST_REPLAYS_ABOVE = 4,
    MOST_REPLAYS_ABOVE = 64,
    EVENTS_TO_START = 1000, /* what making an allocator costs, in events */
    ESTIMATE_PARTS = 200
};

typedef struct trial {
    const vrk_recording *recording;
    vrk_replay_plan plan;
    vrk_replay_result result;
    bool fits;
    size_t same_from; /* every capacity from here up to the one tried gives this very replay */
    size_t events;    /* replayed so far */
} trial;

static trial trial_of(const vrk_recording *recording, const vrk_replay_plan *plan)
{
    trial t = {.recording = recording, .plan = *plan};
    t.plan.stops_at_oom = true;
    t.plan.passes = NULL;
    t.plan.usual_room = 0;
    return t;
}

/* Room that a replay never used can be taken away without changing one answer of the driver. */
static vrk_status try_capacity(trial *t, size_t capacity)
{
    vrk_settings *settings = &t->plan.settings;
    settings->sim_capacity = capacity;
    VRK_TRY(vrk_replay(t->recording, &t->plan, &t->result));
    t->fits = t->result.ooms == 0;
    t->events += EVENTS_TO_START + (t->fits ? t->recording->step_count : t->result.first_oom_step);
    size_t used = (size_t)t->result.stats.reserved_bytes.all.peak + settings->sim_outside +
                  settings->headroom;
    bool looks_at_capacity = settings->memory_fraction < 1 || settings->gc_threshold > 0;
    t->same_from =
        looks_at_capacity ? capacity : vrk_min(vrk_round_up(vrk_max(used, 1), UNIT), capacity);
    return VRK_OK;
}

static vrk_status narrow(trial *t, size_t capacity, vrk_min_capacity *found)
{
    VRK_TRY(try_capacity(t, capacity));
    if (t->fits) {
        found->bytes = t->same_from;
    } else {
        found->known_failure = capacity;
    }
    return VRK_OK;
}

static vrk_status bisect(trial *t, size_t precision, vrk_min_capacity *found)
{
    while (found->bytes > found->known_failure + vrk_max(precision, UNIT)) {
        size_t half = (found->bytes - found->known_failure) / UNIT / 2 * UNIT;
        VRK_TRY(narrow(t, found->known_failure + half, found));
    }
    return VRK_OK;
}

vrk_status vrk_estimate_min_capacity(const vrk_recording *recording, const vrk_replay_plan *plan,
                                     vrk_min_capacity *found)
{
    trial t = trial_of(recording, plan);
    *found = (vrk_min_capacity){0};
    VRK_TRY(try_capacity(&t, VRK_ROOMY_CAPACITY));
    if (!t.fits) {
        return VRK_OK;
    }
    found->bytes = found->roomy_from = t.same_from;
    found->peak_requested = (size_t)t.result.stats.requested_bytes.all.peak;
    found->peak_reserved = (size_t)t.result.stats.reserved_bytes.all.peak;
    found->known_failure = vrk_excess(found->peak_requested, 1) / UNIT * UNIT;
    /* The answer is mostly just above what was requested, so the steps grow from there. */
    size_t precision = vrk_round_up(found->peak_requested / ESTIMATE_PARTS + 1, UNIT);
    for (size_t step = precision; found->known_failure + step < found->bytes; step *= 4) {
        VRK_TRY(narrow(&t, found->known_failure + step, found));
    }
    return bisect(&t, precision, found);
}

/* Visits each distinct replay in turn, downwards, until nothing smaller can hold the requests. */
static vrk_status look_below(trial *t, vrk_min_capacity *found)
{
    size_t budget = vrk_max(EVENTS_BELOW, FEWEST_REPLAYS_BELOW * t->recording->step_count);
    size_t least = vrk_max(found->peak_requested, 1);
    size_t capacity = found->bytes - UNIT;
    for (t->events = 0; capacity >= least && t->events < budget; capacity = t->same_from - UNIT) {
        VRK_TRY(try_capacity(t, capacity));
        found->bytes = t->fits ? t->same_from : found->bytes;
    }
    found->is_proven = capacity < least;
    return VRK_OK;
}

/* Goes down from 10% above, in steps that shrink as it nears the edge, where failures cluster. */
static vrk_status look_above(trial *t, vrk_min_capacity *found)
{
    size_t replays = EVENTS_ABOVE / (t->recording->step_count + EVENTS_TO_START);
    replays = vrk_min(vrk_max(replays, FEWEST_REPLAYS_ABOVE), MOST_REPLAYS_ABOVE);
    size_t units = found->bytes / 10 / UNIT;
    size_t ceiling = found->roomy_from - UNIT;
    for (size_t i = replays; i > 0 && !found->larger_failure; i--) {
        size_t above = (1 + units * i * i / (replays * replays)) * UNIT;
        size_t capacity = vrk_min(found->bytes + above, ceiling);
        if (capacity <= found->bytes) {
            break;
        }
        VRK_TRY(try_capacity(t, capacity));
        found->larger_failure = t->fits ? 0 : capacity;
        ceiling = t->same_from - UNIT;
    }
    return VRK_OK;
}

vrk_status vrk_refine_min_capacity(const vrk_recording *recording, const vrk_replay_plan *plan,
                                   vrk_min_capacity *found)
{
    if (!found->bytes) {
        return VRK_OK;
    }
    trial t = trial_of(recording, plan);
    VRK_TRY(bisect(&t, UNIT, found));
    VRK_TRY(look_below(&t, found));
    return look_above(&t, found);
}

vrk_status vrk_find_min_capacity(const vrk_recording *recording, const vrk_replay_plan *plan,
                                 vrk_min_capacity *found)
{
    VRK_TRY(vrk_estimate_min_capacity(recording, plan, found));
    return vrk_refine_min_capacity(recording, plan, found);
}
