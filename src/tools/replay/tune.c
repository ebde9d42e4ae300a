#include "tools/replay/tune.h"

#include "base/text.h"
#include "heap/sizes.h"

#include <string.h>

#define LEAST_THRIFT (64 * VRK_MIB)
#define NOTICEABLY 1.25 /* costlier in driver time */

enum {
    SHOWN = 4,
    THRIFT_PERCENT = 5, /* the least saving for which max_reserved_ratio is offered */
    TIE_PARTS = 100     /* smallest devices within one such part count as equal */
};

typedef struct tuner {
    const vrk_recording *recording;
    const vrk_tune_plan *plan;
    vrk_tuning *tuning;
    size_t largest_segment; /* that any replay with unrounded sizes can have */
    size_t done;
    size_t total;
} tuner;

static size_t smallest_of(const vrk_candidate *candidate)
{
    return candidate->smallest.bytes ? candidate->smallest.bytes : 2 * VRK_ROOMY_CAPACITY;
}

static vrk_status replay_on(const tuner *t, vrk_candidate *candidate, size_t capacity, bool *fits,
                            bool *fits_again)
{
    /* With no device to fit, a second pass has no say in the ranking. */
    bool repeats = candidate->is_refined || t->tuning->capacity != VRK_ROOMY_CAPACITY;
    vrk_pass passes[2];
    vrk_replay_plan plan = {.settings = candidate->settings,
                            .stops_at_oom = true,
                            .extra_passes = repeats,
                            .passes = passes};
    vrk_replay_result result;
    plan.settings.sim_capacity = capacity;
    VRK_TRY(vrk_replay(t->recording, &plan, &result));
    *fits = passes[0].ooms == 0;
    *fits_again = result.ooms == 0;
    candidate->peak_reserved = passes[0].peak_reserved;
    candidate->costs = passes[0].costs;
    return VRK_OK;
}

/* With no device to fit, calls are counted on the smallest, since that is the one promised: a
 * setting may reach it only by flushing the cache again and again. */
static vrk_status measure_on_smallest(const tuner *t, vrk_candidate *candidate)
{
    bool fits = false;
    bool fits_again = false;
    if (candidate->smallest.bytes) {
        VRK_TRY(replay_on(t, candidate, candidate->smallest.bytes, &fits, &fits_again));
    }
    if (t->tuning->capacity == VRK_ROOMY_CAPACITY) {
        candidate->fits = fits;
        candidate->fits_again = fits_again;
        candidate->peak_reserved = candidate->smallest.peak_reserved;
    }
    return VRK_OK;
}

/* The verdict on the device itself is always a replay's, never an inference from the search. */
static void judge(vrk_candidate *candidate, size_t capacity)
{
    vrk_min_capacity *smallest = &candidate->smallest;
    if (candidate->fits && candidate->is_refined && smallest->bytes > capacity) {
        smallest->larger_failure = vrk_max(smallest->larger_failure, smallest->bytes - 1);
        smallest->bytes = capacity;
        smallest->is_proven = false;
    }
    size_t sure = vrk_max(smallest->bytes, smallest->larger_failure);
    candidate->fails_later =
        capacity != VRK_ROOMY_CAPACITY && candidate->fits && !candidate->fits_again;
    candidate->is_marginal =
        candidate->fits && sure + capacity / 100 * VRK_TUNE_MARGIN_PERCENT > capacity;
}

static void report_progress(tuner *t, const vrk_conf *conf)
{
    if (t->plan->progress) {
        t->plan->progress(vrk_conf_name(conf), t->done, vrk_max(t->total, t->done + 1));
    }
    t->done++;
}

/* What no candidate changes stays as it was recorded. */
static vrk_settings settings_under_candidates(const tuner *t)
{
    const vrk_settings *recorded = &t->plan->recorded;
    vrk_settings settings = vrk_settings_default();
    settings.max_non_split_rounding = recorded->max_non_split_rounding;
    settings.large_segment_size = recorded->large_segment_size;
    settings.gc_threshold = recorded->gc_threshold;
    settings.max_reserved_ratio = recorded->max_reserved_ratio;
    return settings;
}

