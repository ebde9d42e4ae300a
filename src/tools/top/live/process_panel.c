#include "tools/top/live/panels.h"

#include <stdio.h>
#include <string.h>

enum {
    FEWEST_ROWS = 6, /* that the table keeps before a curve is added below it */
    LOWEST_CURVE = 3,
    TALLEST_CURVE = 8,
    AXIS_WIDTH = 7
};

static int clamp(int value, int lowest, int highest)
{
    value = value > highest ? highest : value;
    return value < lowest ? lowest : value;
}

static void put_cell(vrk_pen *pen, const vrk_column *column, const vrk_cell *cell)
{
    if (column->kind == VRK_CELL_COMMAND) {
        vrk_put(pen, cell->tone, "%s", cell->shown.text);
        return;
    }
    int end = pen->x + column->width;
    vrk_pen inner = *pen;
    if (vrk_column_is_text(column)) {
        inner.end = end < pen->end ? end : pen->end;
    } else {
        vrk_fill(&inner, VRK_TONE_PLAIN, " ", end - (int)strlen(cell->shown.text));
    }
    vrk_put(&inner, cell->tone, "%s", cell->shown.text);
    pen->x = inner.x;
    vrk_fill(pen, VRK_TONE_PLAIN, " ", (inner.x > end ? inner.x : end) + 1);
}

/* The column that sorts is shown however narrow the terminal. */
static bool is_shown(vrk_box box, const vrk_selection *selection, int column)
{
    return box.width + 2 * box.left >= vrk_columns[column].shown_from ||
           column == selection->column;
}

static void draw_titles(vrk_box box, const vrk_selection *selection)
{
    vrk_pen pen = vrk_pen_in(box, 0);
    for (int i = 0; i < VRK_COLUMN_COUNT; i++) {
        const vrk_column *column = &vrk_columns[i];
        vrk_cell title = vrk_column_title(column);
        if (i == selection->column) {
            bool descends = (column->kind >= VRK_CELL_BYTES) != selection->is_reversed;
            title.tone = VRK_TONE_TITLE;
            vrk_pen arrow = pen;
            put_cell(&pen, column, &title);
            arrow.x = vrk_column_is_text(column) ? arrow.x + (int)strlen(column->name) : pen.x - 1;
            vrk_put(&arrow, VRK_TONE_TITLE, "%s",
                    descends ? vrk_glyph("▼", "v") : vrk_glyph("▲", "^"));
        } else if (is_shown(box, selection, i)) {
            put_cell(&pen, column, &title);
        }
    }
}

static void draw_row(vrk_pen pen, vrk_box box, const vrk_sample *sample,
                     const vrk_selection *selection, const vrk_process_row *process)
{
    for (int i = 0; i < VRK_COLUMN_COUNT; i++) {
        if (vrk_columns[i].kind == VRK_CELL_COMMAND) {
            vrk_put_flags(&pen, process->flags);
            vrk_put(&pen, VRK_TONE_FAINT, "%s", process->is_simulated ? "[sim] " : "");
        }
        if (is_shown(box, selection, i)) {
            vrk_cell cell = vrk_column_cell(&vrk_columns[i], sample, process);
            put_cell(&pen, &vrk_columns[i], &cell);
        }
    }
    vrk_fill(&pen, VRK_TONE_PLAIN, " ", pen.end);
}

/* They take the bottom lines, as far as a curve is left. It gives how many they took. */
static int draw_pools(vrk_box box, const vrk_process_row *process)
{
    int count = clamp((int)vrk_pools_shown(process), 0, box.height - 1 - LOWEST_CURVE);
    for (int line = 0; line < count; line++) {
        vrk_pen pen = vrk_pen_in(box, box.height - count + line);
        vrk_put(&pen, VRK_TONE_PLAIN, "%*s%s", AXIS_WIDTH, "",
                vrk_pool_line_at(process, (size_t)line, (size_t)count).text);
    }
    return count;
}

