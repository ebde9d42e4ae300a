/* vramkeep top: watch GPUs and the processes on them. */
#include "tools/cli/cli.h"
#include "tools/top/live/live.h"
#include "tools/top/output/output.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    ONCE,
    JSON,
    CSV,
    PROMETHEUS,
    INTERVAL,
    COUNT,
    FIRST_FILTER,
    SORT = FIRST_FILTER + VRK_FILTER_COUNT,
    PROC
};

typedef struct plan {
    const char *csv;
    const char *prometheus;
    bool prints_json;
    bool prints_text;
    bool is_live;
    double interval;
    unsigned long long count; /* 0 goes on until a signal */
    vrk_selection selection;
} plan;

static vrk_status read_count(const char *text, unsigned long long *count)
{
    *count = text[strspn(text, "0123456789")] ? 0 : strtoull(text, NULL, 10);
    return *count ? VRK_OK
                  : vrk_fail(VRK_ERROR_INVALID_ARGUMENT,
                             "--count is \"%s\", and must be a whole number above 0",
                             vrk_show(text, strlen(text)).text);
}

static vrk_status read_selection(const char *const *flags, vrk_selection *selection)
{
    for (vrk_filter filter = 0; filter < VRK_FILTER_COUNT; filter++) {
        const char *list = flags[FIRST_FILTER + filter];
        VRK_TRY(vrk_selection_filter(selection, filter, list ? list : ""));
        /* As from --pid "$(pgrep ...)" with no match, which must not select everything. */
        if (list && !*selection->filters[filter]) {
            return vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "--%s is empty", vrk_filter_names[filter]);
        }
    }
    return flags[SORT] ? vrk_selection_sort(selection, flags[SORT]) : VRK_OK;
}

static bool is_standard_output(const char *path)
{
    return path && strcmp(path, "-") == 0;
}

static bool has_capable_terminal(void)
{
    const char *terminal = getenv("TERM");
    return isatty(STDOUT_FILENO) && terminal && *terminal && strcmp(terminal, "dumb") != 0;
}

static vrk_status read_plan(const char *const *flags, plan *p)
{
    *p = (plan){flags[CSV], flags[PROMETHEUS], flags[JSON] != NULL, .interval = 1};
    if (p->prints_json + is_standard_output(p->csv) + is_standard_output(p->prometheus) > 1) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT,
                        "only one of --json, --csv and --prometheus can have standard output");
    }
    if (flags[ONCE] && flags[COUNT]) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "give --once or --count, not both");
    }
    p->prints_text = !p->prints_json && !p->csv && !p->prometheus;
    p->is_live = p->prints_text && !flags[ONCE] && !flags[COUNT] && has_capable_terminal() &&
                 isatty(STDIN_FILENO);
    bool repeats =
        flags[INTERVAL] || p->csv || (p->prometheus && !is_standard_output(p->prometheus));
    p->count = flags[ONCE] || !repeats;
    VRK_TRY(flags[COUNT] ? read_count(flags[COUNT], &p->count) : VRK_OK);
    VRK_TRY(flags[INTERVAL] ? vrk_cli_seconds(flags[INTERVAL], "--interval", &p->interval)
                            : VRK_OK);
    return read_selection(flags, &p->selection);
}

static vrk_status write_sample(const plan *p, FILE *log, const vrk_sample *sample)
{
    VRK_TRY(log ? vrk_write_csv(log, p->csv, sample) : VRK_OK);
    VRK_TRY(p->prometheus ? vrk_write_prometheus(p->prometheus, sample) : VRK_OK);
    if (p->prints_text) {
        if (p->count != 1) {
            puts(vrk_sample_time(sample).text);
        }
        return vrk_write_plain(stdout, sample, has_capable_terminal() && !vrk_colour_is_unwanted());
    }
    return p->prints_json ? vrk_write_json(stdout, sample) : VRK_OK;
}

static volatile sig_atomic_t is_stopping;

static void request_stop(int signal_number)
{
    (void)signal_number;
    is_stopping = true;
}

