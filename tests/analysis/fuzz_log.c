/* Any bytes are either refused by name, or give a log that draws. */
#include "fuzz_recording.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    vrk_input input;
    vrk_monitor_log log;
    if (!open_bytes(data, size, &input)) {
        return 0;
    }
    if (vrk_monitor_log_read(&input, NULL, &log) == VRK_OK) {
        draw((vrk_report_page){.log = &log});
    } else {
        REQUIRE(strstr(vrk_error_draft(), "INPUT"));
    }
    vrk_monitor_log_destroy(&log);
    return 0;
}
