/* Tags, call sites, the leak report and scopes. */
#include "api/process.h"
#include "base/text.h"
#include "cache/types.h"
#include "record/call_sites.h"
#include "suite.h"

#include <stdlib.h>
#include <string.h>

enum {
    LISTING_SIZE = 2048
};

static void list_holder(const vrk_holder *holder, void *listing)
{
    const char *frame = holder->frame_count ? holder->frames[0] : "";
    vrk_append(listing, LISTING_SIZE, "[%s|%.*s|%zu|%zu]", holder->tag, (int)strcspn(frame, " "),
               frame, holder->allocations, holder->requested_bytes);
}

static void assert_holders(vrk_grouping grouping, const char *expected)
{
    char listing[LISTING_SIZE] = "";
    assert_ok(vrk_visit_holders(0, grouping, list_holder, listing));
    assert_string_equal(listing, expected);
}

TEST(tags_nest_and_need_no_recording)
{
    configure("driver:sim");
    allocate(1, NULL);
    assert_ok(vrk_push_tag("model"));
    allocate(5000, NULL);
    assert_ok(vrk_push_tag("encoder"));
    allocate(3000, NULL);
    allocate(4000, NULL);
    assert_ok(vrk_free(allocate(90000, NULL)));
    allocate_tagged(20000, "scratch");
    assert_ok(vrk_pop_tag());
    allocate(6000, NULL);
    assert_ok(vrk_pop_tag());
    allocate(2, NULL); /* where the freed block's tag must not linger */
    assert_status(vrk_pop_tag(), VRK_ERROR_INVALID_ARGUMENT);
    assert_holders(VRK_GROUP_BY_TAG,
                   "[scratch||1|20000][model||2|11000][model/encoder||2|7000][||2|3]");
}

TEST(too_many_tags_cost_a_warning)
{
    static warning_log log;
    gather_warnings(&log);
    configure("driver:sim");
    assert_ok(vrk_push_tag("outer"));
    for (int i = 0; i < VRK_MOST_SITES; i++) {
        char tag[16];
        snprintf(tag, sizeof tag, "%d", i);
        assert_ok(vrk_push_tag(tag));
        assert_ok(vrk_pop_tag());
    }
    allocate(1, NULL);
    assert_holders(VRK_GROUP_BY_TAG, "[outer||1|1]");
    assert_int_equal(log.count, 1);
}

IN_STACKS static void load_weights(void)
{
    void *pointer;
    vrk_malloc(&pointer, 8000, NULL);
}

IN_STACKS static void make_batch(void)
{
    void *pointer;
    vrk_malloc(&pointer, 1000, NULL);
}

IN_STACKS static void allocate_at_two_sites(int batches)
{
    load_weights();
    for (volatile int i = 0; i < batches; i++) {
        make_batch();
    }
}

TEST(sites_name_the_calling_functions)
{
    configure("driver:sim,record_stacks:True,record_file:%s", scratch_path("trace"));
    allocate_at_two_sites(2);
    assert_holders(VRK_GROUP_BY_SITE, "[|load_weights|1|8000][|make_batch|2|2000]");
    assert_holders(VRK_GROUP_BY_ALLOCATION,
                   "[|load_weights|1|8000][|make_batch|1|1000][|make_batch|1|1000]");
    assert_holders(VRK_GROUP_BY_TAG, "[||3|10000]");
    assert_ok(vrk_flush_recording());
    assert_contains(text_of(scratch_path("trace")), " make_batch\t/");
    assert_contains(text_of(scratch_path("trace")), " allocate_at_two_sites\t/");
}

TEST(lists_come_as_table_and_json)
{
    configure("driver:sim");
    allocate_tagged(MIB, "say \"hi\"\x1b[2J");
    char *text;
    assert_ok(vrk_format_holders(&text, 0, VRK_GROUP_BY_TAG, VRK_FORMAT_TABLE));
    assert_contains(text, "(simulated)");
    assert_contains(text, "1.00 MiB of device memory in 1 allocation");
    assert_lacks(text, "\x1b");
    free(text);
    assert_ok(vrk_format_holders(&text, 0, VRK_GROUP_BY_SITE, VRK_FORMAT_JSON));
    json_t *json = json_loads(text, 0, NULL);
    assert_int_equal(
        json_count(json_array_get(json_object_get(json, "holders"), 0), "allocated_bytes"), MIB);
    json_decref(json);
    free(text);
    assert_status(vrk_print_holders(stdout, 1, VRK_GROUP_BY_TAG, VRK_FORMAT_JSON),
                  VRK_ERROR_INVALID_DEVICE);
    assert_status(vrk_print_holders(stdout, 0, (vrk_grouping)3, VRK_FORMAT_JSON),
                  VRK_ERROR_INVALID_ARGUMENT);
}

