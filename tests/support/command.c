#include "support/command.h"

#include "support/check.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MOST_SCRATCH_NAMES = 64
};

static char folder[256];
static pid_t folder_owner;

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

static void remove_folder(void)
{
    if (getpid() == folder_owner) {
        nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    }
}

const char *scratch_path(const char *name)
{
    static char paths[MOST_SCRATCH_NAMES][512];
    if (!folder_owner) {
        const char *parent = getenv("TMPDIR");
        snprintf(folder, sizeof folder, "%s/vramkeep-test-XXXXXX", parent ? parent : "/tmp");
        assert_non_null(mkdtemp(folder));
        folder_owner = getpid();
        atexit(remove_folder);
    }
    char path[sizeof paths[0]];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    size_t i = 0;
    while (i + 1 < MOST_SCRATCH_NAMES && paths[i][0] && strcmp(paths[i], path) != 0) {
        i++;
    }
    assert_true(i + 1 < MOST_SCRATCH_NAMES);
    return memcpy(paths[i], path, sizeof path);
}

const char *scratch_file(const char *name, const void *contents, size_t size)
{
    const char *path = scratch_path(name);
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(contents, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
    return path;
}

const char *shared_path(const char *name)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", VRK_SHARED_DIR, name);
    if (access(path, R_OK) != 0) {
        print_message("skipped, as %s is missing\n", path);
        skip();
    }
    return path;
}

static void read_text(const char *path, char **text)
{
    FILE *file = fopen(path, "rb");
    size_t capacity = 0;
    assert_non_null(file);
    free(*text);
    *text = NULL;
    if (getdelim(text, &capacity, '\0', file) < 0) {
        free(*text);
        *text = strdup("");
    }
    fclose(file);
}

const command_result *run_program(const char *const *argv)
{
    static command_result result;
    const char *out = scratch_path("stdout");
    const char *err = scratch_path("stderr");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, 0, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, 1, out, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    posix_spawn_file_actions_addopen(&actions, 2, err, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    pid_t child;
    int status;
    assert_int_equal(posix_spawnp(&child, argv[0], &actions, NULL, (char **)argv, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    assert_int_equal(waitpid(child, &status, 0), child);

    read_text(out, &result.out);
    read_text(err, &result.err);
    if (!WIFEXITED(status)) {
        fail_msg("%s died of signal %d: %s", argv[0], WTERMSIG(status), result.err);
    }
    result.exit_status = WEXITSTATUS(status);
    json_decref(result.json);
    result.json = json_loads(result.out, JSON_REJECT_DUPLICATES, NULL);
    return &result;
}

long long json_count(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    if (!json_is_integer(value)) {
        fail_msg("the JSON has no whole number under \"%s\"", key);
    }
    return json_integer_value(value);
}
