#include "tools/top/live/canvas.h"

#include <curses.h>
#include <langinfo.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

enum {
    EIGHTHS = 8,
    /* Colour pairs are numbered by their tones, front and back. The back can also be this. */
    HIGHLIGHT = VRK_TONE_COUNT,
    PAIR_COUNT = 1 + VRK_TONE_COUNT * (VRK_TONE_COUNT + 1)
};

/* There is one terminal, as there is for ncurses itself. */
static bool has_unicode;
static bool has_tones;
static bool has_backgrounds;

static short pair_of(int front, int back)
{
    return (short)(1 + back * VRK_TONE_COUNT + front);
}

void vrk_canvas_start(void)
{
    /* These read well on both dark and light backgrounds. */
    static const short rich[] = {-1, 244, -1, 35, 38, 137, 140, 178, 203, 236};
    static const short basic[] = {
        -1, -1, -1, COLOR_GREEN, COLOR_CYAN, COLOR_BLUE, COLOR_MAGENTA, COLOR_YELLOW, COLOR_RED};
    has_unicode = strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
    has_tones = !vrk_colour_is_unwanted() && has_colors() && start_color() == OK &&
                use_default_colors() == OK;
    has_backgrounds = has_tones && COLORS >= 256 && COLOR_PAIRS >= PAIR_COUNT;
    const short *colours = has_backgrounds ? rich : basic;
    for (int back = 0; has_tones && back <= (has_backgrounds ? HIGHLIGHT : 0); back++) {
        for (int front = 0; front < VRK_TONE_COUNT; front++) {
            const short white = 255;
            bool needs_contrast = back == HIGHLIGHT && colours[front] < 0;
            init_pair(pair_of(front, back), (short)(needs_contrast ? white : colours[front]),
                      colours[back]);
        }
    }
}

const char *vrk_glyph(const char *unicode, const char *ascii)
{
    return has_unicode ? unicode : ascii;
}

static void choose(vrk_tone tone, int back, attr_t extra)
{
    attr_t style = tone == VRK_TONE_TITLE || tone == VRK_TONE_ALARM ? A_BOLD : A_NORMAL;
    if (!has_backgrounds && back == HIGHLIGHT) {
        attr_set(A_REVERSE, 0, NULL);
        return;
    }
    if (!has_backgrounds) {
        style |= tone == VRK_TONE_FAINT ? A_DIM : A_NORMAL;
        back = 0;
    }
    attr_set(style | extra, (short)(has_tones ? pair_of((int)tone, back) : 0), NULL);
}

static void write_text(vrk_pen *pen, const char *text)
{
    for (size_t left = strlen(text), length; left && pen->x < pen->end;
         text += length, left -= length) {
        wchar_t character = 0;
        length = vrk_printable_length(text, left);
        int width = length && mbtowc(&character, text, length) > 0 ? wcwidth(character) : -1;
        length += !length;
        if (width > pen->end - pen->x) {
            pen->x = pen->end;
        } else if (width > 0) {
            mvaddnstr(pen->y, pen->x, text, (int)length);
            pen->x += width;
        } else {
            mvaddch(pen->y, pen->x++, '?');
        }
    }
}

void vrk_put(vrk_pen *pen, vrk_tone tone, const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    choose(tone, pen->is_highlighted ? HIGHLIGHT : 0, A_NORMAL);
    write_text(pen, text);
}

void vrk_fill(vrk_pen *pen, vrk_tone tone, const char *glyph, int until)
{
    choose(tone, pen->is_highlighted ? HIGHLIGHT : 0, A_NORMAL);
    while (pen->x < until && pen->x < pen->end) {
        write_text(pen, glyph);
    }
}

void vrk_put_flags(vrk_pen *pen, unsigned flags)
{
    for (unsigned i = 0; i < VRK_FLAG_COUNT; i++) {
        if (flags >> i & 1) {
            choose(vrk_flag_tone(1U << i), 0, A_REVERSE);
            write_text(pen, " ");
            write_text(pen, vrk_flag_table[i].word);
            write_text(pen, " ");
            vrk_put(pen, VRK_TONE_PLAIN, " ");
        }
    }
}

