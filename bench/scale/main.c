/* How the allocator bears very many streams, threads, pools, holes, fences and blocks, on the
 * stand-in driver. Each scene is built in a new process. Times are processor time, and the least
 * of three processes. Adding one includes its allocations and frees, a miss is a request for 32 MiB
 * that takes a new segment, and host bytes are the growth of resident memory. A stall is the median
 * of several tries; a busy machine can hide one, so run this on a quiet one. */
#include "base/emitter.h"
#include "base/size.h"
#include "harness/machine.h"
#include "harness/runner.h"
#include "scale/scale.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    PROCESSES = 3,
    ASKINGS = 3, /* of each query in each process */
    PAIRS = 2000,
    MISSES = 2000, /* enough to even out work that is saved up and done at once */
    MOST_THINGS = 10000000
};

typedef enum figure {
    ADD_NS,
    ADD_CALLS,
    HOST_BYTES,
    PAIR_NS,
    MISS_NS,
    EMPTY_NS,
    FIGURES
} figure;

static const struct {
    const char *key, *title;
    int decimals;
} columns[FIGURES] = {
    {"add_ns", "Add one, ns", 0}, {"add_calls", "Its calls", 1}, {"host_bytes", "Host bytes", 0},
    {"pair_ns", "A pair, ns", 0}, {"miss_ns", "A miss, ns", 0},  {"empty_ns", "Empty, ns", 0},
};

/* Filled by child processes, one after another. */
typedef struct samples {
    double figures[FIGURES][PROCESSES];
    double query_ns[SCALE_QUERIES][PROCESSES * ASKINGS];
    double stall_ns[SCALE_QUERIES][PROCESSES * ASKINGS];
    size_t askings[SCALE_QUERIES];
} samples;

typedef struct trial {
    const scale_scene *scene;
    size_t count;
    samples *samples;
} trial;

const standin_controls *scale_driver;

static double cpu_ns(void)
{
    return bench_now(CLOCK_THREAD_CPUTIME_ID);
}

static void set_scene(const trial *t, double figures[FIGURES])
{
    scale_driver->configure(SCALE_CAPACITY, true);
    /* Live, so that a request for nearly all of the device must fail. */
    scale_allocate(16 * VRK_MIB, NULL);
    double bytes = bench_resident_bytes();
    size_t calls = scale_driver->bill().calls;
    double started = bench_now(CLOCK_PROCESS_CPUTIME_ID);
    for (size_t i = 0; i < t->count; i++) {
        t->scene->add(i, t->count);
    }
    if (t->scene->finish) {
        t->scene->finish(t->count);
    }
    figures[ADD_NS] = (bench_now(CLOCK_PROCESS_CPUTIME_ID) - started) / (double)t->count;
    calls = scale_driver->bill().calls - calls + scale_thread_calls;
    figures[ADD_CALLS] = (double)calls / (double)t->count;
    figures[HOST_BYTES] = (bench_resident_bytes() - bytes) / (double)t->count;
}

static void time_calls(const trial *t, int process)
{
    double figures[FIGURES];
    set_scene(t, figures);
    scale_pair(NULL);
    double started = cpu_ns();
    for (int i = 0; i < PAIRS; i++) {
        scale_pair(NULL);
    }
    figures[PAIR_NS] = (cpu_ns() - started) / PAIRS;

    /* On two streams, of which one may own the scene's free blocks and the other might want them.
     */
    vrk_stream streams[] = {NULL, scale_new_stream()};
    started = cpu_ns();
    for (int i = 0; i < MISSES; i++) {
        scale_allocate(32 * VRK_MIB, streams[i % 2]);
    }
    figures[MISS_NS] = (cpu_ns() - started) / MISSES;

    scale_driver->stall(false);
    started = cpu_ns();
    scale_check(vrk_empty_cache());
    figures[EMPTY_NS] = (cpu_ns() - started) / (double)t->count;
    for (int f = 0; f < FIGURES; f++) {
        t->samples->figures[f][process] = figures[f];
    }
}

static void time_queries(const trial *t, int process)
{
    (void)process;
    double figures[FIGURES];
    set_scene(t, figures);
    for (int q = 0; q < SCALE_QUERIES; q++) {
        for (int i = 0; i < (scale_queries[q].changes_scene ? 1 : ASKINGS); i++) {
            scale_stall stall = scale_time_query(&scale_queries[q]);
            size_t asking = t->samples->askings[q]++;
            t->samples->query_ns[q][asking] = stall.query_ns;
            t->samples->stall_ns[q][asking] = stall.stall_ns;
        }
    }
}

static bool sample(const trial *t, void (*measure)(const trial *t, int process))
{
    for (int process = 0; process < PROCESSES; process++) {
        int status;
        fflush(stdout);
        pid_t child = fork();
        if (child == 0) {
            measure(t, process);
            _exit(0);
        }
        if (child < 0 || waitpid(child, &status, 0) != child || status != 0) {
            fprintf(stderr, "bench_scale: %s:%zu failed\n", t->scene->name, t->count);
            return false;
        }
    }
    return true;
}

static void name_trial(const trial *t, char name[64])
{
    snprintf(name, 64, "%s:%zu", t->scene->name, t->count);
}

