/* Rows of whole numbers, packed for the page at a few characters each. */
#ifndef VRK_ANALYSIS_REPORT_COLUMNS_H
#define VRK_ANALYSIS_REPORT_COLUMNS_H

#include "base/array.h"
#include "base/emitter.h"

/* Start it zeroed, with `width` set, and end it with free(cells.items). */
typedef struct vrk_columns {
    size_t width;
    VRK_ARRAY(int64_t) cells;
} vrk_columns;

static inline size_t vrk_columns_length(const vrk_columns *columns)
{
    return columns->cells.count / columns->width;
}

static inline int64_t *vrk_columns_row(const vrk_columns *columns, size_t index)
{
    return &columns->cells.items[index * columns->width];
}

vrk_status vrk_columns_add(vrk_columns *columns, const int64_t *row);

/* Drops rows until about `most` remain, and keeps the highs and lows of every column from
 * `first_curve` on. It says whether any went. */
bool vrk_columns_thin(vrk_columns *columns, size_t most, size_t first_curve);

/* An object with a text for each column, which unpack() in format.js reads. */
vrk_status vrk_columns_emit(const vrk_columns *columns, const char *key, const char *const *names,
                            vrk_emitter *emitter);

#endif
