#include "tools/cli/recordings.h"

#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    QUIET_MILLISECONDS = 2000
};

static vrk_status read_device(const char *text, int *device)
{
    *device = VRK_ANY_DEVICE;
    if (!text) {
        return VRK_OK;
    }
    const char *digits = strncmp(text, "cuda:", strlen("cuda:")) ? text : text + strlen("cuda:");
    char *end;
    long number = strtol(digits, &end, 10);
    if (end == digits || *end || number < 0 || number >= VRK_MAX_DEVICES) {
        return vrk_refuse("--device is \"%s\", and must be a number from 0 to %d",
                          vrk_show(text, strlen(text)).text, VRK_MAX_DEVICES - 1);
    }
    *device = (int)number;
    return VRK_OK;
}

static vrk_status choose_plan(vrk_recording_flags flags, vrk_opened_recording *opened)
{
    const vrk_conditions *conditions = &opened->conditions;
    vrk_settings *recorded = &opened->recorded;
    *recorded = conditions->settings;
    opened->is_other_device = flags.capacity;
    if (flags.capacity) {
        *recorded = vrk_settings_alone(&opened->recording, conditions, *recorded);
        VRK_TRY(vrk_cli_size(flags.capacity, "--capacity", &recorded->sim_capacity));
    }
    opened->plan = flags.capacity || flags.conf ? (vrk_replay_plan){.settings = *recorded}
                                                : vrk_plan_as_recorded(conditions);
    if (!flags.conf) {
        return VRK_OK;
    }
    vrk_settings *settings = &opened->plan.settings;
    *settings = vrk_settings_default();
    settings->sim_capacity = recorded->sim_capacity;
    settings->sim_outside = recorded->sim_outside;
    settings->memory_fraction = conditions->has_unnamed_cap ? recorded->memory_fraction : 1;
    settings->compat =
        vrk_is_from_pytorch(&opened->recording) ? VRK_COMPAT_PYTORCH : VRK_COMPAT_NONE;
    return vrk_settings_apply(settings, flags.conf, "--conf", &vrk_cli_warner);
}

vrk_status vrk_cli_read_recording(vrk_input *input, vrk_recording_flags flags,
                                  const vrk_warner *warner, vrk_opened_recording *opened)
{
    vrk_recording *recording = &opened->recording;
    int device;
    vrk_status status = read_device(flags.device, &device);
    if (status != VRK_OK) {
        return vrk_input_close(input, status);
    }
    VRK_TRY(vrk_recording_read(input, device, recording));
    vrk_recording_warn(recording, warner);
    status = vrk_infer_conditions(recording, warner, &opened->conditions);
    if (status == VRK_OK && !flags.capacity) {
        vrk_conditions_warn(&opened->conditions, warner);
    }
    status = status == VRK_OK ? choose_plan(flags, opened) : status;
    if (status != VRK_OK) {
        vrk_recording_destroy(recording);
    } else if (flags.skip_failures) {
        vrk_recording_forget_failures(recording);
    }
    return status;
}

static bool has_open_line;

static void show_progress(const char *conf, size_t done, size_t total)
{
    static long long start;
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    long long now = clock.tv_sec * 1000LL + clock.tv_nsec / 1000000;
    start = done == 0 ? now : start;
    if (now - start >= QUIET_MILLISECONDS) {
        has_open_line = isatty(STDERR_FILENO);
        fprintf(stderr, has_open_line ? "\r\033[K[%zu/%zu] trying %.60s" : "[%zu/%zu] trying %s\n",
                done + 1, total, conf);
    }
}

vrk_tune_plan vrk_cli_tune_plan(const vrk_opened_recording *opened)
{
    return (vrk_tune_plan){&opened->conditions, opened->recorded, opened->is_other_device,
                           vrk_is_from_pytorch(&opened->recording), show_progress};
}

void vrk_cli_end_progress(void)
{
    fputs(has_open_line ? "\r\033[K" : "", stderr);
}
