/* Runs each probe in a child process, and reports it. */
#include "tools/doctor/doctor.h"

#include "base/text.h"
#include "config/settings.h"
#include "tools/doctor/probe.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    PROBE_SECONDS = 20
};

typedef struct section {
    const char *title;
    const vrk_probe *probes;
    bool needs_context;
    bool judges; /* elsewhere a probe only asks, and any answer is healthy */
    bool has_partner;
} section;

static const section sections[] = {
    {"This machine", vrk_machine_probes, false, true, false},
    {"The library on this driver", vrk_checks, true, true, false},
    {"The library with graphs", vrk_graph_checks, true, true, false},
    {"The library with memory that grows and pauses", vrk_serving_checks, true, true, false},
    {"The library in two processes", vrk_sharing_checks, false, true, true},
    {"What the driver allows during a capture", vrk_capture_questions, true, false, false},
    {"What the driver does with memory, streams and resets", vrk_memory_questions, true, false,
     false},
    {"What the driver does with contexts", vrk_context_questions, true, false, false},
    {"What the driver does when threads and graphs end", vrk_ending_questions, true, false, false},
    {"Host time of driver calls, as medians", vrk_latency_probes, true, false, false},
};

typedef struct visit {
    const vrk_doctor_plan *plan;
    vrk_outcome *outcome;
    vrk_emitter out;
    int counts[VRK_FAILED + 1];
} visit;

/* Both go on to run the probe. A child cannot use a driver that its parent has started. */
static vrk_status fork_partner(vrk_probe_env *env)
{
    int ends[2];
    EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && (env->partner = fork()) >= 0,
           "cannot run a second process: %s", strerror(errno));
    env->socket = ends[env->partner == 0];
    close(ends[env->partner != 0]);
    alarm(PROBE_SECONDS);
    return VRK_OK;
}

static vrk_status run_probe(vrk_probe_env *env, const section *s, const vrk_probe *probe)
{
    VRK_TRY(s->has_partner ? fork_partner(env) : VRK_OK);
    VRK_TRY(vrk_cuda_load(&env->cu));
    env->outcome->device_count = env->cu.device_count;
    EXPECT(env->device < env->cu.device_count, "there is no device %d", env->device);
    if (s->needs_context) {
        VRK_TRY(vrk_doctor_find_calls(env));
        VRK_TRY(vrk_doctor_enter(env));
    }
    if (probe->settings) {
        LIBRARY(vrk_configure(probe->settings));
    }
    return probe->run(env);
}

static _Noreturn void be_child(const visit *v, const section *s, const vrk_probe *probe)
{
    static vrk_probe_env env;
    env = (vrk_probe_env){.device = v->plan->device, .outcome = v->outcome};
    unsetenv(VRK_SETTINGS_VARIABLE);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    signal(SIGALRM, SIG_DFL);
    alarm(PROBE_SECONDS);
    /* Of two processes, the first to fail has the cause. */
    if (run_probe(&env, s, probe) != VRK_OK && v->outcome->verdict != VRK_FAILED) {
        vrk_doctor_end(&env, VRK_FAILED, "%s", vrk_error_draft());
    }
    /* Ending cleanly, with the driver's exit handlers and ours, is part of every probe. */
    exit(0);
}

static void run_in_child(const visit *v, const section *s, const vrk_probe *probe)
{
    vrk_outcome *outcome = v->outcome;
    memset(outcome, 0, sizeof *outcome);
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        be_child(v, s, probe);
    }
    int status = 0;
    bool was_seen = child > 0 && waitpid(child, &status, 0) == child;
    if ((was_seen && status == 0) || outcome->verdict == VRK_FAILED) {
        return;
    }
    vrk_probe_env parent = {.outcome = outcome};
    if (!was_seen) {
        vrk_doctor_end(&parent, VRK_FAILED, "cannot run a process: %s", strerror(errno));
    } else if (WIFEXITED(status)) {
        vrk_doctor_end(&parent, VRK_FAILED, "its process ended with status %d",
                       WEXITSTATUS(status));
    } else if (WTERMSIG(status) == SIGALRM) {
        vrk_doctor_end(&parent, VRK_FAILED, "it did not finish in %d s", PROBE_SECONDS);
    } else {
        vrk_doctor_end(&parent, VRK_FAILED, "its process crashed: %s", strsignal(WTERMSIG(status)));
    }
}

