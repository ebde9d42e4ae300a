#include "analysis/replay.h"

#include "cli/cli.h"
#include "config/table.h"

enum {
    CONF,
    CAPACITY,
    MIN_CAPACITY,
    JSON
};

static vrk_status make_plan(const vrk_arguments *arguments, vrk_replay_plan *plan)
{
    vrk_settings *settings = &plan->settings;
    VRK_TRY(vrk_cli_settings(arguments->flags[CONF], "--conf", settings));
    settings->driver = VRK_DRIVER_SIM;
    vrk_settings_warn_idle(settings, &vrk_cli_warner);
    if (arguments->flags[CAPACITY]) {
        return vrk_cli_size(arguments->flags[CAPACITY], "--capacity", &settings->sim_capacity);
    }
    if (!VRK_SETTING_IS_GIVEN(settings, sim_capacity)) {
        settings->sim_capacity = VRK_ROOMY_CAPACITY;
        if (settings->memory_fraction < 1 ||
            (settings->gc_threshold > 0 && settings->memory_limit == VRK_UNLIMITED)) {
            vrk_warn(&vrk_cli_warner, "a fraction of the device means nothing without --capacity");
        }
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
    emit_peak(emitter, "peak_requested_bytes", "Peak requested", &result->stats.requested_bytes);
    emit_peak(emitter, "peak_allocated_bytes", "Peak allocated", &result->stats.allocated_bytes);
    emit_peak(emitter, "peak_reserved_bytes", "Peak reserved", &result->stats.reserved_bytes);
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
    if (found.larger_failure) {
        vrk_emit_bytes(emitter, "larger_capacity_that_fails_bytes", "  yet this larger one fails",
                       found.larger_failure);
    }
}

static int replay(const vrk_arguments *arguments, const vrk_recording *recording,
                  const vrk_replay_plan *plan)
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
        vrk_emit_note(&emitter, "\nThe first, at event %zu: %s", result.first_oom_step + 1,
                      result.first_oom_message);
    }
    return vrk_cli_finish_output(&emitter, result.ooms ? VRK_EXIT_NEGATIVE : VRK_EXIT_SUCCESS);
}

static int run(const vrk_arguments *arguments)
{
    vrk_replay_plan plan = {0};
    vrk_recording recording;
    if (make_plan(arguments, &plan) != VRK_OK ||
        vrk_recording_load(arguments->operands[0], &recording) != VRK_OK) {
        return vrk_cli_fail();
    }
    int exit_status = replay(arguments, &recording, &plan);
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
            [CONF] = {"conf", "SETTINGS", "settings, on top of " VRK_SETTINGS_VARIABLE, 0},
            [CAPACITY] = {"capacity", "SIZE",
                          "the device's memory, such as 40GiB; unlimited if not given", 0},
            [MIN_CAPACITY] = {"min-capacity", NULL, "also find the smallest device that fits", 0},
            [JSON] = VRK_JSON_FLAG,
        },
    .run = run,
};
