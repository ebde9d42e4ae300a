/* Runs a program's cases, and gives the verdict on all of them. */
#include "support/check.h"

#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    PASSED = 0,
    FAILED = 1,
    SKIPPED = 77
};

static bool is_listing;
static bool has_cases;
static int cases_chosen;
static int cases_skipped;

static CMUnitTestFunction body;
static bool has_reached_end;

static void run_body(void **state)
{
    body(state);
    has_reached_end = true;
}

/* cmocka counts only failures. A case that neither failed nor reached its end was skipped. */
static int run_here(const struct CMUnitTest *test)
{
    struct CMUnitTest watched = *test;
    body = test->test_func;
    watched.test_func = run_body;
    has_reached_end = false;
    if (_cmocka_run_group_tests(test->name, &watched, 1, NULL, NULL) != 0) {
        return FAILED;
    }
    return has_reached_end ? PASSED : SKIPPED;
}

static int run_in_child(const struct CMUnitTest *test)
{
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        exit(run_here(test));
    }
    int status = -1;
    if (child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status) &&
        (WEXITSTATUS(status) == PASSED || WEXITSTATUS(status) == SKIPPED)) {
        return WEXITSTATUS(status);
    }
    fprintf(stderr, "%s failed, with wait status %#x\n", test->name, (unsigned)status);
    return FAILED;
}

int run_each_in_a_process(const struct CMUnitTest *tests, size_t count)
{
    const char *only = getenv("VRK_TEST");
    bool has_failed = false;
    has_cases = true;
    for (size_t i = 0; i < count; i++) {
        if (is_listing) {
            puts(tests[i].name);
        } else if (!only || strcmp(only, tests[i].name) == 0) {
            int outcome = only ? run_here(&tests[i]) : run_in_child(&tests[i]);
            cases_chosen++;
            cases_skipped += outcome == SKIPPED;
            has_failed |= outcome == FAILED;
        }
    }
    return has_failed;
}

/* The verdict needs every list of cases, so the linker's --wrap puts this around main(). */
int __real_main(int argc, char **argv) __attribute__((weak));
int __wrap_main(int argc, char **argv);
int __wrap_main(int argc, char **argv)
{
    const char *only = getenv("VRK_TEST");
    is_listing = argc == 2 && strcmp(argv[1], "--list") == 0;
    int status = __real_main(argc, argv);
    /* Some tests start their own program again, with arguments, to play another part. */
    if (status != PASSED || is_listing || (argc > 1 && !has_cases)) {
        return status;
    }
    if (only && cases_chosen == 0) {
        fprintf(stderr, "VRK_TEST is \"%s\", but no case has that name: see --list\n", only);
        return FAILED;
    }
    return cases_skipped == cases_chosen ? SKIPPED : PASSED;
}
