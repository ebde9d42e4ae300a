/* Reading, explaining and printing the plain types of value. */
#include "base/text.h"
#include "config/setting_table.h"

#include <string.h>
#include <strings.h>

/* 128 TiB: all the address space there is, and far from overflowing any sum. */
#define MOST_MEBIBYTES ((size_t)1 << 27)

bool vrk_is_one_of(const char *text, const char *words)
{
    size_t length = strlen(text);
    while (*words) {
        size_t word_length = strcspn(words, " ");
        if (word_length == length && !strncasecmp(text, words, length)) {
            return true;
        }
        words += word_length + (words[word_length] == ' ');
    }
    return false;
}

static bool read_mebibytes(const vrk_setting *setting, const char *text, void *value)
{
    size_t *bytes = value;
    if (setting->may_be_unlimited && vrk_is_one_of(text, "unlimited none off inf")) {
        *bytes = VRK_UNLIMITED;
        return true;
    }
    if (!vrk_parse_size(text, VRK_MIB, bytes)) {
        return false;
    }
    *bytes &= ~(VRK_KIB - 1); /* a segment of "12.3" MiB must still be whole blocks */
    return *bytes >= setting->lowest * VRK_MIB && *bytes <= MOST_MEBIBYTES * VRK_MIB;
}

static void advise_mebibytes(const vrk_setting *setting, const char *text, vrk_value_advice *advice)
{
    vrk_append(advice->allowed, sizeof advice->allowed,
               "a size from %zu to %zu MiB, such as 512 or 2GiB%s", setting->lowest, MOST_MEBIBYTES,
               setting->may_be_unlimited ? ", or \"unlimited\"" : "");
    size_t bytes = 0;
    bool is_number = vrk_parse_size(text, VRK_MIB, &bytes);
    bool meant_no_limit = is_number ? bytes == 0 : text[0] == '-';
    const char *fallback = setting->may_be_unlimited && !meant_no_limit ? "512" : setting->initial;
    vrk_append(advice->example, sizeof advice->example, "%s", fallback);
}

static void emit_mebibytes(const vrk_setting *setting, const void *value, vrk_emitter *emitter)
{
    size_t bytes = *(const size_t *)value;
    if (bytes == VRK_UNLIMITED) {
        vrk_emit_null(emitter, setting->key, setting->key, "unlimited");
    } else {
        vrk_emit_real(emitter, setting->key, setting->key, (double)bytes / (double)VRK_MIB, 6);
    }
}

const vrk_value_type vrk_mebibytes_type = {read_mebibytes, advise_mebibytes, emit_mebibytes};

static bool read_count(const vrk_setting *setting, const char *text, void *value)
{
    size_t *count = value;
    return vrk_parse_size(text, 1, count) && *count >= setting->lowest &&
           *count <= setting->highest;
}

static void advise_count(const vrk_setting *setting, const char *text, vrk_value_advice *advice)
{
    (void)text;
    vrk_append(advice->allowed, sizeof advice->allowed, "a whole number from %zu to %zu",
               setting->lowest, setting->highest);
    vrk_append(advice->example, sizeof advice->example, "%s", setting->initial);
}

static void emit_count(const vrk_setting *setting, const void *value, vrk_emitter *emitter)
{
    vrk_emit_count(emitter, setting->key, setting->key, (int64_t)(*(const size_t *)value));
}

const vrk_value_type vrk_count_type = {read_count, advise_count, emit_count};

static bool read_proportion(const vrk_setting *setting, const char *text, double *fraction)
{
    if (vrk_is_one_of(text, "off none")) {
        text = setting->initial;
    }
    char spelled[32] = "";
    if (strlen(text) >= sizeof spelled) {
        return false;
    }
    vrk_append(spelled, sizeof spelled, "%s", text);
    char *decimal_comma = strchr(spelled, ',');
    if (decimal_comma) {
        *decimal_comma = '.';
    }
    const char *rest = spelled;
    if (!vrk_scan_decimal(&rest, fraction)) {
        return false;
    }
    rest += strspn(rest, " ");
    if (*rest == '%') {
        *fraction /= 100;
        rest++;
    }
    return !*rest;
}

