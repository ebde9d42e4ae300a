#include "tools/replay/tune.h"

#include "base/text.h"
#include "heap/sizes.h"

#include <string.h>

#define NOTICEABLY 1.25 /* costlier in driver time */

enum {
    SHOWN = 4,
    TIE_PARTS = 100 /* smallest devices within one such part count as equal */
};

typedef struct tuner {
    const vrk_recording *recording;
    const vrk_tune_plan *plan;
    vrk_tuning *tuning;
    size_t done;
    size_t total;
} tuner;

#define ADD_SETTING(conf, format, ...) \
    vrk_append(conf, VRK_TUNE_MOST_CONF, "%s" format, *(conf) ? "," : "", __VA_ARGS__)

static void spell_divisions(const vrk_divisions *divisions, char *conf)
{
    const uint32_t *slots = divisions->slots;
    if (!memcmp(slots, slots + 1, sizeof *divisions - sizeof *slots)) {
        if (slots[0]) {
            ADD_SETTING(conf, "roundup_power2_divisions:%u", slots[0]);
        }
        return;
    }
    ADD_SETTING(conf, "roundup_power2_divisions:[1:%u", slots[0]);
    for (unsigned i = 1; i < VRK_DIVISION_SLOTS; i++) {
        ADD_SETTING(conf, "%u:%u", 1U << i, slots[i]);
    }
    vrk_append(conf, VRK_TUNE_MOST_CONF, "]");
}

/* Those that decide placement and differ from the defaults, always in one order. */
static void spell(const vrk_settings *settings, bool is_for_pytorch, char *conf)
{
    vrk_settings usual = vrk_settings_default();
    const struct {
        const char *key;
        size_t value;
        size_t usual;
        bool is_ours_alone;
    } sizes[] = {
        {"page_size_mb", settings->page_size, usual.page_size, true},
        {"max_split_size_mb", settings->max_split_size, usual.max_split_size, false},
        {"max_non_split_rounding_mb", settings->max_non_split_rounding,
         usual.max_non_split_rounding, false},
        {"large_segment_size_mb", settings->large_segment_size, usual.large_segment_size, false},
    };
    if (settings->expandable) {
        ADD_SETTING(conf, "%s", "expandable_segments:True");
    }
    for (size_t i = 0; i < VRK_COUNT(sizes); i++) {
        if (sizes[i].value != sizes[i].usual && !(is_for_pytorch && sizes[i].is_ours_alone)) {
            ADD_SETTING(conf, "%s:%zu", sizes[i].key, sizes[i].value / VRK_MIB);
        }
    }
    spell_divisions(&settings->divisions, conf);
    if (settings->gc_threshold > 0) {
        ADD_SETTING(conf, "garbage_collection_threshold:%s",
                    vrk_decimal(settings->gc_threshold, 6).text);
    }
    if (!settings->caching && !is_for_pytorch) {
        ADD_SETTING(conf, "%s", "caching:False");
    }
}

/* Pasting the line replaces the variable, which must not lose them. */
static void spell_limits(const vrk_settings *settings, bool is_for_pytorch, char *conf)
{
    if (settings->memory_fraction < 1) {
        ADD_SETTING(conf, "per_process_memory_fraction:%s",
                    vrk_decimal(settings->memory_fraction, 6).text);
    }
    if (settings->memory_limit != VRK_UNLIMITED && !is_for_pytorch) {
        ADD_SETTING(conf, "memory_limit_mb:%zu", settings->memory_limit / VRK_MIB);
    }
    if (settings->headroom > 0 && !is_for_pytorch) {
        ADD_SETTING(conf, "headroom_mb:%zu", settings->headroom / VRK_MIB);
    }
}

static size_t smallest_of(const vrk_candidate *candidate)
{
    return candidate->smallest.bytes ? candidate->smallest.bytes : 2 * VRK_ROOMY_CAPACITY;
}

static vrk_status replay_on(const tuner *t, vrk_candidate *candidate, size_t capacity, bool *fits)
{
    vrk_replay_plan plan = {.settings = candidate->settings, .stops_at_oom = true};
    vrk_replay_result result;
    plan.settings.sim_capacity = capacity;
    VRK_TRY(vrk_replay(t->recording, &plan, &result));
    *fits = result.ooms == 0;
    candidate->peak_reserved = (size_t)result.stats.reserved_bytes.all.peak;
    candidate->calls = result.calls;
    return VRK_OK;
}

/* With no device to fit, calls are counted on the smallest, since that is the one promised: a
 * setting may reach it only by flushing the cache again and again. */