/* `*same` is the candidate that has these settings. */
static vrk_status try_settings(tuner *t, const vrk_settings *wanted, const vrk_candidate **same)
{
    vrk_tuning *tuning = t->tuning;
    bool is_for_pytorch = t->plan->is_for_pytorch;
    vrk_conf conf = vrk_spell_placement(wanted, is_for_pytorch);
    for (*same = tuning->ranking; *same < tuning->ranking + tuning->tried; ++*same) {
        if (!strcmp(conf.text, (*same)->conf.text)) {
            t->total--;
            return VRK_OK;
        }
    }
    report_progress(t, &conf);
    vrk_candidate *candidate = &tuning->ranking[tuning->tried];
    candidate->is_as_recorded = tuning->tried++ == 0;
    candidate->conf = conf;
    vrk_settings *settings = &candidate->settings;
    *settings = vrk_settings_default();
    settings->compat = is_for_pytorch                      ? VRK_COMPAT_PYTORCH
                       : vrk_is_from_pytorch(t->recording) ? VRK_COMPAT_NONE
                                                           : t->plan->recorded.compat;
    VRK_TRY(vrk_settings_apply(settings, conf.text, "the candidate", NULL));
    candidate->is_estimate = is_for_pytorch && settings->expandable;
    VRK_TRY(vrk_estimate_min_capacity(t->recording, &(vrk_replay_plan){.settings = *settings},
                                      &candidate->smallest));
    VRK_TRY(
        tuning->capacity == VRK_ROOMY_CAPACITY
            ? measure_on_smallest(t, candidate)
            : replay_on(t, candidate, tuning->capacity, &candidate->fits, &candidate->fits_again));
    judge(candidate, tuning->capacity);
    return VRK_OK;
}

/* `*smallest` is the device that it needs, or SIZE_MAX if it clashes with the settings that stay,
 * or can change nothing. */
static vrk_status try_conf(tuner *t, const char *conf, size_t *smallest)
{
    vrk_settings settings = settings_under_candidates(t);
    settings.given = t->plan->recorded.given;
    *smallest = SIZE_MAX;
    if (vrk_settings_apply(&settings, conf, "the candidate", NULL) != VRK_OK ||
        (settings.max_split_size != VRK_UNLIMITED &&
         settings.max_split_size > t->largest_segment)) {
        t->total--;
        return VRK_OK;
    }
    const vrk_candidate *same;
    VRK_TRY(try_settings(t, &settings, &same));
    *smallest = smallest_of(same);
    return VRK_OK;
}

/* Adds the family's best member to `best`, if it needs less than `least`. */
static vrk_status try_family(tuner *t, const char *const *confs, size_t count, size_t least,
                             vrk_conf *best)
{
    const char *chosen = "";
    for (size_t i = 0; i < count; i++) {
        size_t smallest;
        VRK_TRY(try_conf(t, confs[i], &smallest));
        chosen = smallest < least ? confs[i] : chosen;
        least = vrk_min(least, smallest);
    }
    vrk_conf_add(best, "%s", chosen);
    return VRK_OK;
}

static vrk_status try_candidates(tuner *t)
{
    static const char *const pages[] = {"expandable_segments:True",
                                        "expandable_segments:True,page_size_mb:2"};
    static const char *const splits[] = {"max_split_size_mb:32",  "max_split_size_mb:64",
                                         "max_split_size_mb:128", "max_split_size_mb:256",
                                         "max_split_size_mb:512", "max_split_size_mb:1024"};
    static const char *const roundings[] = {
        "roundup_power2_divisions:2", "roundup_power2_divisions:4", "roundup_power2_divisions:16"};
    bool is_same_allocator = t->plan->is_for_pytorch == vrk_is_from_pytorch(t->recording);
    size_t page_count = is_same_allocator && t->plan->conditions->cannot_expand ? 0
                        : t->plan->is_for_pytorch                               ? 1
                                                                                : VRK_COUNT(pages);
    t->total = 3 + page_count + VRK_COUNT(splits) + VRK_COUNT(roundings) + SHOWN + 1;

    const vrk_candidate *recorded;
    size_t by_default;
    vrk_conf best = {""};
    VRK_TRY(try_settings(t, &t->plan->recorded, &recorded));
    VRK_TRY(try_conf(t, "", &by_default));
    VRK_TRY(try_family(t, pages, page_count, 0, &best));
    VRK_TRY(try_family(t, splits, VRK_COUNT(splits), by_default, &best));
    VRK_TRY(try_family(t, roundings, VRK_COUNT(roundings), by_default, &best));
    return try_conf(t, best.text, &by_default);
}

typedef enum grade {
    FAILS,
    ONCE,
    MARGINAL,
    AT_EASE
} grade;

static grade grade_of(const vrk_candidate *candidate)
{
    return !candidate->fits         ? FAILS
           : candidate->fails_later ? ONCE
           : candidate->is_marginal ? MARGINAL
                                    : AT_EASE;
}

