#include "tools/cli/recordings.h"
#include "tools/recording/warnings.h"
#include "tools/replay/capacity.h"

#include <string.h>

enum {
    CONF,
    CAPACITY,
    MIN_CAPACITY,
    PASSES,
    DEVICE,
    SKIP_FAILURES,
    JSON
};

/* The environment goes under --conf, and over the recorded settings. */
static vrk_status finish_plan(const vrk_arguments *arguments, const vrk_warner *warner,
                              vrk_replay_plan *plan)
{
    vrk_settings *settings = &plan->settings;
    size_t capacity = settings->sim_capacity;
    const char *variable = getenv(VRK_SETTINGS_VARIABLE);
    if (variable && *variable) {
        plan->usual_room = 0;
        vrk_warn(warner, "the replay also follows " VRK_SETTINGS_VARIABLE ", which is \"%s\"",
                 vrk_show(variable, strlen(variable)).text);
    }
    VRK_TRY(vrk_settings_apply_environment(settings, warner));
    if (arguments->flags[CONF]) {
        VRK_TRY(vrk_settings_apply(settings, arguments->flags[CONF], "--conf", NULL));
    }
    settings->driver = VRK_DRIVER_SIM;
    settings->sim_capacity = arguments->flags[CAPACITY] ? capacity : settings->sim_capacity;
    vrk_settings_warn_idle(settings, warner);
    if (settings->sim_capacity == VRK_ROOMY_CAPACITY &&
        (settings->memory_fraction < 1 ||
         (settings->gc_threshold > 0 && settings->memory_limit == VRK_UNLIMITED))) {
        vrk_warn(warner, "a fraction of the device means nothing without --capacity");
    }
    const char *text = arguments->flags[PASSES];
    size_t passes = 1;
    if (text &&
        (!vrk_parse_size(text, 1, &passes) || passes < 1 || passes > VRK_REPLAY_MOST_PASSES)) {
        return vrk_refuse("--passes is \"%s\", and must be a whole number from 1 to %d",
                          vrk_show(text, strlen(text)).text, VRK_REPLAY_MOST_PASSES);
    }
    plan->extra_passes = passes - 1;
    return VRK_OK;
}

static void emit_peak(vrk_emitter *emitter, const char *key, const char *label,
                      const vrk_stat_family *family)
{
    vrk_emit_bytes(emitter, key, label, (size_t)family->all.peak);
}

static void emit_result(vrk_emitter *emitter, const vrk_recording *recording, size_t capacity,
                        const vrk_replay_result *result)
{
    vrk_emit_note(emitter, "Replay on a simulated device");
    vrk_emit_bool(emitter, "simulated", NULL, true);
    if (capacity == VRK_ROOMY_CAPACITY) {
        vrk_emit_null(emitter, "capacity_bytes", "Room on the device", "unlimited");
    } else {
        vrk_emit_bytes(emitter, "capacity_bytes", "Room on the device", capacity);
    }
    vrk_emit_count(emitter, "events", "Allocations and frees", (int64_t)recording->step_count);
    vrk_emit_count(emitter, "earlier_blocks", NULL, (int64_t)recording->earlier_steps);
    vrk_emit_count(emitter, "device", NULL, recording->device);
    emit_peak(emitter, "peak_requested_bytes", "Peak requested", &result->stats.requested_bytes);
    emit_peak(emitter, "peak_allocated_bytes", "Peak allocated", &result->stats.allocated_bytes);
    emit_peak(emitter, "peak_reserved_bytes", "Peak reserved", &result->stats.reserved_bytes);
    vrk_emit_bytes(emitter, "final_reserved_bytes", "Reserved at the end",
                   (size_t)result->stats.reserved_bytes.all.current);
    vrk_emit_count(emitter, "final_segments", NULL, result->stats.segment.all.current);
    vrk_emit_count(emitter, "driver_allocs", "Driver allocations",
                   (int64_t)vrk_driver_allocs(&result->costs));
    vrk_emit_count(emitter, "driver_frees", "Driver frees",
                   (int64_t)vrk_driver_frees(&result->costs));
    vrk_emit_real(emitter, "modelled_driver_ms", "Driver time in ms (modelled)",
                  vrk_modelled_driver_seconds(&result->costs) * 1e3, 1);
    vrk_emit_count(emitter, "host_waits", "Waits for the GPU", (int64_t)result->costs.host_waits);
    vrk_emit_count(emitter, "ooms", "Out-of-memory errors", (int64_t)result->ooms);
}

static void emit_min_capacity(vrk_emitter *emitter, vrk_min_capacity found)
{
    static const char label[] = "Smallest device that fits";
    if (!found.bytes) {
        vrk_emit_null(emitter, "min_capacity_bytes", label, "none");
        return;
    }
    vrk_emit_bytes(emitter, "min_capacity_bytes", label, found.bytes);
    vrk_emit_bool(emitter, "min_capacity_is_proven", NULL, found.is_proven);
    vrk_emit_note(emitter, "\n%s",
                  found.is_proven
                      ? "Every smaller device runs out of memory."
                      : "The search stopped early, so a smaller device might also fit.");
    if (found.larger_failure) {
        vrk_emit_bytes(emitter, "larger_capacity_that_fails_bytes", NULL, found.larger_failure);
        vrk_emit_note(
            emitter,
            "A larger one of %s also runs out, since it empties its cache at other moments.",
            vrk_bytes(found.larger_failure).text);
    }
}

