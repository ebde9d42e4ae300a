/* Shared statistics name each device by its uuid, since CUDA's order is seldom NVML's. */
#include "tools/top/shared_stats_reader.h"
#include "tools/top/sources.h"

#include <unistd.h>

enum {
    /* Of GPUs known only from shared statistics, which any process can invent. */
    MOST_GPUS = 1024
};

static vrk_gpu_row *gpu_for(vrk_sample *sample, const vrk_shared_stats_label *label,
                            bool is_simulated)
{
    for (size_t i = 0; i < sample->gpu_count; i++) {
        if (vrk_is_same_uuid(sample->gpus[i].uuid, label->uuid)) {
            return &sample->gpus[i];
        }
    }
    vrk_gpu_row *gpu = sample->gpu_count < MOST_GPUS ? vrk_sample_add_gpu(sample) : NULL;
    if (gpu) {
        gpu->device = (int)label->device;
        gpu->is_simulated = is_simulated;
        gpu->figures.total_bytes = is_simulated ? NAN : (double)label->total_bytes;
        snprintf(gpu->label, sizeof gpu->label, "%s%d", is_simulated ? "sim" : "cuda", gpu->device);
        snprintf(gpu->name, sizeof gpu->name, "%s", label->name);
        snprintf(gpu->uuid, sizeof gpu->uuid, "%s", label->uuid);
    }
    return gpu;
}

static vrk_process_row *row_for(vrk_sample *sample, size_t gpu, int pid)
{
    for (size_t i = 0; i < sample->process_count; i++) {
        if (sample->processes[i].gpu == gpu && sample->processes[i].pid == pid) {
            return &sample->processes[i];
        }
    }
    return vrk_sample_add_process(sample, gpu, pid);
}

static void add(double *figure, int64_t more)
{
    *figure = vrk_sum_known(*figure, (double)more);
}

static void add_holdings(vrk_figures *figures, const vrk_shared_stats_entry *entry)
{
    add(&figures->allocated_bytes, entry->allocated);
    add(&figures->reserved_bytes, entry->reserved);
    add(&figures->cached_bytes, entry->reserved - entry->allocated);
}

static vrk_status add_entry(vrk_sample *sample, int pid, const vrk_shared_stats_entry *entry,
                            bool is_simulated)
{
    vrk_gpu_row *gpu = gpu_for(sample, &entry->label, is_simulated);
    if (!gpu) {
        return sample->gpu_count < MOST_GPUS ? vrk_fail_host_memory() : VRK_OK;
    }
    vrk_process_row *row = row_for(sample, (size_t)(gpu - sample->gpus), pid);
    if (!row) {
        return vrk_fail_host_memory();
    }
    row->cuda_device = (int)entry->label.device;
    row->device = gpu->is_from_nvml ? gpu->device : row->cuda_device;
    row->is_simulated = is_simulated;
    row->pools = entry->pools.count ? entry->pools : row->pools;
    if (!entry->is_coherent) {
        return VRK_OK;
    }
    add_holdings(&gpu->figures, entry);
    add_holdings(&row->figures, entry);
    add(&row->figures.fragmented_bytes, entry->fragmented);
    add(&row->figures.peak_allocated_bytes, entry->peak_allocated);
    add(&row->figures.ooms, entry->ooms);
    if (gpu->is_simulated) {
        /* Each process simulates a device of its own, so the row stands for them all together. */
        add(&gpu->figures.total_bytes, entry->label.total_bytes);
        add(&gpu->figures.used_bytes, entry->reserved);
    }
    return VRK_OK;
}

static vrk_status add_stats_file(vrk_sample *sample, int proc, int pid, int number)
{
    int stats_file = vrk_proc_open_stats(proc, pid, number);
    if (stats_file < 0) {
        return VRK_OK;
    }
    vrk_shared_stats_reading reading;
    vrk_shared_stats_verdict verdict = vrk_shared_stats_read(stats_file, &reading);
    close(stats_file);
    if (verdict == VRK_SHARED_STATS_TOO_NEW) {
        vrk_sample_note(
            sample, "Process %d uses a later vramkeep, whose figures this one cannot read.", pid);
    }
    if (verdict != VRK_SHARED_STATS_READ ||
        (reading.pid != pid && reading.pid != vrk_proc_read_identity(proc, pid).inner_pid)) {
        return VRK_OK;
    }
    for (size_t i = 0; i < reading.count; i++) {
        VRK_TRY(add_entry(sample, pid, &reading.entries[i], reading.is_simulated));
    }
    return VRK_OK;
}

vrk_status vrk_add_from_shared_stats(vrk_sample *sample, const vrk_process_list *process_list)
{
    for (size_t i = 0; i < process_list->count; i++) {
        const vrk_resident *resident = &process_list->residents[i];
        for (size_t j = 0; j < resident->files.stats_file_count; j++) {
            VRK_TRY(add_stats_file(sample, process_list->proc, resident->pid,
                                   resident->files.stats_files[j]));
        }
    }
    return VRK_OK;
}
