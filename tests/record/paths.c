/* File names in settings, as people type them. */
#include "base/file.h"
#include "base/text.h"
#include "suite.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static vrk_settings parsed(const char *text)
{
    vrk_settings settings = vrk_settings_default();
    if (vrk_settings_apply(&settings, text, "the text", NULL) != VRK_OK) {
        fail_msg("%s", vrk_error_draft());
    }
    return settings;
}

TEST(names_survive_the_parser)
{
    static const char *const cases[][2] = {
        {"record_file:a.trace,debug:True", "a.trace"},
        {"debug:True;record_file = /tmp/a.trace \r\n", "/tmp/a.trace"},
        {"record_file:My Runs/run 2, final.trace debug:True", "My Runs/run 2, final.trace"},
        {"record_file:/home/o'brien/a.trace, debug = 1", "/home/o'brien/a.trace"},
        {"record_file:runs/lr=0.1,bs=32/12:30.trace,debug=True", "runs/lr=0.1,bs=32/12:30.trace"},
        {"record_file:logs,debug/a,1.trace;debug:on", "logs,debug/a,1.trace"},
        {"record_file:/x/alloc_conf/a,debug:True", "/x/alloc_conf/a"},
        {"\"debug:True,record_file:a b.trace\"", "a b.trace"},
        {"export VRAMKEEP_ALLOC_CONF='debug:1,record_file:\"a b\"'", "a b"},
        {"VRAMKEEP_ALLOC_CONF=\"record_file:\\\"a b\\\",debug:1\"", "a b"},
        {"--RECORD-FILE=\u201cdonn\u00e9es 1\u201d --debug=1", "donn\u00e9es 1"},
        {"record_file:'it's, debug:False',debug:1", "it's, debug:False"},
        {"record_file:C:\\Users\\me\\[1].trace,\\\ndebug:1", "C:\\Users\\me\\[1].trace"},
        {"record_file:a\uff0cdebug\uff1aTrue", "a"},
        {"record_file:a,debug:1,record_file:none", ""},
        {"record_file:a,debug:1,record_file:default", ""},
    };
    for (size_t i = 0; i < VRK_COUNT(cases); i++) {
        vrk_settings settings = parsed(cases[i][0]);
        assert_string_equal(settings.record_file.text, cases[i][1]);
        assert_true(settings.debug);
    }
}

TEST(any_name_can_be_quoted)
{
    static const char *const pieces[] = {
        "\"",           "'",     ",", " ", ";", ":", "=", "\\", "a", "\n", "debug:0", "ALLOC_CONF=",
        "record_file:", "\u201d"};
    uint64_t seed = 1;
    for (int round = 0; round < 600; round++) {
        char name[256] = "";
        char text[600] = "record_file:\"";
        for (size_t count = 1 + random_below(&seed, 8); count > 0; count--) {
            const char *piece = pieces[random_below(&seed, VRK_COUNT(pieces))];
            vrk_append(name, sizeof name, "%s", piece);
            vrk_append(text, sizeof text, "%s", piece[0] == '"' ? "\"\"" : piece);
        }
        vrk_append(text, sizeof text, "\",debug:True");
        vrk_settings settings = parsed(text);
        assert_string_equal(settings.record_file.text, name);
        assert_true(settings.debug);
    }
}

TEST(what_is_no_name_is_refused)
{
    char long_name[2000] = "record_file:";
    memset(long_name + strlen(long_name), 'x', VRK_PATH_MAX);
    const char *const cases[] = {"record_file:", "record_file:,debug:1", "record_file:True",
                                 "record_file", long_name};
    for (size_t i = 0; i < VRK_COUNT(cases); i++) {
        assert_status(vrk_configure(cases[i]), VRK_ERROR_INVALID_CONFIG);
        assert_contains(vrk_last_error(), "must be a file name");
    }
    assert_status(vrk_configure("record_file:a.trace,debg:1"), VRK_ERROR_INVALID_CONFIG);
    assert_contains(vrk_last_error(), "the nearest is \"debug\"");
}

TEST(spelled_settings_read_back)
{
    vrk_settings first = parsed("max_split_size_mb:1.5G,roundup_power2_divisions:[256:2,>:4],"
                                "garbage_collection_threshold:60%,memory_limit_mb:unlimited,"
                                "compat:pytorch,expandable_segments:1");
    char text[VRK_SETTINGS_MAX_LENGTH];
    assert_ok(vrk_settings_spell(&first, text));
    vrk_settings second = parsed(text);
    assert_int_equal(second.max_split_size, 1536 * MIB);
    assert_memory_equal(&second.divisions, &first.divisions, sizeof first.divisions);
    assert_true(second.gc_threshold == 0.6 && second.expandable);
    assert_int_equal(second.given, first.given);
}

TEST(names_hold_the_process_and_the_rank)
{
    char path[PATH_MAX];
    char expected[64];
    clearenv();
    setenv("HOME", "/home/me", 1);
    snprintf(expected, sizeof expected, "/home/me/%d-0-%%p-50%%x%%", (int)getpid());
    assert_ok(vrk_expand_path("~/%p-%r-%%p-50%x%", path));
    assert_string_equal(path, expected);

    static const char *const steps[][3] = {{"SLURM_PROCID", "1", "1"},
                                           {"OMPI_COMM_WORLD_RANK", "2", "2"},
                                           {"RANK", "../3", "2"},
                                           {"RANK", "14", "14"}};
    for (size_t i = 0; i < VRK_COUNT(steps); i++) {
        setenv(steps[i][0], steps[i][1], 1);
        assert_ok(vrk_expand_path("%r", path));
        assert_string_equal(path, steps[i][2]);
    }
}

int run_path_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_survive_the_parser),
        cmocka_unit_test(any_name_can_be_quoted),
        cmocka_unit_test(what_is_no_name_is_refused),
        cmocka_unit_test(spelled_settings_read_back),
        cmocka_unit_test(names_hold_the_process_and_the_rank),
    };
    return run_isolated(tests);
}
