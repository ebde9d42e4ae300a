/* Any bytes give messages that can be explained, or none. */
#include "fuzz_recording.h"
#include "tools/explain/explanation.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static vrk_oom_messages found;
    vrk_input input;
    if (!open_bytes(data, size, &input) ||
        vrk_input_close(&input, vrk_find_oom_messages(input.bytes, &found)) != VRK_OK) {
        return 0;
    }
    for (size_t i = 0; i < vrk_min(found.count, VRK_MESSAGES_KEPT); i++) {
        vrk_explanation explanation;
        vrk_explain(&found.latest[i], &explanation);
        REQUIRE(*explanation.meaning && *explanation.settings && *explanation.next_step);
    }
    return 0;
}
