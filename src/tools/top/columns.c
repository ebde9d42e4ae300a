#include "tools/top/columns.h"

#include "base/size.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FIGURE(kind, key) VRK_CELL_##kind, offsetof(vrk_figures, key)

const vrk_column vrk_columns[VRK_COLUMN_COUNT] = {
    {"gpu", 5, 0, VRK_CELL_GPU, 0, VRK_TONE_TITLE},
    {"pid", 7, 0, VRK_CELL_PID, 0, VRK_TONE_PLAIN},
    {"user", 8, 70, VRK_CELL_USER, 0, VRK_TONE_PLAIN},
    {"time", 6, 118, FIGURE(DURATION, running_seconds), VRK_TONE_PLAIN},
    {"cpu%", 5, 104, FIGURE(NUMBER, cpu_percent), VRK_TONE_PLAIN},
    {"host", 6, 111, FIGURE(BYTES, host_bytes), VRK_TONE_PLAIN},
    {"util%", 6, 77, FIGURE(NUMBER, utilization_percent), VRK_TONE_LOAD},
    {"driver", 7, 0, FIGURE(BYTES, used_bytes), VRK_TONE_PLAIN},
    {"alloc", 6, 0, FIGURE(BYTES, allocated_bytes), VRK_TONE_ALLOCATED},
    {"cached", 7, 56, FIGURE(BYTES, cached_bytes), VRK_TONE_CACHED},
    {"frag", 6, 90, FIGURE(BYTES, fragmented_bytes), VRK_TONE_PLAIN},
    {"peak", 6, 97, FIGURE(BYTES, peak_allocated_bytes), VRK_TONE_PLAIN},
    {"oom", 4, 80, FIGURE(NUMBER, ooms), VRK_TONE_PLAIN},
    {"command", 0, 0, VRK_CELL_COMMAND, 0, VRK_TONE_PLAIN},
};

vrk_short_text vrk_short_bytes(double bytes)
{
    vrk_short_text out = {"-"};
    const char *unit = "BKMGTPE";
    for (; bytes >= 999.5 && unit[1]; unit++) {
        bytes /= 1024;
    }
    if (bytes == 0) {
        strcpy(out.text, "0");
    } else if (!isnan(bytes)) {
        snprintf(out.text, sizeof out.text, "%.*f%c", bytes < 99.95 && *unit != 'B', bytes, *unit);
    }
    return out;
}

vrk_short_text vrk_short_number(double number, const char *unit)
{
    vrk_short_text out = {"-"};
    if (!isnan(number)) {
        snprintf(out.text, sizeof out.text, "%.0f%s", number, unit);
    }
    return out;
}

static vrk_short_text short_duration(double seconds)
{
    vrk_short_text out = {"-"};
    if (!(seconds < 1e12)) {
        return out;
    }
    long long whole = (long long)seconds;
    if (whole < 3600) {
        snprintf(out.text, sizeof out.text, "%lldm%02llds", whole / 60, whole % 60);
    } else if (whole < 86400) {
        snprintf(out.text, sizeof out.text, "%lldh%02lldm", whole / 3600, whole / 60 % 60);
    } else {
        snprintf(out.text, sizeof out.text, "%lldd%02lldh", whole / 86400, whole / 3600 % 24);
    }
    return out;
}

static vrk_cell cell_of(const char *text, vrk_tone tone)
{
    bool is_unknown = !*text || strcmp(text, "-") == 0;
    return is_unknown ? (vrk_cell){{"-"}, VRK_TONE_FAINT}
                      : (vrk_cell){vrk_show(text, strlen(text)), tone};
}

vrk_cell vrk_column_title(const vrk_column *column)
{
    vrk_cell title = cell_of(column->name, VRK_TONE_FAINT);
    for (char *letter = title.shown.text; *letter; letter++) {
        *letter = (char)toupper(*letter);
    }
    return title;
}

