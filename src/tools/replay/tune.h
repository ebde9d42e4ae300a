/* Replays a recording under candidate settings, and ranks them. */
#ifndef VRK_TOOLS_REPLAY_TUNE_H
#define VRK_TOOLS_REPLAY_TUNE_H

#include "tools/recording/conf.h"
#include "tools/replay/capacity.h"
#include "tools/replay/conditions.h"

enum {
    VRK_TUNE_MOST_CANDIDATES = 20,
    VRK_TUNE_MARGIN_PERCENT = 2
};

typedef struct vrk_candidate {
    vrk_conf conf; /* the settings that decide placement; "" for the defaults */
    vrk_settings settings;
    vrk_min_capacity smallest;
    bool is_as_recorded;
    bool is_estimate; /* a model of PyTorch's expandable segments */
    bool is_refined;
    bool fits;
    bool fits_again;  /* in a second pass, with the cache as the first left it */
    bool fails_later; /* it fits the device only once */
    bool is_marginal;
    /* On the device if it fits there, and else on its smallest. With no device to fit, the peak is
     * that on an unlimited one. */
    size_t peak_reserved;
    vrk_costs costs;
} vrk_candidate;

typedef struct vrk_tune_plan {
    const vrk_conditions *conditions;
    vrk_settings recorded; /* with the device to fit, which may not be the recorded one */
    bool is_other_device;
    bool is_for_pytorch;
    /* Told of each candidate before it is tried. May be NULL. */
    void (*progress)(const char *conf, size_t done, size_t total);
} vrk_tune_plan;

typedef struct vrk_tuning {
    vrk_tune_plan plan;
    size_t capacity; /* under any limit; VRK_ROOMY_CAPACITY if there is no device to fit */
    size_t tried;
    size_t count; /* the best few, best first, and the recorded settings */
    vrk_candidate ranking[VRK_TUNE_MOST_CANDIDATES];
    const vrk_candidate *as_recorded;
    const vrk_candidate *advised;
    vrk_conf conf;       /* its settings, and the recorded ones that are not about placement */
    bool fits;           /* with those; never so if the failure was not reproduced */
    bool is_unexplained; /* the run failed, and its replay does not */
    size_t missing;
    size_t for_two_passes; /* the device that they need, if this one will not do; or 0 */

    /* The advised settings with max_reserved_ratio, if that holds noticeably less; else it is 0. */
    struct {
        double ratio;
        vrk_pass passes[2];
        size_t peak_without; /* over both passes */
    } thrift;

    size_t graph_bytes; /* the most that graphs held */
    size_t graph_pools;
    size_t with_one_pool; /* the smallest device as recorded, if all shared one; or 0 */
} vrk_tuning;

vrk_status vrk_tune(const vrk_recording *recording, const vrk_tune_plan *plan, vrk_tuning *tuning);

/* What to call a candidate's settings. */
static inline const char *vrk_conf_name(const vrk_conf *conf)
{
    return *conf->text ? conf->text : "the defaults";
}

/* spelling.c */

/* Those that decide placement and differ from the defaults, always in one order. */
vrk_conf vrk_spell_placement(const vrk_settings *settings, bool is_for_pytorch);

/* Adds the rest of the recorded settings, or for the other allocator just the limits. */
void vrk_spell_the_rest(const vrk_recording *recording, bool is_for_pytorch, vrk_conf *conf);

/* advice.c: a tuning in words */

typedef struct vrk_advice {
    char verdict[2 * VRK_MESSAGE_MAX];
    char line[sizeof(vrk_conf) + 64]; /* to paste in a shell; "" if there is nothing to change */
} vrk_advice;

vrk_advice vrk_advise(const vrk_tuning *tuning);
void vrk_tuning_warn(const vrk_tuning *tuning, const vrk_recording *recording,
                     const vrk_warner *warner);

/* The members "fits", "conf", "verdict", "ranking" and so on. It is for JSON alone. */
void vrk_tuning_emit(const vrk_tuning *tuning, vrk_emitter *emitter);

#endif
