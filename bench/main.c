/* vramkeep-bench: vramkeep against the CUDA runtime's allocators, or, with no GPU, against itself
 * with caching off. */
#include "base/emitter.h"
#include "base/size.h"
#include "harness/runner.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vramkeep/vramkeep.h>

#define WARMING_SECONDS 5.0
#define ROUND_SECONDS 0.005
#define LOAD_NS 5e8 /* no round starts after a contestant has had this long */

enum {
    ROUNDS = 9
};

extern BENCH_CONTESTANT(vramkeep);
extern BENCH_CONTESTANT(cuda_malloc);
extern BENCH_CONTESTANT(cuda_async);
extern BENCH_CONTESTANT(cuda_async_keeping);

typedef struct entrant {
    const char *key;
    const char *label;
    const bench_contestant *contestant;
    const char *settings; /* for vramkeep */
} entrant;

static const entrant on_gpu[] = {
    {"vramkeep", "vramkeep", &bench_vramkeep, "driver:cuda"},
#ifdef BENCH_WITH_RUNTIME
    {"cuda_malloc", "cudaMalloc", &bench_cuda_malloc, NULL},
    {"cuda_async", "cudaMallocAsync", &bench_cuda_async, NULL},
    {"cuda_async_keeping", "cudaMallocAsync, no release", &bench_cuda_async_keeping, NULL},
#endif
    {0}};

static const entrant simulated[] = {
    {"vramkeep", "vramkeep", &bench_vramkeep, "driver:sim"},
    {"uncached", "with caching off", &bench_vramkeep, "driver:sim,caching:False"},
    {0}};

/* Filled by a child process, so that every contestant meets a fresh driver and an empty device. */
typedef struct outcome {
    vrk_status status;
    char message[VRK_MESSAGE_MAX];
    bench_device device;
    double ns, slow_call_ns, driver_calls;
} outcome;

typedef struct trial {
    const bench_load *load; /* NULL to look for a GPU */
    const entrant *entrant;
    bool has_gpu;
    outcome *outcome;
} trial;

static int64_t driver_calls(void)
{
    vrk_stats stats = {.struct_size = sizeof stats};
    return vrk_get_stats(0, &stats) == VRK_OK ? stats.num_device_alloc + stats.num_device_free : 0;
}

static vrk_status time_rounds(const trial *t, bench_runner *runner)
{
    double times[ROUNDS];
    double pairs = 0;
    size_t count = 0;
    int64_t calls = t->entrant->settings ? driver_calls() : 0;
    for (double spent = 0; count < ROUNDS && spent < LOAD_NS; count++) {
        bench_round round;
        VRK_TRY(bench_play(runner, bench_steps_in(runner, ROUND_SECONDS), &round));
        times[count] = t->has_gpu || t->load->threads > 1 ? round.wall_ns : round.cpu_ns;
        spent += round.wall_ns * round.pairs;
        pairs += round.pairs * t->load->threads;
    }
    t->outcome->ns = bench_quantile(times, count, 0.5);
    t->outcome->driver_calls = t->entrant->settings ? (double)(driver_calls() - calls) / pairs : 0;
    size_t steps = vrk_max(bench_steps_in(runner, ROUND_SECONDS), 2000);
    return bench_time_calls(runner, steps, &t->outcome->slow_call_ns);
}

static vrk_status measure(const trial *t)
{
    bench_platform platform = bench_simulated_platform;
    if (t->has_gpu) {
        VRK_TRY(bench_open_driver(&platform, &t->outcome->device));
    }
    if (!t->load) {
        return VRK_OK;
    }
    vrk_status status = t->entrant->settings ? vrk_configure(t->entrant->settings) : VRK_OK;
    if (status != VRK_OK) {
        return vrk_fail(status, "%s", vrk_last_error());
    }
    bench_runner *runner;
    bench_warmth warmth;
    VRK_TRY(bench_start(t->load, t->entrant->contestant, &platform, &runner));
    VRK_TRY(bench_warm(runner, 1, WARMING_SECONDS, &warmth));
    if (warmth.is_warm) {
        return time_rounds(t, runner);
    }
    t->outcome->ns = warmth.latest_ns;
    return warmth.latest_ns > 0 ? VRK_OK
                                : vrk_fail(VRK_ERROR_OUT_OF_MEMORY, "it was too slow to fill");
}

static void measure_in_child(const trial *t)
{
    *t->outcome = (outcome){VRK_ERROR_DRIVER, .message = "its process ended early"};
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        t->outcome->status = measure(t);
        snprintf(t->outcome->message, sizeof t->outcome->message, "%s", vrk_error_draft());
        _exit(0);
    }
    if (child > 0) {
        waitpid(child, NULL, 0);
    }
}

static void emit_if(vrk_emitter *out, const char *key, bool is_known, double value, int decimals)
{
    if (is_known) {
        vrk_emit_real(out, key, "", value, decimals);
    } else {
        vrk_emit_null(out, key, "", "-");
    }
}