vrk_cell vrk_column_cell(const vrk_column *column, const vrk_sample *sample,
                         const vrk_process_row *process)
{
    double figure = vrk_figure_at(&process->figures, column->offset);
    switch (column->kind) {
    case VRK_CELL_GPU:
        return cell_of(sample->gpus[process->gpu].label, column->tone);
    case VRK_CELL_PID:
        return cell_of(vrk_short_number(process->pid, "").text, column->tone);
    case VRK_CELL_USER:
        return cell_of(process->user, column->tone);
    case VRK_CELL_COMMAND:
        return cell_of(process->command, column->tone);
    case VRK_CELL_BYTES:
        return cell_of(vrk_short_bytes(figure).text, column->tone);
    case VRK_CELL_DURATION:
        return cell_of(short_duration(figure).text, column->tone);
    case VRK_CELL_NUMBER:
        break;
    }
    bool is_alarming = column->offset == offsetof(vrk_figures, ooms) && figure > 0;
    return cell_of(vrk_short_number(figure, "").text, is_alarming ? VRK_TONE_ALARM : column->tone);
}

static vrk_cell sensor_cell(const char *label, double figure, const char *unit, bool is_alarming)
{
    vrk_cell cell = {.tone = is_alarming     ? VRK_TONE_ALARM
                             : isnan(figure) ? VRK_TONE_FAINT
                                             : VRK_TONE_PLAIN};
    snprintf(cell.shown.text, sizeof cell.shown.text, "%s %s", label,
             vrk_short_number(figure, unit).text);
    return cell;
}

void vrk_sensor_cells(const vrk_gpu_row *gpu, vrk_cell cells[VRK_SENSOR_CELLS])
{
    const vrk_figures *figures = &gpu->figures;
    char of_limit[sizeof(vrk_short_text) + 1] = "W";
    if (!isnan(figures->power_limit_watts)) {
        snprintf(of_limit, sizeof of_limit, "/%s",
                 vrk_short_number(figures->power_limit_watts, "W").text);
    }
    cells[0] = sensor_cell("temp", figures->temperature_c, "C", gpu->flags & VRK_FLAG(HOT));
    cells[1] = sensor_cell("fan", figures->fan_percent, "%", false);
    cells[2] = sensor_cell("power", figures->power_watts, of_limit, false);
    cells[3] = sensor_cell("ECC", figures->ecc_errors, "", figures->ecc_errors > 0);
}

vrk_pool_line vrk_pool_line_at(const vrk_process_row *process, size_t line, size_t most_lines)
{
    vrk_pool_line out = {""};
#define SAY(...) vrk_append(out.text, sizeof out.text, __VA_ARGS__)
    size_t count = process->pools.count;
    if (line >= vrk_min(count, most_lines) || line > vrk_pools_shown(process)) {
        return out;
    }
    if (line == vrk_pools_shown(process) || (line + 1 == most_lines && count > most_lines)) {
        SAY("%s%zu %spool%s", line ? "and " : "", count - line, line ? "more " : "",
            count - line > 1 ? "s" : "");
        return out;
    }
    const vrk_shared_stats_pool *pool = &process->pools.rows[line];
    SAY("pool %s: ", *pool->name ? vrk_show(pool->name, strlen(pool->name)).text
                                 : vrk_short_number((double)pool->number, "").text);
    SAY("%s %s", vrk_short_bytes((double)(pool->reserved_bytes + pool->paused_bytes)).text,
        pool->paused_bytes ? "paused" : "reserved");
    if (pool->limit_bytes >= 0) {
        SAY(", limit %s", vrk_short_bytes((double)pool->limit_bytes).text);
    }
    if (pool->graph_bytes > 0) {
        SAY(", %s held by graphs", vrk_short_bytes((double)pool->graph_bytes).text);
    }
#undef SAY
    return out;
}

vrk_tone vrk_flag_tone(unsigned flags)
{
    unsigned grave = VRK_FLAG(LOST) | VRK_FLAG(FULL) | VRK_FLAG(HOT) | VRK_FLAG(ZOMBIE);
    return flags & grave ? VRK_TONE_ALARM : VRK_TONE_WARNING;
}

bool vrk_colour_is_unwanted(void)
{
    const char *no_colour = getenv("NO_COLOR");
    return no_colour && *no_colour;
}