static vrk_status measure_on_smallest(const tuner *t, vrk_candidate *candidate)
{
    bool fits = false;
    if (candidate->smallest.bytes) {
        VRK_TRY(replay_on(t, candidate, candidate->smallest.bytes, &fits));
    }
    if (t->tuning->capacity == VRK_ROOMY_CAPACITY) {
        candidate->fits = fits;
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
    candidate->is_marginal =
        candidate->fits && sure + capacity / 100 * VRK_TUNE_MARGIN_PERCENT > capacity;
}

static void report_progress(tuner *t, const char *conf)
{
    if (t->plan->progress) {
        t->plan->progress(vrk_conf_name(conf), t->done, vrk_max(t->total, t->done + 1));
    }
    t->done++;
}

static vrk_status try_conf(tuner *t, const char *conf)
{
    vrk_tuning *tuning = t->tuning;
    for (size_t i = 0; i < tuning->tried; i++) {
        if (!strcmp(conf, tuning->ranking[i].conf)) {
            t->total--;
            return VRK_OK;
        }
    }
    report_progress(t, conf);
    vrk_candidate *candidate = &tuning->ranking[tuning->tried];
    candidate->is_as_recorded = tuning->tried++ == 0;
    snprintf(candidate->conf, sizeof candidate->conf, "%s", conf);
    vrk_settings *settings = &candidate->settings;
    *settings = vrk_settings_default();
    settings->compat = tuning->is_for_pytorch ? VRK_COMPAT_PYTORCH : VRK_COMPAT_NONE;
    VRK_TRY(vrk_settings_apply(settings, conf, "the candidate", NULL));
    candidate->is_estimate = tuning->is_for_pytorch && settings->expandable;
    VRK_TRY(vrk_estimate_min_capacity(t->recording, settings, &candidate->smallest));
    VRK_TRY(tuning->capacity == VRK_ROOMY_CAPACITY
                ? measure_on_smallest(t, candidate)
                : replay_on(t, candidate, tuning->capacity, &candidate->fits));
    judge(candidate, tuning->capacity);
    return VRK_OK;
}

/* Gives the conf of the family's best member, or "" if none beats the defaults. */
static vrk_status try_family(tuner *t, const char *const *confs, size_t count, const char **best)
{
    const vrk_tuning *tuning = t->tuning;
    for (size_t i = 0; i < count; i++) {
        VRK_TRY(try_conf(t, confs[i]));
    }
    size_t least = SIZE_MAX;
    for (size_t i = 0; i <= count; i++) {
        const char *conf = i == 0 ? "" : confs[i - 1];
        for (size_t j = 0; j < tuning->tried; j++) {
            if (!strcmp(conf, tuning->ranking[j].conf) &&
                smallest_of(&tuning->ranking[j]) < least) {
                least = smallest_of(&tuning->ranking[j]);
                *best = conf;
            }
        }
    }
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
    size_t page_count = t->plan->is_for_pytorch ? 1 : VRK_COUNT(pages);
    t->total = 3 + page_count + VRK_COUNT(splits) + VRK_COUNT(roundings) + SHOWN + 1;

    char conf[VRK_TUNE_MOST_CONF] = "";
    const char *unused = "";
    const char *split = "";
    const char *rounding = "";
    spell(&t->plan->recorded, t->plan->is_for_pytorch, conf);
    VRK_TRY(try_conf(t, conf));
    VRK_TRY(try_conf(t, ""));
    VRK_TRY(try_family(t, pages, page_count, &unused));
    VRK_TRY(try_family(t, splits, VRK_COUNT(splits), &split));
    VRK_TRY(try_family(t, roundings, VRK_COUNT(roundings), &rounding));
    snprintf(conf, sizeof conf, "%s%s%s", split, *split && *rounding ? "," : "", rounding);
    return try_conf(t, conf);
}

typedef enum grade {
    FAILS,
    MARGINAL,
    AT_EASE
} grade;

static grade grade_of(const vrk_candidate *candidate)
{
    return !candidate->fits ? FAILS : candidate->is_marginal ? MARGINAL : AT_EASE;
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
            vrk_modelled_driver_seconds(&c->calls) < vrk_modelled_driver_seconds(&best->calls)) {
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
    report_progress(t, candidate->conf);
    VRK_TRY(vrk_refine_min_capacity(t->recording, &candidate->settings, &candidate->smallest));
    candidate->is_refined = true;
    judge(candidate, t->tuning->capacity);
    bool is_measured = candidate->fits && t->tuning->capacity != VRK_ROOMY_CAPACITY;
    return is_measured ? VRK_OK : measure_on_smallest(t, candidate);
}

/* Settings that come to the same thing would crowd the others out. */
static bool repeats_one_shown(const vrk_tuning *tuning, const vrk_candidate *candidate)
{
    for (const vrk_candidate *c = tuning->ranking; c < tuning->ranking + tuning->count; c++) {
        if (smallest_of(c) == smallest_of(candidate) && c->fits == candidate->fits &&
            c->peak_reserved == candidate->peak_reserved &&
            !memcmp(&c->calls, &candidate->calls, sizeof c->calls)) {
            return true;
        }
    }
    return false;
}

static void conclude(const tuner *t)
{
    vrk_tuning *tuning = t->tuning;
    for (size_t i = 0; i < tuning->count; i++) {
        if (tuning->ranking[i].is_as_recorded) {
            tuning->as_recorded = &tuning->ranking[i];
        }
    }
    const vrk_candidate *kept = tuning->as_recorded;
    const vrk_candidate *best = &tuning->ranking[0];
    bool is_at_ease = tuning->capacity != VRK_ROOMY_CAPACITY && grade_of(kept) == AT_EASE &&
                      !vrk_recording_last_failure(t->recording);

    bool is_as_good = needs_about_as_little(kept, best) &&
                      vrk_modelled_driver_seconds(&kept->calls) <=
                          NOTICEABLY * vrk_modelled_driver_seconds(&best->calls);
    tuning->advised = best = is_at_ease || is_as_good ? kept : best;
    if (!best->fits && best->smallest.bytes) {
        size_t enough =
            best->smallest.bytes > tuning->capacity
                ? best->smallest.bytes
                : vrk_max(best->smallest.larger_failure, tuning->capacity) + VRK_SEGMENT_UNIT;
        tuning->missing = enough - tuning->capacity;
    }
    snprintf(tuning->conf, sizeof tuning->conf, "%s", best->conf);
    spell_limits(&t->plan->recorded, tuning->is_for_pytorch, tuning->conf);
}

vrk_status vrk_tune(const vrk_recording *recording, const vrk_tune_plan *plan, vrk_tuning *tuning)
{
    *tuning = (vrk_tuning){.capacity = vrk_room_under_limits(&plan->recorded),
                           .is_for_pytorch = plan->is_for_pytorch};
    tuner t = {.recording = recording, .plan = plan, .tuning = tuning};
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
    conclude(&t);
    return VRK_OK;
}