/* Where there is room to spare, a device this much larger than the tightest is as good. */
static bool needs_about_as_little(const vrk_candidate *candidate, const vrk_candidate *tightest)
{
    size_t slack = grade_of(tightest) == AT_EASE ? smallest_of(tightest) / TIE_PARTS : 0;
    return grade_of(candidate) == grade_of(tightest) &&
           smallest_of(candidate) <= smallest_of(tightest) + slack;
}

/* Among those that fit best and need about the least, the one that troubles the driver least. */
static size_t pick_best(const vrk_candidate *candidates, size_t count)
{
    const vrk_candidate *tightest = candidates;
    for (const vrk_candidate *c = candidates; c < candidates + count; c++) {
        if (grade_of(c) > grade_of(tightest) ||
            (grade_of(c) == grade_of(tightest) && smallest_of(c) < smallest_of(tightest))) {
            tightest = c;
        }
    }

    const vrk_candidate *best = tightest;
    for (const vrk_candidate *c = candidates; c < candidates + count; c++) {
        if (needs_about_as_little(c, tightest) &&
            vrk_modelled_driver_seconds(&c->costs) < vrk_modelled_driver_seconds(&best->costs)) {
            best = c;
        }
    }
    return (size_t)(best - candidates);
}

static void rank(vrk_candidate *candidates, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        size_t best = pick_best(candidates + i, count - i);
        vrk_candidate held = candidates[i + best];
        memmove(candidates + i + 1, candidates + i, best * sizeof held);
        candidates[i] = held;
    }
}

static vrk_status refine(tuner *t, vrk_candidate *candidate)
{
    report_progress(t, &candidate->conf);
    VRK_TRY(vrk_refine_min_capacity(
        t->recording, &(vrk_replay_plan){.settings = candidate->settings}, &candidate->smallest));
    candidate->is_refined = true;
    judge(candidate, t->tuning->capacity);
    bool is_measured = candidate->fits && t->tuning->capacity != VRK_ROOMY_CAPACITY;
    return is_measured ? VRK_OK : measure_on_smallest(t, candidate);
}

/* Settings that come to the same thing would crowd the others out. */
static bool repeats_one_shown(const vrk_tuning *tuning, const vrk_candidate *candidate)
{
    for (const vrk_candidate *c = tuning->ranking; c < tuning->ranking + tuning->count; c++) {
        if (smallest_of(c) == smallest_of(candidate) && grade_of(c) == grade_of(candidate) &&
            c->peak_reserved == candidate->peak_reserved &&
            !memcmp(&c->costs, &candidate->costs, sizeof c->costs)) {
            return true;
        }
    }
    return false;
}

static void choose_advice(const tuner *t)
{
    vrk_tuning *tuning = t->tuning;
    vrk_candidate *kept = tuning->ranking;
    while (!kept->is_as_recorded) {
        kept++;
    }
    const vrk_candidate *best = &tuning->ranking[0];
    bool has_failed = vrk_recording_last_failure(t->recording);
    bool is_same_run =
        !t->plan->is_other_device && t->plan->is_for_pytorch == vrk_is_from_pytorch(t->recording);
    bool is_at_ease = tuning->capacity != VRK_ROOMY_CAPACITY && grade_of(kept) == AT_EASE &&
                      !has_failed && !(is_same_run && t->plan->conditions->was_full);
    bool is_as_good = needs_about_as_little(kept, best) &&
                      vrk_modelled_driver_seconds(&kept->costs) <=
                          NOTICEABLY * vrk_modelled_driver_seconds(&best->costs);
    if (is_same_run && t->recording->tells_reserved) {
        kept->peak_reserved = t->plan->conditions->check.recorded.peak_reserved;
    }
    tuning->as_recorded = kept;
    tuning->is_unexplained = is_same_run && has_failed && kept->fits;
    tuning->advised = is_at_ease || is_as_good || tuning->is_unexplained ? kept : best;
    tuning->fits = tuning->advised->fits && !tuning->is_unexplained;
}

static vrk_status estimate(const tuner *t, vrk_replay_plan plan, size_t *bytes)
{
    vrk_min_capacity found;
    VRK_TRY(vrk_estimate_min_capacity(t->recording, &plan, &found));
    *bytes = found.bytes;
    return VRK_OK;
}

