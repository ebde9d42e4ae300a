/* What the commands share, and replay and config, run as a user runs them. */
#include "support/check.h"
#include "support/command.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *trace_of(const char *text)
{
    return scratch_file("test.trace", text, strlen(text));
}

static const char *two_blocks(void)
{
    return trace_of("a 0 1000 0\na 1 31457280 0\nf 1\na 2 52428800 0\nf 0\n");
}

TEST(replay_gives_its_figures_as_json_and_as_a_table)
{
    const command_result *run = run_vramkeep("replay", two_blocks(), "--json", "--min-capacity");
    assert_int_equal(run->exit_status, 0);
    assert_int_equal(json_count(run->json, "events"), 5);
    assert_int_equal(json_count(run->json, "peak_requested_bytes"), 50 * MIB + 1000);
    assert_int_equal(json_count(run->json, "peak_allocated_bytes"), 50 * MIB + 1024);
    assert_int_equal(json_count(run->json, "peak_reserved_bytes"), 82 * MIB);
    assert_int_equal(json_count(run->json, "driver_allocs"), 3);
    assert_int_equal(json_count(run->json, "driver_frees"), 0);
    assert_int_equal(json_count(run->json, "ooms"), 0);
    assert_int_equal(json_count(run->json, "min_capacity_bytes"), 52 * MIB);

    run = run_vramkeep("replay", two_blocks());
    assert_contains(run->out, "simulated");
    assert_contains(run->out, "82.00 MiB");
    assert_contains(run->out, "modelled");
}

TEST(replay_says_no_when_it_does_not_fit)
{
    const command_result *run =
        run_vramkeep("replay", "--capacity", "52MiB", two_blocks(), "--json");
    assert_int_equal(run->exit_status, 0);
    assert_int_equal(json_count(run->json, "driver_frees"), 1);
    run = run_vramkeep("replay", "--capacity=0.04 GiB", two_blocks());
    assert_int_equal(run->exit_status, 1);
    assert_contains(run->out, "cannot allocate 50.00 MiB");
}

TEST(a_trace_is_read_however_it_was_saved)
{
    static const char *const traces[] = {
        "\xef\xbb\xbf# saved on Windows\r\na 7 4096 0\r\n\r\nf 7\r\n",
        "\ta\t7\t4096\t0x7f00 # with a comment\n\n\n  f  7  ",
        "a 7 4096 0\rf 7\r",
    };
    for (size_t i = 0; i < VRK_COUNT(traces); i++) {
        const command_result *run = run_vramkeep("replay", trace_of(traces[i]), "--json");
        assert_int_equal(json_count(run->json, "events"), 2);
        assert_int_equal(json_count(run->json, "peak_requested_bytes"), 4096);
    }
}

TEST(a_bad_line_is_reported_with_its_number)
{
    static const struct {
        const char *trace, *words;
    } cases[] = {
        {"a 1 512 0\r\n\r\nz 1\r\n", "line 3: \"z\" is no event"},
        {"a 1 -512 0\n", "line 1: BYTES must be a whole number"},
        {"a 1 99999999999999999999 0\n", "line 1: BYTES must be"},
        {"a 1 512 0\na 1 512 0\n", "line 2: ID 1 is allocated again"},
        {"# none\nf 1\n", "line 2: ID 1 is freed, but was never allocated"},
        {"a 1 512 0\nf 1\nf 1\n", "line 3: ID 1 is freed, but was freed already"},
        {"a 1\n", "line 1: an allocation is"},
        {"# vramkeep-trace 3\n", "needs a newer vramkeep"},
    };
    for (size_t i = 0; i < VRK_COUNT(cases); i++) {
        const command_result *run = run_vramkeep("replay", trace_of(cases[i].trace));
        assert_int_equal(run->exit_status, 2);
        assert_contains(run->err, cases[i].words);
        assert_string_equal(run->out, "");
    }
}

static void assert_bad_usage(const command_result *run, const char *words)
{
    assert_int_equal(run->exit_status, 2);
    assert_contains(run->err, words);
}

TEST(bad_usage_is_explained)
{
    assert_bad_usage(run_vramkeep("replya"), "the nearest is \"replay\"");
    assert_bad_usage(run_vramkeep("replay"), "missing FILE");
    assert_bad_usage(run_vramkeep("replay", "no-such-file"), "No such file");
    assert_bad_usage(run_vramkeep("replay", two_blocks(), "--fast"), "unknown flag --fast");
    assert_bad_usage(run_vramkeep("replay", two_blocks(), "--conf"), "a value must follow");
    assert_bad_usage(run_vramkeep("replay", two_blocks(), "--capacity", "lots"), "such as 40GiB");
    assert_bad_usage(run_vramkeep("config", "max_split_size_mb:5"), "Try \"max_split_size_mb:");
    assert_bad_usage(run_vramkeep("top", "-xy"), "unknown flag -x\n");
    assert_bad_usage(run_vramkeep("config", "--json=1"), "no value can go with --json=1");
    assert_contains(run_vramkeep("top", "-p", "1", "--pid", "2")->err, "--pid is given again");
    assert_bad_usage(run_vramkeep("report", two_blocks(), "-o", ""), "needs -o");
    assert_contains(run_vramkeep("replay", "--help")->out, "--min-capacity");
    assert_contains(run_vramkeep("help", "replay")->out, "--min-capacity");
    assert_contains(run_vramkeep("tune", two_blocks(), "--capacity", "40")->err, "as in 40GiB");
}

