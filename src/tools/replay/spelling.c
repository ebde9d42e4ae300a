/* The settings that tune advises, as a string. */
#include "config/pairs.h"
#include "config/setting_table.h"
#include "tools/replay/tune.h"

#include <string.h>

static const char placement_keys[] =
    "expandable_segments page_size_mb max_split_size_mb max_non_split_rounding_mb "
    "large_segment_size_mb roundup_power2_divisions garbage_collection_threshold "
    "caching max_reserved_ratio";

vrk_conf vrk_spell_placement(const vrk_settings *settings, bool is_for_pytorch)
{
    vrk_conf conf = {""};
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
         settings->large_segment_size, false},
        {"large_segment_size_mb", settings->large_segment_size, usual.large_segment_size, false},
    };
    if (settings->expandable) {
        vrk_conf_add(&conf, "expandable_segments:True");
    }
    for (size_t i = 0; i < VRK_COUNT(sizes); i++) {
        if (sizes[i].value == sizes[i].usual || (is_for_pytorch && sizes[i].is_ours_alone)) {
            continue;
        }
        vrk_conf_add(&conf, "%s:%s", sizes[i].key,
                     sizes[i].value == VRK_UNLIMITED
                         ? "unlimited"
                         : vrk_decimal((double)sizes[i].value / VRK_MIB, 6).text);
    }
    vrk_conf_add_divisions(&conf, &settings->divisions);
    if (settings->gc_threshold > 0) {
        vrk_conf_add(&conf, "garbage_collection_threshold:%s",
                     vrk_decimal(settings->gc_threshold, 6).text);
    }
    if (settings->max_reserved_ratio > 0 && !is_for_pytorch) {
        vrk_conf_add(&conf, "max_reserved_ratio:%s",
                     vrk_decimal(settings->max_reserved_ratio, 6).text);
    }
    if (!settings->caching && !is_for_pytorch) {
        vrk_conf_add(&conf, "caching:False");
    }
    return conf;
}

/* The line is for a shell, and this text comes from a file. */
static bool is_safe_in_quotes(const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if (text[i] < ' ' || text[i] > '~' || text[i] == '\'') {
            return false;
        }
    }
    return true;
}

/* Pasting the line replaces the variable, which must not lose them. */
void vrk_spell_the_rest(const vrk_recording *recording, bool is_for_pytorch, vrk_conf *conf)
{
    char clean[VRK_CLEAN_CAPACITY] = "";
    if (recording->settings && strlen(recording->settings) <= VRK_SETTINGS_MAX_LENGTH) {
        vrk_pairs_clean(recording->settings, clean);
    }
    vrk_pair pair;
    for (const char *rest = clean; vrk_pairs_next(&rest, &pair);) {
        char key[64];
        snprintf(key, sizeof key, "%.*s", (int)pair.key_length, pair.key);
        size_t length = (size_t)(rest - pair.key);
        bool is_kept = is_for_pytorch == vrk_is_from_pytorch(recording)
                           ? !vrk_is_one_of(key, placement_keys)
                           : vrk_is_one_of(key, "per_process_memory_fraction");
        if (is_kept && is_safe_in_quotes(pair.key, length)) {
            vrk_conf_add(conf, "%.*s", (int)length, pair.key);
        }
    }
}