/* The ratio is for sharing a device rather than for fitting one, so it is no candidate. */
static vrk_status look_for_thrift(const tuner *t)
{
    vrk_tuning *tuning = t->tuning;
    vrk_replay_plan plan = {.settings = tuning->advised->settings,
                            .stops_at_oom = true,
                            .extra_passes = 1,
                            .passes = tuning->thrift.passes};
    vrk_replay_result without;
    vrk_replay_result with;
    if (!tuning->fits || plan.settings.compat == VRK_COMPAT_PYTORCH ||
        plan.settings.max_reserved_ratio > 0) {
        return VRK_OK;
    }
    plan.settings.sim_capacity = tuning->capacity;
    VRK_TRY(vrk_replay(t->recording, &plan, &without));
    size_t peak = (size_t)without.stats.reserved_bytes.all.peak;
    size_t worthwhile = vrk_excess(peak, vrk_max(peak / 100 * THRIFT_PERCENT, LEAST_THRIFT));
    if ((size_t)without.stats.allocated_bytes.all.peak > worthwhile) {
        return VRK_OK;
    }
    plan.settings.max_reserved_ratio = plan.settings.expandable ? 1.01 : 1.1;
    VRK_TRY(vrk_replay(t->recording, &plan, &with));
    if (with.ooms == 0 && (size_t)with.stats.reserved_bytes.all.peak <= worthwhile) {
        tuning->thrift.ratio = plan.settings.max_reserved_ratio;
        tuning->thrift.peak_without = peak;
    }
    return VRK_OK;
}

static vrk_status conclude(const tuner *t)
{
    vrk_tuning *tuning = t->tuning;
    const vrk_candidate *best = tuning->advised;
    if (!best->fits && best->smallest.bytes) {
        size_t enough =
            best->smallest.bytes > tuning->capacity
                ? best->smallest.bytes
                : vrk_max(best->smallest.larger_failure, tuning->capacity) + VRK_SEGMENT_UNIT;
        tuning->missing = enough - tuning->capacity;
    }
    tuning->conf = best->conf;
    vrk_spell_the_rest(t->recording, t->plan->is_for_pytorch, &tuning->conf);
    if (best->fits && !best->fits_again) {
        VRK_TRY(estimate(t, (vrk_replay_plan){.settings = best->settings, .extra_passes = 1},
                         &tuning->for_two_passes));
    }
    VRK_TRY(look_for_thrift(t));
    vrk_graph_figures graphs = vrk_graphs_until(t->recording, NULL);
    tuning->graph_bytes = graphs.peak_bytes;
    tuning->graph_pools = graphs.pools;
    return tuning->graph_pools > 1
               ? estimate(t,
                          (vrk_replay_plan){.settings = tuning->as_recorded->settings,
                                            .shares_pools = true},
                          &tuning->with_one_pool)
               : VRK_OK;
}

static size_t largest_segment_of(const vrk_recording *recording, const vrk_settings *settings)
{
    size_t largest = 0;
    for (vrk_cursor at = {0}; vrk_cursor_next(&at, recording);) {
        uint32_t options = at.note ? at.note->options : recording->steps[at.steps - 1].options;
        size_t size =
            vrk_min(at.note ? at.note->size : recording->steps[at.steps - 1].size, VRK_REQUEST_MAX);
        largest = vrk_max(largest, size + vrk_options_at(recording, options).alignment);
    }
    return vrk_max(vrk_round_up(largest, VRK_SEGMENT_UNIT), settings->large_segment_size);
}

vrk_status vrk_tune(const vrk_recording *recording, const vrk_tune_plan *plan, vrk_tuning *tuning)
{
    *tuning = (vrk_tuning){.plan = *plan, .capacity = vrk_room_under_limits(&plan->recorded)};
    tuner t = {recording, plan, tuning,
               .largest_segment = largest_segment_of(recording, &plan->recorded)};
    VRK_TRY(try_candidates(&t));
    rank(tuning->ranking, tuning->tried);
    for (size_t i = 0; i < tuning->tried; i++) {
        const vrk_candidate *candidate = &tuning->ranking[i];
        if (candidate->is_as_recorded ||
            (tuning->count < SHOWN && !repeats_one_shown(tuning, candidate))) {
            tuning->ranking[tuning->count++] = *candidate;
        }
    }
    t.total = t.done + tuning->count;
    for (size_t i = 0; i < tuning->count; i++) {
        VRK_TRY(refine(&t, &tuning->ranking[i]));
    }
    rank(tuning->ranking, tuning->count);
    choose_advice(&t);
    return conclude(&t);
}
