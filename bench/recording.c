/* What recording adds to a cached allocation and its free, on the simulated device.
 *
 *   bench_recording FILE                 times each mode in turn, with FILE as the trace
 *   bench_recording FILE MODE PAIRS      runs one mode once, for counting instructions */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <vramkeep/history.h>
#include <vramkeep/vramkeep.h>

enum {
    LIVE_BLOCKS = 64,
    CLOCKS = 3,
    ROUNDS = 31,
    TIMED_PAIRS = 200000
};

typedef struct mode {
    const char *name;
    const char *settings;
    bool has_file;
} mode;

/* Stacks come last, since blocks keep their sites ever after. */
static const mode modes[] = {{"off", "record_events:0", false},
                             {"history", "record_events:100000", false},
                             {"file", "record_events:0", true},
                             {"stacks", "record_events:100000,record_stacks:True", false}};
enum {
    MODES = sizeof modes / sizeof modes[0]
};

static void check(vrk_status status)
{
    if (status != VRK_OK) {
        fprintf(stderr, "%s\n", vrk_last_error());
        exit(1);
    }
}

static double seconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* Replaces the oldest of a few dozen blocks, of 512 bytes to 8 MiB. */
static void run_pairs(long pairs)
{
    static void *blocks[LIVE_BLOCKS];
    for (long i = 0; i < pairs; i++) {
        check(vrk_free(blocks[i % LIVE_BLOCKS]));
        check(vrk_malloc(&blocks[i % LIVE_BLOCKS], (size_t)512 << i % 15, NULL));
    }
}

static void choose(const mode *chosen, const char *file)
{
    char settings[1024];
    snprintf(settings, sizeof settings, "%s,record_file:\"%s\"", chosen->settings,
             chosen->has_file ? file : "none");
    check(vrk_configure(settings));
}

/* Other programs can only add to a time. */
static double least(const double samples[ROUNDS])
{
    double found = samples[0];
    for (int i = 1; i < ROUNDS; i++) {
        found = samples[i] < found ? samples[i] : found;
    }
    return found;
}

static void time_modes(const char *file)
{
    static const clockid_t clocks[] = {CLOCK_MONOTONIC, CLOCK_THREAD_CPUTIME_ID,
                                       CLOCK_PROCESS_CPUTIME_ID};
    double times[CLOCKS][MODES][ROUNDS];
    for (int step = 0; step < MODES * ROUNDS; step++) {
        /* All but the last take turns, so that they meet the same noise. */
        bool is_last = step >= (MODES - 1) * ROUNDS;
        int m = is_last ? MODES - 1 : step % (MODES - 1);
        int round = is_last ? step % ROUNDS : step / (MODES - 1);
        long pairs = is_last ? TIMED_PAIRS / 20 : TIMED_PAIRS;
        choose(&modes[m], file);
        run_pairs(pairs / 2);
        check(vrk_flush_recording());
        double starts[CLOCKS];
        for (int c = 0; c < CLOCKS; c++) {
            starts[c] = seconds(clocks[c]);
        }
        run_pairs(pairs);
        check(vrk_flush_recording());
        for (int c = 0; c < CLOCKS; c++) {
            times[c][m][round] = (seconds(clocks[c]) - starts[c]) * 1e9 / (double)pairs;
        }
    }
    printf("Nanoseconds a pair in the best round, on the simulated device\n%-8s %20s %20s %20s\n",
           "", "elapsed", "this thread's CPU", "the process's CPU");
    for (int m = 0; m < MODES; m++) {
        printf("%-8s", modes[m].name);
        for (int c = 0; c < CLOCKS; c++) {
            printf(" %12.1f %6.2fx", least(times[c][m]), least(times[c][m]) / least(times[c][0]));
        }
        printf("\n");
    }
}

int main(int argc, char **argv)
{
    check(vrk_configure("driver:sim"));
    if (argc == 2) {
        time_modes(argv[1]);
        return 0;
    }
    for (int m = 0; argc == 4 && m < MODES; m++) {
        if (!strcmp(argv[2], modes[m].name)) {
            choose(&modes[m], argv[1]);
            run_pairs(strtol(argv[3], NULL, 10));
            check(vrk_flush_recording());
            return 0;
        }
    }
    fprintf(stderr, "usage: %s FILE [off|history|file|stacks PAIRS]\n", argv[0]);
    return 2;
}
