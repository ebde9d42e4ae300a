/* Rows of whole numbers, packed for the page at a few characters each. */
#ifndef VRK_TOOLS_REPORT_PACKED_ROWS_H
#define VRK_TOOLS_REPORT_PACKED_ROWS_H

#include "base/array.h"
#include "base/emitter.h"

/* Start it zeroed, with `width` set, and end it with free(cells.items). */
typedef struct vrk_packed_rows {
    size_t width;
    VRK_ARRAY(int64_t) cells;
} vrk_packed_rows;

static inline size_t vrk_packed_rows_length(const vrk_packed_rows *columns)
{
    return columns->cells.count / columns->width;
}

static inline int64_t *vrk_packed_rows_row(const vrk_packed_rows *columns, size_t index)
{
    return &columns->cells.items[index * columns->width];
}

vrk_status vrk_packed_rows_add(vrk_packed_rows *columns, const int64_t *row);

/* Drops rows until about `most` remain, and keeps the highs and lows of every column from
 * `first_curve` on. It says whether any went. */
bool vrk_packed_rows_thin(vrk_packed_rows *columns, size_t most, size_t first_curve);

/* A steady climb of the low points of a column, after the first quarter of the rows. */
typedef struct vrk_rise {
    size_t bytes; /* 0 if there is none */
    size_t first_row, last_row;
    size_t latest_peak;
} vrk_rise;

vrk_rise vrk_packed_rows_rise(const vrk_packed_rows *columns, size_t column);

/* Its bytes for each unit of that other column; 0 if that stands still. */
double vrk_rise_rate(const vrk_packed_rows *columns, vrk_rise climb, size_t column);

/* An object with a text for each column, which unpack() in format.js reads. */
vrk_status vrk_packed_rows_emit(const vrk_packed_rows *columns, const char *key,
                                const char *const *names, vrk_emitter *emitter);

#endif
