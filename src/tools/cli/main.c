/* The vramkeep command: finds the subcommand and runs it. */
#include "base/text.h"
#include "command_list.h"
#include "tools/cli/cli.h"

#include <string.h>
#include <vramkeep/process.h>

/* The build defines COMMANDS(X) from the files in commands/. */
#define DECLARE(name) extern const vrk_command vrk_##name##_command;
#define POINT_TO(name) &vrk_##name##_command,
COMMANDS(DECLARE)
static const vrk_command *const commands[] = {COMMANDS(POINT_TO)};

static void print_usage(FILE *out)
{
    fputs("usage: vramkeep COMMAND [--help] ...\n\n", out);
    for (size_t i = 0; i < VRK_COUNT(commands); i++) {
        fprintf(out, "  %-10s %s\n", commands[i]->name, commands[i]->summary);
    }
    fputs("\nExit status: 0 success, 1 a negative answer, 2 bad usage or input.\n", out);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_usage(stderr);
        return VRK_EXIT_BAD_INPUT;
    }
    if (argc == 3 && !strcmp(argv[1], "help")) {
        argv[1] = argv[2];
        argv[2] = (char *)"--help";
    }
    const char *word = argv[1];
    if (!strcmp(word, "--help") || !strcmp(word, "-h") || !strcmp(word, "help")) {
        print_usage(stdout);
        return vrk_cli_finish_text();
    }
    if (!strcmp(word, "--version")) {
        printf("vramkeep %s%s\n", vrk_version(),
               VRK_WITH_CUDA ? "" : " (this build has only the simulated device)");
        return vrk_cli_finish_text();
    }
    const vrk_command *nearest = commands[0];
    for (size_t i = 0; i < VRK_COUNT(commands); i++) {
        if (!strcmp(word, commands[i]->name)) {
            return vrk_cli_run(commands[i], argc - 1, argv + 1);
        }
        if (vrk_edit_distance(word, commands[i]->name) < vrk_edit_distance(word, nearest->name)) {
            nearest = commands[i];
        }
    }
    fprintf(stderr,
            "vramkeep: there is no command \"%s\"; the nearest is \"%s\"\nSee: vramkeep --help\n",
            vrk_show(word, strlen(word)).text, nearest->name);
    return VRK_EXIT_BAD_INPUT;
}
