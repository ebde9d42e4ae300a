#include "tools/cli/recordings.h"

#include "tools/replay/replay.h"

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

static vrk_status choose_settings(const vrk_recording *recording, vrk_recording_flags flags,
                                  const vrk_warner *warner, vrk_settings *settings)
{
    if (flags.capacity) {
        *settings = vrk_recording_settings(recording, warner);
    } else {
        VRK_TRY(vrk_recorded_conditions(recording, warner, settings));
    }
    if (flags.conf) {
        vrk_settings recorded = *settings;
        *settings = vrk_settings_default();
        settings->sim_capacity = recorded.sim_capacity;
        settings->compat = vrk_is_from_pytorch(recording) ? VRK_COMPAT_PYTORCH : VRK_COMPAT_NONE;
    }
    return flags.capacity ? vrk_cli_size(flags.capacity, "--capacity", &settings->sim_capacity)
                          : VRK_OK;
}

vrk_status vrk_cli_read_recording(vrk_input *input, vrk_recording_flags flags,
                                  const vrk_warner *warner, vrk_recording *recording,
                                  vrk_settings *settings)
{
    int device;
    vrk_status status = read_device(flags.device, &device);
    if (status != VRK_OK) {
        return vrk_input_close(input, status);
    }
    VRK_TRY(vrk_recording_read(input, device, recording));
    vrk_recording_warn(recording, warner);
    status = choose_settings(recording, flags, warner, settings);
    if (status == VRK_OK && flags.conf) {
        status = vrk_settings_apply(settings, flags.conf, "--conf", &vrk_cli_warner);
    }
    if (status != VRK_OK) {
        vrk_recording_destroy(recording);
    } else if (flags.skip_failures) {
        vrk_recording_forget_failures(recording);
    }
    return status;
}

static bool has_open_line;

void vrk_cli_show_progress(const char *conf, size_t done, size_t total)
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

void vrk_cli_end_progress(void)
{
    fputs(has_open_line ? "\r\033[K" : "", stderr);
}