static void report(visit *v, const section *s, const vrk_probe *probe)
{
    static const char *const verdicts[] = {"ok", "warning", "skipped", "failed"};
    static const char *const answers[] = {"answered", "warning", "skipped", "unanswered"};
    const vrk_outcome *outcome = v->outcome;
    const char *word = (s->judges ? verdicts : answers)[outcome->verdict];
    vrk_emitter *out = &v->out;
    v->counts[outcome->verdict] += s->judges;
    vrk_emit_object(out, probe->key, NULL);
    vrk_emit_text(out, "title", NULL, probe->title);
    vrk_emit_text(out, "status", NULL, word);
    vrk_emit_note(out, "  %-10s %s (%s)", word, probe->title, probe->key);
    vrk_emit_object(out, "findings", NULL);
    for (size_t i = 0; i < outcome->finding_count; i++) {
        const vrk_finding *finding = &outcome->findings[i];
        vrk_emit_text(out, finding->subject, NULL, finding->text);
        vrk_emit_note(out, "%15s%-40s %s", "", finding->subject,
                      vrk_show(finding->text, strlen(finding->text)).text);
    }
    vrk_emit_end(out);
    if (outcome->verdict != VRK_PASSED) {
        vrk_emit_text(out, "reason", NULL, outcome->reason);
        vrk_emit_note(out, "%15s%s", "", vrk_show(outcome->reason, strlen(outcome->reason)).text);
    }
    vrk_emit_end(out);
}

static bool is_picked(const vrk_doctor_plan *plan, const vrk_probe *probe)
{
    return !plan->only || !strcmp(plan->only, probe->key);
}

static vrk_status check_choice(const vrk_doctor_plan *plan)
{
    char keys[1024] = "";
    for (size_t i = 0; i < VRK_COUNT(sections); i++) {
        for (const vrk_probe *probe = sections[i].probes; probe->key; probe++) {
            if (is_picked(plan, probe)) {
                return VRK_OK;
            }
            vrk_append(keys, sizeof keys, "%s%s", *keys ? ", " : "", probe->key);
        }
    }
    const char *asked = plan->only ? plan->only : "";
    return vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "there is no probe \"%s\"; there are %s",
                    vrk_show(asked, strlen(asked)).text, keys);
}

/* The first probe, of the driver itself, has run already. */
static void run_sections(visit *v)
{
    bool has_driver = v->outcome->device_count > 0;
    vrk_emit_object(&v->out, "probes", NULL);
    vrk_emit_note(&v->out, "%s", sections[0].title);
    report(v, sections, vrk_machine_probes);
    for (size_t i = 0; has_driver && i < VRK_COUNT(sections); i++) {
        bool has_title = i == 0;
        for (const vrk_probe *probe = sections[i].probes + (i == 0); probe->key; probe++) {
            if (!is_picked(v->plan, probe)) {
                continue;
            }
            if (!has_title) {
                vrk_emit_note(&v->out, "%s", "");
                vrk_emit_note(&v->out, "%s", sections[i].title);
                has_title = true;
            }
            run_in_child(v, &sections[i], probe);
            report(v, &sections[i], probe);
        }
    }
    vrk_emit_end(&v->out);

    char summary[128] = "";
    if (has_driver) {
        vrk_append(summary, sizeof summary,
                   "Checks on device %d: %d passed, %d failed, %d skipped, %d with a warning",
                   v->plan->device, v->counts[VRK_PASSED], v->counts[VRK_FAILED],
                   v->counts[VRK_SKIPPED], v->counts[VRK_WARNED]);
    } else {
        vrk_append(summary, sizeof summary, "Nothing else can be checked without a GPU");
    }
    vrk_emit_bool(&v->out, "healthy", NULL, !v->counts[VRK_FAILED]);
    vrk_emit_text(&v->out, "summary", NULL, summary);
    vrk_emit_note(&v->out, "%s", "");
    vrk_emit_note(&v->out, "%s.", summary);
}

vrk_status vrk_doctor_run(const vrk_doctor_plan *plan, FILE *out, vrk_format format,
                          bool *is_healthy)
{
    VRK_TRY(check_choice(plan));
    visit v = {.plan = plan};
    v.outcome =
        mmap(NULL, sizeof *v.outcome, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (v.outcome == MAP_FAILED) {
        return vrk_fail_host_memory();
    }
    signal(SIGCHLD, SIG_DFL); /* if it was inherited as ignored, no child could be waited for */
    run_in_child(&v, sections, vrk_machine_probes);
    int devices = v.outcome->device_count;
    vrk_status status;
    if (devices && plan->device >= devices) {
        status = vrk_fail(VRK_ERROR_INVALID_DEVICE, "there is no device %d: they are 0 to %d",
                          plan->device, devices - 1);
    } else {
        v.out = vrk_emit_start(out, format);
        run_sections(&v);
        status = vrk_emit_finish(&v.out);
    }
    *is_healthy = !v.counts[VRK_FAILED];
    munmap(v.outcome, sizeof *v.outcome);
    return status;
}
