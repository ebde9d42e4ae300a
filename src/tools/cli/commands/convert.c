#include "tools/cli/recordings.h"
#include "tools/formats/output.h"
#include "tools/formats/snapshot.h"
#include "tools/formats/trace.h"
#include "tools/replay/replay.h"

#include <string.h>

enum {
    OUTPUT,
    DEVICE
};

static vrk_status write_trace(const void *recording, FILE *out)
{
    vrk_trace_write(recording, out);
    return VRK_OK;
}

static vrk_status write_pickle(const void *recording, FILE *out)
{
    return vrk_snapshot_write_pickle(recording, out);
}

static vrk_status write_json(const void *recording, FILE *out)
{
    return vrk_snapshot_write_json(recording, out);
}

static vrk_status choose_writer(const char *path, vrk_output_writer *write)
{
    static const struct {
        const char *extension;
        vrk_output_writer write;
    } formats[] = {{".trace", write_trace},
                   {".txt", write_trace},
                   {".pickle", write_pickle},
                   {".pkl", write_pickle},
                   {".json", write_json}};
    if (!path) {
        return vrk_refuse("convert needs -o OUT, which ends in .trace, .pickle or .json");
    }
    *write = strcmp(path, "-") ? NULL : write_trace;
    for (size_t i = 0; i < VRK_COUNT(formats); i++) {
        *write = vrk_has_extension(path, formats[i].extension) ? formats[i].write : *write;
    }
    return *write ? VRK_OK
                  : vrk_refuse("%s must end in .trace, .pickle or .json, with .gz or without",
                               vrk_show(path, strlen(path)).text);
}

static vrk_status convert(const vrk_arguments *arguments)
{
    const char *path = arguments->flags[OUTPUT];
    vrk_output_writer write = NULL;
    vrk_input input;
    vrk_recording recording;
    vrk_settings settings;
    VRK_TRY(choose_writer(path, &write));
    VRK_TRY(vrk_output_spare(path, arguments->operands[0]));
    VRK_TRY(vrk_input_open(arguments->operands[0], &input));
    VRK_TRY(vrk_cli_read_recording(&input,
                                   (vrk_recording_flags){.device = arguments->flags[DEVICE]},
                                   &vrk_cli_warner, &recording, &settings));
    vrk_status status = VRK_OK;
    if (!recording.is_placed && write != write_trace) {
        vrk_warn(&vrk_cli_warner, "the recording has no segments, so a replay on a simulated "
                                  "device gives them and the addresses");
        recording.is_simulated = true;
        status = vrk_place_as_recorded(&recording, &settings, &vrk_cli_warner);
    }
    if (status == VRK_OK) {
        status = vrk_output_write(path, write, &recording);
    }
    vrk_recording_destroy(&recording);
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
            [OUTPUT] = {"output", "OUT", "ends in .trace, .pickle or .json, and perhaps .gz", 'o'},
            [DEVICE] = VRK_DEVICE_FLAG,
        },
    .run = run,
};