static void emit_passes(vrk_emitter *emitter, const vrk_pass *passes, size_t count)
{
    static const char columns[] = "%4s %13s %13s %11s %9s";
    vrk_emit_list(emitter, "passes", NULL);
    if (count > 1) {
        vrk_emit_note(emitter, "%s", "");
        vrk_emit_note(emitter, columns, "Pass", "Peak so far", "Driver calls", "Host waits",
                      "Failures");
    }
    for (const vrk_pass *pass = passes; pass < passes + count; pass++) {
        vrk_emit_object(emitter, NULL, NULL);
        vrk_emit_count(emitter, "driver_calls", NULL, (int64_t)vrk_driver_calls(&pass->costs));
        vrk_emit_count(emitter, "host_waits", NULL, (int64_t)pass->costs.host_waits);
        vrk_emit_real(emitter, "modelled_driver_ms", NULL,
                      vrk_modelled_driver_seconds(&pass->costs) * 1e3, 1);
        vrk_emit_bytes(emitter, "peak_reserved_bytes", NULL, pass->peak_reserved);
        vrk_emit_count(emitter, "ooms", NULL, (int64_t)pass->ooms);
        vrk_emit_end(emitter);
        if (count > 1) {
            vrk_emit_note(emitter, columns, vrk_decimal((double)(pass - passes + 1), 0).text,
                          vrk_bytes(pass->peak_reserved).text,
                          vrk_decimal((double)vrk_driver_calls(&pass->costs), 0).text,
                          vrk_decimal((double)pass->costs.host_waits, 0).text,
                          vrk_decimal((double)pass->ooms, 0).text);
        }
    }
    vrk_emit_end(emitter);
}

static int replay(const vrk_arguments *arguments, const vrk_opened_recording *opened,
                  const vrk_warnings *warnings)
{
    static vrk_pass passes[VRK_REPLAY_MOST_PASSES];
    const vrk_recording *recording = &opened->recording;
    const vrk_check *check = &opened->conditions.check;
    vrk_replay_plan plan = opened->plan;
    vrk_replay_plan search = plan;
    vrk_replay_result result;
    vrk_min_capacity smallest = {0};
    plan.passes = passes;
    search.settings = vrk_settings_alone(recording, &opened->conditions, plan.settings);
    if (vrk_replay(recording, &plan, &result) != VRK_OK ||
        (arguments->flags[MIN_CAPACITY] &&
         vrk_find_min_capacity(recording, &search, &smallest) != VRK_OK)) {
        return vrk_cli_fail();
    }
    vrk_emitter emitter = vrk_cli_start_output(arguments->flags[JSON]);
    vrk_check_emit(check, &emitter);
    if (check->match != VRK_MATCH_UNCHECKED) {
        vrk_emit_note(&emitter, "%s%s\n",
                      plan.usual_room ? "" : "With the recorded settings and device: ",
                      vrk_check_in_words(check).text);
    }
    emit_result(&emitter, recording,
                vrk_excess(plan.settings.sim_capacity, opened->recorded.sim_outside), &result);
    if (arguments->flags[MIN_CAPACITY]) {
        emit_min_capacity(&emitter, smallest);
    }
    emit_passes(&emitter, passes, plan.extra_passes + 1);
    if (result.ooms) {
        vrk_emit_count(&emitter, "first_oom_event", NULL, (int64_t)result.first_oom_step + 1);
        vrk_emit_text(&emitter, "first_oom_message", NULL, result.first_oom_message);
        vrk_emit_note(&emitter, "\nThe first failure comes after %zu of the events: %s",
                      result.first_oom_step, result.first_oom_message);
    }
    if (arguments->flags[JSON]) {
        vrk_warnings_emit(warnings, &emitter);
    }
    return vrk_cli_finish_output(&emitter, result.ooms ? VRK_EXIT_NEGATIVE : VRK_EXIT_SUCCESS);
}

static void print_and_keep(const char *message, void *warnings)
{
    vrk_warner keeper = vrk_warnings_warner(warnings);
    vrk_warn(&keeper, "%s", message);
    vrk_warn(&vrk_cli_warner, "%s", message);
}

static int run(const vrk_arguments *arguments)
{
    vrk_recording_flags flags = {arguments->flags[DEVICE], arguments->flags[SKIP_FAILURES],
                                 arguments->flags[CAPACITY], arguments->flags[CONF]};
    vrk_warnings warnings = {0};
    vrk_warner warner = {print_and_keep, &warnings};
    vrk_input input;
    vrk_opened_recording opened;
    if (vrk_input_open(arguments->operands[0], &input) != VRK_OK ||
        vrk_cli_read_recording(&input, flags, &warner, &opened) != VRK_OK) {
        return vrk_cli_fail();
    }
    int exit_status = finish_plan(arguments, &warner, &opened.plan) == VRK_OK
                          ? replay(arguments, &opened, &warnings)
                          : vrk_cli_fail();
    vrk_recording_destroy(&opened.recording);
    return exit_status;
}

const vrk_command vrk_replay_command = {
    .name = "replay",
    .operands = "FILE",
    .summary = "Run a recording on a simulated device",
    .fewest_operands = 1,
    .most_operands = 1,
    .flags =
        {
            [CONF] = VRK_CONF_FLAG,
            [CAPACITY] = VRK_CAPACITY_FLAG,
            [MIN_CAPACITY] = {"min-capacity", NULL, "also find the smallest device that fits", 0},
            [PASSES] = {"passes", "N", "run it N times, and free all that is live in between", 0},
            [DEVICE] = VRK_DEVICE_FLAG,
            [SKIP_FAILURES] = VRK_SKIP_FAILURES_FLAG,
            [JSON] = VRK_JSON_FLAG,
        },
    .run = run,
};
