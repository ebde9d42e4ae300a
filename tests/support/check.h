/* What every test includes: cmocka, a process for each case, and shorthand for our calls. */
#ifndef VRK_TESTS_CHECK_H
#define VRK_TESTS_CHECK_H

#include "base/attributes.h"
#include "base/size.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <vramkeep/vramkeep.h>

#define KIB VRK_KIB
#define MIB VRK_MIB
#define GIB VRK_GIB

#define TEST(name) static void name(void **state __attribute__((unused)))

/* The library starts once in a process, so each case gets a process of its own. With VRK_TEST set
 * to a case's name, that case alone runs, in this process, as a debugger wants. A program may run
 * several lists. It exits with 77, a skip, if every case was skipped, and fails if VRK_TEST names
 * none of them. With the argument --list it only prints their names. */
#define run_isolated(tests) run_each_in_a_process(tests, VRK_COUNT(tests))
int run_each_in_a_process(const struct CMUnitTest *tests, size_t count);

#define assert_ok(call) assert_status(call, VRK_OK)
#define assert_status(call, expected) check_status(call, expected, __FILE__, __LINE__)
#define assert_contains(text, part) check_contains(text, part, true, __FILE__, __LINE__)
#define assert_lacks(text, part) check_contains(text, part, false, __FILE__, __LINE__)
void check_status(vrk_status status, vrk_status expected, const char *file, int line);
void check_contains(const char *text, const char *part, bool wanted, const char *file, int line);

/* Applies settings, formatted as by printf. */
VRK_PRINTF(1, 2) void configure(const char *format, ...);

/* These fail the test if the call fails. */
void *allocate(size_t size, vrk_stream stream);
vrk_stats stats_of(int device);
vrk_pointer_info info_of(const void *pointer);

/* Allocates, expects to run out of memory, and gives the facts. */
vrk_oom_info run_out(size_t size, vrk_stream stream);

/* Runs the full consistency check on every cache. No call may be under way. */
void assert_consistent(void);

/* Gathers warnings from now on, a line each. */
typedef struct warning_log {
    int count;
    char text[4096];
} warning_log;
void gather_warnings(warning_log *log);

/* Seeded random numbers. The state is any value to start with. */
uint64_t random_next(uint64_t *state);
size_t random_below(uint64_t *state, size_t bound);
/* From 1 to 2^`bits`, with each order of magnitude as likely as the next. */
size_t random_size(uint64_t *state, unsigned bits);

#endif
