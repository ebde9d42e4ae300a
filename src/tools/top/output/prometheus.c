/* Prometheus's text format. A figure that is unknown has no series. */
#include "base/size.h"
#include "base/text.h"
#include "tools/top/output/output.h"

#include <string.h>

/* A figure, or if that is NULL, a flag. */
typedef struct metric {
    vrk_row_kind scope;
    const vrk_figure *figure;
    unsigned flag;
    char name[96];
    bool is_announced;
} metric;

static void put_label(FILE *out, const char *name, const char *value)
{
    vrk_shown_text shown = vrk_show(value, strlen(value));
    fprintf(out, ",%s=\"", name);
    for (const char *next = shown.text; *next; next++) {
        if (*next == '"' || *next == '\\') {
            fputc('\\', out);
        }
        fputc(*next, out);
    }
    fputc('"', out);
}

static void announce(FILE *out, metric *m)
{
    fprintf(out, "# HELP %s ", m->name);
    if (m->figure) {
        fprintf(out, "%s.\n", m->figure->meaning);
    } else {
        fprintf(out, "1 while marked as %s.\n", vrk_flag_table[m->flag].word);
    }
    const char *suffix = strrchr(m->name, '_');
    fprintf(out, "# TYPE %s %s\n", m->name, strcmp(suffix, "_total") == 0 ? "counter" : "gauge");
    m->is_announced = true;
}

/* With no process, the GPU's own series. */
static void put_series(FILE *out, metric *m, const vrk_gpu_row *gpu, const vrk_process_row *process)
{
    double value =
        m->figure ? vrk_figure_at(process ? &process->figures : &gpu->figures, m->figure->offset)
                  : (process ? process->flags : gpu->flags) >> m->flag & 1;
    if (isnan(value) || !(process ? process->is_selected : gpu->is_selected)) {
        return;
    }
    if (!m->is_announced) {
        announce(out, m);
    }
    fprintf(out, "%s{gpu=\"%s\"", m->name, gpu->label);
    put_label(out, "uuid", gpu->uuid);
    if (process) {
        /* Arguments are left out: they can hold secrets, and would make endless series. */
        fprintf(out, ",pid=\"%d\"", process->pid);
        put_label(out, "user", process->user);
        put_label(out, "program", process->program);
    } else {
        put_label(out, "name", gpu->name);
    }
    put_label(out, "simulated",
              (process ? process->is_simulated : gpu->is_simulated) ? "true" : "false");
    fprintf(out, "} %s\n", vrk_decimal(value, m->figure ? m->figure->decimals : 0).text);
}

static void put_metric(FILE *out, const vrk_sample *sample, metric m)
{
    snprintf(m.name, sizeof m.name, "vramkeep_%s_%s", m.scope == VRK_OF_GPU ? "gpu" : "process",
             m.figure ? m.figure->metric : vrk_flag_table[m.flag].word);
    for (size_t i = 0; i < sample->gpu_count && m.scope == VRK_OF_GPU; i++) {
        put_series(out, &m, &sample->gpus[i], NULL);
    }
    for (size_t i = 0; i < sample->process_count && m.scope == VRK_OF_PROCESS; i++) {
        put_series(out, &m, &sample->gpus[sample->processes[i].gpu], &sample->processes[i]);
    }
}

static void put_all(FILE *out, const vrk_sample *sample)
{
    fprintf(out,
            "# HELP vramkeep_nvml_up 1 if NVML could be opened.\n"
            "# TYPE vramkeep_nvml_up gauge\nvramkeep_nvml_up %d\n",
            sample->has_nvml);
    for (vrk_row_kind scope = VRK_OF_GPU; scope <= VRK_OF_PROCESS; scope++) {
        for (const vrk_figure *figure = vrk_figure_table; figure->key; figure++) {
            if (figure->scope & scope) {
                put_metric(out, sample, (metric){.scope = scope, .figure = figure});
            }
        }
    }
    for (unsigned flag = 0; flag < VRK_FLAG_COUNT; flag++) {
        put_metric(out, sample, (metric){.scope = vrk_flag_table[flag].scope, .flag = flag});
    }
}

vrk_status vrk_write_prometheus(const char *path, const vrk_sample *sample)
{
    if (strcmp(path, "-") == 0) {
        put_all(stdout, sample);
        return vrk_flush(stdout, path);
    }
    vrk_output output;
    VRK_TRY(vrk_output_open(&output, path, false));
    put_all(output.stream, sample);
    return vrk_output_close(&output, VRK_OK);
}
