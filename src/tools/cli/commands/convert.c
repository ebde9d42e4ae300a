#include "tools/cli/recordings.h"
#include "tools/formats/output.h"

enum {
    OUTPUT,
    DEVICE
};

static vrk_status convert(const vrk_arguments *arguments)
{
    const char *path = arguments->flags[OUTPUT];
    const vrk_file_format *format;
    vrk_input input;
    vrk_opened_recording opened;
    vrk_recording *recording = &opened.recording;
    if (!path) {
        return vrk_refuse("convert needs -o OUT, which ends in " VRK_OUTPUT_EXTENSIONS);
    }
    VRK_TRY(vrk_format_of_output(path, &format));
    VRK_TRY(vrk_output_spare(path, arguments->operands[0]));
    VRK_TRY(vrk_input_open(arguments->operands[0], &input));
    VRK_TRY(vrk_cli_read_recording(&input,
                                   (vrk_recording_flags){.device = arguments->flags[DEVICE]},
                                   &vrk_cli_warner, &opened));
    vrk_status status = VRK_OK;
    if (!recording->is_placed && format->needs_segments) {
        vrk_warn(&vrk_cli_warner, "the recording has no segments, so a replay on a simulated "
                                  "device gives them and the addresses");
        recording->is_simulated = true;
        status = vrk_place_as_recorded(recording, opened.plan, &vrk_cli_warner);
    }
    if (status == VRK_OK) {
        status = vrk_recording_save(recording, format, path);
    }
    vrk_recording_destroy(recording);
    return status;
}

static int run(const vrk_arguments *arguments)
{
    return convert(arguments) == VRK_OK ? VRK_EXIT_SUCCESS : vrk_cli_fail();
}

const vrk_command vrk_convert_command = {
    .name = "convert",
    .operands = "FILE -o OUT",
    .summary = "Change a recording's format",
    .fewest_operands = 1,
    .most_operands = 1,
    .flags =
        {
            [OUTPUT] = {"output", "OUT", "ends in " VRK_OUTPUT_EXTENSIONS ", and perhaps .gz", 'o'},
            [DEVICE] = VRK_DEVICE_FLAG,
        },
    .run = run,
};
