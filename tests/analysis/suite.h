/* The cases of each file here, which run as one program, and what they share. */
#ifndef VRK_TESTS_ANALYSIS_SUITE_H
#define VRK_TESTS_ANALYSIS_SUITE_H

#include "support/check.h"
#include "support/command.h"
#include "tools/formats/formats.h"

#include <string.h>

int run_format_tests(void);
int run_source_tests(void);
int run_diagnosis_tests(void);
int run_released_tests(void);
int run_refusal_tests(void);
int run_tuning_tests(void);
int run_page_tests(void);
int run_message_tests(void);
int run_end_to_end_tests(void);

#define FIXTURE(name) (VRK_SOURCE_DIR "/tests/analysis/fixtures/" name)

#define CASE(name) (VRK_SOURCE_DIR "/tests/analysis/cases/" name)

const char *scratch_text(const char *name, const char *text);
const char *scratch_gzip(const char *name, const void *contents, size_t size);

/* A scratch copy of a file in cases/, in which the first `old` has become `new`. */
const char *case_with(const char *name, const char *old, const char *new);

/* The caller frees it. It ends with a NUL that `size`, which may be NULL, leaves out. */
char *contents_of(const char *path, size_t *size);

/* These fail the test if the key is missing, or of another type. */
const char *json_text(const json_t *object, const char *key);
bool json_flag(const json_t *object, const char *key);

/* Runs the command, and fails the test unless it exits with `status`. */
#define expect(status, ...) check_exit(run_vramkeep(__VA_ARGS__), status)
const command_result *check_exit(const command_result *run, int status);

/* A trace of `events` random allocations and frees on three streams, as a scratch file. */
const char *random_trace(uint64_t seed, int events, unsigned size_bits);

/* The JSON inside a page. It lasts until the next call. */
const json_t *data_of_page(const char *path);

#endif
