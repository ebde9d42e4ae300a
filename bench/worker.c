/* One contestant on one load, for bench/compare. Each has a process of its own, since they need
 * different C++ and CUDA runtimes. Every answer is a JSON object followed by an empty line.
 *
 *   bench_worker device [LOAD]
 *   bench_worker time|count|memory MODULE CONTESTANT LOAD LIMIT_SECONDS
 *
 * `time` answers once it is warm, and then for each line "round" or "calls" that it reads. */
#include "base/emitter.h"
#include "base/size.h"
#include "harness/runner.h"
#include "standin/standin.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#if __has_include(<valgrind/callgrind.h>)
#include <valgrind/callgrind.h>
#else
#define RUNNING_ON_VALGRIND 0
#define CALLGRIND_START_INSTRUMENTATION (void)0
#define CALLGRIND_STOP_INSTRUMENTATION (void)0
#endif

#define ROUND_SECONDS 0.002
#define CALLS_SECONDS 0.02
#define CAPACITY_UNIT (2 * VRK_MIB)

enum {
    COUNTED_STEPS = 40000,
    FEWEST_TIMED_CALLS = 10000,
    MOST_TIMED_CALLS = 100000,
    LONG_LOOP = 500000
};

typedef struct job {
    bench_platform platform;
    const standin_controls *standin; /* NULL on a GPU */
    const bench_contestant *contestant;
    bench_load load;
    double limit_seconds;
    vrk_emitter out;
} job;

static void answer(job *j)
{
    vrk_emit_finish(&j->out);
    putchar('\n');
    fflush(stdout);
}

static void emit_real(job *j, const char *key, double value)
{
    vrk_emit_real(&j->out, key, NULL, value, 3);
}

/* Large enough for anyone's fragmentation. */
static size_t roomy_capacity(const bench_load *load)
{
    return vrk_max(80 * VRK_GIB, vrk_round_up(8 * load->peak_bytes, VRK_GIB));
}

static vrk_status warm(job *j, bench_runner **runner, bool *is_warm)
{
    bench_warmth warmth;
    int passes = j->load.fill.count && j->load.loops[0].count > LONG_LOOP ? 1 : 2;
    VRK_TRY(bench_start(&j->load, j->contestant, &j->platform, runner));
    VRK_TRY(bench_warm(*runner, passes, j->limit_seconds, &warmth));
    j->out = vrk_emit_start(stdout, VRK_FORMAT_JSON);
    vrk_emit_bool(&j->out, "is_warm", NULL, *is_warm = warmth.is_warm);
    vrk_emit_count(&j->out, "threads", NULL, j->load.threads);
    emit_real(j, "latest_ns", warmth.latest_ns);
    emit_real(j, "host_bytes", warmth.host_bytes);
    return VRK_OK;
}

static vrk_status serve_timings(job *j)
{
    bench_runner *runner;
    bool is_warm;
    VRK_TRY(warm(j, &runner, &is_warm));
    answer(j);
    for (char line[16]; is_warm && fgets(line, sizeof line, stdin); answer(j)) {
        bench_round round = {0};
        double slow_call_ns = 0;
        if (!strcmp(line, "round\n")) {
            VRK_TRY(bench_play(runner, bench_steps_in(runner, ROUND_SECONDS), &round));
        } else {
            size_t steps = vrk_max(bench_steps_in(runner, CALLS_SECONDS), FEWEST_TIMED_CALLS);
            VRK_TRY(bench_time_calls(runner, vrk_min(steps, MOST_TIMED_CALLS), &slow_call_ns));
        }
        j->out = vrk_emit_start(stdout, VRK_FORMAT_JSON);
        emit_real(j, "pairs", round.pairs);
        emit_real(j, "wall_ns", round.wall_ns);
        emit_real(j, "cpu_ns", round.cpu_ns);
        emit_real(j, "driver_calls", round.driver_calls);
        emit_real(j, "driver_ns", round.driver_ns);
        emit_real(j, "slow_call_ns", slow_call_ns);
        vrk_emit_bool(&j->out, "was_preempted", NULL, round.was_preempted);
    }
    return VRK_OK;
}

static vrk_status count_instructions(job *j)
{
    if (!RUNNING_ON_VALGRIND) {
        return vrk_fail(VRK_ERROR_NOT_SUPPORTED, "it needs valgrind, and a build with its headers");
    }
    bench_runner *runner;
    bench_round round = {0};
    bool is_warm;
    VRK_TRY(warm(j, &runner, &is_warm));
    if (is_warm) {
        CALLGRIND_START_INSTRUMENTATION;
        vrk_status status = bench_play(runner, COUNTED_STEPS, &round);
        CALLGRIND_STOP_INSTRUMENTATION;
        VRK_TRY(status);
    }
    emit_real(j, "pairs", round.pairs);
    answer(j);
    return VRK_OK;
}

