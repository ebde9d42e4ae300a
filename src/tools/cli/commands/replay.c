#include "tools/cli/recordings.h"
#include "tools/recording/warnings.h"
#include "tools/replay/capacity.h"

#include <string.h>

enum {
    CONF,
    CAPACITY,
    MIN_CAPACITY,
    DEVICE,
    SKIP_FAILURES,
    JSON
};

/* The environment goes under --conf, and over the recorded settings. */
static vrk_status finish_plan(const vrk_arguments *arguments, const vrk_warner *warner,
                              vrk_settings *settings)
{
    size_t capacity = settings->sim_capacity;
    const char *variable = getenv(VRK_SETTINGS_VARIABLE);
    if (variable && *variable) {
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
        vrk_emit_null(emitter, "capacity_bytes", "Capacity", "unlimited");
    } else {
        vrk_emit_bytes(emitter, "capacity_bytes", "Capacity", capacity);
    }
    vrk_emit_count(emitter, "events", "Events", (int64_t)recording->step_count);
    vrk_emit_count(emitter, "earlier_blocks", NULL, (int64_t)recording->earlier_steps);
    vrk_emit_count(emitter, "device", NULL, recording->device);
    emit_peak(emitter, "peak_requested_bytes", "Peak requested", &result->stats.requested_bytes);
    emit_peak(emitter, "peak_allocated_bytes", "Peak allocated", &result->stats.allocated_bytes);
    emit_peak(emitter, "peak_reserved_bytes", "Peak reserved", &result->stats.reserved_bytes);
    vrk_emit_bytes(emitter, "final_reserved_bytes", "Reserved at the end",
                   (size_t)result->stats.reserved_bytes.all.current);
    vrk_emit_count(emitter, "final_segments", NULL, result->stats.segment.all.current);
    vrk_emit_count(emitter, "driver_allocs", "Driver allocations",
                   (int64_t)vrk_driver_allocs(&result->calls));
    vrk_emit_count(emitter, "driver_frees", "Driver frees",
                   (int64_t)vrk_driver_frees(&result->calls));
    vrk_emit_real(emitter, "modelled_driver_ms", "Driver time in ms (modelled)",
                  vrk_modelled_driver_seconds(&result->calls) * 1e3, 1);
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
    vrk_emit_bool(emitter, "min_capacity_is_proven", "  all smaller ones ruled out",
                  found.is_proven);
    if (found.larger_failure) {
        vrk_emit_bytes(emitter, "larger_capacity_that_fails_bytes", "  yet this larger one fails",
                       found.larger_failure);
    }
}

static int replay(const vrk_arguments *arguments, const vrk_recording *recording,
                  const vrk_replay_plan *plan, const vrk_warnings *warnings)
{
    vrk_replay_result result;
    vrk_min_capacity smallest = {0};
    if (vrk_replay(recording, plan, &result) != VRK_OK ||
        (arguments->flags[MIN_CAPACITY] &&
         vrk_find_min_capacity(recording, &plan->settings, &smallest) != VRK_OK)) {
        return vrk_cli_fail();
    }
    vrk_emitter emitter = vrk_cli_start_output(arguments->flags[JSON]);
    emit_result(&emitter, recording, plan->settings.sim_capacity, &result);
    if (arguments->flags[MIN_CAPACITY]) {
        emit_min_capacity(&emitter, smallest);
    }
    if (result.ooms) {
        vrk_emit_count(&emitter, "first_oom_event", NULL, (int64_t)result.first_oom_step + 1);
        vrk_emit_text(&emitter, "first_oom_message", NULL, result.first_oom_message);
        vrk_emit_note(&emitter, "\nThe first, after %zu of the events: %s", result.first_oom_step,
                      result.first_oom_message);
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
    vrk_replay_plan plan = {0};
    vrk_input input;
    vrk_recording recording;
    if (vrk_input_open(arguments->operands[0], &input) != VRK_OK ||
        vrk_cli_read_recording(&input, flags, &warner, &recording, &plan.settings) != VRK_OK) {
        return vrk_cli_fail();
    }
    int exit_status = finish_plan(arguments, &warner, &plan.settings) == VRK_OK
                          ? replay(arguments, &recording, &plan, &warnings)
                          : vrk_cli_fail();
    vrk_recording_destroy(&recording);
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
            [DEVICE] = VRK_DEVICE_FLAG,
            [SKIP_FAILURES] = VRK_SKIP_FAILURES_FLAG,
            [JSON] = VRK_JSON_FLAG,
        },
    .run = run,
};
