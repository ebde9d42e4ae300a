/* Any bytes are either refused by name, or give a recording that replays, converts and draws. */
#ifndef VRK_TESTS_FUZZ_RECORDING_H
#define VRK_TESTS_FUZZ_RECORDING_H

#include "../fuzz/fuzz.h"
#include "tools/formats/formats.h"
#include "tools/formats/snapshot.h"
#include "tools/formats/trace.h"
#include "tools/report/page.h"

#include <string.h>

static inline bool open_bytes(const void *data, size_t size, vrk_input *input)
{
    FILE *in = fmemopen((void *)data, size, "rb");
    return in && vrk_input_adopt(in, "INPUT", input) == VRK_OK;
}

static inline void draw(vrk_report_page page)
{
    static const vrk_warnings none;
    FILE *out = fopen("/dev/null", "w");
    page.file_name = "INPUT";
    page.warnings = &none;
    REQUIRE(out && vrk_page_write(&page, out) == VRK_OK);
    REQUIRE(!page.recording || vrk_write_as_pickle(page.recording, out) == VRK_OK);
    fclose(out);
}

static inline void require_round_trip(const vrk_recording *recording)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    REQUIRE(vrk_write_as_trace(recording, out) == VRK_OK);
    fclose(out);
    vrk_input input;
    vrk_recording copy;
    REQUIRE(open_bytes(text, size, &input));
    REQUIRE(vrk_recording_read(&input, VRK_ANY_DEVICE, &copy) == VRK_OK);
    REQUIRE(copy.step_count == recording->step_count && copy.notes.count == recording->notes.count);
    vrk_recording_destroy(&copy);
    free(text);
}

static inline void fuzz_recording(const uint8_t *data, size_t size, bool wants_snapshots)
{
    vrk_input input;
    vrk_recording recording;
    if (!open_bytes(data, size, &input)) {
        return;
    }
    if ((vrk_format_of_input(&input) != &vrk_file_formats[VRK_FILE_TRACE]) != wants_snapshots) {
        vrk_input_close(&input, VRK_OK);
        return;
    }
    if (vrk_recording_read(&input, VRK_ANY_DEVICE, &recording) != VRK_OK) {
        REQUIRE(strstr(vrk_error_draft(), "INPUT"));
        return;
    }
    if (recording.step_count > 0) {
        require_round_trip(&recording);
    }
    vrk_conditions conditions;
    REQUIRE(vrk_infer_conditions(&recording, NULL, &conditions) == VRK_OK);
    vrk_replay_plan plan = {.settings = vrk_recording_settings(&recording, NULL),
                            .extra_passes = size % 3 == 0};
    vrk_replay_result result;
    plan.settings.sim_capacity = VRK_GIB;
    plan.settings.expandable = size % 2;
    REQUIRE(vrk_replay(&recording, &plan, &result) == VRK_OK);
    REQUIRE(result.stats.reserved_bytes.all.peak <= (int64_t)VRK_GIB);
    REQUIRE(result.stats.requested_bytes.all.peak <= result.stats.reserved_bytes.all.peak);
    plan.extra_passes = 0;
    for (int pass = 0; pass < 2; pass++) {
        draw((vrk_report_page){.recording = &recording,
                               .conditions = &plan.settings,
                               .failure = vrk_recording_last_failure(&recording)});
        REQUIRE(pass || vrk_place(&recording, &plan, true) == VRK_OK);
    }
    vrk_recording_destroy(&recording);
}

#endif
