/* Any bytes are either refused by line, or give a recording that replays. */
#include "analysis/replay.h"
#include "fuzz.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    FILE *in = fmemopen((void *)data, size, "rb");
    if (!in) {
        return 0;
    }
    vrk_recording recording;
    vrk_input input;
    if (vrk_input_adopt(in, "INPUT", &input) != VRK_OK ||
        vrk_recording_read(&input, VRK_ANY_DEVICE, &recording) != VRK_OK) {
        REQUIRE(strstr(vrk_error_draft(), "INPUT"));
        return 0;
    }
    vrk_replay_plan plan = {.settings = vrk_settings_default()};
    vrk_replay_result result;
    plan.settings.sim_capacity = VRK_GIB;
    plan.settings.expandable = size % 2;
    REQUIRE(vrk_replay(&recording, &plan, &result) == VRK_OK);
    REQUIRE(result.stats.reserved_bytes.all.peak <= (int64_t)VRK_GIB);
    REQUIRE(result.stats.requested_bytes.all.peak <= result.stats.reserved_bytes.all.peak);
    vrk_recording_destroy(&recording);
    return 0;
}