/* One cold pass on a device of this many units, in a child, since no peer can start afresh. */
static bool fits(job *j, size_t units, standin_usage *usage)
{
    pid_t child = fork();
    if (child == 0) {
        bench_runner *runner;
        bench_warmth warmth;
        j->standin->configure(units * CAPACITY_UNIT, true);
        bool has_fitted = bench_start(&j->load, j->contestant, &j->platform, &runner) == VRK_OK &&
                          bench_warm(runner, 1, j->limit_seconds, &warmth) == VRK_OK &&
                          warmth.is_warm;
        *usage = j->standin->usage();
        _exit(!has_fitted);
    }
    int status;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static vrk_status measure_memory(job *j)
{
    if (!j->standin || j->load.threads > 1) {
        return vrk_fail(VRK_ERROR_NOT_SUPPORTED, "it needs the stand-in, and a load of one thread");
    }
    standin_usage *usage =
        mmap(NULL, sizeof *usage, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (usage == MAP_FAILED) {
        return vrk_fail_host_memory();
    }
    size_t enough = roomy_capacity(&j->load) / CAPACITY_UNIT;
    if (!fits(j, enough, usage)) {
        return vrk_fail(VRK_ERROR_OUT_OF_MEMORY, "it failed on a device eight times the need");
    }
    j->out = vrk_emit_start(stdout, VRK_FORMAT_JSON);
    vrk_emit_bytes(&j->out, "peak_requested_bytes", NULL, j->load.peak_bytes);
    vrk_emit_bytes(&j->out, "peak_reserved_bytes", NULL, usage->peak_bytes);
    vrk_emit_count(&j->out, "driver_allocs", NULL, (int64_t)usage->allocations);
    enough = vrk_round_up(usage->peak_bytes, CAPACITY_UNIT) / CAPACITY_UNIT;
    for (size_t too_few = (j->load.peak_bytes - 1) / CAPACITY_UNIT;
         enough - too_few > 1 + enough / 2000;) {
        size_t middle = too_few + (enough - too_few) / 2;
        *(fits(j, middle, usage) ? &enough : &too_few) = middle;
    }
    vrk_emit_bytes(&j->out, "min_capacity_bytes", NULL, enough * CAPACITY_UNIT);
    /* Fitting one device does not prove fitting every larger one. */
    bool fits_larger =
        fits(j, enough + 1 + enough / 100, usage) && fits(j, enough + 1 + enough / 20, usage);
    vrk_emit_bool(&j->out, "fits_larger", NULL, fits_larger);
    answer(j);
    return VRK_OK;
}

static vrk_status describe(job *j, const bench_device *device, const char *load)
{
    if (load) {
        VRK_TRY(bench_load_make(load, &j->load));
    }
    bool is_too_large = !j->standin && j->load.peak_bytes > device->total_bytes / 10 * 7;
    j->out = vrk_emit_start(stdout, VRK_FORMAT_JSON);
    vrk_emit_text(&j->out, "name", NULL, device->name);
    vrk_emit_text(&j->out, "lacks", NULL,
                  is_too_large ? "it needs over 70% of the GPU's memory"
                  : j->load.spans_devices && device->count < 2 ? "it needs a second GPU"
                                                               : "");
    answer(j);
    return VRK_OK;
}

static vrk_status run(job *j, int argc, char **argv)
{
    bench_device device;
    bool only_describes = argc > 1 && !strcmp(argv[1], "device");
    if (argc != 6 && !only_describes) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "this program is run by bench/compare");
    }
    VRK_TRY(bench_open_driver(&j->platform, &device));
    j->standin = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "standin");
    if (j->standin) {
        dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL); /* for the preloaded library to call */
    }
    if (only_describes) {
        return describe(j, &device, argv[2]);
    }
    VRK_TRY(bench_load_make(argv[4], &j->load));
    j->limit_seconds = strtod(argv[5], NULL);
    if (j->standin) {
        j->standin->configure(roomy_capacity(&j->load), false);
        j->platform.bill = j->standin->bill;
    }
    void *module = dlopen(argv[2], RTLD_LAZY);
    if (!module || !(j->contestant = dlsym(module, argv[3]))) {
        return vrk_fail(VRK_ERROR_IO, "%s", dlerror());
    }
    return !strcmp(argv[1], "memory")  ? measure_memory(j)
           : !strcmp(argv[1], "count") ? count_instructions(j)
                                       : serve_timings(j);
}

int main(int argc, char **argv)
{
    static job j;
    vrk_status status = run(&j, argc, argv);
    if (status != VRK_OK) {
        fprintf(stderr, "%s\n", vrk_error_draft());
    }
    /* Tearing down a million blocks would only waste the run's time. */
    _exit(status != VRK_OK);
}
