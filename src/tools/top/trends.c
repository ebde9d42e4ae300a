#include "tools/top/trends.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FULL_SHARE 0.9

enum {
    HOT_MARGIN_C = 5,
    HOT_WITHOUT_THRESHOLD_C = 85,
    IDLE_SECONDS = 60,
    IDLE_CPU_PERCENT = 2,
    SAMPLES_PER_PERIOD = 3,
    RISES_TO_FLAG = 7
};

/* One for a leak at each step, and one for a leak at each epoch or request. */
static const double period_seconds[VRK_CLIMB_SCALES] = {4, 120};

vrk_point vrk_trend_point(const vrk_trend *trend, size_t age)
{
    if (!trend || age >= trend->point_count || age >= VRK_HISTORY_LENGTH) {
        return (vrk_point){NAN, NAN, NAN, NAN};
    }
    return trend->points[(trend->point_count - 1 - age) % VRK_HISTORY_LENGTH];
}

static vrk_trend *find(vrk_trends *trends, const vrk_gpu_row *gpu, int pid,
                       unsigned long long start_ticks, double now)
{
    /* A lost GPU keeps its index but not its uuid; without NVML, only the uuid is unique. */
    const char *place = gpu->is_from_nvml ? gpu->label : gpu->uuid;
    vrk_trend **bucket = &trends->buckets[(size_t)pid % VRK_COUNT(trends->buckets)];
    for (vrk_trend *trend = *bucket; trend; trend = trend->next) {
        if (trend->pid == pid && trend->start_ticks == start_ticks &&
            strcmp(trend->place.text, place) == 0) {
            return trend;
        }
    }
    vrk_trend *made = malloc(sizeof *made);
    if (made) {
        *made =
            (vrk_trend){.next = *bucket, .pid = pid, .start_ticks = start_ticks, .last_busy = now};
        snprintf(made->place.text, sizeof made->place.text, "%s", place);
        for (size_t i = 0; i < VRK_CLIMB_SCALES; i++) {
            made->climbs[i] = (vrk_climb){now, 0, INFINITY, INFINITY, 0};
        }
        *bucket = made;
    }
    return made;
}

static void add_point(const vrk_trends *trends, vrk_trend *trend, const vrk_figures *figures)
{
    trend->seen_in = trends->refreshes;
    trend->points[trend->point_count++ % VRK_HISTORY_LENGTH] =
        (vrk_point){(float)figures->used_bytes, (float)figures->reserved_bytes,
                    (float)figures->allocated_bytes, (float)figures->utilization_percent};
}

static unsigned gpu_flags(const vrk_figures *gpu)
{
    double hot = isnan(gpu->slowdown_c) || gpu->slowdown_c == 0 ? HOT_WITHOUT_THRESHOLD_C
                                                                : gpu->slowdown_c - HOT_MARGIN_C;
    bool is_full = gpu->total_bytes > 0 && gpu->used_bytes >= FULL_SHARE * gpu->total_bytes;
    return (is_full ? VRK_FLAG(FULL) : 0) | (gpu->temperature_c >= hot ? VRK_FLAG(HOT) : 0);
}

static bool is_growing(vrk_trend *trend, double allocated, double now)
{
    bool grows = false;
    for (size_t i = 0; i < VRK_CLIMB_SCALES && !isnan(allocated); i++) {
        vrk_climb *climb = &trend->climbs[i];
        if (now - climb->period_start >= period_seconds[i] &&
            climb->period_samples >= SAMPLES_PER_PERIOD) {
            unsigned rises = climb->floor > climb->last_floor ? climb->rises + 1 : 0;
            *climb = (vrk_climb){now, 0, INFINITY, climb->floor, rises};
        }
        climb->floor = allocated < climb->floor ? allocated : climb->floor;
        climb->period_samples++;
        grows |= climb->rises >= RISES_TO_FLAG && allocated >= climb->last_floor;
    }
    return grows;
}

/* The best evidence that there is: its own kernels, then the GPU's, then its CPU. */
static bool seems_idle(const vrk_process_row *process, const vrk_gpu_row *gpu)
{
    const vrk_figures *figures = &process->figures;
    float last_allocated = vrk_trend_point(process->trend, 1).allocated;
    if (last_allocated < (float)figures->allocated_bytes ||
        last_allocated > (float)figures->allocated_bytes) {
        return false;
    }
    if (!isnan(figures->utilization_percent)) {
        return figures->utilization_percent == 0;
    }
    return gpu->figures.utilization_percent == 0 || figures->cpu_percent < IDLE_CPU_PERCENT;
}

static void follow_process(const vrk_trends *trends, vrk_trend *trend, vrk_process_row *process,
                           const vrk_gpu_row *gpu, double now)
{
    const vrk_figures *figures = &process->figures;
    process->trend = trend;
    add_point(trends, trend, figures);
    if (!seems_idle(process, gpu)) {
        trend->last_busy = now;
    }
    bool holds_memory = figures->used_bytes > 0 || figures->reserved_bytes > 0;
    if (holds_memory && !(process->flags & VRK_FLAG(ZOMBIE)) &&
        (process->is_stopped || now - trend->last_busy >= IDLE_SECONDS)) {
        process->flags |= VRK_FLAG(IDLE);
    }
    if (is_growing(trend, figures->allocated_bytes, now)) {
        process->flags |= VRK_FLAG(GROWING);
    }
}

static void forget_unseen(vrk_trends *trends)
{
    for (size_t i = 0; i < VRK_COUNT(trends->buckets); i++) {
        for (vrk_trend **link = &trends->buckets[i]; *link;) {
            vrk_trend *trend = *link;
            if (trend->seen_in == trends->refreshes) {
                link = &trend->next;
            } else {
                *link = trend->next;
                free(trend);
            }
        }
    }
}

void vrk_trends_update(vrk_trends *trends, vrk_sample *sample, double now)
{
    trends->refreshes++;
    for (size_t i = 0; i < sample->gpu_count; i++) {
        vrk_gpu_row *gpu = &sample->gpus[i];
        vrk_trend *trend = find(trends, gpu, 0, 0, now);
        if (trend) {
            add_point(trends, trend, &gpu->figures);
        }
        gpu->trend = trend;
        gpu->flags |= gpu_flags(&gpu->figures);
    }
    for (size_t i = 0; i < sample->process_count; i++) {
        vrk_process_row *process = &sample->processes[i];
        const vrk_gpu_row *gpu = &sample->gpus[process->gpu];
        vrk_trend *trend = find(trends, gpu, process->pid, process->start_ticks, now);
        if (trend) {
            follow_process(trends, trend, process, gpu, now);
        }
    }
    forget_unseen(trends);
}

void vrk_trends_destroy(vrk_trends *trends)
{
    trends->refreshes++;
    forget_unseen(trends);
}