const char *vrk_swatch(vrk_tone tone)
{
    switch (tone) {
    case VRK_TONE_FAINT:
        return vrk_glyph("·", ".");
    case VRK_TONE_CACHED:
        return vrk_glyph(has_tones ? "■" : "▒", "=");
    case VRK_TONE_OTHER:
        return vrk_glyph(has_tones ? "■" : "░", "+");
    default:
        return vrk_glyph(has_tones ? "■" : "█", "#");
    }
}

vrk_stack vrk_memory_stack(vrk_point point, double scale)
{
    return (vrk_stack){3,
                       {point.allocated / scale, point.reserved / scale, point.used / scale},
                       {VRK_TONE_ALLOCATED, VRK_TONE_CACHED, VRK_TONE_OTHER}};
}

vrk_stack vrk_load_stack(vrk_point point, double scale)
{
    return (vrk_stack){1, {point.utilization / scale}, {VRK_TONE_LOAD}};
}

/* Anything above 0 shows, however little. */
static int steps_of(double level, int steps)
{
    if (!(level > 0)) {
        return 0;
    }
    int halves = level >= 1 ? 2 * steps : (int)(level * 2 * steps);
    return halves ? (halves + 1) / 2 : 1;
}

/* The layer that covers this step, or `count` if none does. */
static size_t layer_at(const vrk_stack *stack, int step, int steps)
{
    size_t layer = 0;
    while (layer < stack->count && steps_of(stack->levels[layer], steps) <= step) {
        layer++;
    }
    return layer;
}

void vrk_put_bar(vrk_pen *pen, int width, vrk_stack stack)
{
    for (int step = 0; step < width; step++) {
        size_t layer = layer_at(&stack, step, width);
        vrk_tone tone = layer < stack.count ? stack.tones[layer] : VRK_TONE_FAINT;
        vrk_put(pen, tone, "%s", vrk_swatch(tone));
    }
}

/* A cell has two colours: the layer at its foot, and behind it the layer at its head. */
static void draw_cell(vrk_pen *pen, const vrk_stack *stack, int foot, int steps)
{
    static const char *const blocks[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    static const char *const letters[] = {"_", "_", ".", ".", "-", "=", "#", "#"};
    size_t lower = layer_at(stack, foot, steps);
    size_t upper = layer_at(stack, foot + EIGHTHS - 1, steps);
    if (lower == stack->count) {
        return;
    }
    bool has_two = upper < stack->count && has_backgrounds && has_unicode;
    int height = 1;
    for (; height < EIGHTHS; height++) {
        size_t layer = layer_at(stack, foot + height, steps);
        if (has_two ? layer != lower : layer == stack->count) {
            break;
        }
    }
    size_t front = has_two ? lower : layer_at(stack, foot + height / 2, steps);
    choose(stack->tones[front], has_two ? (int)stack->tones[upper] : 0, A_NORMAL);
    bool needs_texture = height == EIGHTHS && !has_tones;
    write_text(pen, needs_texture ? vrk_swatch(stack->tones[front])
                                  : vrk_glyph(blocks[height - 1], letters[height - 1]));
}

void vrk_draw_curve(vrk_box box, const vrk_trend *trend, vrk_stack (*stack_of)(vrk_point, double),
                    double scale)
{
    for (int age = 0; age < box.width; age++) {
        vrk_stack stack = stack_of(vrk_trend_point(trend, (size_t)age), scale);
        int x = box.left + box.width - 1 - age;
        vrk_pen pen = {box.top + box.height - 1, x, x + 1, false};
        vrk_put(&pen, VRK_TONE_FAINT, "%s", vrk_swatch(VRK_TONE_FAINT));
        for (int line = 0; line < box.height; line++) {
            pen = (vrk_pen){box.top + box.height - 1 - line, x, x + 1, false};
            draw_cell(&pen, &stack, line * EIGHTHS, box.height * EIGHTHS);
        }
    }
}
