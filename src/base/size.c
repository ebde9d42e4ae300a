#include "base/size.h"

#include "base/attributes.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

/* A double holds every whole number up to here. */
#define LARGEST_EXACT 9007199254740992.0

static const char *const unit_names[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};

vrk_number_text vrk_bytes(size_t bytes)
{
    vrk_number_text out;
    if (bytes < VRK_KIB) {
        snprintf(out.text, sizeof out.text, "%zu B", bytes);
        return out;
    }
    size_t unit = 0;
    double scaled = (double)bytes;
    while (scaled >= 1023.995 && unit + 1 < VRK_COUNT(unit_names)) {
        scaled /= 1024;
        unit++;
    }
    unsigned hundredths = (unsigned)(scaled * 200 + 1) / 2;
    snprintf(out.text, sizeof out.text, "%u.%02u %s", hundredths / 100, hundredths % 100,
             unit_names[unit]);
    return out;
}

vrk_number_text vrk_decimal(double value, int decimals)
{
    vrk_number_text out;
    double magnitude = value < 0 ? -value : value;
    uint64_t scale = 1;
    int digits = 0;
    for (; digits < decimals && digits < 9 && magnitude * (double)scale < 1e17; digits++) {
        scale *= 10;
    }
    if (!(magnitude < 1e18)) {
        snprintf(out.text, sizeof out.text, "%.0e", value);
        return out;
    }
    uint64_t scaled = (uint64_t)(magnitude * (double)scale * 2 + 1) / 2;
    int length = snprintf(out.text, sizeof out.text, "%s%llu.%0*u", value < 0 && scaled ? "-" : "",
                          (unsigned long long)(scaled / scale), digits, (unsigned)(scaled % scale));
    while (out.text[length - 1] == '0') {
        length--;
    }
    out.text[out.text[length - 1] == '.' ? length - 1 : length] = '\0';
    return out;
}

static int scan_exponent(const char **text)
{
    const char *at = *text;
    if (*at != 'e' && *at != 'E') {
        return 0;
    }
    int sign = at[1] == '-' ? -1 : 1;
    at += at[1] == '-' || at[1] == '+' ? 2 : 1;
    int exponent = 0;
    for (; vrk_is_digit(*at) && exponent < 100; at++) {
        exponent = exponent * 10 + (*at - '0');
        *text = at + 1;
    }
    return sign * exponent;
}

bool vrk_scan_decimal(const char **text, double *value)
{
    const char *at = *text + (**text == '+');
    double mantissa = 0;
    int digits = 0;
    int exponent = 0;
    for (bool past_point = false; vrk_is_digit(*at) || (*at == '.' && !past_point); at++) {
        if (*at == '.') {
            past_point = true;
            continue;
        }
        mantissa = mantissa * 10 + (*at - '0');
        exponent -= past_point;
        if (++digits > 40) {
            return false;
        }
    }
    if (digits == 0) {
        return false;
    }
    exponent += scan_exponent(&at);
    double scale = 1;
    for (int i = exponent < 0 ? -exponent : exponent; i > 0 && scale < 1e200; i--) {
        scale *= 10;
    }
    *value = exponent < 0 ? mantissa / scale : mantissa * scale;
    *text = at;
    return true;
}

/* The length of the mark at `text`, if just three digits follow it. */
static size_t group_mark_length(const char *text)
{
    static const char *const marks[] = {",", ".", " ", "'", "_", "\u00a0", "\u202f", "\u2019"};
    for (size_t i = 0; i < VRK_COUNT(marks); i++) {
        size_t length = strlen(marks[i]);
        if (!strncmp(text, marks[i], length) && strspn(text + length, "0123456789") == 3) {
            return length;
        }
    }
    return 0;
}

size_t vrk_ungroup_digits(const char *text, bool is_whole, char *plain, size_t capacity)
{
    size_t lead = strspn(text, "0123456789");
    size_t mark = lead >= 1 && lead <= 3 && text[0] != '0' ? group_mark_length(text + lead) : 0;
    const char *end = text + lead;
    size_t groups = 0;
    for (; mark && group_mark_length(end) == mark && !memcmp(end, text + lead, mark); groups++) {
        end += mark + 3;
    }
    bool has_fraction = (*end == '.' || *end == ',') && *end != text[lead];
    bool may_be_fraction = groups == 1 && (text[lead] == '.' || text[lead] == ',') && !has_fraction;
    if (may_be_fraction && (!is_whole || *end == 'e' || *end == 'E')) {
        end = text + lead;
    }
    size_t length = 0;
    const char *at = text;
    for (; *at && length + 1 < capacity; at++) {
        if (at >= end || vrk_is_digit(*at)) {
            plain[length++] = (char)(at == end && *at == ',' && vrk_is_digit(at[1]) ? '.' : *at);
        }
    }
    plain[length] = '\0';
    return (size_t)(at - text);
}

static size_t unit_size(const char *name)
{
    if (!strcasecmp(name, "B") || !strcasecmp(name, "bytes")) {
        return 1;
    }
    for (size_t unit = 1; unit < VRK_COUNT(unit_names); unit++) {
        const char *rest = name + 1;
        if (!strncasecmp(name, unit_names[unit], 1) &&
            (!*rest || !strcasecmp(rest, "B") || !strcasecmp(rest, "i") ||
             !strcasecmp(rest, "iB"))) {
            return (size_t)1 << (10 * unit);
        }
    }
    return 0;
}

bool vrk_parse_size(const char *text, size_t default_unit, size_t *bytes)
{
    char plain[80];
    double number;
    text += strspn(text, " \t");
    /* 1.024 is a fraction, as in C. 1,024 is not, but 1,024G could be either. */
    bool has_comma = text[strspn(text, "0123456789")] == ',';
    size_t length = vrk_ungroup_digits(text, has_comma, plain, sizeof plain);
    const char *rest = plain;
    if (text[length] || !vrk_scan_decimal(&rest, &number)) {
        return false;
    }
    rest += strspn(rest, " \t");
    size_t unit = *rest ? unit_size(rest) : default_unit;
    if (has_comma && unit >= VRK_GIB && strlen(plain) + 1 == length) {
        return false;
    }
    double total = number * (double)unit;
    if (unit == 0 || total > LARGEST_EXACT) {
        return false;
    }
    *bytes = (size_t)total;
    return unit > 1 || (double)*bytes == total;
}
