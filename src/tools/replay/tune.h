/* Replays a recording under candidate settings, and ranks them. */
#ifndef VRK_TOOLS_REPLAY_TUNE_H
#define VRK_TOOLS_REPLAY_TUNE_H

#include "tools/replay/capacity.h"

enum {
    VRK_TUNE_MOST_CANDIDATES = 16,
    VRK_TUNE_MOST_CONF = 512,
    VRK_TUNE_MARGIN_PERCENT = 2
};

typedef struct vrk_candidate {
    char conf[VRK_TUNE_MOST_CONF]; /* "" for the defaults */
    vrk_settings settings;
    vrk_min_capacity smallest;
    bool is_as_recorded;
    bool is_estimate; /* PyTorch's expandable segments, which ours stand in for */
    bool is_refined;
    bool fits;
    bool is_marginal;
    /* On the device if it fits there, and else on its smallest. With no device to fit, the peak is
     * that on an unlimited one. */
    size_t peak_reserved;
    vrk_sim_calls calls;
} vrk_candidate;

typedef struct vrk_tune_plan {
    vrk_settings recorded; /* with the device to fit as sim_capacity */
    bool is_for_pytorch;
    /* Told of each candidate before it is tried. May be NULL. */
    void (*progress)(const char *conf, size_t done, size_t total);
} vrk_tune_plan;

typedef struct vrk_tuning {
    size_t capacity; /* under any limit; VRK_ROOMY_CAPACITY if there is no device to fit */
    bool is_for_pytorch;
    size_t tried;
    size_t count; /* the best few, best first, and the recorded settings */
    vrk_candidate ranking[VRK_TUNE_MOST_CANDIDATES];
    const vrk_candidate *as_recorded;
    const vrk_candidate *advised;
    size_t missing;                    /* if even that does not fit */
    char conf[2 * VRK_TUNE_MOST_CONF]; /* its settings, and the recorded limits */
} vrk_tuning;

vrk_status vrk_tune(const vrk_recording *recording, const vrk_tune_plan *plan, vrk_tuning *tuning);

/* What to call a candidate's settings. */
static inline const char *vrk_conf_name(const char *conf)
{
    return *conf ? conf : "the defaults";
}

/* advice.c: a tuning in words */

typedef struct vrk_advice {
    char verdict[VRK_MESSAGE_MAX];
    char line[3 * VRK_TUNE_MOST_CONF]; /* to paste in a shell; "" if there is nothing to change */
} vrk_advice;

vrk_advice vrk_advise(const vrk_tuning *tuning);
void vrk_tuning_warn(const vrk_tuning *tuning, const vrk_recording *recording,
                     const vrk_warner *warner);

/* The members "fits", "conf", "verdict", "ranking" and so on. It is for JSON alone. */
void vrk_tuning_emit(const vrk_tuning *tuning, vrk_emitter *emitter);

#endif