static void emit_calls(const trial *trials, size_t count, vrk_emitter *out)
{
    const char *titles[FIGURES + 1] = {0};
    for (int f = 0; f < FIGURES; f++) {
        titles[f] = columns[f].title;
    }
    vrk_emit_columns(out, "Processor time", titles);
    vrk_emit_object(out, "calls", NULL);
    for (const trial *t = trials; t < trials + count; t++) {
        char name[64];
        name_trial(t, name);
        vrk_emit_row(out, name, name);
        for (int f = 0; f < FIGURES; f++) {
            double least = bench_quantile(t->samples->figures[f], PROCESSES, 0);
            vrk_emit_real(out, columns[f].key, "", least, columns[f].decimals);
        }
        vrk_emit_end(out);
    }
    vrk_emit_end(out);
}

static void emit_queries(const trial *t, vrk_emitter *out)
{
    static const char *const titles[] = {"Takes, us", "Stalls, us", NULL};
    char name[64];
    name_trial(t, name);
    vrk_emit_note(out, "%s", "");
    vrk_emit_columns(out, name, titles);
    vrk_emit_object(out, name, NULL);
    for (int q = 0; q < SCALE_QUERIES; q++) {
        samples *s = t->samples;
        vrk_emit_row(out, scale_queries[q].name, scale_queries[q].name);
        vrk_emit_real(out, "query_us", "", bench_quantile(s->query_ns[q], s->askings[q], 0.5) / 1e3,
                      0);
        vrk_emit_real(out, "stall_us", "", bench_quantile(s->stall_ns[q], s->askings[q], 0.5) / 1e3,
                      0);
        vrk_emit_end(out);
    }
    vrk_emit_end(out);
}

/* Queries are timed only at a scene's last count. */
static bool has_queries(const trial *trials, size_t index, size_t count)
{
    return index + 1 == count || trials[index + 1].scene != trials[index].scene;
}

static int run(trial *trials, size_t count, vrk_format format)
{
    samples *all =
        mmap(NULL, count * sizeof *all, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    /* Loaded first, it answers to the driver's name. */
    void *standin = dlopen(BENCH_STANDIN, RTLD_NOW);
    if (all == MAP_FAILED || !standin || !(scale_driver = dlsym(standin, "standin"))) {
        fprintf(stderr, "bench_scale: %s\n", all == MAP_FAILED ? "out of memory" : dlerror());
        return 2;
    }
    for (size_t i = 0; i < count; i++) {
        trials[i].samples = &all[i];
        if (!sample(&trials[i], time_calls) ||
            (has_queries(trials, i, count) && !sample(&trials[i], time_queries))) {
            return 1;
        }
    }
    vrk_emitter out = vrk_emit_start(stdout, format);
    vrk_emit_text(&out, "driver", "Driver", "stand-in");
    emit_calls(trials, count, &out);
    vrk_emit_object(&out, "queries", NULL);
    for (size_t i = 0; i < count; i++) {
        if (has_queries(trials, i, count)) {
            emit_queries(&trials[i], &out);
        }
    }
    vrk_emit_end(&out);
    return vrk_emit_finish(&out) == VRK_OK ? 0 : 2;
}

/* Gives the number of trials that NAME or NAME:COUNT stands for, which is 0 if it is neither. */
static size_t read_trials(const char *word, trial trials[2])
{
    size_t length = strcspn(word, ":");
    for (const scale_scene *scene = scale_scenes; scene < scale_scenes + SCALE_SCENES; scene++) {
        if (length != strlen(scene->name) || strncmp(word, scene->name, length) != 0) {
            continue;
        }
        trials[0] = (trial){scene, scene->counts[0], NULL};
        trials[1] = (trial){scene, scene->counts[1], NULL};
        if (!word[length]) {
            return 2;
        }
        char *end;
        trials[0].count = strtoul(word + length + 1, &end, 10);
        return !*end && trials[0].count > 0 && trials[0].count <= MOST_THINGS;
    }
    return 0;
}

static int explain_usage(const char *word)
{
    bool is_asked = !strcmp(word, "--help") || !strcmp(word, "-h");
    FILE *out = is_asked ? stdout : stderr;
    if (!is_asked) {
        fprintf(out, "bench_scale: there is no scene \"%s\"\n", word);
    }
    fprintf(out, "usage: bench_scale [--json] [SCENE[:COUNT]...]\nCOUNT is at most %d. Scenes:",
            MOST_THINGS);
    for (int i = 0; i < SCALE_SCENES; i++) {
        fprintf(out, " %s", scale_scenes[i].name);
    }
    fputc('\n', out);
    return is_asked ? 0 : 2;
}

int main(int argc, char **argv)
{
    static trial *trials;
    vrk_format format = VRK_FORMAT_TABLE;
    size_t count = 0;
    if (!(trials = calloc(2 * ((size_t)argc + SCALE_SCENES), sizeof *trials))) {
        return 2;
    }
    for (int i = 1; i < argc; i++) {
        size_t added = read_trials(argv[i], trials + count);
        count += added;
        if (!strcmp(argv[i], "--json")) {
            format = VRK_FORMAT_JSON;
        } else if (!added) {
            return explain_usage(argv[i]);
        }
    }
    bool takes_all = count == 0;
    for (int i = 0; takes_all && i < SCALE_SCENES; i++) {
        count += read_trials(scale_scenes[i].name, trials + count);
    }
    return run(trials, count, format);
}
