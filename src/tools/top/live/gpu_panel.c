#include "tools/top/live/panels.h"

#include <string.h>

/* Lines for each GPU. */
enum {
    ROOMY = 5,
    SNUG = 3,
    TIGHT = 1
};

enum {
    LABEL_WIDTH = 6,
    FIGURES_WIDTH = 15,
    CURVES_FROM_WIDTH = 72
};

static vrk_point point_of(const vrk_gpu_row *gpu)
{
    return vrk_trend_point(gpu->trend, 0);
}

static void put_name(vrk_pen *pen, vrk_tone tone, const vrk_gpu_row *gpu)
{
    int start = pen->x;
    vrk_put(pen, VRK_TONE_TITLE, "%s ", gpu->label);
    vrk_fill(pen, VRK_TONE_PLAIN, " ", start + LABEL_WIDTH);
    vrk_put(pen, tone, "%s%s", vrk_show(gpu->name, strlen(gpu->name)).text,
            gpu->is_divided      ? " (MIG)"
            : gpu->is_integrated ? " (host memory)"
                                 : "");
}

static void put_sensors(vrk_pen *pen, const vrk_gpu_row *gpu)
{
    vrk_cell cells[VRK_SENSOR_CELLS];
    vrk_sensor_cells(gpu, cells);
    for (size_t i = 0; i < VRK_SENSOR_CELLS && gpu->is_from_nvml && gpu->instance < 0; i++) {
        if (pen->x + (int)strlen(cells[i].shown.text) <= pen->end) {
            vrk_put(pen, cells[i].tone, "%s  ", cells[i].shown.text);
        }
    }
}

static void put_memory(vrk_pen *pen, const vrk_gpu_row *gpu, int width)
{
    const vrk_figures *figures = &gpu->figures;
    vrk_put_bar(pen, width - FIGURES_WIDTH, vrk_memory_stack(point_of(gpu), figures->total_bytes));
    vrk_put(pen, gpu->flags & VRK_FLAG(FULL) ? VRK_TONE_ALARM : VRK_TONE_TITLE, " %6s",
            vrk_short_bytes(figures->used_bytes).text);
    vrk_put(pen, VRK_TONE_FAINT, " / %-5s", vrk_short_bytes(figures->total_bytes).text);
}

static void put_share(vrk_pen *pen, vrk_tone tone, const char *name, double bytes)
{
    vrk_short_text size = vrk_short_bytes(bytes);
    if (bytes > 0 && pen->x + (int)(strlen(size.text) + strlen(name)) < pen->end) {
        vrk_put(pen, tone, "%s %s  ", size.text, name);
    }
}

static void put_shares(vrk_pen *pen, const vrk_figures *figures)
{
    double other = figures->used_bytes - vrk_sum_known(figures->reserved_bytes, 0);
    put_share(pen, VRK_TONE_ALLOCATED, "allocated", figures->allocated_bytes);
    put_share(pen, VRK_TONE_CACHED, "cached", figures->cached_bytes);
    put_share(pen, VRK_TONE_OTHER, "other", other);
    put_share(pen, VRK_TONE_FAINT, "free", figures->total_bytes - figures->used_bytes);
}

/* It goes on the line above the curve, if the text there has ended before it. */
static void put_caption(vrk_box curve, int text_end, const char *caption)
{
    vrk_pen pen = vrk_pen_in(curve, -1);
    if (text_end <= pen.x) {
        vrk_put(&pen, VRK_TONE_FAINT, "%s ", caption);
        vrk_fill(&pen, VRK_TONE_FAINT, vrk_glyph("─", "-"), pen.end);
    }
}

static void draw_curves(vrk_box box, const vrk_gpu_row *gpu, int text_end)
{
    double total = gpu->figures.total_bytes;
    if (box.height == SNUG - 1) {
        vrk_draw_curve((vrk_box){box.top, box.left, 1, box.width}, gpu->trend, vrk_memory_stack,
                       total);
        vrk_draw_curve((vrk_box){box.top + 1, box.left, 1, box.width}, gpu->trend, vrk_load_stack,
                       100);
        return;
    }
    int load_width = box.width * 2 / 5;
    vrk_box memory = {box.top, box.left, box.height, box.width - load_width - 2};
    vrk_box load = {box.top, box.left + box.width - load_width, box.height, load_width};
    put_caption(memory, text_end, "memory");
    put_caption(load, text_end, "util");
    vrk_draw_curve(memory, gpu->trend, vrk_memory_stack, total);
    vrk_draw_curve(load, gpu->trend, vrk_load_stack, 100);
}