static void draw_history(vrk_box box, const vrk_process_row *process)
{
    box.height -= draw_pools(box, process);
    vrk_box curve = {box.top + 1, box.left + AXIS_WIDTH, box.height - 1, box.width - AXIS_WIDTH};
    float scale = 0;
    for (int age = 0; age < curve.width; age++) {
        vrk_point point = vrk_trend_point(process->trend, (size_t)age);
        scale = point.used > scale ? point.used : scale;
        scale = point.reserved > scale ? point.reserved : scale;
    }
    const char *rule = vrk_glyph("─", "-");
    vrk_pen pen = vrk_pen_in(box, 0);
    vrk_fill(&pen, VRK_TONE_FAINT, rule, box.left + AXIS_WIDTH - 1);
    vrk_put(&pen, VRK_TONE_TITLE, " %d ", process->pid);
    vrk_put(&pen, VRK_TONE_PLAIN, "%s%s", vrk_show(process->command, strlen(process->command)).text,
            *process->command ? " " : "");
    vrk_fill(&pen, VRK_TONE_FAINT, rule, pen.end);
    pen = vrk_pen_in(box, 1);
    vrk_put(&pen, VRK_TONE_FAINT, "%*s", AXIS_WIDTH - 1,
            vrk_short_bytes(scale > 0 ? scale : NAN).text);
    pen = vrk_pen_in(box, box.height - 1);
    vrk_put(&pen, VRK_TONE_FAINT, "%*d", AXIS_WIDTH - 1, 0);
    vrk_draw_curve(curve, process->trend, vrk_memory_stack, scale);
}

/* Follows the cursor's process to its new row, moves from there, and gives the number of rows. */
static int place_cursor(const vrk_sample *sample, vrk_table_cursor *cursor)
{
    int count = 0;
    for (size_t i = 0; i < sample->process_count; i++) {
        const vrk_process_row *process = &sample->processes[i];
        if (process->is_selected && process->pid == cursor->pid && process->gpu == cursor->gpu) {
            cursor->row = count;
        }
        count += process->is_selected;
    }
    cursor->row = clamp(cursor->row + cursor->pending_move, 0, count - 1);
    cursor->pending_move = 0;
    return count;
}

void vrk_draw_processes(vrk_box box, const vrk_sample *sample, const vrk_selection *selection,
                        vrk_table_cursor *cursor)
{
    if (box.height < 2) {
        return;
    }
    draw_titles(box, selection);
    int count = place_cursor(sample, cursor);
    if (count == 0) {
        vrk_pen pen = vrk_pen_in(box, 1);
        vrk_put(&pen, VRK_TONE_FAINT, "%s",
                sample->process_count ? "No process matches." : "No processes.");
        return;
    }
    int rows = box.height - 1;
    int history = 0;
    if (rows - (count < FEWEST_ROWS ? count : FEWEST_ROWS) > LOWEST_CURVE) {
        history = 1 + clamp(rows - count - 2, LOWEST_CURVE, TALLEST_CURVE);
        rows -= history;
    }
    cursor->first_row =
        clamp(clamp(cursor->first_row, 0, count - rows), cursor->row - rows + 1, cursor->row);
    for (int i = 0, row = 0; i < (int)sample->process_count && row < cursor->first_row + rows;
         i++) {
        const vrk_process_row *process = &sample->processes[i];
        if (process->is_selected && row >= cursor->first_row) {
            vrk_pen pen = vrk_pen_in(box, 1 + row - cursor->first_row);
            pen.is_highlighted = row == cursor->row;
            draw_row(pen, box, sample, selection, process);
        }
        if (process->is_selected && row++ == cursor->row) {
            cursor->pid = process->pid;
            cursor->gpu = process->gpu;
            if (history) {
                draw_history((vrk_box){box.top + 1 + rows, box.left, history, box.width}, process);
            }
        }
    }
}
