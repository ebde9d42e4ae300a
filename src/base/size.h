/* Byte sizes: arithmetic, and reading and writing them as people do, whatever the locale. */
#ifndef VRK_BASE_SIZE_H
#define VRK_BASE_SIZE_H

#include <stdbool.h>
#include <stddef.h>

#define VRK_KIB ((size_t)1 << 10)
#define VRK_MIB ((size_t)1 << 20)
#define VRK_GIB ((size_t)1 << 30)

static inline size_t vrk_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t vrk_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

/* How far `a` exceeds `b`, or 0. */
static inline size_t vrk_excess(size_t a, size_t b)
{
    return a > b ? a - b : 0;
}

static inline bool vrk_is_power_of_two(size_t value)
{
    return value && !(value & (value - 1));
}

/* `unit` is a power of two. */
static inline size_t vrk_round_up(size_t value, size_t unit)
{
    return (value + unit - 1) & ~(unit - 1);
}

typedef struct vrk_number_text {
    char text[32];
} vrk_number_text;

/* Such as "512 B" or "1.50 GiB". Use it within one expression: vrk_bytes(n).text. */
vrk_number_text vrk_bytes(size_t bytes);

/* At most `decimals` (up to 9) digits after the point, with no trailing zeros. */
vrk_number_text vrk_decimal(double value, int decimals);

static inline bool vrk_is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* Reads an unsigned decimal number, with an optional exponent, and moves `*text` past it. */
bool vrk_scan_decimal(const char **text, double *value);

/* Copies the number at `text`, and what follows it as far as there is room, as C writes numbers:
 * with no marks between groups of three digits, and a point for a decimal comma. A lone mark before
 * three digits, as in 1,024, parts groups only if `is_whole`. It gives the length that was read. */
size_t vrk_ungroup_digits(const char *text, bool is_whole, char *plain, size_t capacity);

/* Reads all of `text` as a size, such as "512", "1.5G" or "40 GiB". A bare number counts
 * `default_unit`s. Units are binary however they are spelled, as in PyTorch and nvidia-smi. */
bool vrk_parse_size(const char *text, size_t default_unit, size_t *bytes);

#endif