static void leak(void)
{
    configure("driver:sim,leak_report:True,record_stacks:True");
    assert_ok(vrk_free(allocate_tagged(MIB, "returned")));
    assert_ok(vrk_push_tag("input"));
    allocate_at_two_sites(2);
}

TEST(leaks_are_reported_at_exit)
{
    assert_int_equal(run_to_exit(leak), 0);
    const char *report = text_of(scratch_path("stderr"));
    assert_contains(report, "never freed on device 0 (simulated)");
    assert_contains(report, "with the tag \"input\"\n    in load_weights (");
    assert_contains(report, "In all, 10.00 KiB in 3 allocations.");
    assert_lacks(report, "returned");
}

static vrk_scope_stats end_scope(vrk_scope scope)
{
    vrk_scope_stats stats = {.struct_size = sizeof stats};
    assert_ok(vrk_scope_end(scope, &stats));
    return stats;
}

TEST(inner_and_outer_scopes_have_their_own_peaks)
{
    vrk_scope outer;
    vrk_scope inner;
    configure("driver:sim");
    assert_ok(vrk_scope_begin(&outer, 0));
    assert_ok(vrk_free(allocate(100 * MIB, NULL)));
    assert_ok(vrk_scope_begin(&inner, 0));
    assert_ok(vrk_free(allocate(10 * MIB, NULL)));
    assert_int_equal(end_scope(inner).peak_allocated_bytes, 10 * MIB);
    assert_int_equal(end_scope(outer).peak_allocated_bytes, 100 * MIB);
    assert_int_equal(vrk_max_memory_allocated(0), 100 * MIB);
    assert_status(vrk_scope_end(inner, NULL), VRK_ERROR_INVALID_ARGUMENT);
    assert_null(vrk_process_allocator()->observer.notify); /* and now they cost nothing */
}

TEST(overlapping_scopes_match_a_model)
{
    struct {
        vrk_scope id;
        size_t start, allocated, reserved;
    } scopes[6] = {0};
    void *live[10] = {0};
    uint64_t seed = 11;
    configure("driver:sim,sim_devices:2");
    for (int step = 0; step < 5000; step++) {
        size_t i = random_below(&seed, 20);
        assert_ok(vrk_sim_set_device(step % 3 == 0));
        if (i < VRK_COUNT(live)) {
            assert_ok(vrk_free(live[i]));
            live[i] = allocate(random_size(&seed, 26), NULL);
        } else if ((i -= VRK_COUNT(live)) >= VRK_COUNT(scopes)) {
            assert_ok(i % 4 ? vrk_reset_peak_stats(0) : vrk_empty_cache());
        } else if (scopes[i].id) {
            vrk_scope_stats stats = end_scope(scopes[i].id);
            assert_int_equal(stats.start_allocated_bytes, scopes[i].start);
            assert_int_equal(stats.peak_allocated_bytes, scopes[i].allocated);
            assert_int_equal(stats.peak_reserved_bytes, scopes[i].reserved);
            assert_int_equal(stats.reserved_bytes, vrk_memory_reserved((int)i % 2));
            scopes[i].id = 0;
        } else {
            assert_ok(vrk_scope_begin(&scopes[i].id, (int)i % 2));
            scopes[i].start = vrk_memory_allocated((int)i % 2);
            scopes[i].allocated = scopes[i].reserved = 0;
        }
        for (i = 0; i < VRK_COUNT(scopes); i++) {
            scopes[i].allocated = vrk_max(scopes[i].allocated, vrk_memory_allocated((int)i % 2));
            scopes[i].reserved = vrk_max(scopes[i].reserved, vrk_memory_reserved((int)i % 2));
        }
    }
}

int run_holder_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tags_nest_and_need_no_recording),
        cmocka_unit_test(too_many_tags_cost_a_warning),
        cmocka_unit_test(sites_name_the_calling_functions),
        cmocka_unit_test(lists_come_as_table_and_json),
        cmocka_unit_test(leaks_are_reported_at_exit),
        cmocka_unit_test(inner_and_outer_scopes_have_their_own_peaks),
        cmocka_unit_test(overlapping_scopes_match_a_model),
    };
    return run_isolated(tests);
}
