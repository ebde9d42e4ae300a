/* Applies a settings string, or says what is wrong with it and what to write instead. */
#include "base/text.h"
#include "config/pairs.h"
#include "config/setting_table.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    LONGEST_KEY = 63,
    LARGEST_TYPO = 4
};

static const char pytorch_only_keys[] =
    "backend release_lock_on_cudamalloc release_lock_on_hipmalloc "
    "graph_capture_record_stream_reuse throw_on_cudamalloc_oom expandable_segments_reserve "
    "expandable_segments_reserve_by_class pinned_use_cuda_host_register "
    "pinned_use_hip_host_register pinned_use_background_threads pinned_free_catch_all "
    "pinned_num_register_threads pinned_reserve_segment_size_mb pinned_max_round_threshold_mb "
    "pinned_max_cached_size_mb";

typedef struct parser {
    const char *origin;
    const char *given;
    char clean[VRK_CLEAN_CAPACITY];
    vrk_settings settings;
    vrk_pair last_pair[VRK_SETTING_COUNT]; /* where this string named each setting */
} parser;

/* Fails with `problem`, and offers the string with `length` bytes at `at` replaced by `fix`. */
static vrk_status refuse(const parser *p, const char *problem, const char *at, size_t length,
                         const char *fix)
{
    char fixed[VRK_MESSAGE_MAX] = "";
    vrk_append(fixed, sizeof fixed, "%.*s%s%s", (int)(at - p->clean), p->clean, fix, at + length);
    return vrk_fail(VRK_ERROR_INVALID_CONFIG, "%s is \"%s\": %s. Try \"%s\"", p->origin,
                    vrk_show(p->given, strlen(p->given)).text, problem,
                    vrk_show(fixed, strlen(fixed)).text);
}

static size_t pair_length(const vrk_pair *pair)
{
    return (size_t)(pair->value - pair->key) + pair->value_length;
}

static void spell_key(const vrk_pair *pair, char key[LONGEST_KEY + 1])
{
    size_t dashes = vrk_min(strspn(pair->key, "-"), pair->key_length);
    size_t length = vrk_min(pair->key_length - dashes, LONGEST_KEY);
    for (size_t i = 0; i < length; i++) {
        key[i] = pair->key[dashes + i];
        if (key[i] == '-') {
            key[i] = '_';
        }
    }
    key[length] = '\0';
}

static const vrk_setting *nearest_setting(const char *key, size_t *distance)
{
    const vrk_setting *nearest = &vrk_setting_table[0];
    *distance = SIZE_MAX;
    for (size_t i = 0; i < VRK_SETTING_COUNT; i++) {
        const char *known = vrk_setting_table[i].key;
        size_t edits = vrk_edit_distance(key, known);
        if (edits > 1 && strlen(key) > LARGEST_TYPO && strcasestr(known, key)) {
            edits = 2; /* a shortened key, such as "max_split" */
        }
        if (edits < *distance) {
            nearest = &vrk_setting_table[i];
            *distance = edits;
        }
    }
    return nearest;
}

static vrk_status refuse_key(const parser *p, const vrk_pair *pair, const char *key)
{
    char problem[VRK_MESSAGE_MAX] = "";
    char fix[VRK_MESSAGE_MAX] = "max_split_size_mb:";
    size_t distance;
    size_t bytes;
    const vrk_setting *nearest = nearest_setting(key, &distance);
    if (distance <= LARGEST_TYPO && distance < strlen(key) / 2) {
        vrk_append(problem, sizeof problem, "there is no setting \"%s\"; the nearest is \"%s\"",
                   vrk_show(pair->key, pair->key_length).text, nearest->key);
        return refuse(p, problem, pair->key, pair->key_length, nearest->key);
    }
    if (vrk_parse_size(key, VRK_MIB, &bytes)) {
        vrk_append(fix, sizeof fix, "%s", key);
        return refuse(p, "a value needs a key before it", pair->key, pair_length(pair), fix);
    }
    vrk_append(fix, sizeof fix, "128");
    if (strpbrk(key, "/\\") || (pair->value_length && strchr("/\\", pair->value[0]))) {
        return refuse(p, "that looks like a path, where key:value pairs belong", p->clean,
                      strlen(p->clean), fix);
    }
    vrk_append(problem, sizeof problem,
               "there is no setting \"%s\"; the nearest is \"%s\", and `vramkeep config` lists "
               "them all",
               vrk_show(pair->key, pair->key_length).text, nearest->key);
    return refuse(p, problem, pair->key, pair_length(pair), fix);
}

static vrk_status refuse_value(const parser *p, const vrk_pair *pair, const vrk_setting *setting,
                               const vrk_value_advice *advice)
{
    char problem[VRK_MESSAGE_MAX] = "";
    char fix[VRK_MESSAGE_MAX] = "";
    vrk_append(problem, sizeof problem, "%s must be %s", setting->key, advice->allowed);
    size_t quote = pair->value_length > 1 && pair->value[0] == '"';
    if (pair->value_length > 2 * quote) {
        vrk_append(problem, sizeof problem, ", not \"%s\"",
                   vrk_show(pair->value + quote, pair->value_length - 2 * quote).text);
    }
    vrk_append(fix, sizeof fix, "%s:%s", setting->key, advice->example);
    return refuse(p, problem, pair->key, pair_length(pair), fix);
}

/* The sizes that may not be less than a large segment. */
static const size_t above_large_segment[] = {VRK_SETTING_max_split_size,
                                             VRK_SETTING_max_non_split_rounding};

