/* What watching costs: a refresh of top on the fake NVML, and a cached pair of calls on the
 * simulated device. */
#include "base/text.h"
#include "tools/top/output/output.h"
#include "tools/top/selection.h"
#include "top/support.h"

#include <fcntl.h>
#include <stdlib.h>

enum {
    GPUS = 8,
    PROCESSES = 200,
    FILES_EACH = 40,
    ROUNDS = 51,
    PAIRS = 200000
};

static int device;

/* On a busy machine only the second says much. */
typedef struct moment {
    double wall, cpu;
} moment;

typedef struct timings {
    double wall[ROUNDS], cpu[ROUNDS];
} timings;

static moment now(void)
{
    return (moment){vrk_monitor_clock(), (double)clock() / CLOCKS_PER_SEC};
}

static void stop(moment start, timings *times, int round)
{
    moment end = now();
    times->wall[round] = end.wall - start.wall;
    times->cpu[round] = end.cpu - start.cpu;
}

static int compare_times(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void report(const char *label, timings *times, double scale, const char *unit)
{
    qsort(times->wall, ROUNDS, sizeof(double), compare_times);
    qsort(times->cpu, ROUNDS, sizeof(double), compare_times);
    printf("  %-32s median %5.1f %s, of which %5.1f on the CPU\n", label,
           times->wall[ROUNDS / 2] * scale, unit, times->cpu[ROUNDS / 2] * scale);
    fflush(stdout);
}

static void hold_memory(void)
{
    for (int i = 0; i < FILES_EACH; i++) {
        assert_true(open("/dev/null", O_RDONLY) >= 0);
    }
    assert_ok(vrk_sim_set_device(device));
    allocate(100 * MIB, 0);
}

/* From reading NVML to having written the JSON. */
static void time_refresh(vrk_monitor *monitor, FILE *out, const int *pids, timings *times,
                         int round)
{
    static const vrk_selection everything;
    vrk_sample *sample;
    moment start = now();
    assert_ok(vrk_monitor_refresh(monitor, start.wall, &sample));
    vrk_select(sample, &everything);
    assert_ok(vrk_write_json(out, sample));
    stop(start, times, round);
    for (int i = 0; i < PROCESSES; i++) {
        const vrk_process_row *row = row_of(sample, pids[i]);
        assert_true(row && row->is_listed && row->figures.allocated_bytes == 100 * MIB);
    }
}

static void time_refreshes(void)
{
    static char machine[16384];
    int pids[PROCESSES];
    for (int i = 0; i < PROCESSES; i++) {
        device = i / (PROCESSES / GPUS);
        if (i % (PROCESSES / GPUS) == 0) {
            vrk_append(machine, sizeof machine, "gpu uuid=SIM-%d, total=80G, util=50, temp=60;",
                       device);
        }
        pids[i] = start_program("driver:sim,sim_devices:8", hold_memory);
        vrk_append(machine, sizeof machine, "process pid=%d, bytes=1G, util=2;", pids[i]);
    }
    describe_machine("%s", machine);
    FILE *out = fopen("/dev/null", "w");
    timings first;
    timings later;
    for (int round = 0; round < ROUNDS; round++) {
        vrk_monitor *monitor;
        assert_ok(vrk_monitor_open("/proc", &monitor));
        time_refresh(monitor, out, pids, &first, round);
        time_refresh(monitor, out, pids, &later, round);
        vrk_monitor_close(monitor);
    }
    fclose(out);
    printf("A refresh of %d GPUs and %d processes, on the fake NVML:\n", GPUS, PROCESSES);
    report("the first", &first, 1e3, "ms");
    report("each later one", &later, 1e3, "ms");
    for (int i = 0; i < PROCESSES; i++) {
        kill_program(pids[i]);
    }
}

static void ignore(const vrk_watermark_info *info, void *unused)
{
    (void)info, (void)unused;
}

static void time_pairs(const char *label)
{
    timings times;
    for (int round = 0; round < ROUNDS; round++) {
        moment start = now();
        for (int i = 0; i < PAIRS; i++) {
            void *block;
            vrk_malloc(&block, 4096, 0);
            vrk_free(block);
        }
        stop(start, &times, round);
    }
    report(label, &times, 1e9 / PAIRS, "ns");
}

static void time_unpublished(void)
{
    time_pairs("publish_stats:False");
}

static void time_published(void)
{
    time_pairs("published");
    assert_ok(vrk_set_watermark(0, GIB, ignore, NULL));
    time_pairs("with a watermark above reserved");
    assert_ok(vrk_set_watermark(0, MIB, ignore, NULL));
    time_pairs("with a watermark below reserved");
}

int main(void)
{
    time_refreshes();
    printf("A cached allocation and free, on the simulated device:\n");
    kill_program(start_program("driver:sim,publish_stats:False", time_unpublished));
    kill_program(start_program("driver:sim", time_published));
    return 0;
}
