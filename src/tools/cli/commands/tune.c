#include "tools/replay/tune.h"

#include "tools/cli/recordings.h"
#include "tools/recording/warnings.h"

#include <string.h>

enum {
    CAPACITY,
    FOR,
    DEVICE,
    SKIP_FAILURES,
    JSON
};

static void print_ranking(const vrk_tuning *tuning)
{
    bool has_device = tuning->capacity != VRK_ROOMY_CAPACITY;
    const vrk_check *check = &tuning->plan.conditions->check;
    if (check->match != VRK_MATCH_UNCHECKED) {
        printf("%s\n\n", vrk_check_in_words(check).text);
    }
    printf("The best of %zu settings for %s, replayed on a simulated device", tuning->tried,
           tuning->plan.is_for_pytorch ? "PyTorch" : "vramkeep");
    printf("%s%s\n\n", has_device ? " of " : "",
           has_device ? vrk_bytes(tuning->capacity).text : "");
    static const char columns[] = "%-7s %11s %11s %7s %11s %6s  %s%s%s\n";
    printf("%19s %11s %7s %11s %6s\n", "Smallest", "Peak", "Driver", "Driver ms", "Host");
    printf(columns, has_device ? "Fits" : "", "device", "reserved", "calls", "(modelled)", "waits",
           "Settings", "", "");
    bool fits_only_smaller = false;
    for (const vrk_candidate *c = tuning->ranking; c < tuning->ranking + tuning->count; c++) {
        fits_only_smaller |= has_device && !c->fits && !c->fails_later && c->smallest.bytes &&
                             c->smallest.bytes < tuning->capacity;
        const char *fit = c->fails_later   ? "once"
                          : c->is_marginal ? "barely"
                          : c->fits        ? "yes"
                                           : "no";
        printf(columns, has_device ? fit : "",
               c->smallest.bytes ? vrk_bytes(c->smallest.bytes).text : "none",
               vrk_bytes(c->peak_reserved).text,
               vrk_decimal((double)vrk_driver_calls(&c->costs), 0).text,
               vrk_decimal(vrk_modelled_driver_seconds(&c->costs) * 1e3, 0).text,
               vrk_decimal((double)c->costs.host_waits, 0).text, vrk_conf_name(&c->conf),
               c->is_estimate ? " (estimate)" : "", c->is_as_recorded ? " (as recorded)" : "");
    }
    if (fits_only_smaller) {
        puts("\nA setting can fail here and still fit a smaller device, where the cache is emptied "
             "sooner.");
    }
    vrk_advice advice = vrk_advise(tuning);
    printf("\n%s\n", advice.verdict);
    if (*advice.line) {
        printf("\n    %s\n", advice.line);
    }
}

static int tune(const vrk_arguments *arguments, const vrk_recording *recording,
                const vrk_tune_plan *plan, vrk_warnings *warnings)
{
    vrk_tuning tuning;
    vrk_status status = vrk_tune(recording, plan, &tuning);
    vrk_cli_end_progress();
    if (status != VRK_OK) {
        return vrk_cli_fail();
    }
    vrk_warner warner = vrk_warnings_warner(warnings);
    vrk_tuning_warn(&tuning, recording, &warner);
    vrk_emitter emitter = vrk_cli_start_output(arguments->flags[JSON]);
    if (arguments->flags[JSON]) {
        vrk_tuning_emit(&tuning, &emitter);
    } else if (tuning.is_unexplained) {
        puts(vrk_advise(&tuning).verdict);
    } else {
        print_ranking(&tuning);
    }
    vrk_emit_count(&emitter, "device", NULL, recording->device);
    vrk_emit_bool(&emitter, "ends_at_failure", NULL, vrk_recording_ends_at_failure(recording));
    vrk_warnings_emit(warnings, &emitter);
    return vrk_cli_finish_output(&emitter, tuning.fits ? VRK_EXIT_SUCCESS : VRK_EXIT_NEGATIVE);
}

static int run(const vrk_arguments *arguments)
{
    const char *target = arguments->flags[FOR];
    bool names_pytorch = target && (!strcasecmp(target, "pytorch") || !strcasecmp(target, "torch"));
    if (target && !names_pytorch && strcasecmp(target, "vramkeep") != 0) {
        vrk_error_write("--for is \"%s\", and must be pytorch or vramkeep",
                        vrk_show(target, strlen(target)).text);
        return vrk_cli_fail();
    }
    vrk_recording_flags flags = {.device = arguments->flags[DEVICE],
                                 .skip_failures = arguments->flags[SKIP_FAILURES],
                                 .capacity = arguments->flags[CAPACITY]};
    vrk_warnings warnings = {0};
    vrk_warner warner = vrk_warnings_warner(&warnings);
    vrk_input input;
    vrk_opened_recording opened;
    if (vrk_input_open(arguments->operands[0], &input) != VRK_OK ||
        vrk_cli_read_recording(&input, flags, &warner, &opened) != VRK_OK) {
        return vrk_cli_fail();
    }
    vrk_tune_plan plan = vrk_cli_tune_plan(&opened);
    plan.is_for_pytorch = target ? names_pytorch : plan.is_for_pytorch;
    int exit_status = tune(arguments, &opened.recording, &plan, &warnings);
    vrk_recording_destroy(&opened.recording);
    return exit_status;
}

const vrk_command vrk_tune_command = {
    .name = "tune",
    .operands = "FILE",
    .summary = "Find the settings that make a recording fit",
    .fewest_operands = 1,
    .most_operands = 1,
    .flags =
        {
            [CAPACITY] = VRK_CAPACITY_FLAG,
            [FOR] = {"for", "ALLOCATOR", "pytorch or vramkeep; by default the one that recorded",
                     0},
            [DEVICE] = VRK_DEVICE_FLAG,
            [SKIP_FAILURES] = VRK_SKIP_FAILURES_FLAG,
            [JSON] = VRK_JSON_FLAG,
        },
    .run = run,
};