/* In the script, $0 is the command and $1 a trace. */
static const command_result *run_in_shell(const char *script)
{
    return run_program((const char *[]){"/bin/sh", "-c", script, VRK_COMMAND, two_blocks(), NULL});
}

TEST(output_that_is_lost_is_a_failure)
{
    static const char *const words[] = {
        "--help", "--version",     "top --help",         "top --once",
        "config", "replay \"$1\"", "convert \"$1\" -o -"};
    for (size_t i = 0; i < VRK_COUNT(words); i++) {
        char script[64];
        snprintf(script, sizeof script, "\"$0\" %s >/dev/full", words[i]);
        assert_bad_usage(run_in_shell(script), "cannot write the output: No space");
    }
}

TEST(a_limit_on_file_size_leaves_nothing_behind)
{
    const command_result *run = run_in_shell(
        "for end in trace trace.gz; do (ulimit -f 0; \"$0\" convert \"$1\" -o \"$1.$end\" 2>&1); "
        "done | cat; ls \"$1\".*");
    assert_contains(run->out, "trace.trace\": File too large");
    assert_contains(run->out, "trace.gz\": File too large");
    assert_int_not_equal(run->exit_status, 0);
}

TEST(the_file_on_standard_input_is_not_replaced)
{
    assert_bad_usage(run_in_shell("\"$0\" report - -o \"$1\" <\"$1\""), "is the input");
}

TEST(a_replaced_file_keeps_its_permissions_whatever_its_name)
{
    char name[NAME_MAX + 1];
    snprintf(name, sizeof name, "%0*d.trace", NAME_MAX - (int)strlen(".trace"), 0);
    const char *path = scratch_file(name, "old", 3);
    assert_int_equal(chmod(path, 0600), 0);
    assert_int_equal(run_vramkeep("convert", two_blocks(), "-o", path)->exit_status, 0);
    assert_int_equal(json_count(run_vramkeep("replay", path, "--json")->json, "events"), 5);
    struct stat file;
    assert_int_equal(stat(path, &file), 0);
    assert_int_equal(file.st_mode & 0777, 0600);

    assert_int_equal(chmod(path, 0400), 0);
    if (access(path, W_OK) != 0) { /* root can write anything */
        assert_bad_usage(run_vramkeep("convert", two_blocks(), "-o", path), "Permission denied");
    }
}

TEST(replay_says_when_the_variable_takes_part)
{
    const command_result *run = run_vramkeep("replay", two_blocks(), "--json");
    assert_int_equal(json_array_size(json_object_get(run->json, "warnings")), 0);
    setenv("VRAMKEEP_ALLOC_CONF", "expandable_segments:True", 1);
    run = run_vramkeep("replay", two_blocks(), "--json");
    assert_contains(run->err, "expandable_segments:True");
    assert_contains(json_string_value(json_array_get(json_object_get(run->json, "warnings"), 0)),
                    "VRAMKEEP_ALLOC_CONF");
    assert_int_equal(json_count(run_vramkeep("tune", two_blocks(), "--json")->json, "device"), 0);
}

TEST(config_prints_the_argument_on_top_of_the_variable)
{
    setenv("VRAMKEEP_ALLOC_CONF", "max_split_size_mb:1G,roundup_power2_divisions:[256:1,>:4]", 1);
    const command_result *run = run_vramkeep("config", "--json", "backend:native,compat:pytorch");
    assert_int_equal(run->exit_status, 0);
    assert_int_equal(json_count(run->json, "max_split_size_mb"), 1024);
    assert_true(json_is_null(json_object_get(run->json, "memory_limit_mb")));
    assert_string_equal(json_string_value(json_object_get(run->json, "compat")), "pytorch");
    assert_string_equal(json_string_value(json_object_get(run->json, "roundup_power2_divisions")),
                        "[256:1,>:4]");
    assert_contains(run->err, "backend is a PyTorch setting");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(replay_gives_its_figures_as_json_and_as_a_table),
        cmocka_unit_test(replay_says_no_when_it_does_not_fit),
        cmocka_unit_test(a_trace_is_read_however_it_was_saved),
        cmocka_unit_test(a_bad_line_is_reported_with_its_number),
        cmocka_unit_test(bad_usage_is_explained),
        cmocka_unit_test(output_that_is_lost_is_a_failure),
        cmocka_unit_test(a_limit_on_file_size_leaves_nothing_behind),
        cmocka_unit_test(the_file_on_standard_input_is_not_replaced),
        cmocka_unit_test(a_replaced_file_keeps_its_permissions_whatever_its_name),
        cmocka_unit_test(replay_says_when_the_variable_takes_part),
        cmocka_unit_test(config_prints_the_argument_on_top_of_the_variable),
    };
    return run_isolated(tests);
}
