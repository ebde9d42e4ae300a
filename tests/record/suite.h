/* The files of test_history, and what they share. */
#ifndef VRK_TESTS_HISTORY_SUITE_H
#define VRK_TESTS_HISTORY_SUITE_H

#include "support/check.h"
#include "support/command.h"
#include "tools/formats/formats.h"

#include <vramkeep/debug.h>
#include <vramkeep/history.h>

int run_path_tests(void);
int run_file_tests(void);
int run_snapshot_tests(void);
int run_holder_tests(void);
int run_serving_tests(void);
int run_debug_tests(void);
int run_lifecycle_tests(void);

/* The contents last until the next call. */
const char *text_of(const char *path);

/* As the command would read it. */
vrk_recording load(const char *path, int device);

size_t count_steps(const char *path, int device);

/* Allocates and frees small blocks. */
void churn(size_t pairs);
void *allocate_tagged(size_t size, const char *tag);

/* Runs a program in a child, from the first call into the library through to exit. It gives the
 * wait status, and leaves standard error in the scratch file "stderr". */
int run_to_exit(void (*program)(void));

#if defined(__SANITIZE_THREAD__)
#define UNDER_THREAD_SANITIZER 1
#elif defined(__has_feature)
#define UNDER_THREAD_SANITIZER __has_feature(thread_sanitizer)
#else
#define UNDER_THREAD_SANITIZER 0
#endif

/* Keeps a function out of line, and so in call stacks. */
#if defined(__clang__)
#define IN_STACKS __attribute__((noinline, disable_tail_calls))
#else
#define IN_STACKS __attribute__((noipa, optimize("no-optimize-sibling-calls")))
#endif

#endif
