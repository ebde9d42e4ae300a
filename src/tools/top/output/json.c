#include "base/emitter.h"
#include "tools/top/output/output.h"

static void emit_text(vrk_emitter *emitter, const char *key, const char *text)
{
    if (*text) {
        vrk_emit_text(emitter, key, NULL, text);
    } else {
        vrk_emit_null(emitter, key, NULL, "");
    }
}

static void emit_number(vrk_emitter *emitter, const char *key, long long number)
{
    vrk_emit_real(emitter, key, NULL, number < 0 ? NAN : (double)number, 0);
}

static void finish_row(vrk_emitter *emitter, vrk_row_kind scope, const vrk_figures *figures,
                       bool is_simulated, unsigned flags)
{
    vrk_emit_bool(emitter, "simulated", NULL, is_simulated);
    for (const vrk_figure *figure = vrk_figure_table; figure->key; figure++) {
        if (figure->scope & scope) {
            vrk_emit_real(emitter, figure->key, NULL, vrk_figure_at(figures, figure->offset),
                          figure->decimals);
        }
    }
    vrk_emit_list(emitter, "marks", NULL);
    for (unsigned i = 0; i < VRK_FLAG_COUNT; i++) {
        if (flags >> i & 1) {
            emit_text(emitter, NULL, vrk_flag_table[i].word);
        }
    }
    vrk_emit_end(emitter);
    vrk_emit_end(emitter);
}

static void emit_gpu(vrk_emitter *emitter, const vrk_gpu_row *gpu)
{
    vrk_emit_object(emitter, NULL, NULL);
    emit_number(emitter, "device", gpu->device);
    emit_number(emitter, "mig_instance", gpu->instance);
    emit_text(emitter, "label", gpu->label);
    emit_text(emitter, "uuid", gpu->uuid);
    emit_text(emitter, "name", gpu->name);
    vrk_emit_bool(emitter, "integrated", NULL, gpu->is_integrated);
    finish_row(emitter, VRK_OF_GPU, &gpu->figures, gpu->is_simulated, gpu->flags);
}

static void emit_process(vrk_emitter *emitter, const vrk_process_row *process,
                         const vrk_gpu_row *gpu)
{
    vrk_emit_object(emitter, NULL, NULL);
    emit_number(emitter, "pid", process->pid);
    emit_number(emitter, "device", process->device);
    emit_number(emitter, "cuda_device", process->cuda_device);
    emit_text(emitter, "uuid", gpu->uuid);
    emit_text(emitter, "user", process->user);
    emit_text(emitter, "command", process->command);
    emit_number(emitter, "pool_count", process->pools.count);
    vrk_emit_list(emitter, "pools", NULL);
    for (size_t i = 0; i < vrk_pools_shown(process); i++) {
        const vrk_shared_stats_pool *pool = &process->pools.rows[i];
        vrk_emit_row(emitter, NULL, NULL);
        emit_number(emitter, "pool", pool->number);
        emit_text(emitter, "name", pool->name);
        emit_number(emitter, "limit_bytes", pool->limit_bytes);
        emit_number(emitter, "reserved_bytes", pool->reserved_bytes);
        emit_number(emitter, "graph_bytes", pool->graph_bytes);
        emit_number(emitter, "paused_bytes", pool->paused_bytes);
        vrk_emit_end(emitter);
    }
    vrk_emit_end(emitter);
    finish_row(emitter, VRK_OF_PROCESS, &process->figures, process->is_simulated, process->flags);
}

vrk_status vrk_write_json(FILE *out, const vrk_sample *sample)
{
    vrk_emitter emitter = vrk_emit_start(out, VRK_FORMAT_JSON);
    emit_text(&emitter, "format", VRK_TOP_FORMAT);
    emit_text(&emitter, "time", vrk_sample_time(sample).text);
    vrk_emit_bool(&emitter, "nvml", NULL, sample->has_nvml);
    emit_text(&emitter, "driver_version", sample->driver_version);
    vrk_emit_list(&emitter, "gpus", NULL);
    for (size_t i = 0; i < sample->gpu_count; i++) {
        if (sample->gpus[i].is_selected) {
            emit_gpu(&emitter, &sample->gpus[i]);
        }
    }
    vrk_emit_end(&emitter);
    vrk_emit_list(&emitter, "processes", NULL);
    for (size_t i = 0; i < sample->process_count; i++) {
        const vrk_process_row *process = &sample->processes[i];
        if (process->is_selected) {
            emit_process(&emitter, process, &sample->gpus[process->gpu]);
        }
    }
    vrk_emit_end(&emitter);
    vrk_emit_list(&emitter, "notes", NULL);
    for (size_t i = 0; i < sample->note_count; i++) {
        emit_text(&emitter, NULL, sample->notes[i]);
    }
    vrk_emit_end(&emitter);
    return vrk_emit_finish(&emitter);
}
