#include "tools/formats/formats.h"

#include "tools/formats/log_headers.h"
#include "tools/formats/oom_messages.h"
#include "tools/formats/output.h"
#include "tools/formats/rmm_log.h"
#include "tools/formats/snapshot.h"

#include "tools/formats/trace.h"
#include "tools/formats/unusable.h"

#include <string.h>

#define SPACES " \t\r\n"

#define LARGEST_LOG_SEARCHED VRK_GIB /* so that a refusal stays quick */

static bool is_pickle(const char *head)
{
    return head[0] == '\x80';
}

static bool is_json(const char *head)
{
    head += strspn(head, SPACES);
    return head[0] == '{' || head[0] == '[';
}

/* clang-format off */
const vrk_file_format vrk_file_formats[VRK_FILE_FORMAT_COUNT] = {
    [VRK_FILE_PICKLE] = {"a snapshot", {".pickle", ".pkl"}, is_pickle,
                         vrk_read_pickle, vrk_write_as_pickle, .needs_segments = true},
    [VRK_FILE_JSON] = {"a snapshot in JSON", {".json"}, is_json,
                       vrk_read_json, vrk_write_as_json, .needs_segments = true},
    [VRK_FILE_VIEWER_PAGE] = {"a page of PyTorch's viewer", .sniff = vrk_is_viewer_page, vrk_read_viewer_page},
    [VRK_FILE_RMM_LOG] = {"a log of RMM", .sniff = vrk_is_rmm_log, vrk_read_rmm_log},
    [VRK_FILE_MONITOR_LOG] = {"a log of vramkeep top or nvidia-smi", .sniff = vrk_is_monitor_log},
    [VRK_FILE_TRACE] = {"a trace", {".trace", ".txt"}, NULL,
                        vrk_read_trace, vrk_write_as_trace, .needs_segments = false},
};
/* clang-format on */

const vrk_file_format *vrk_format_of_input(const vrk_input *input)
{
    const vrk_file_format *format = vrk_file_formats;
    while (format->sniff && !format->sniff(input->head)) {
        format++;
    }
    return format;
}

vrk_status vrk_format_of_output(const char *path, const vrk_file_format **format)
{
    for (size_t i = 0; i < VRK_FILE_FORMAT_COUNT; i++) {
        *format = &vrk_file_formats[i];
        for (size_t j = 0; j < VRK_COUNT((*format)->extensions) && (*format)->extensions[j]; j++) {
            if (vrk_has_extension(path, (*format)->extensions[j])) {
                return VRK_OK;
            }
        }
    }
    *format = &vrk_file_formats[VRK_FILE_TRACE];
    return strcmp(path, "-")
               ? vrk_refuse("%s must end in " VRK_OUTPUT_EXTENSIONS ", with .gz or without",
                            vrk_show(path, strlen(path)).text)
               : VRK_OK;
}

static vrk_status read_by_format(const vrk_input *input, int device, vrk_recording *recording)
{
    const vrk_file_format *format = vrk_format_of_input(input);
    return format->read ? format->read(input, device, recording)
                        : vrk_refuse("%s is %s, which has no allocations to replay; "
                                     "vramkeep report draws it",
                                     input->name.text, format->name);
}

vrk_status vrk_refuse_better(vrk_input *input, vrk_status status)
{
    if (status != VRK_ERROR_INVALID_ARGUMENT || is_pickle(input->head)) {
        return status;
    }
    vrk_oom_messages *found = calloc(1, sizeof *found);
    if (found && input->least_size <= LARGEST_LOG_SEARCHED && vrk_input_restart(input) &&
        vrk_find_oom_messages(input->bytes, found) == VRK_OK && found->count > 0) {
        vrk_error_write("%s is a program's output, and no recording. It has an out-of-memory "
                        "message at line %zu: give it to vramkeep explain",
                        input->name.text, found->leading.line);
    } else if (vrk_unusable_text(input->head)) {
        vrk_error_write("cannot use %s: %s", input->name.text, vrk_unusable_text(input->head));
    }
    free(found);
    return status;
}

vrk_status vrk_recording_read(vrk_input *input, int device, vrk_recording *recording)
{
    *recording = (vrk_recording){0};
    vrk_status status = read_by_format(input, device, recording);
    status = vrk_input_close(input, vrk_refuse_better(input, status));
    if (status == VRK_OK && recording->devices_in_file == 0) {
        status = vrk_refuse("%s has no events and no segments", input->name.text);
    }
    if (status == VRK_OK && device != VRK_ANY_DEVICE &&
        !(recording->devices_in_file >> device & 1)) {
        status = vrk_refuse("%s has nothing for device %d", input->name.text, device);
    }
    if (status != VRK_OK) {
        vrk_recording_destroy(recording);
    }
    return status;
}

vrk_status vrk_recording_load(const char *path, vrk_recording *recording)
{
    vrk_input input;
    VRK_TRY(vrk_input_open(path, &input));
    return vrk_recording_read(&input, VRK_ANY_DEVICE, recording);
}

typedef struct saving {
    const vrk_recording *recording;
    const vrk_file_format *format;
} saving;

static vrk_status write_in_format(const void *subject, FILE *out)
{
    const saving *wanted = subject;
    return wanted->format->write(wanted->recording, out);
}

vrk_status vrk_recording_save(const vrk_recording *recording, const vrk_file_format *format,
                              const char *path)
{
    return vrk_output_write(path, write_in_format, &(saving){recording, format});
}