static void draw_in_full(vrk_box box, const vrk_gpu_row *gpu)
{
    vrk_pen pen = vrk_pen_in(box, 0);
    put_name(&pen, VRK_TONE_TITLE, gpu);
    vrk_put(&pen, VRK_TONE_PLAIN, "  ");
    vrk_put_flags(&pen, gpu->flags);
    vrk_put(&pen, VRK_TONE_PLAIN, "%s", gpu->flags ? " " : "");
    put_sensors(&pen, gpu);

    bool is_roomy = box.height == ROOMY;
    vrk_box bars = box;
    if (box.width >= CURVES_FROM_WIDTH) {
        bars.width = box.width / 2 + 8;
        int left = box.left + bars.width + 2;
        draw_curves((vrk_box){box.top + 1, left, is_roomy ? 3 : 2, box.left + box.width - left},
                    gpu, pen.x);
    }
    int width = bars.width - LABEL_WIDTH;
    pen = vrk_pen_in(bars, 1);
    vrk_put(&pen, VRK_TONE_FAINT, "%-*s", LABEL_WIDTH, "mem");
    put_memory(&pen, gpu, width);
    if (is_roomy) {
        pen = vrk_pen_in(bars, 2);
        pen.x += LABEL_WIDTH;
        put_shares(&pen, &gpu->figures);
    }
    pen = vrk_pen_in(bars, is_roomy ? 3 : 2);
    vrk_put(&pen, VRK_TONE_FAINT, "%-*s", LABEL_WIDTH, "util");
    vrk_put_bar(&pen, width - FIGURES_WIDTH, vrk_load_stack(point_of(gpu), 100));
    vrk_put(&pen, VRK_TONE_LOAD, " %6s",
            vrk_short_number(gpu->figures.utilization_percent, "%").text);
}

static void draw_on_one_line(vrk_box box, const vrk_gpu_row *gpu)
{
    vrk_pen pen = vrk_pen_in(box, 0);
    vrk_pen name = pen;
    name.end = pen.x + LABEL_WIDTH + box.width / 7;
    put_name(&name, VRK_TONE_PLAIN, gpu);
    pen.x = name.end + 1;
    put_memory(&pen, gpu, FIGURES_WIDTH + box.width / 7);
    bool has_room_for_word = pen.end - pen.x >= (int)strlen(" util 100%");
    vrk_put(&pen, VRK_TONE_LOAD, "%s %4s  ", has_room_for_word ? " util" : "",
            vrk_short_number(gpu->figures.utilization_percent, "%").text);
    vrk_put_flags(&pen, gpu->flags);
    put_sensors(&pen, gpu);
}

int vrk_draw_gpus(vrk_box box, const vrk_sample *sample)
{
    int count = 0;
    for (size_t i = 0; i < sample->gpu_count; i++) {
        count += sample->gpus[i].is_selected;
    }
    int each = count * ROOMY <= box.height ? ROOMY : count * SNUG < box.height ? SNUG : TIGHT;
    int line = 0;
    for (size_t i = 0; i < sample->gpu_count && line < box.height; i++) {
        if (!sample->gpus[i].is_selected) {
            continue;
        }
        if (count > box.height && line == box.height - 1) {
            vrk_pen pen = vrk_pen_in(box, line);
            vrk_put(&pen, VRK_TONE_FAINT, "%d more: press g to choose GPUs", count - line);
            return box.height;
        }
        vrk_box place = {box.top + line, box.left, each, box.width};
        (each == TIGHT ? draw_on_one_line : draw_in_full)(place, &sample->gpus[i]);
        line += each;
    }
    return line + (each != ROOMY && line > 0 && line < box.height);
}
