/* Settings as people type them, from the environment and from vrk_configure(). */
#include "api/process.h"
#include "support/check.h"

#include <stdlib.h>
#include <string.h>

static vrk_settings parsed(const char *text)
{
    vrk_settings settings = vrk_settings_default();
    if (vrk_settings_apply(&settings, text, "TEXT", NULL) != VRK_OK) {
        fail_msg("%s", vrk_error_draft());
    }
    return settings;
}

static const char *refusal(const char *text)
{
    vrk_settings settings = vrk_settings_default();
    assert_int_equal(vrk_settings_apply(&settings, text, "TEXT", NULL), VRK_ERROR_INVALID_CONFIG);
    return vrk_error_draft();
}

TEST(every_clear_spelling_works)
{
    static const char *const spellings[] = {
        "max_split_size_mb:128,expandable_segments:True",
        "max_split_size_mb=128,expandable_segments=true",
        "expandable_segments:True;max_split_size_mb:128",
        "\"max_split_size_mb:128,expandable_segments:True\"",
        "'max_split_size_mb:128','expandable_segments:1'",
        "\u201cmax_split_size_mb:128, expandable_segments:yes\u201d",
        "max_split_size_mb:128 expandable_segments:True \r\n",
        "\ufeff ,max_split_size_mb : 128MB,,expandable_segments :\u00a0on,",
        "MAX-SPLIT-SIZE-MB:128 MiB,Expandable_Segments:TRUE",
        "max_split_size_mb 0.125G\nexpandable_segments:True",
        "max_split_size_mb:64,expandable_segments:True,max_split_size_mb:128",
        "set PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:128,expandable_segments:True",
        "export VRAMKEEP_ALLOC_CONF='max_split_size_mb:128,expandable_segments:True'",
        "$env:VRAMKEEP_ALLOC_CONF = \"max_split_size_mb:128,expandable_segments:True\"",
        "os.environ['PYTORCH_ALLOC_CONF'] = 'max_split_size_mb:128,expandable_segments:True'",
    };
    for (size_t i = 0; i < VRK_COUNT(spellings); i++) {
        vrk_settings settings = parsed(spellings[i]);
        assert_int_equal(settings.max_split_size, 128 * MIB);
        assert_true(settings.expandable);
    }
    assert_int_equal(parsed("max_split_size_mb:1G").max_split_size, GIB);
    assert_true(parsed("garbage_collection_threshold:0,6,caching:True").gc_threshold == 0.6);
    assert_int_equal(parsed("memory_limit_mb:20,000,caching:True").memory_limit, 20000 * MIB);
    assert_int_equal(parsed("memory_limit_mb:20 000").memory_limit, 20000 * MIB);
    assert_int_equal(parsed("memory_limit_mb:20.000").memory_limit, 20 * MIB);
    assert_int_equal(parsed("memory_limit_mb:1,5G").memory_limit, 1536 * MIB);
    assert_true(parsed("memory_limit_mb:50%").memory_fraction == 0.5);
    assert_int_equal(parsed("record_events:1,000,000").record_events, 1000000);
    assert_int_equal(parsed("record_events:1_000_000").record_events, 1000000);
    assert_int_equal(parsed("record_events:1.000.000").record_events, 1000000);
    assert_true(parsed("per_process_memory_fraction:50%").memory_fraction == 0.5);
    assert_int_equal(parsed("large_segment_size_mb:64").max_non_split_rounding, 64 * MIB);
    assert_int_equal(parsed("max_split_size_mb:12,large_segment_size_mb:12").max_split_size,
                     12 * MIB);
    assert_int_equal(parsed("memory_limit_mb:9,memory_limit_mb:default").memory_limit, SIZE_MAX);
}

TEST(a_list_of_divisions_fills_its_slots)
{
    const uint32_t expected[VRK_DIVISION_SLOTS] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 0, 4, 8, 8, 8, 8};
    vrk_settings settings = parsed("roundup_power2_divisions:[256:1, 512:2, 2G:4, >:8],caching:0");
    assert_memory_equal(settings.divisions.slots, expected, sizeof expected);
    assert_false(settings.caching);
}

