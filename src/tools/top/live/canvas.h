/* Drawing on the terminal: text, bars and curves, in whatever colours and characters it has. */
#ifndef VRK_TOOLS_TOP_LIVE_CANVAS_H
#define VRK_TOOLS_TOP_LIVE_CANVAS_H

#include "tools/top/columns.h"
#include "tools/top/trends.h"

typedef struct vrk_box {
    int top, left, height, width;
} vrk_box;

/* Writes along one line, and drops what passes `end`. */
typedef struct vrk_pen {
    int y, x, end;
    bool is_highlighted;
} vrk_pen;

/* After ncurses has started. */
void vrk_canvas_start(void);

/* The first if the terminal takes UTF-8. */
const char *vrk_glyph(const char *unicode, const char *ascii);

static inline vrk_pen vrk_pen_in(vrk_box box, int line)
{
    return (vrk_pen){box.top + line, box.left, box.left + box.width, false};
}

VRK_PRINTF(3, 4) void vrk_put(vrk_pen *pen, vrk_tone tone, const char *format, ...);

/* Repeats a character up to the column `until`. */
void vrk_fill(vrk_pen *pen, vrk_tone tone, const char *glyph, int until);

/* Each flag as a badge, followed by a space. */
void vrk_put_flags(vrk_pen *pen, unsigned flags);

/* The character that bars use for this tone. */
const char *vrk_swatch(vrk_tone tone);

/* Layers, from the inside out. Each reaches from 0 to its level, and 1 is the whole scale. */
typedef struct vrk_stack {
    size_t count;
    double levels[3];
    vrk_tone tones[3];
} vrk_stack;

vrk_stack vrk_memory_stack(vrk_point point, double scale);
vrk_stack vrk_load_stack(vrk_point point, double scale);

void vrk_put_bar(vrk_pen *pen, int width, vrk_stack stack);

/* A column for each refresh, with the latest on the right. */
void vrk_draw_curve(vrk_box box, const vrk_trend *trend, vrk_stack (*stack_of)(vrk_point, double),
                    double scale);

#endif
