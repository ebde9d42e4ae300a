/* The formats that the command reads and writes, and how to tell them apart. */
#ifndef VRK_TOOLS_FORMATS_FORMATS_H
#define VRK_TOOLS_FORMATS_FORMATS_H

#include "tools/formats/input.h"
#include "tools/recording/recording.h"

typedef struct vrk_file_format {
    const char *name;
    const char *extensions[2]; /* of an output */
    bool (*sniff)(const char *head);
    /* These are NULL if it holds no recording. */
    vrk_status (*read)(const vrk_input *input, int device, vrk_recording *recording);
    vrk_status (*write)(const vrk_recording *recording, FILE *out);
    bool needs_segments; /* `write` takes only a placed recording */
} vrk_file_format;

/* In the order in which they are tried. What is no other is taken for a trace. */
enum {
    VRK_FILE_PICKLE,
    VRK_FILE_JSON,
    VRK_FILE_VIEWER_PAGE,
    VRK_FILE_RMM_LOG,
    VRK_FILE_MONITOR_LOG,
    VRK_FILE_TRACE,
    VRK_FILE_FORMAT_COUNT
};

#define VRK_OUTPUT_EXTENSIONS ".trace, .pickle or .json"

extern const vrk_file_format vrk_file_formats[VRK_FILE_FORMAT_COUNT];

/* An input goes by its content, and an output by its name, where "-" is a trace. */
const vrk_file_format *vrk_format_of_input(const vrk_input *input);
vrk_status vrk_format_of_output(const char *path, const vrk_file_format **format);

/* Gives a reader's `status`. If it refused a file of some other known kind, the message says so. */
vrk_status vrk_refuse_better(vrk_input *input, vrk_status status);

/* After a failure there is nothing to destroy. The path "-" is standard input, and reading an
 * input closes it. */
vrk_status vrk_recording_load(const char *path, vrk_recording *recording);
vrk_status vrk_recording_read(vrk_input *input, int device, vrk_recording *recording);

vrk_status vrk_recording_save(const vrk_recording *recording, const vrk_file_format *format,
                              const char *path);

#endif
