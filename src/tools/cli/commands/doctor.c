#include "tools/doctor/doctor.h"
#include "base/text.h"
#include "tools/cli/cli.h"

#include <stdlib.h>
#include <string.h>

enum {
    DEVICE,
    ONLY,
    JSON
};

static vrk_status read_device(const char *text, int *device)
{
    size_t digits = strspn(text, "0123456789");
    if (!digits || digits > 4 || text[digits]) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "--device needs a device's number, not \"%s\"",
                        vrk_show(text, strlen(text)).text);
    }
    *device = (int)strtol(text, NULL, 10);
    return VRK_OK;
}

static int run(const vrk_arguments *arguments)
{
    const char *device = arguments->flags[DEVICE];
    vrk_doctor_plan plan = {.only = arguments->flags[ONLY]};
    vrk_format format = arguments->flags[JSON] ? VRK_FORMAT_JSON : VRK_FORMAT_TABLE;
    bool is_healthy;
    if ((device && read_device(device, &plan.device) != VRK_OK) ||
        vrk_doctor_run(&plan, stdout, format, &is_healthy) != VRK_OK) {
        return vrk_cli_fail();
    }
    return is_healthy ? VRK_EXIT_SUCCESS : VRK_EXIT_NEGATIVE;
}

const vrk_command vrk_doctor_command = {
    .name = "doctor",
    .operands = "",
    .summary = "Check the library against this machine's driver",
    .flags = {[DEVICE] = {"device", "N", "the GPU to check (default: 0)", 0},
              [ONLY] = {"only", "PROBE", "run one probe, named as in the report", 0},
              [JSON] = VRK_JSON_FLAG},
    .run = run,
};
