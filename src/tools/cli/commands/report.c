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

enum {
    MOST_SUBJECTS = 2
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

/* A recording, and all that its page points to. */
typedef struct subject {
    vrk_opened_recording opened;
    vrk_tuning tuning;
    vrk_report_page page;
} subject;

static vrk_status tune(subject *s, const vrk_warner *warner)
{
    vrk_tune_plan plan = vrk_cli_tune_plan(&s->opened);
    vrk_status status = vrk_tune(&s->opened.recording, &plan, &s->tuning);
    vrk_cli_end_progress();
    if (status == VRK_OK) {
        vrk_tuning_warn(&s->tuning, &s->opened.recording, warner);
        s->page.tuning = &s->tuning;
    }
    return status;
}

static vrk_status keep_totals(const vrk_recording *recording, vrk_notes *totals)
{
    for (size_t i = 0; i < recording->notes.count; i++) {
        if (vrk_note_is(&recording->notes.items[i], VRK_NAMED_RESERVED)) {
            VRK_TRY(VRK_PUSH(*totals, recording->notes.items[i]));
        }
    }
    return VRK_OK;
}

/* A recording is drawn as it was, unless the flags ask what would happen otherwise. */
static vrk_status place(const char *const *flags, subject *s, const vrk_warner *warner)
{
    vrk_recording *recording = &s->opened.recording;
    vrk_report_page *page = &s->page;
    bool is_what_if = flags[CONF] || flags[CAPACITY];
    page->is_replayed = is_what_if || !recording->is_placed;
    page->event_count = recording->step_count;
    if (is_what_if) {
        VRK_TRY(vrk_place(recording, &s->opened.plan, false));
    } else if (page->is_replayed) {
        VRK_TRY(keep_totals(recording, &page->totals));
        VRK_TRY(vrk_place_as_recorded(recording, s->opened.plan, warner));
    }
    /* A replay's first failure is where the program would have stopped. */
    page->failure =
        is_what_if ? vrk_recording_first_failure(recording) : vrk_recording_last_failure(recording);
    if (is_what_if && page->failure) {
        vrk_warn(warner, "the replay goes on without the allocations that fail");
    }
    page->recording = recording;
    page->conditions = &s->opened.plan.settings;
    page->check = &s->opened.conditions.check;
    page->settings = flags[CONF] ? flags[CONF] : recording->settings;
    return VRK_OK;
}

typedef struct prefixing {
    const vrk_warner *warner;
    const char *which;
} prefixing;

static void warn_of_one(const char *message, void *user_data)
{
    const prefixing *n = user_data;
    vrk_warn(n->warner, "%s%s", n->which, message);
}

static vrk_status draw(const vrk_arguments *arguments, subject *subjects, vrk_warnings *warnings)
{
    const char *const *flags = arguments->flags;
    vrk_warner keeper = vrk_warnings_warner(warnings);
    bool compares = arguments->operand_count > 1;
    for (int i = 0; i < arguments->operand_count; i++) {
        const char *path = arguments->operands[i];
        subject *s = &subjects[i];
        prefixing named = {&keeper, !compares ? "" : i ? "in the second, " : "in the first, "};
        vrk_warner warner = {warn_of_one, &named};
        /* Pages get passed around, and the folders of their source are nobody's business. */
        const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
        s->page = (vrk_report_page){.file_name = strcmp(path, "-") ? name : "standard input",
                                    .warnings = warnings};
        vrk_input input;
        VRK_TRY(vrk_output_spare(flags[OUTPUT], path));
        VRK_TRY(vrk_input_open(path, &input));
        if (vrk_format_of_input(&input) == &vrk_file_formats[VRK_FILE_MONITOR_LOG]) {
            return compares ? vrk_input_close(
                                  &input,
                                  vrk_refuse(
                                      "%s is a monitor's log, and only recordings can be compared",
                                      input.name.text))
                            : draw_log(arguments, &input, s->page, &warner);
        }
        vrk_recording_flags choices = {flags[DEVICE], flags[SKIP_FAILURES], flags[CAPACITY],
                                       flags[CONF]};
        VRK_TRY(vrk_cli_read_recording(&input, choices, &warner, &s->opened));
        VRK_TRY(flags[NO_TUNE] || compares ? VRK_OK : tune(s, &warner));
        VRK_TRY(place(flags, s, &warner));
    }
    subjects[0].page.second = compares ? &subjects[1].page : NULL;
    return vrk_output_write(flags[OUTPUT], vrk_page_write, &subjects[0].page);
}

static vrk_status report(const vrk_arguments *arguments)
{
    if (!arguments->flags[OUTPUT] || !*arguments->flags[OUTPUT]) {
        return vrk_refuse("report needs -o OUT.html");
    }
    vrk_warnings warnings = {0};
    subject *subjects = calloc(MOST_SUBJECTS, sizeof *subjects);
    if (!subjects) {
        return vrk_fail_host_memory();
    }
    vrk_status status = draw(arguments, subjects, &warnings);
    for (size_t i = 0; i < MOST_SUBJECTS; i++) {
        vrk_recording_destroy(&subjects[i].opened.recording);
        free(subjects[i].page.totals.items);
    }
    free(subjects);
    return status;
}

static int run(const vrk_arguments *arguments)
{
    return report(arguments) == VRK_OK ? VRK_EXIT_SUCCESS : vrk_cli_fail();
}

const vrk_command vrk_report_command = {
    .name = "report",
    .operands = "FILE [SECOND] -o OUT.html",
    .summary = "Draw a recording or a log as one web page, or compare two recordings",
    .fewest_operands = 1,
    .most_operands = MOST_SUBJECTS,
    .flags =
        {
            [OUTPUT] = {"output", "OUT.html", "the page to write", 'o'},
            [CONF] = VRK_CONF_FLAG,
            [CAPACITY] = VRK_CAPACITY_FLAG,
            [DEVICE] = VRK_DEVICE_FLAG,
            [SKIP_FAILURES] = VRK_SKIP_FAILURES_FLAG,
            [NO_TUNE] = {"no-tune", NULL,
                         "skip the search for better settings, which takes most of the time", 0},
        },
    .run = run,
};