/* Gives whether every contestant ran. */
static bool run_load(trial *t, const char *name, vrk_emitter *out)
{
    static const char *const titles[] = {"ns a pair", "99.9%, ns", "Driver calls", NULL};
    bool all_ran = true;
    const outcome *result = t->outcome;
    vrk_emit_object(out, NULL, NULL);
    vrk_emit_text(out, "load", NULL, name);
    vrk_emit_note(out, "%s", "");
    vrk_emit_columns(out, strrchr(name, '/') ? strrchr(name, '/') + 1 : name, titles);
    for (t->entrant = t->has_gpu ? on_gpu : simulated; t->entrant->key; t->entrant++) {
        measure_in_child(t);
        if (result->status != VRK_OK) {
            vrk_emit_text(out, t->entrant->key, t->entrant->label, result->message);
            all_ran = false;
            continue;
        }
        bool was_warm = result->slow_call_ns > 0;
        vrk_emit_row(out, t->entrant->key, t->entrant->label);
        vrk_emit_real(out, "ns", "", result->ns, 1);
        emit_if(out, "slow_call_ns", was_warm, result->slow_call_ns, 0);
        emit_if(out, "driver_calls", was_warm && t->entrant->settings, result->driver_calls, 3);
        vrk_emit_end(out);
    }
    vrk_emit_end(out);
    return all_ran;
}

static void introduce(const trial *t, vrk_emitter *out)
{
    vrk_emit_bool(out, "simulated", NULL, !t->has_gpu);
    if (t->has_gpu) {
        vrk_emit_text(out, "device", "Device", t->outcome->device.name);
    } else {
        vrk_emit_text(out, "why_no_gpu", NULL, t->outcome->message);
        vrk_emit_note(out, "There is no GPU to measure: %.*s.",
                      (int)(strstr(t->outcome->message, ". To run")
                                ? strstr(t->outcome->message, ". To run") - t->outcome->message
                                : VRK_MESSAGE_MAX),
                      t->outcome->message);
        vrk_emit_note(out, "These are host times on the simulated device, which maps host memory. "
                           "They do not show\nwhat a GPU's driver calls cost.");
    }
    vrk_emit_note(out, "A pair is an allocation and a free on a warm cache; 99.9%% is of single "
                       "calls. Driver calls are\nthose that take or return memory, for each pair.");
}

static int fail(void)
{
    fprintf(stderr, "vramkeep-bench: %s\n", vrk_error_draft());
    return 2;
}

static int run(const char *const *names, size_t count, vrk_format format, trial *t)
{
    bench_load load;
    for (size_t i = 0; i < count; i++) {
        if (bench_load_make(names[i], &load) != VRK_OK) {
            return fail();
        }
        bench_load_destroy(&load);
    }
    vrk_emitter out = vrk_emit_start(stdout, format);
    introduce(t, &out);
    bool all_ran = true;
    vrk_emit_list(&out, "loads", NULL);
    for (size_t i = 0; i < count && bench_load_make(names[i], &load) == VRK_OK; i++) {
        t->load = &load;
        all_ran &= run_load(t, names[i], &out);
        t->load = NULL;
        bench_load_destroy(&load);
    }
    vrk_emit_end(&out);
    return vrk_emit_finish(&out) == VRK_OK ? !all_ran : fail();
}

int main(int argc, char **argv)
{
    static const char *const usual[] = {"size-512",    "size-64KiB", "size-1MiB", "size-16MiB",
                                        "size-256MiB", "random-200", BENCH_TRACE, "named-kernels"};
    vrk_format format = VRK_FORMAT_TABLE;
    size_t count = 0;
    for (int i = 1; i < argc; i++) {
        if (!strcmp(argv[i], "--json")) {
            format = VRK_FORMAT_JSON;
        } else if (argv[i][0] != '-') {
            argv[count++] = argv[i];
        } else {
            bool is_asked = !strcmp(argv[i], "--help") || !strcmp(argv[i], "-h");
            fputs("usage: vramkeep-bench [--json] [LOAD...]\n"
                  "A load is such as size-4KiB, random-1000, two-streams or trace:FILE.\n",
                  is_asked ? stdout : stderr);
            return is_asked ? 0 : 2;
        }
    }
    trial t = {.has_gpu = true,
               .outcome = mmap(NULL, sizeof(outcome), PROT_READ | PROT_WRITE,
                               MAP_SHARED | MAP_ANONYMOUS, -1, 0)};
    if (t.outcome == MAP_FAILED) {
        (void)vrk_fail_host_memory();
        return fail();
    }
    measure_in_child(&t);
    t.has_gpu = t.outcome->status == VRK_OK;
    return count ? run((const char *const *)argv, count, format, &t)
                 : run(usual, VRK_COUNT(usual) - !t.has_gpu, format, &t);
}
