#include "analysis/recording.h"

#include "analysis/trace.h"
#include "base/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    FIRST_CAPACITY = 1024
};

vrk_status vrk_recording_load(const char *path, vrk_recording *recording)
{
    bool is_stdin = !strcmp(path, "-");
    vrk_shown_text name = vrk_show(path, strlen(path));
    FILE *in = is_stdin ? stdin : fopen(path, "rb");
    if (!in) {
        return vrk_fail(VRK_ERROR_IO, "cannot open %s: %s", name.text, strerror(errno));
    }
    vrk_status status = vrk_trace_read(in, is_stdin ? "standard input" : name.text, recording);
    if (!is_stdin) {
        fclose(in);
    }
    return status;
}

vrk_status vrk_recording_append(vrk_recording *recording, vrk_step step)
{
    if (recording->step_count == VRK_RECORDING_MAX_STEPS) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "a recording may have at most %zu events",
                        VRK_RECORDING_MAX_STEPS);
    }
    if (recording->step_count == recording->step_capacity) {
        size_t capacity = recording->step_capacity ? recording->step_capacity * 2 : FIRST_CAPACITY;
        vrk_step *steps = realloc(recording->steps, capacity * sizeof *steps);
        if (!steps) {
            return vrk_fail_host_memory();
        }
        recording->steps = steps;
        recording->step_capacity = capacity;
    }
    recording->steps[recording->step_count++] = step;
    if (step.slot >= recording->slot_count) {
        recording->slot_count = step.slot + 1;
    }
    if (step.stream >= recording->stream_count) {
        recording->stream_count = step.stream + 1;
    }
    return VRK_OK;
}

void vrk_recording_destroy(vrk_recording *recording)
{
    free(recording->steps);
    *recording = (vrk_recording){0};
}