static size_t *size_field(vrk_settings *settings, size_t row)
{
    return (size_t *)(void *)((char *)settings + vrk_setting_table[row].offset);
}

static vrk_status apply_pair(parser *p, const vrk_pair *pair)
{
    char key[LONGEST_KEY + 1];
    spell_key(pair, key);
    if (vrk_is_one_of(key, pytorch_only_keys)) {
        return VRK_OK;
    }
    size_t distance;
    const vrk_setting *setting = nearest_setting(key, &distance);
    if (distance != 0) {
        return refuse_key(p, pair, key);
    }
    if (setting == &vrk_setting_table[VRK_SETTING_memory_limit] && pair->value_length &&
        pair->value[pair->value_length - 1] == '%') {
        setting = &vrk_setting_table[VRK_SETTING_memory_fraction];
    }
    size_t row = (size_t)(setting - vrk_setting_table);
    char value[VRK_SETTINGS_MAX_LENGTH + 1] = "";
    vrk_append(value, sizeof value, "%.*s", (int)pair->value_length, pair->value);
    bool is_default = !strcasecmp(value, "default");
    void *field = (char *)&p->settings + setting->offset;
    size_t before = p->settings.large_segment_size;
    if (!setting->type->read(setting, is_default ? setting->initial : value, field)) {
        vrk_setting as_it_stands = *setting;
        for (size_t i = 0; i < VRK_COUNT(above_large_segment); i++) {
            if (row == above_large_segment[i]) {
                as_it_stands.lowest = before / VRK_MIB;
            }
        }
        vrk_value_advice advice = {"", ""};
        setting->type->advise(&as_it_stands, value, &advice);
        return refuse_value(p, pair, setting, &advice);
    }
    p->settings.given &= ~((uint64_t)1 << row);
    p->settings.given |= (uint64_t)!is_default << row;
    p->settings.just_given |= (uint64_t)1 << row;
    p->last_pair[row] = *pair;
    return VRK_OK;
}

/* Runs last, so that the order of the keys does not matter. */
static vrk_status check_against_large_segment(parser *p)
{
    size_t least = p->settings.large_segment_size;
    if (!VRK_SETTING_IS_GIVEN(&p->settings, max_non_split_rounding)) {
        p->settings.max_non_split_rounding = least;
    }
    for (size_t i = 0; i < VRK_COUNT(above_large_segment); i++) {
        size_t row = above_large_segment[i];
        size_t size = *size_field(&p->settings, row);
        if (size >= least) {
            continue;
        }
        bool named_here = p->last_pair[row].key != NULL;
        size_t culprit = named_here ? row : VRK_SETTING_large_segment_size;
        vrk_number_text bound = vrk_decimal((double)(named_here ? least : size) / VRK_MIB, 6);
        vrk_value_advice advice = {"", ""};
        vrk_append(advice.allowed, sizeof advice.allowed, "at %s %s, which is %s",
                   named_here ? "least" : "most", bound.text,
                   vrk_setting_table[named_here ? VRK_SETTING_large_segment_size : row].key);
        vrk_append(advice.example, sizeof advice.example, "%s", bound.text);
        return refuse_value(p, &p->last_pair[culprit], &vrk_setting_table[culprit], &advice);
    }
    return VRK_OK;
}

static void warn_of_pytorch_keys(const char *clean, const vrk_warner *warner)
{
    vrk_pair pair;
    while (vrk_pairs_next(&clean, &pair)) {
        char key[LONGEST_KEY + 1];
        spell_key(&pair, key);
        if (vrk_is_one_of(key, pytorch_only_keys)) {
            vrk_warn(warner, "%s is a PyTorch setting that means nothing here, and is ignored",
                     key);
        }
    }
}

vrk_status vrk_settings_apply(vrk_settings *settings, const char *text, const char *origin,
                              const vrk_warner *warner)
{
    if (strnlen(text, VRK_SETTINGS_MAX_LENGTH + 1) > VRK_SETTINGS_MAX_LENGTH) {
        return vrk_fail(VRK_ERROR_INVALID_CONFIG, "%s is longer than the limit of %d bytes", origin,
                        VRK_SETTINGS_MAX_LENGTH);
    }
    parser p = {.origin = origin, .given = text, .settings = *settings};
    p.settings.just_given = 0;
    vrk_pairs_clean(text, p.clean);
    vrk_pair pair;
    for (const char *rest = p.clean; vrk_pairs_next(&rest, &pair);) {
        VRK_TRY(apply_pair(&p, &pair));
    }
    VRK_TRY(check_against_large_segment(&p));
    warn_of_pytorch_keys(p.clean, warner);
    *settings = p.settings;
    return VRK_OK;
}

vrk_status vrk_settings_apply_environment(vrk_settings *settings, const vrk_warner *warner)
{
    /* cmd.exe reads set 'NAME=value' as a variable whose name starts with the quote. */
    static const char *const names[] = {VRK_SETTINGS_VARIABLE, "'" VRK_SETTINGS_VARIABLE,
                                        "\"" VRK_SETTINGS_VARIABLE, VRK_SETTINGS_VARIABLE " "};
    for (size_t i = 0; i < VRK_COUNT(names); i++) {
        const char *text = secure_getenv(names[i]);
        if (text) {
            return vrk_settings_apply(settings, text, VRK_SETTINGS_VARIABLE, warner);
        }
    }
    return VRK_OK;
}
