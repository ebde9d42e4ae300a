#include "tools/cli/recordings.h"
#include "tools/formats/output.h"
#include "tools/report/page.h"

#include <string.h>

enum {
    OUTPUT,
    CONF,
    CAPACITY,
    DEVICE,
    SKIP_FAILURES,
    NO_TUNE
};

static vrk_status draw_log(const vrk_arguments *arguments, vrk_input *input, vrk_report_page page,
                           const vrk_warner *warner)
{
    vrk_monitor_log log;
    page.log = &log;
    vrk_status status = vrk_monitor_log_read(input, warner, &log);
    for (int flag = CONF; flag <= SKIP_FAILURES && status == VRK_OK; flag++) {
        if (arguments->flags[flag]) {
            status = vrk_refuse("%s is a monitor's log, so no flag but -o applies to it",
                                input->name.text);
        }
    }
    if (status == VRK_OK) {
        status = vrk_output_write(arguments->flags[OUTPUT], vrk_page_write, &page);
    }
    vrk_monitor_log_destroy(&log);
    return status;
}

static vrk_status tune(const vrk_opened_recording *opened, const vrk_warner *warner,
                       vrk_tuning *tuning)
{
    vrk_tune_plan plan = vrk_cli_tune_plan(opened);
    vrk_status status = vrk_tune(&opened->recording, &plan, tuning);
    vrk_cli_end_progress();
    if (status == VRK_OK) {
        vrk_tuning_warn(tuning, &opened->recording, warner);
    }
    return status;
}

/* A snapshot is drawn as it was, unless the flags ask what would happen otherwise. */
static vrk_status draw_recording(const vrk_arguments *arguments, vrk_opened_recording *opened,
                                 vrk_report_page page, const vrk_warner *warner)
{
    const char *const *flags = arguments->flags;
    vrk_recording *recording = &opened->recording;
    bool is_what_if = flags[CONF] || flags[CAPACITY];
    vrk_tuning tuning;
    if (!flags[NO_TUNE]) {
        VRK_TRY(tune(opened, warner, &tuning));
        page.tuning = &tuning;
    }
    page.is_replayed = is_what_if || !recording->is_placed;
    page.event_count = recording->step_count;
    if (is_what_if) {
        VRK_TRY(vrk_place(recording, &opened->plan, false));
    } else if (page.is_replayed) {
        VRK_TRY(vrk_place_as_recorded(recording, opened->plan, warner));
    }
    /* A replay's first failure is where the program would have stopped. */
    page.failure =
        is_what_if ? vrk_recording_first_failure(recording) : vrk_recording_last_failure(recording);
    if (is_what_if && page.failure) {
        vrk_warn(warner, "the replay goes on without the allocations that fail");
    }
    page.recording = recording;
    page.conditions = &opened->plan.settings;
    page.check = &opened->conditions.check;
    page.settings = flags[CONF] ? flags[CONF] : recording->settings;
    return vrk_output_write(flags[OUTPUT], vrk_page_write, &page);
}

static vrk_status report(const vrk_arguments *arguments)
{
    const char *const *flags = arguments->flags;
    const char *path = arguments->operands[0];
    if (!flags[OUTPUT] || !*flags[OUTPUT]) {
        return vrk_refuse("report needs -o OUT.html");
    }
    vrk_warnings warnings = {0};
    vrk_warner warner = vrk_warnings_warner(&warnings);
    /* Pages get passed around, and the folders of their source are nobody's business. */
    vrk_report_page page = {.file_name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path,
                            .warnings = &warnings};
    if (!strcmp(path, "-")) {
        page.file_name = "standard input";
    }
    vrk_input input;
    VRK_TRY(vrk_output_spare(flags[OUTPUT], path));
    VRK_TRY(vrk_input_open(path, &input));
    if (vrk_format_of_input(&input) == &vrk_file_formats[VRK_FILE_MONITOR_LOG]) {
        return draw_log(arguments, &input, page, &warner);
    }
    vrk_recording_flags choices = {flags[DEVICE], flags[SKIP_FAILURES], flags[CAPACITY],
                                   flags[CONF]};
    vrk_opened_recording opened;
    VRK_TRY(vrk_cli_read_recording(&input, choices, &warner, &opened));
    vrk_status status = draw_recording(arguments, &opened, page, &warner);
    vrk_recording_destroy(&opened.recording);
    return status;
}

static int run(const vrk_arguments *arguments)
{
    return report(arguments) == VRK_OK ? VRK_EXIT_SUCCESS : vrk_cli_fail();
}

const vrk_command vrk_report_command = {
    .name = "report",
    .operands = "FILE -o OUT.html",
    .summary = "Draw a recording or a monitor log as one web page",
    .fewest_operands = 1,
    .most_operands = 1,
    .flags =
        {
            [OUTPUT] = {"output", "OUT.html", "the page to write", 'o'},
            [CONF] = VRK_CONF_FLAG,
            [CAPACITY] = VRK_CAPACITY_FLAG,
            [DEVICE] = VRK_DEVICE_FLAG,
            [SKIP_FAILURES] = VRK_SKIP_FAILURES_FLAG,
            [NO_TUNE] = {"no-tune", NULL, "do not look for better settings, which takes the time",
                         0},
        },
    .run = run,
};
