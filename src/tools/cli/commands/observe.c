/* Starts a program so that each Python in it watches its own PyTorch. The program takes this
 * process's place, so that signals and the exit status are its own. */
#include "base/text.h"
#include "tools/cli/cli.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    OUTPUT,
    EVENTS,
    NO_STACKS,
    CAUGHT,
    FLAG_COUNT
};

enum {
    MOST_EVENTS = 100000000
};

/* The module lies beside the command in a build tree, and elsewhere once installed. */
static vrk_status find_startup_folder(char found[PATH_MAX])
{
    char folder[PATH_MAX];
    if (!realpath("/proc/self/exe", folder)) {
        return vrk_fail(VRK_ERROR_IO, "cannot tell where this command is: %s", strerror(errno));
    }
    *strrchr(folder, '/') = '\0';
    static const char *const places[] = {"python/vramkeep", VRK_BIN_TO_MODULE};
    for (size_t i = 0; i < VRK_COUNT(places); i++) {
        char path[PATH_MAX] = "";
        vrk_append(path, sizeof path, "%s/%s/_startup", folder, places[i]);
        if (realpath(path, found)) {
            return VRK_OK;
        }
    }
    return vrk_fail(VRK_ERROR_IO, "the Python module is missing from %s/" VRK_BIN_TO_MODULE,
                    vrk_show(folder, strlen(folder)).text);
}

/* Ours goes first, or another sitecustomize would hide it. Ours then runs that one. */
static vrk_status arrange_path(void)
{
    char folder[PATH_MAX];
    VRK_TRY(find_startup_folder(folder));
    if (strchr(folder, ':')) {
        return vrk_fail(VRK_ERROR_IO,
                        "PYTHONPATH cannot hold %s: install vramkeep in a folder with no colon in "
                        "its path",
                        vrk_show(folder, strlen(folder)).text);
    }
    const char *others = getenv("PYTHONPATH");
    char *list;
    if (asprintf(&list, "%s%s%s", folder, others && *others ? ":" : "", others ? others : "") < 0) {
        return vrk_fail_host_memory();
    }
    bool is_set = setenv("PYTHONPATH", list, 1) == 0;
    free(list);
    return is_set ? VRK_OK : vrk_fail_host_memory();
}

/* A folder that was asked for is checked now, and not after a week's run. The path is made
 * absolute, since the program may change its folder. */
static vrk_status resolve_output(const char *given, char path[PATH_MAX])
{
    struct stat folder;
    if (!given) {
        if (!realpath(".", path)) {
            snprintf(path, PATH_MAX, ".");
        }
        return VRK_OK;
    }
    if ((mkdir(given, 0777) == 0 || errno == EEXIST) && realpath(given, path) &&
        stat(path, &folder) == 0) {
        errno = ENOTDIR;
        if (S_ISDIR(folder.st_mode) && access(path, W_OK | X_OK) == 0) {
            return VRK_OK;
        }
    }
    const char *why = strerror(errno);
    return vrk_fail(VRK_ERROR_IO, "cannot save files in \"%s\": %s",
                    vrk_show(given, strlen(given)).text, why);
}

static vrk_status check_events(const char *text)
{
    long long count = text[strspn(text, "0123456789")] ? 0 : strtoll(text, NULL, 10);
    return count >= 1 && count <= MOST_EVENTS
               ? VRK_OK
               : vrk_fail(VRK_ERROR_INVALID_ARGUMENT,
                          "--events is \"%s\", and must be a whole number from 1 to %d",
                          vrk_show(text, strlen(text)).text, MOST_EVENTS);
}

/* _startup/_vramkeep_hook.py reads these. */
static vrk_status arrange_options(const char *const *flags)
{
    static const char *const variables[] = {[OUTPUT] = "VRAMKEEP_OBSERVE_OUTPUT",
                                            [EVENTS] = "VRAMKEEP_OBSERVE_EVENTS",
                                            [NO_STACKS] = "VRAMKEEP_OBSERVE_NO_STACKS",
                                            [CAUGHT] = "VRAMKEEP_OBSERVE_CAUGHT"};
    char output[PATH_MAX];
    VRK_TRY(flags[EVENTS] ? check_events(flags[EVENTS]) : VRK_OK);
    VRK_TRY(resolve_output(flags[OUTPUT], output));
    for (int flag = 0; flag < FLAG_COUNT; flag++) {
        const char *value = flag == OUTPUT ? output : flags[flag];
        if (value ? setenv(variables[flag], *value ? value : "1", 1) : unsetenv(variables[flag])) {
            return vrk_fail_host_memory();
        }
    }
    return VRK_OK;
}

static int run(const vrk_arguments *arguments)
{
    const char *program = arguments->operands[0];
    if (arrange_options(arguments->flags) == VRK_OK && arrange_path() == VRK_OK) {
        execvp(program, arguments->operands);
        vrk_error_write("cannot run %s: %s", vrk_show(program, strlen(program)).text,
                        strerror(errno));
    }
    return vrk_cli_fail();
}

const vrk_command vrk_observe_command = {
    .name = "observe",
    .operands = "-- PROGRAM [ARGUMENT...]",
    .summary = "Watch an unmodified PyTorch program, and diagnose its out-of-memory error",
    .fewest_operands = 1,
    .most_operands = INT_MAX,
    .flags_end_at_operand = true,
    .flags =
        {
            [OUTPUT] = {"output", "FOLDER", "where the snapshot and report go; by default here",
                        'o'},
            [EVENTS] = {"events", "N", "how many to keep for each device; by default 100000", 0},
            [NO_STACKS] = {"no-stacks", NULL, "leave out Python stacks, which are most of the cost",
                           0},
            [CAUGHT] = {"caught", NULL, "diagnose the first error even if the program catches it",
                        0},
        },
    .run = run,
};
