/* Running the vramkeep command as a user would. */
#ifndef VRK_TESTS_COMMAND_H
#define VRK_TESTS_COMMAND_H

#include <jansson.h>
#include <stddef.h>

typedef struct command_result {
    int exit_status;
    char *out;
    char *err;
    json_t *json; /* the output, if it is JSON */
} command_result;

/* The result lasts until the next call. */
#define run_vramkeep(...) run_program((const char *[]){VRK_COMMAND, __VA_ARGS__, NULL})
const command_result *run_program(const char *const *argv);

/* Fails the test unless the object has a whole number under that key. */
long long json_count(const json_t *object, const char *key);

/* Paths in a folder of this process's own, which goes at exit. Each lasts until then. */
const char *scratch_path(const char *name);
const char *scratch_file(const char *name, const void *contents, size_t size);

/* A path under the shared folder, which lasts until the next call. It skips the test if the file
 * is missing. */
const char *shared_path(const char *name);

#endif
