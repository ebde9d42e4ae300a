/* A line for each GPU, then its processes. */
#include "tools/top/columns.h"
#include "tools/top/output/output.h"

#include <string.h>

typedef struct printer {
    FILE *out;
    bool is_coloured;
} printer;

static void print(const printer *p, vrk_tone tone, int width, const char *text)
{
    static const char *const codes[VRK_TONE_COUNT] = {
        [VRK_TONE_FAINT] = "2",    [VRK_TONE_TITLE] = "1",   [VRK_TONE_ALLOCATED] = "32",
        [VRK_TONE_CACHED] = "36",  [VRK_TONE_OTHER] = "34",  [VRK_TONE_LOAD] = "35",
        [VRK_TONE_WARNING] = "33", [VRK_TONE_ALARM] = "1;31"};
    if (p->is_coloured && codes[tone]) {
        fprintf(p->out, "\033[%sm%*s\033[0m", codes[tone], width, text);
    } else {
        fprintf(p->out, "%*s", width, text);
    }
}

static void print_tag(const printer *p, vrk_tone tone, const char *words)
{
    if (*words) {
        fputs(" [", p->out);
        print(p, tone, 0, words);
        fputc(']', p->out);
    }
}

static void print_gpu(const printer *p, const vrk_gpu_row *gpu)
{
    const vrk_figures *figures = &gpu->figures;
    print(p, VRK_TONE_TITLE, 0, gpu->label);
    fprintf(p->out, " %s | ", *gpu->name ? vrk_show(gpu->name, strlen(gpu->name)).text : "-");
    print(p, gpu->flags & VRK_FLAG(FULL) ? VRK_TONE_ALARM : VRK_TONE_TITLE, 0,
          vrk_short_bytes(figures->used_bytes).text);
    fprintf(p->out, " / %s", vrk_short_bytes(figures->total_bytes).text);
    print_tag(p, VRK_TONE_FAINT, gpu->is_integrated ? "host memory" : "");
    if (gpu->is_from_nvml && gpu->instance < 0) {
        vrk_cell sensors[VRK_SENSOR_CELLS];
        vrk_sensor_cells(gpu, sensors);
        fputs(" | util ", p->out);
        print(p, VRK_TONE_LOAD, 0, vrk_short_number(figures->utilization_percent, "%").text);
        for (size_t i = 0; i < VRK_SENSOR_CELLS; i++) {
            fputs(", ", p->out);
            print(p, sensors[i].tone, 0, sensors[i].shown.text);
        }
    }
    print_tag(p, vrk_flag_tone(gpu->flags), vrk_flag_words(gpu->flags).text);
    fputc('\n', p->out);
}

/* With no process, the titles. */
static void print_row(const printer *p, const vrk_sample *sample, const vrk_process_row *process)
{
    fputc(' ', p->out);
    for (size_t i = 1; i < VRK_COLUMN_COUNT; i++) {
        const vrk_column *column = &vrk_columns[i];
        vrk_cell cell =
            process ? vrk_column_cell(column, sample, process) : vrk_column_title(column);
        if (process && column->kind == VRK_CELL_COMMAND) {
            print_tag(p, VRK_TONE_FAINT, process->is_simulated ? "simulated" : "");
            print_tag(p, vrk_flag_tone(process->flags), vrk_flag_words(process->flags).text);
        }
        fputc(' ', p->out);
        print(p, cell.tone, vrk_column_is_text(column) ? -column->width : column->width,
              cell.shown.text);
    }
    fputc('\n', p->out);
}

vrk_status vrk_write_plain(FILE *out, const vrk_sample *sample, bool is_coloured)
{
    printer p = {out, is_coloured};
    bool has_titles = false;
    for (size_t gpu = 0; gpu < sample->gpu_count; gpu++) {
        if (sample->gpus[gpu].is_selected) {
            print_gpu(&p, &sample->gpus[gpu]);
        }
        for (size_t i = 0; i < sample->process_count; i++) {
            const vrk_process_row *process = &sample->processes[i];
            if (process->gpu != gpu || !process->is_selected) {
                continue;
            }
            if (!has_titles) {
                print_row(&p, sample, NULL);
                has_titles = true;
            }
            print_row(&p, sample, process);
            vrk_pool_line pool;
            for (size_t line = 0; *(pool = vrk_pool_line_at(process, line, SIZE_MAX)).text;
                 line++) {
                fprintf(out, "%10s%s\n", "", pool.text);
            }
        }
    }
    if (!has_titles) {
        fputs(sample->process_count ? "No process matches.\n" : "No processes.\n", out);
    }
    for (size_t i = 0; i < sample->note_count; i++) {
        print(&p, VRK_TONE_FAINT, 0, sample->notes[i]);
        fputc('\n', out);
    }
    return vrk_flush(out, "-");
}