/* The refresh under way is finished, so that files end whole. A second signal does not wait. */
static void catch_stop_signals(void)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < VRK_COUNT(signals); i++) {
        struct sigaction action;
        if (sigaction(signals[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN) {
            action = (struct sigaction){.sa_handler = request_stop,
                                        .sa_flags = (int)(SA_RESTART | SA_RESETHAND)};
            sigaction(signals[i], &action, NULL);
        }
    }
}

/* In short naps, since a signal may come just before one, or go to a thread of NVML's. */
static void sleep_until(double deadline)
{
    for (double left; !is_stopping && (left = deadline - vrk_monitor_clock()) > 0;) {
        nanosleep(&(struct timespec){0, (long)((left < 0.25 ? left : 0.25) * 1e9)}, NULL);
    }
}

static vrk_status write_samples(const plan *p, vrk_monitor *monitor, FILE *log)
{
    double due = vrk_monitor_clock();
    for (unsigned long long done = 0; !is_stopping; sleep_until(due)) {
        vrk_sample *sample;
        double now = vrk_monitor_clock();
        VRK_TRY(vrk_monitor_refresh(monitor, now, &sample));
        vrk_select(sample, &p->selection);
        VRK_TRY(write_sample(p, log, sample));
        /* These formats have no place for notes. */
        for (size_t i = 0; !done && !p->prints_text && !p->prints_json && i < sample->note_count;
             i++) {
            vrk_warn(&vrk_cli_warner, "%s", sample->notes[i]);
        }
        if (++done == p->count) {
            break;
        }
        due = (now - due < p->interval ? due : now) + p->interval;
    }
    return VRK_OK;
}

static vrk_status watch(plan *p, vrk_monitor *monitor)
{
    FILE *log = NULL;
    vrk_status status = p->csv ? vrk_csv_open(p->csv, &log) : VRK_OK;
    if (status == VRK_OK) {
        catch_stop_signals();
        status = p->is_live ? vrk_live_run(monitor, &p->selection, p->interval, &is_stopping)
                            : write_samples(p, monitor, log);
    }
    if (log && log != stdout) {
        fclose(log);
    }
    return status;
}

static int run(const vrk_arguments *arguments)
{
    const char *const *flags = arguments->flags;
    plan p;
    vrk_monitor *monitor;
    if (read_plan(flags, &p) != VRK_OK ||
        vrk_monitor_open(flags[PROC] ? flags[PROC] : "/proc", &monitor) != VRK_OK) {
        return vrk_cli_fail();
    }
    vrk_status status = watch(&p, monitor);
    vrk_monitor_close(monitor);
    return status == VRK_OK ? VRK_EXIT_SUCCESS : vrk_cli_fail();
}

const vrk_command vrk_top_command = {
    .name = "top",
    .operands = "",
    .summary = "Watch GPUs and their processes, with cache apart from real use",
    .flags =
        {
            [ONCE] = {"once", NULL, "print one sample as plain text", '1'},
            [JSON] = VRK_JSON_FLAG,
            [CSV] = {"csv", "FILE", "append to a log until stopped; - is standard output", 0},
            [PROMETHEUS] = {"prometheus", "FILE",
                            "keep a file of metrics fresh; - prints them once", 0},
            [INTERVAL] = {"interval", "TIME", "between samples, 10ms to 24h (default: 1s)", 'i'},
            [COUNT] = {"count", "N", "stop after this many samples", 'n'},
            [FIRST_FILTER +
                VRK_BY_GPU] = {"gpu", "LIST", "only these GPUs, by number, label or uuid", 'g'},
            [FIRST_FILTER + VRK_BY_USER] = {"user", "LIST", "only these users' processes", 'u'},
            [FIRST_FILTER + VRK_BY_PID] = {"pid", "LIST", "only these processes", 'p'},
            [SORT] = {"sort", "COLUMN", "such as driver, alloc, cached, util or pid", 's'},
            [PROC] = {"proc", "FOLDER", "the host's /proc, if a container has it mounted", 0},
        },
    .run = run,
};
