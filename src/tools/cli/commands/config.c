#include "tools/cli/cli.h"

enum {
    JSON
};

static int run(const vrk_arguments *arguments)
{
    vrk_settings settings;
    if (vrk_cli_settings(arguments->operand_count ? arguments->operands[0] : NULL, "the argument",
                         &settings) != VRK_OK) {
        return vrk_cli_fail();
    }
    vrk_settings_warn_idle(&settings, &vrk_cli_warner);
    vrk_emitter emitter = vrk_cli_start_output(arguments->flags[JSON]);
    vrk_settings_emit(&settings, &emitter);
    return vrk_cli_finish_output(&emitter, VRK_EXIT_SUCCESS);
}

const vrk_command vrk_config_command = {
    .name = "config",
    .operands = "[SETTINGS]",
    .summary = "Check settings, on top of " VRK_SETTINGS_VARIABLE ", and print what is in force",
    .most_operands = 1,
    .flags = {[JSON] = VRK_JSON_FLAG},
    .run = run,
};
