#include "tools/cli/cli.h"

#include "base/file.h"
#include "base/text.h"

#include <getopt.h>
#include <string.h>

/* getopt_long gives this plus the flag's index for a long flag. */
enum {
    LONG_FLAG = 256,
    HELP_FLAG = LONG_FLAG + VRK_MOST_FLAGS
};

static size_t count_flags(const vrk_command *command)
{
    size_t count = 0;
    while (count < VRK_MOST_FLAGS && command->flags[count].name) {
        count++;
    }
    return count;
}

static void print_help(const vrk_command *command)
{
    printf("usage: vramkeep %s [FLAGS] %s\n\n%s.\n\n", command->name, command->operands,
           command->summary);
    for (size_t i = 0; i < count_flags(command); i++) {
        const vrk_flag *flag = &command->flags[i];
        char spelled[64] = "";
        if (flag->letter) {
            vrk_append(spelled, sizeof spelled, "-%c, ", flag->letter);
        }
        vrk_append(spelled, sizeof spelled, "--%s %s", flag->name,
                   flag->value_name ? flag->value_name : "");
        printf("  %-24s %s\n", spelled, flag->help);
    }
}

static int refuse_usage(const vrk_command *command, const char *problem, const char *word)
{
    fprintf(stderr, "vramkeep %s: %s %s\nSee: vramkeep %s --help\n", command->name, problem,
            vrk_show(word, strlen(word)).text, command->name);
    return VRK_EXIT_BAD_INPUT;
}

/* For a flag that getopt_long gave '?' for. A letter may be in the middle of its word. */
static int refuse_flag(const vrk_command *command, char **argv)
{
    if (optopt >= LONG_FLAG) {
        return refuse_usage(command, "no value can go with", argv[optind - 1]);
    }
    char letter[] = {'-', (char)optopt, '\0'};
    return refuse_usage(command, "unknown flag", optopt ? letter : argv[optind - 1]);
}

int vrk_cli_run(const vrk_command *command, int argc, char **argv)
{
    size_t count = count_flags(command);
    struct option options[VRK_MOST_FLAGS + 2] = {{0}};
    char letters[2 * VRK_MOST_FLAGS + 4] = "";
    vrk_append(letters, sizeof letters, "%s:h", command->flags_end_at_operand ? "+" : "");
    for (size_t i = 0; i < count; i++) {
        const vrk_flag *flag = &command->flags[i];
        options[i] =
            (struct option){flag->name, flag->value_name != NULL, NULL, LONG_FLAG + (int)i};
        if (flag->letter) {
            vrk_append(letters, sizeof letters, "%c%s", flag->letter, flag->value_name ? ":" : "");
        }
    }
    options[count] = (struct option){"help", no_argument, NULL, HELP_FLAG};

    vrk_arguments arguments = {0};
    for (int found; (found = getopt_long(argc, argv, letters, options, NULL)) != -1;) {
        if (found == 'h' || found == HELP_FLAG) {
            print_help(command);
            return vrk_cli_finish_text();
        }
        if (found == '?') {
            return refuse_flag(command, argv);
        }
        if (found == ':') {
            return refuse_usage(command, "a value must follow", argv[optind - 1]);
        }
        for (size_t i = 0; i < count; i++) {
            const vrk_flag *flag = &command->flags[i];
            if (found != LONG_FLAG + (int)i && found != flag->letter) {
                continue;
            }
            if (arguments.flags[i] && flag->value_name) {
                vrk_warn(&vrk_cli_warner, "--%s is given again, and only its last value counts",
                         flag->name);
            }
            arguments.flags[i] = flag->value_name ? optarg : "";
        }
    }
    arguments.operands = argv + optind;
    arguments.operand_count = argc - optind;
    if (arguments.operand_count < command->fewest_operands) {
        return refuse_usage(command, "missing", command->operands);
    }
    if (arguments.operand_count > command->most_operands) {
        return refuse_usage(command, "unexpected argument",
                            arguments.operands[command->most_operands]);
    }
    return command->run(&arguments);
}

int vrk_cli_fail(void)
{
    fprintf(stderr, "vramkeep: %s\n", vrk_error_draft());
    return VRK_EXIT_BAD_INPUT;
}

vrk_emitter vrk_cli_start_output(const char *json_flag)
{
    return vrk_emit_start(stdout, json_flag ? VRK_FORMAT_JSON : VRK_FORMAT_TABLE);
}

int vrk_cli_finish_output(vrk_emitter *emitter, int exit_status)
{
    return vrk_emit_finish(emitter) == VRK_OK ? exit_status : vrk_cli_fail();
}

int vrk_cli_finish_text(void)
{
    return vrk_flush(stdout, "-") == VRK_OK ? VRK_EXIT_SUCCESS : vrk_cli_fail();
}

static void print_warning(const char *message, void *unused)
{
    (void)unused;
    fprintf(stderr, "vramkeep: warning: %s\n", message);
}

const vrk_warner vrk_cli_warner = {print_warning, NULL};

vrk_status vrk_cli_settings(const char *text, const char *origin, vrk_settings *settings)
{
    *settings = vrk_settings_default();
    VRK_TRY(vrk_settings_apply_environment(settings, &vrk_cli_warner));
    return text ? vrk_settings_apply(settings, text, origin, &vrk_cli_warner) : VRK_OK;
}

vrk_status vrk_cli_size(const char *text, const char *flag, size_t *bytes)
{
    if (!vrk_parse_size(text, 1, bytes) || *bytes == 0) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT,
                        "%s is \"%s\", and must be a size above 0: bytes, or with a unit, such as "
                        "40GiB",
                        flag, vrk_show(text, strlen(text)).text);
    }
    if (*bytes < VRK_MIB && !text[strspn(text, "0123456789")]) {
        vrk_warn(&vrk_cli_warner, "%s %zu is in bytes; for more, add a unit, as in %zuGiB", flag,
                 *bytes, *bytes);
    }
    return VRK_OK;
}

vrk_status vrk_cli_seconds(const char *text, const char *flag, double *seconds)
{
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"", 1}, {"s", 1}, {"ms", 0.001}, {"m", 60}, {"min", 60}, {"h", 3600}};
    const char *rest = text + strspn(text, " ");
    double number;
    bool is_number = vrk_scan_decimal(&rest, &number);
    for (size_t i = 0; is_number && i < VRK_COUNT(units); i++) {
        *seconds = number * units[i].seconds;
        if (!strcmp(rest + strspn(rest, " "), units[i].name) && *seconds >= 0.01 &&
            *seconds <= 86400) {
            return VRK_OK;
        }
    }
    return vrk_refuse("%s is \"%s\", and must be from 10ms to 24h: seconds, or with a unit", flag,
                      vrk_show(text, strlen(text)).text);
}
