/* One look at the machine: its GPUs, and a row for each process on each of them.
 *
 * A figure that is not known is NAN, so that it can never pass for 0. */
#ifndef VRK_TOOLS_TOP_SAMPLE_H
#define VRK_TOOLS_TOP_SAMPLE_H

#include "base/error.h"
#include "format/shared_stats.h"

#include <math.h>
#include <time.h>

typedef enum vrk_row_kind {
    VRK_OF_GPU = 1,
    VRK_OF_PROCESS = 2,
    VRK_OF_BOTH = 3
} vrk_row_kind;

/* X(key, scope, decimals, name for Prometheus, meaning) */
/* clang-format off */
#define VRK_FIGURES(X)                                                                             \
    X(used_bytes, BOTH, 0, "used_bytes", "Device memory in use, as the driver counts it")          \
    X(total_bytes, GPU, 0, "total_bytes", "Device memory in all")                                  \
    X(unaccounted_bytes, GPU, 0, "unaccounted_bytes", "In use by no process that is listed")       \
    X(allocated_bytes, BOTH, 0, "allocated_bytes", "Handed out by vramkeep, and not freed")        \
    X(reserved_bytes, BOTH, 0, "reserved_bytes", "Taken from the driver by vramkeep")              \
    X(cached_bytes, BOTH, 0, "cached_bytes", "Reserved and not allocated")                         \
    X(fragmented_bytes, PROCESS, 0, "fragmented_bytes", "Cached, in fixed segments still in use")  \
    X(peak_allocated_bytes, PROCESS, 0, "peak_allocated_bytes", "The most allocated at once")      \
    X(ooms, PROCESS, 0, "ooms_total", "Allocations that ran out of memory")                        \
    X(utilization_percent, BOTH, 1, "utilization_percent", "Share of time with a kernel running")  \
    X(temperature_c, GPU, 0, "temperature_celsius", "Temperature of the chip")                     \
    X(slowdown_c, GPU, 0, "slowdown_celsius", "Temperature at which the GPU slows itself")         \
    X(fan_percent, GPU, 0, "fan_percent", "Fan speed")                                             \
    X(power_watts, GPU, 1, "power_watts", "Power drawn")                                           \
    X(power_limit_watts, GPU, 1, "power_limit_watts", "Power limit in force")                      \
    X(ecc_errors, GPU, 0, "ecc_errors_total", "Uncorrected ECC errors since the driver loaded")    \
    X(cpu_percent, PROCESS, 1, "cpu_percent", "CPU use, where 100 is one core")                    \
    X(host_bytes, PROCESS, 0, "host_bytes", "Resident host memory")                                \
    X(running_seconds, PROCESS, 0, "running_seconds", "Time since the process started")
/* clang-format on */

typedef struct vrk_figures {
#define VRK_DECLARE_FIGURE(key, ...) double key;
    VRK_FIGURES(VRK_DECLARE_FIGURE)
#undef VRK_DECLARE_FIGURE
} vrk_figures;

typedef struct vrk_figure {
    const char *key;
    size_t offset;
    vrk_row_kind scope;
    int decimals;
    const char *metric;
    const char *meaning;
} vrk_figure;

/* It ends with a NULL key. */
extern const vrk_figure vrk_figure_table[];
extern const vrk_figures vrk_unknown_figures;

static inline double vrk_figure_at(const vrk_figures *figures, size_t offset)
{
    return *(const double *)(const void *)((const char *)figures + offset);
}

/* The sum of those that are known. */
static inline double vrk_sum_known(double a, double b)
{
    return isnan(a) ? b : isnan(b) ? a : a + b;
}

/* What deserves attention; the outputs call these "marks". X(name, word, scope) */
#define VRK_FLAGS(X)               \
    X(LOST, "lost", GPU)           \
    X(FULL, "full", GPU)           \
    X(HOT, "hot", GPU)             \
    X(GROWING, "growing", PROCESS) \
    X(ZOMBIE, "zombie", PROCESS)   \
    X(IDLE, "idle", PROCESS)       \
    X(UNSEEN, "unseen", PROCESS)   \
    X(UNCONFIRMED, "unconfirmed", PROCESS)

typedef enum vrk_flag_number {
#define VRK_ENUMERATE(name, ...) VRK_FLAG_##name,
    VRK_FLAGS(VRK_ENUMERATE)
#undef VRK_ENUMERATE
    VRK_FLAG_COUNT
} vrk_flag_number;

#define VRK_FLAG(name) (1U << VRK_FLAG_##name)

typedef struct vrk_flag_facts {
    const char *word;
    vrk_row_kind scope;
} vrk_flag_facts;

extern const vrk_flag_facts vrk_flag_table[VRK_FLAG_COUNT];

typedef struct vrk_short_text {
    char text[96];
} vrk_short_text;

/* The words, with spaces between them. */
vrk_short_text vrk_flag_words(unsigned flags);

typedef struct vrk_trend vrk_trend;

typedef struct vrk_gpu_row {
    int device;     /* NVML's index, or else CUDA's in the first process seen on it */
    int instance;   /* of MIG, or -1 */
    char label[24]; /* such as "0", "0.1", "cuda0" or "sim0" */
    char name[96];
    char uuid[96];
    bool is_from_nvml;
    bool is_divided;    /* by MIG, so that its processes are under its instances */
    bool is_integrated; /* so that its total and used bytes are the host's */
    bool is_simulated;
    bool is_selected;
    unsigned flags;
    vrk_figures figures;
    const vrk_trend *trend; /* may be NULL */
} vrk_gpu_row;

/* Text is as the process gave it, and is "" if unknown. */
typedef struct vrk_process_row {
    size_t gpu; /* an index into the sample's */
    int pid;
    int device;      /* its GPU's, if that is from NVML; else `cuda_device` */
    int cuda_device; /* as the process numbers it, or -1 */
    long long uid;   /* or -1 */
    unsigned long long start_ticks;
    char user[64];
    char program[64];
    char command[512];
    bool is_listed; /* by NVML */
    bool is_simulated;
    bool is_stopped;
    bool is_selected;
    unsigned flags;
    vrk_figures figures;
    const vrk_trend *trend;
    vrk_shared_stats_pools pools;
} vrk_process_row;

static inline size_t vrk_pools_shown(const vrk_process_row *process)
{
    size_t count = process->pools.count;
    return count < VRK_SHARED_STATS_MOST_POOLS ? count : VRK_SHARED_STATS_MOST_POOLS;
}

enum {
    VRK_MOST_NOTES = 32,
    VRK_NOTE_SIZE = 400
};

/* Start it zeroed. It can be filled again and again. */
typedef struct vrk_sample {
    struct timespec time;
    bool has_nvml;
    char driver_version[80];
    vrk_gpu_row *gpus;
    size_t gpu_count, gpu_capacity;
    vrk_process_row *processes;
    size_t process_count, process_capacity;
    char notes[VRK_MOST_NOTES][VRK_NOTE_SIZE]; /* why something is missing */
    size_t note_count;
} vrk_sample;

/* These give a row with nothing known, which lasts until the next is added, or NULL. */
vrk_gpu_row *vrk_sample_add_gpu(vrk_sample *sample);
vrk_process_row *vrk_sample_add_process(vrk_sample *sample, size_t gpu, int pid);

VRK_PRINTF(2, 3) void vrk_sample_note(vrk_sample *sample, const char *format, ...);
void vrk_sample_destroy(vrk_sample *sample);

/* Such as 2026-12-25T06:13:12.345Z */
vrk_short_text vrk_sample_time(const vrk_sample *sample);

#endif
