/* Starts a program with the preload library. It takes this process's place, so that signals and
 * the exit status are the program's own. */
#include "base/text.h"
#include "config/pairs.h"
#include "tools/cli/cli.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PRELOAD_NAME "libvramkeep_preload.so"

enum {
    CONF,
    RECORD
};

/* It lies beside the command in a build tree, and in the library folder once installed. */
static vrk_status find_preload(char found[PATH_MAX])
{
    char folder[PATH_MAX];
    if (!realpath("/proc/self/exe", folder)) {
        return vrk_fail(VRK_ERROR_IO, "cannot tell where this command is: %s", strerror(errno));
    }
    *strrchr(folder, '/') = '\0';
    static const char *const places[] = {".", VRK_BIN_TO_LIB};
    for (size_t i = 0; i < VRK_COUNT(places); i++) {
        char path[PATH_MAX] = "";
        vrk_append(path, sizeof path, "%s/%s/" PRELOAD_NAME, folder, places[i]);
        if (realpath(path, found)) {
            return VRK_OK;
        }
    }
    return vrk_fail(VRK_ERROR_IO, PRELOAD_NAME " is missing from %s/" VRK_BIN_TO_LIB,
                    vrk_show(folder, strlen(folder)).text);
}

/* Ours goes last, after a sanitizer's runtime or a tool that wants to see the calls first. */
static vrk_status add_to_list(const char *variable, const char *entry)
{
    const char *others = getenv(variable);
    char *list;
    if (asprintf(&list, "%s%s%s", others ? others : "", others && *others ? ":" : "", entry) < 0) {
        return vrk_fail_host_memory();
    }
    bool is_set = setenv(variable, list, 1) == 0;
    free(list);
    return is_set ? VRK_OK : vrk_fail_host_memory();
}

static vrk_status arrange_preload(void)
{
    char path[PATH_MAX];
    VRK_TRY(find_preload(path));
    if (strchr(path, ':') || (strchr(path, ' ') && strchr(path, ';'))) {
        return vrk_fail(VRK_ERROR_IO,
                        "the loader cannot preload %s: install vramkeep in a folder with no colon "
                        "or semicolon in its path",
                        vrk_show(path, strlen(path)).text);
    }
    if (!strchr(path, ' ')) {
        return add_to_list("LD_PRELOAD", path);
    }
    /* The loader splits LD_PRELOAD at spaces, but not its search path. */
    *strrchr(path, '/') = '\0';
    VRK_TRY(add_to_list("LD_LIBRARY_PATH", path));
    return add_to_list("LD_PRELOAD", PRELOAD_NAME);
}

static void append_settings(char *text, size_t capacity, const char *more)
{
    char clean[VRK_CLEAN_CAPACITY];
    vrk_pairs_clean(more ? more : "", clean);
    vrk_append(text, capacity, "%s%s", *clean ? "," : "", clean);
}

/* The path is made absolute, since the program may change its folder. */
static vrk_status resolve_recording(const char *given, char path[PATH_MAX])
{
    char folder[PATH_MAX] = "";
    const char *home = getenv("HOME");
    if (home && !strncmp(given, "~/", 2)) { /* no shell expands --record=~/FILE */
        vrk_append(folder, sizeof folder, "%s", home);
        given += 2;
    } else if (!*given || (*given != '/' && !getcwd(folder, sizeof folder))) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "--record needs the path of a file");
    }
    *path = '\0';
    vrk_append(path, PATH_MAX, "%s%s%s", folder, *folder ? "/" : "", given);
    memcpy(folder, path, PATH_MAX);
    strrchr(folder, '/')[1] = '\0';
    struct stat file;
    bool exists = stat(path, &file) == 0;
    errno = EISDIR;
    if ((exists && S_ISDIR(file.st_mode)) || access(exists ? path : folder, W_OK) != 0) {
        return vrk_fail(VRK_ERROR_IO, "cannot record to %s: %s",
                        vrk_show(given, strlen(given)).text, strerror(errno));
    }
    return VRK_OK;
}

static vrk_status arrange_settings(const char *conf, const char *record)
{
    vrk_settings settings;
    VRK_TRY(vrk_cli_settings(conf, "--conf", &settings));
    char text[VRK_SETTINGS_MAX_LENGTH + 2] = "exit_summary:True"; /* room to be found too long */
    append_settings(text, sizeof text, getenv(VRK_SETTINGS_VARIABLE));
    append_settings(text, sizeof text, conf);
    char path[PATH_MAX];
    if (record) {
        VRK_TRY(resolve_recording(record, path));
        vrk_append(text, sizeof text, ",record_file:\"");
        for (const char *at = path; *at; at++) {
            vrk_append(text, sizeof text, *at == '"' ? "\"%c" : "%c", *at);
        }
        vrk_append(text, sizeof text, "\"");
    }
    VRK_TRY(vrk_settings_apply(&settings, text, "the whole of the settings", &(vrk_warner){0}));
    return setenv(VRK_SETTINGS_VARIABLE, text, 1) == 0 ? VRK_OK : vrk_fail_host_memory();
}

static int run(const vrk_arguments *arguments)
{
    const char *program = arguments->operands[0];
    if (arrange_settings(arguments->flags[CONF], arguments->flags[RECORD]) == VRK_OK &&
        arrange_preload() == VRK_OK) {
        execvp(program, arguments->operands);
        vrk_error_write("cannot run %s: %s", vrk_show(program, strlen(program)).text,
                        strerror(errno));
    }
    return vrk_cli_fail();
}

const vrk_command vrk_run_command = {
    .name = "run",
    .operands = "-- PROGRAM [ARGUMENT...]",
    .summary = "Serve an unmodified program's cudaMalloc and cudaFree from the cache",
    .fewest_operands = 1,
    .most_operands = INT_MAX,
    .flags_end_at_operand = true,
    .flags = {[CONF] = {"conf", "SETTINGS", "apply these on top of " VRK_SETTINGS_VARIABLE, 0},
              [RECORD] = {"record", "FILE", "record every allocation, for replay and tune", 0}},
    .run = run,
};
