/* What the commands that read recordings share. */
#ifndef VRK_TOOLS_CLI_RECORDINGS_H
#define VRK_TOOLS_CLI_RECORDINGS_H

#include "tools/cli/cli.h"
#include "tools/formats/formats.h"

/* clang-format off */
#define VRK_DEVICE_FLAG \
    {"device", "N", "which device; by default the one that failed, or the busiest", 0}
#define VRK_SKIP_FAILURES_FLAG \
    {"skip-failures", NULL, "leave out the requests that failed in the recording", 0}
#define VRK_CAPACITY_FLAG \
    {"capacity", "SIZE", "the memory to fit, such as 40GiB; by default as recorded", 0}
#define VRK_CONF_FLAG {"conf", "SETTINGS", "settings, in place of the recorded ones", 0}
/* clang-format on */

/* The values of those flags; NULL for any that is absent. */
typedef struct vrk_recording_flags {
    const char *device;
    const char *skip_failures;
    const char *capacity;
    const char *conf;
} vrk_recording_flags;

/* Reads and closes the input, and gives the settings and the device to replay it with. After a
 * failure there is nothing to destroy. */
vrk_status vrk_cli_read_recording(vrk_input *input, vrk_recording_flags flags,
                                  const vrk_warner *warner, vrk_recording *recording,
                                  vrk_settings *settings);

/* For vrk_tune(). It writes to standard error, once the work has lasted two seconds. */
void vrk_cli_show_progress(const char *conf, size_t done, size_t total);
void vrk_cli_end_progress(void);

#endif