static bool read_fraction(const vrk_setting *setting, const char *text, void *value)
{
    double *fraction = value;
    return read_proportion(setting, text, fraction) &&
           (setting->below_one ? *fraction < 1 : *fraction <= 1);
}

static void advise_fraction(const vrk_setting *setting, const char *text, vrk_value_advice *advice)
{
    vrk_append(advice->allowed, sizeof advice->allowed, "a fraction from 0 %s",
               setting->below_one ? "(off) to less than 1" : "to 1");
    double percent;
    bool meant_percent = vrk_scan_decimal(&text, &percent) && percent >= 2 && percent < 100;
    vrk_append(advice->example, sizeof advice->example, "%s",
               vrk_decimal(meant_percent ? percent / 100 : 0.8, 4).text);
}

static void emit_fraction(const vrk_setting *setting, const void *value, vrk_emitter *emitter)
{
    vrk_emit_real(emitter, setting->key, setting->key, *(const double *)value, 9);
}

const vrk_value_type vrk_fraction_type = {read_fraction, advise_fraction, emit_fraction};

static bool read_ratio(const vrk_setting *setting, const char *text, void *value)
{
    double *ratio = value;
    return read_proportion(setting, text, ratio) && (*ratio == 0 || (*ratio >= 1 && *ratio <= 100));
}

/* People give the surplus alone, or the whole in percent. */
static void advise_ratio(const vrk_setting *setting, const char *text, vrk_value_advice *advice)
{
    double given = 0;
    read_proportion(setting, text, &given);
    double meant = given > 0 && given < 1        ? 1 + given
                   : given > 100 && given < 1000 ? given / 100
                                                 : 1.1;
    vrk_append(advice->allowed, sizeof advice->allowed, "a number from 1 to 100, or 0 (off)");
    vrk_append(advice->example, sizeof advice->example, "%s", vrk_decimal(meant, 4).text);
}

const vrk_value_type vrk_ratio_type = {read_ratio, advise_ratio, emit_fraction};

static bool read_boolean(const vrk_setting *setting, const char *text, void *value)
{
    (void)setting;
    bool is_true = vrk_is_one_of(text, "true 1 yes on");
    *(bool *)value = is_true;
    return is_true || vrk_is_one_of(text, "false 0 no off");
}

static void advise_boolean(const vrk_setting *setting, const char *text, vrk_value_advice *advice)
{
    (void)setting;
    bool meant_false = vrk_edit_distance(text, "False") < vrk_edit_distance(text, "True");
    vrk_append(advice->allowed, sizeof advice->allowed, "True or False");
    vrk_append(advice->example, sizeof advice->example, "%s", meant_false ? "False" : "True");
}

static void emit_boolean(const vrk_setting *setting, const void *value, vrk_emitter *emitter)
{
    vrk_emit_bool(emitter, setting->key, setting->key, *(const bool *)value);
}

const vrk_value_type vrk_boolean_type = {read_boolean, advise_boolean, emit_boolean};

static bool read_choice(const vrk_setting *setting, const char *text, void *value)
{
    for (int i = 0; setting->choices[i]; i++) {
        if (!strcasecmp(text, setting->choices[i])) {
            *(int *)value = i;
            return true;
        }
    }
    return false;
}

static void advise_choice(const vrk_setting *setting, const char *text, vrk_value_advice *advice)
{
    const char *nearest = setting->choices[0];
    for (int i = 0; setting->choices[i]; i++) {
        vrk_append(advice->allowed, sizeof advice->allowed, "%s%s", i ? " or " : "",
                   setting->choices[i]);
        if (vrk_edit_distance(text, setting->choices[i]) < vrk_edit_distance(text, nearest)) {
            nearest = setting->choices[i];
        }
    }
    vrk_append(advice->example, sizeof advice->example, "%s", nearest);
}

static void emit_choice(const vrk_setting *setting, const void *value, vrk_emitter *emitter)
{
    vrk_emit_text(emitter, setting->key, setting->key, setting->choices[*(const int *)value]);
}

const vrk_value_type vrk_choice_type = {read_choice, advise_choice, emit_choice};
