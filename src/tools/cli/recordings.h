/* What the commands that read recordings share. */
#ifndef VRK_TOOLS_CLI_RECORDINGS_H
#define VRK_TOOLS_CLI_RECORDINGS_H

#include "tools/cli/cli.h"
#include "tools/formats/formats.h"
#include "tools/replay/tune.h"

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

typedef struct vrk_opened_recording {
    vrk_recording recording;
    vrk_conditions conditions;
    vrk_settings recorded; /* the recorded settings, on the device that the flags ask for */
    vrk_replay_plan plan;  /* all that the flags ask for */
    bool is_other_device;
} vrk_opened_recording;

/* Reads and closes the input. After a failure there is no recording to destroy. */
vrk_status vrk_cli_read_recording(vrk_input *input, vrk_recording_flags flags,
                                  const vrk_warner *warner, vrk_opened_recording *opened);

vrk_tune_plan vrk_cli_tune_plan(const vrk_opened_recording *opened);

/* That plan shows progress on standard error, once the work has lasted two seconds. */
void vrk_cli_end_progress(void);

#endif
