/* The table of processes as people read it, in the live view and in plain text. */
#ifndef VRK_TOOLS_TOP_COLUMNS_H
#define VRK_TOOLS_TOP_COLUMNS_H

#include "base/text.h"
#include "tools/top/sample.h"

typedef enum vrk_cell_kind {
    VRK_CELL_GPU,
    VRK_CELL_PID,
    VRK_CELL_USER,
    VRK_CELL_COMMAND,
    VRK_CELL_BYTES, /* this kind and those after it show a figure */
    VRK_CELL_NUMBER,
    VRK_CELL_DURATION,
} vrk_cell_kind;

/* What a piece of text means, which each view turns into its own colours. */
typedef enum vrk_tone {
    VRK_TONE_PLAIN,
    VRK_TONE_FAINT,
    VRK_TONE_TITLE,
    VRK_TONE_ALLOCATED,
    VRK_TONE_CACHED,
    VRK_TONE_OTHER,
    VRK_TONE_LOAD,
    VRK_TONE_WARNING,
    VRK_TONE_ALARM,
    VRK_TONE_COUNT
} vrk_tone;

typedef struct vrk_column {
    const char *name; /* for --sort; the title is this in capitals */
    int width;
    int shown_from; /* the narrowest terminal that has room for it */
    vrk_cell_kind kind;
    size_t offset; /* of its figure */
    vrk_tone tone;
} vrk_column;

enum {
    VRK_COLUMN_COUNT = 14 /* the first is the GPU, and the last the command */
};

extern const vrk_column vrk_columns[VRK_COLUMN_COUNT];

/* Text that is safe to print. */
typedef struct vrk_cell {
    vrk_shown_text shown;
    vrk_tone tone;
} vrk_cell;

vrk_cell vrk_column_title(const vrk_column *column);
vrk_cell vrk_column_cell(const vrk_column *column, const vrk_sample *sample,
                         const vrk_process_row *process);

static inline bool vrk_column_is_text(const vrk_column *column)
{
    return column->kind != VRK_CELL_PID && column->kind < VRK_CELL_BYTES;
}

/* Such as "512M" or "71.2G", and "-" if unknown. */
vrk_short_text vrk_short_bytes(double bytes);

/* A whole number and its unit, and "-" if unknown. */
vrk_short_text vrk_short_number(double number, const char *unit);

/* A GPU's temperature, fan, power and ECC errors. */
enum {
    VRK_SENSOR_CELLS = 4
};
void vrk_sensor_cells(const vrk_gpu_row *gpu, vrk_cell cells[VRK_SENSOR_CELLS]);

/* One of at most `most_lines` about the process's pools, or "" after the last. It is safe to print.
 */
typedef struct vrk_pool_line {
    char text[sizeof(vrk_shown_text) + 128];
} vrk_pool_line;
vrk_pool_line vrk_pool_line_at(const vrk_process_row *process, size_t line, size_t most_lines);

vrk_tone vrk_flag_tone(unsigned flags);

/* Whether the environment asks for no colour. */
bool vrk_colour_is_unwanted(void);

#endif
