#include "tools/report/packed_rows.h"

#include "base/size.h"

#include <string.h>

enum {
    DIGIT_BITS = 5,
    MORE = 1 << DIGIT_BITS,
    MOST_DIGITS = 13,
    MOST_WIDTH = 16,
    TREND_PARTS = 8,
    WARM_UP_PARTS = 2,
    SHARE_OF_PEAK = 20 /* a smaller climb than this part of the peak is noise */
};

vrk_status vrk_packed_rows_add(vrk_packed_rows *columns, const int64_t *row)
{
    VRK_TRY(VRK_RESERVE(columns->cells, columns->cells.count + columns->width));
    memcpy(&columns->cells.items[columns->cells.count], row, columns->width * sizeof *row);
    columns->cells.count += columns->width;
    return VRK_OK;
}

bool vrk_packed_rows_thin(vrk_packed_rows *columns, size_t most, size_t first_curve)
{
    size_t length = vrk_packed_rows_length(columns);
    if (length <= most) {
        return false;
    }
    size_t group = length / (most / (2 * (columns->width - first_curve))) + 1;
    size_t kept = 0;
    for (size_t start = 0; start < length; start += group) {
        size_t end = vrk_min(start + group, length);
        size_t lows[MOST_WIDTH];
        size_t highs[MOST_WIDTH];
        for (size_t c = first_curve; c < columns->width; c++) {
            lows[c] = highs[c] = start;
            for (size_t i = start; i < end; i++) {
                int64_t value = vrk_packed_rows_row(columns, i)[c];
                lows[c] = value < vrk_packed_rows_row(columns, lows[c])[c] ? i : lows[c];
                highs[c] = value > vrk_packed_rows_row(columns, highs[c])[c] ? i : highs[c];
            }
        }
        for (size_t i = start; i < end; i++) {
            bool is_kept = i == 0 || i == length - 1;
            for (size_t c = first_curve; c < columns->width; c++) {
                is_kept |= i == lows[c] || i == highs[c];
            }
            if (is_kept) {
                memmove(vrk_packed_rows_row(columns, kept++), vrk_packed_rows_row(columns, i),
                        columns->width * sizeof(int64_t));
            }
        }
    }
    columns->cells.count = kept * columns->width;
    return true;
}

vrk_rise vrk_packed_rows_rise(const vrk_packed_rows *columns, size_t column)
{
    size_t length = vrk_packed_rows_length(columns);
    vrk_rise climb = {0};
    int64_t first = 0;
    int64_t last = -1;
    for (size_t part = WARM_UP_PARTS; part < TREND_PARTS && length >= (size_t)2 * TREND_PARTS;
         part++) {
        int64_t low = INT64_MAX;
        climb.latest_peak = 0;
        for (size_t row = part * length / TREND_PARTS; row < (part + 1) * length / TREND_PARTS;
             row++) {
            int64_t value = vrk_packed_rows_row(columns, row)[column];
            if (value >= 0) {
                climb.last_row = value < low ? row : climb.last_row;
                climb.latest_peak = vrk_max(climb.latest_peak, (size_t)value);
                low = value < low ? value : low;
            }
        }
        if (low <= last || low == INT64_MAX) {
            return (vrk_rise){0};
        }
        first = last < 0 ? low : first;
        climb.first_row = last < 0 ? climb.last_row : climb.first_row;
        last = low;
    }
    climb.bytes = last > first && (size_t)(last - first) > climb.latest_peak / SHARE_OF_PEAK
                      ? (size_t)(last - first)
                      : 0;
    return climb;
}

double vrk_rise_rate(const vrk_packed_rows *columns, vrk_rise climb, size_t column)
{
    int64_t span = climb.bytes ? vrk_packed_rows_row(columns, climb.last_row)[column] -
                                     vrk_packed_rows_row(columns, climb.first_row)[column]
                               : 0;
    return span > 0 ? (double)climb.bytes / (double)span : 0;
}

/* Each number is its difference from the last, with the sign in the lowest bit, in digits of five
 * bits from the lowest up. A sixth bit says that more follow. */
static void pack(const vrk_packed_rows *columns, size_t column, char *text)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    uint64_t last = 0;
    for (size_t i = 0; i < vrk_packed_rows_length(columns); i++) {
        uint64_t value = (uint64_t)vrk_packed_rows_row(columns, i)[column];
        uint64_t rest = (value - last) >> 63 ? (last - value) << 1 | 1 : (value - last) << 1;
        last = value;
        for (; rest >= MORE; rest >>= DIGIT_BITS) {
            *text++ = digits[MORE | (rest & (MORE - 1))];
        }
        *text++ = digits[rest];
    }
    *text = '\0';
}

vrk_status vrk_packed_rows_emit(const vrk_packed_rows *columns, const char *key,
                                const char *const *names, vrk_emitter *emitter)
{
    char *text = malloc(vrk_packed_rows_length(columns) * MOST_DIGITS + 1);
    if (!text) {
        return vrk_fail_host_memory();
    }
    vrk_emit_object(emitter, key, NULL);
    for (size_t column = 0; column < columns->width; column++) {
        pack(columns, column, text);
        vrk_emit_text(emitter, names[column], NULL, text);
    }
    vrk_emit_end(emitter);
    free(text);
    return VRK_OK;
}