TEST(a_refusal_gives_the_cause_and_a_fix_that_works)
{
    static const struct {
        const char *text, *cause, *fix;
    } cases[] = {
        {"C:\\Users\\me\\cuda", "looks like a path", "max_split_size_mb:128"},
        {"1024", "needs a key", "max_split_size_mb:1024"},
        {"caching:True,expandeable_segments:True", "the nearest is \"expandable_segments\"",
         "caching:True,expandable_segments:True"},
        {"max_split:64", "the nearest is \"max_split_size_mb\"", "max_split_size_mb:64"},
        {"max_split_size_mb:10", "from 20 to", "max_split_size_mb:512"},
        {"max_split_size_mb:19", "at least 20", "max_split_size_mb:20"},
        {"max_split_size_mb:0", "from 20 to", "max_split_size_mb:unlimited"},
        {"max_split_size_mb:-1", "from 20 to", "max_split_size_mb:unlimited"},
        {"max_split_size_mb:1,024G", "not \"1,024G\"", "max_split_size_mb:512"},
        {"max_split_size_mb:99999999999999999999", "from 20 to", "max_split_size_mb:512"},
        {"max_split_size_mb", "must be a size", "max_split_size_mb:512"},
        {"expandable_segments:Flase", "True or False", "expandable_segments:False"},
        {"garbage_collection_threshold:1", "less than 1", "garbage_collection_threshold:0.8"},
        {"per_process_memory_fraction:60", "from 0 to 1", "per_process_memory_fraction:0.6"},
        {"roundup_power2_divisions:3", "power of two", "roundup_power2_divisions:4"},
        {"roundup_power2_divisions:[256:1", "list", "roundup_power2_divisions:[256:2,512:4,>:8]"},
        {"driver:simulated", "cuda or sim", "driver:sim"},
    };
    for (size_t i = 0; i < VRK_COUNT(cases); i++) {
        const char *message = refusal(cases[i].text);
        char offer[128];
        snprintf(offer, sizeof offer, "Try \"%s\"", cases[i].fix);
        assert_contains(message, cases[i].text);
        assert_contains(message, cases[i].cause);
        assert_contains(message, offer);
        parsed(cases[i].fix);
    }
    char endless[VRK_SETTINGS_MAX_LENGTH + 2] = "";
    memset(endless, ',', sizeof endless - 1);
    assert_contains(refusal(endless), "limit of 4096");
}

TEST(a_bad_variable_fails_calls_until_it_is_put_right)
{
    void *pointer;
    setenv("VRAMKEEP_ALLOC_CONF", "driver:sim,max_split_size:512", 1);
    assert_status(vrk_malloc(&pointer, MIB, NULL), VRK_ERROR_INVALID_CONFIG);
    assert_contains(vrk_last_error(), "VRAMKEEP_ALLOC_CONF is \"driver:sim,max_split_size:512\"");
    assert_contains(vrk_last_error(), "Try \"driver:sim,max_split_size_mb:512\"");
    assert_status(vrk_configure("driver:sim"), VRK_ERROR_INVALID_CONFIG);

    setenv("VRAMKEEP_ALLOC_CONF", "driver:sim,max_split_size_mb=512", 1);
    allocate(MIB, NULL);
    assert_int_equal(stats_of(0).max_split_size, 512 * MIB);
}

TEST(a_variable_named_with_a_quote_is_found)
{
    setenv("'VRAMKEEP_ALLOC_CONF", "driver:sim,max_split_size_mb:512'", 1);
    assert_int_equal(stats_of(0).max_split_size, 512 * MIB);
}

TEST(a_string_applies_whole_or_not_at_all)
{
    configure("driver:sim,max_split_size_mb:64");
    allocate(1, NULL);
    assert_status(vrk_configure("max_split_size_mb:128,nonsense:1"), VRK_ERROR_INVALID_CONFIG);
    assert_status(vrk_configure("max_split_size_mb:128,sim_devices:2"), VRK_ERROR_INVALID_CONFIG);
    assert_contains(vrk_last_error(), "sim_devices cannot change");
    assert_status(vrk_configure("large_segment_size_mb:100"), VRK_ERROR_INVALID_CONFIG);
    assert_contains(vrk_last_error(), "at most 64");
    configure("driver:sim,memory_limit_mb:2G");

    char *text;
    assert_ok(vrk_format_settings(&text, VRK_FORMAT_JSON));
    assert_contains(text, "\"max_split_size_mb\": 64,");
    assert_contains(text, "\"memory_limit_mb\": 2048,");
    free(text);
}

TEST(settings_that_do_nothing_warn_once)
{
    warning_log log;
    gather_warnings(&log);
    for (int i = 0; i < 2; i++) {
        configure("driver:sim,backend:cudaMallocAsync,page_size_mb:4");
        allocate(1, NULL);
    }
    assert_int_equal(log.count, 2);
    assert_contains(log.text, "backend is a PyTorch setting");
    assert_contains(log.text, "page_size_mb has no effect");
    configure("compat:pytorch,garbage_collection_threshold:0.5");
    assert_contains(log.text, "garbage_collection_threshold has no effect");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_clear_spelling_works),
        cmocka_unit_test(a_list_of_divisions_fills_its_slots),
        cmocka_unit_test(a_refusal_gives_the_cause_and_a_fix_that_works),
        cmocka_unit_test(a_bad_variable_fails_calls_until_it_is_put_right),
        cmocka_unit_test(a_variable_named_with_a_quote_is_found),
        cmocka_unit_test(a_string_applies_whole_or_not_at_all),
        cmocka_unit_test(settings_that_do_nothing_warn_once),
    };
    return run_isolated(tests);
}
