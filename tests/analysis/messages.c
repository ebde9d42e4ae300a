/* Out-of-memory messages, as vramkeep explain reads them. */
#include "suite.h"

#include "diagnose/oom.h"

#define ASKED(size) "RuntimeError: CUDA out of memory. Tried to allocate " size
#define SENTENCES(size, total, free, more, allocated, cached)                    \
    ASKED(size)                                                                  \
    ". GPU 1 has a total capacty of " total " of which " free " is free. " more  \
    "Of the allocated memory " allocated " is allocated by PyTorch, and " cached \
    " is reserved by PyTorch but unallocated. If reserved but unallocated memory is large"
#define HOLES SENTENCES("2.00 GiB", "23.65 GiB", "1.10 GiB", "", "17.00 GiB", "5.05 GiB")

static const json_t *explain(const char *text)
{
    return expect(0, "explain", scratch_text("log", text), "--json")->json;
}

TEST(each_message_gets_its_cause)
{
    static const char *const cases[][2] = {
        {ASKED("1.00 GiB (GPU 0; 11.17 GiB total capacity; 8.00 GiB already allocated; 576.00 MiB "
               "free; 2.30 GiB cached)"),
         "fragmentation"},
        {ASKED("1.00 GiB (GPU 0; 11.17 GiB total capacity; 10.50 GiB already allocated; 0 bytes "
               "free; 10.60 GiB reserved in total by PyTorch)"),
         "full"},
        {ASKED("1.00 GiB (GPU 0; 16.00 GiB total capacity; 7.50 GiB already allocated; 7.90 GiB "
               "free; 8.00 GiB allowed; 7.60 GiB reserved in total by PyTorch)"),
         "limit"},
        {ASKED("2.11 GiB (GPU 0; 8.00 GiB total capacity; 19.84 GiB already allocated; 0 bytes "
               "free; 20.26 GiB reserved in total by PyTorch)"),
         "full"},
        {ASKED("20.00 MiB (GPU 0; 80.00 GiB total capacity; 0 bytes already allocated; 79.50 GiB "
               "free; 0 bytes reserved in total by PyTorch)"),
         "refused"},
        {ASKED("20.00 MiB (GPU 0; 8.00 GiB total capacity; 7.99 GiB already allocated; 21.00 MiB "
               "free; 7.99 GiB reserved in total by PyTorch)"),
         "full"},
        {HOLES, "fragmentation"},
        {SENTENCES("200.00 GiB", "79.15 GiB", "70.00 GiB", "", "8.00 GiB", "1024.00 KiB"),
         "larger_than_device"},
        {SENTENCES("2.00 GiB", "79.15 GiB", "30.00 GiB", "39.57 GiB allowed; ", "39.00 GiB",
                   "1.00 MiB"),
         "limit"},
        {SENTENCES("2.00 GiB", "40.00 GiB", "1.00 GiB", "Process 77 has 32.00 GiB memory in use. ",
                   "6.00 GiB", "1.00 MiB"),
         "held_outside"},
        {ASKED("more than 1EB memory."), "larger_than_device"},
        {ASKED("20.00 MiB. GPU"), "unknown"},
        {"Allocation on device 0 would exceed allowed memory. (out of memory)\nCurrently allocated "
         " "
         "   : 15.00 GiB\nRequested   : 2.00 GiB\nDevice limit   : 15.99 GiB\nFree (according to "
         "CUDA): 0 bytes\nPyTorch limit (set by user-supplied memory fraction)\n   : "
         "17179869184.00 GiB",
         "full"},
        {"Out of memory allocating 1,000,000 bytes (allocated so far: 9,500,000 bytes, limit set "
         "to: 10,000,000 bytes).",
         "limit"},
        {"Out of memory allocating 1,000,000 bytes (allocated so far: 9,500,000 bytes).",
         "unknown"},
        {"Allocator (GPU_0_bfc) ran out of memory trying to allocate 1.00GiB (rounded to 1)\n"
         "Stats:\nLimit:   8589934592\nInUse:   4294967296\nMaxInUse:  4294967296\n"
         "OOM when allocating tensor with shape[1]",
         "fragmentation"},
        {"RESOURCE_EXHAUSTED: Out of memory while trying to allocate 4000000000000 bytes.",
         "larger_than_device"},
        {"std::bad_alloc: out_of_memory: RMM failure at:pool.hpp:1: Maximum pool size exceeded",
         "limit"},
        {"alloc_buffer: allocating 512.00 MiB on device 1: cudaMalloc failed: out of memory",
         "unknown"},
        {"RuntimeError: CUDA error: out of memory", "unknown"},
    };
    for (size_t i = 0; i < VRK_COUNT(cases); i++) {
        const json_t *json = explain(cases[i][0]);
        if (strcmp(json_text(json, "cause"), cases[i][1]) != 0) {
            fail_msg("%s: %s", cases[i][0], json_text(json, "cause"));
        }
        assert_int_equal(json_count(json, "message_count"), 1);
        assert_true(strlen(json_text(json, "next_step")) > 20);
    }
}

TEST(the_larger_share_leads_and_the_other_is_mentioned)
{
    const char *text = ASKED("384.00 MiB (GPU 0; 39.49 GiB total capacity; 22.81 GiB already "
                             "allocated; 337.00 MiB free; 23.39 GiB reserved in total by PyTorch)");
    const json_t *json = explain(text);
    assert_string_equal(json_text(json, "cause"), "held_outside");
    assert_contains(json_text(json, "meaning"), "15.77 GiB of the 39.49 GiB");
    assert_contains(json_text(json, "meaning"), "Fragmentation plays a smaller part");
    assert_true(json_flag(json, "max_split_size_can_help"));
    assert_false(json_flag(json, "expandable_segments_can_help"));
    assert_contains(expect(0, "explain", scratch_path("log"))->out,
                    "[###################################+oooooooooooooooooooooo");
}

TEST(a_message_reads_the_same_wherever_it_is_wrapped)
{
    static const char whole[] = HOLES;
    for (size_t width = 7; width < 90; width += 9) {
        FILE *log = fopen(scratch_path("wrapped"), "w");
        for (int i = 0; i < 9000 + (int)width; i++) {
            fputs("step 5: 3 free\n", log);
        }
        for (size_t at = 0; at < strlen(whole); at += width) {
            fprintf(log, "\033[31m[rank3]: %.*s\033[0m\r\n", (int)width, whole + at);
        }
        fclose(log);
        const json_t *json = expect(0, "explain", scratch_path("wrapped"), "--json")->json;
        assert_int_equal(json_count(json, "requested_bytes"), 2 * GIB);
        assert_int_equal(json_count(json, "allocated_bytes"), 17 * GIB);
        assert_int_equal(json_count(json, "device"), 1);
        assert_true(json_count(json, "line") > 9000);
        assert_contains(json_text(json, "next_step"), "expandable_segments:True");
    }
}

TEST(of_several_messages_the_fullest_leads)
{
    const json_t *json =
        explain(ASKED("1.00 GiB (GPU 0; 8.00 GiB total capacity; 7.90 GiB already "
                      "allocated; 0 bytes free; 1 MiB cached)\n") HOLES "\n" ASKED("5.00 GiB"));
    assert_int_equal(json_count(json, "message_count"), 3);
    assert_int_equal(json_count(json, "line"), 2);
    assert_contains(expect(0, "explain", scratch_path("log"))->out, "Line 1 has another cause");
}

static void assert_our_message_is_read(size_t size, const char *cause)
{
    vrk_oom_info info = run_out(size, NULL);
    const json_t *json = explain(vrk_last_error());
    assert_string_equal(json_text(json, "source"), "vramkeep");
    assert_string_equal(json_text(json, "cause"), cause);
    assert_int_equal(json_count(json, "requested_bytes"), info.requested_bytes);
}

TEST(our_own_messages_keep_their_cause)
{
    configure("driver:sim,sim_capacity_mb:4096,sim_outside_mb:2048");
    assert_our_message_is_read(5 * GIB, "larger_than_device");
    void *whole = allocate(1600 * MIB, NULL);
    assert_our_message_is_read(3 * GIB, "full");
    assert_ok(vrk_free(whole));
    allocate(GIB, NULL);
    assert_our_message_is_read(600 * MIB, "held_outside");
    assert_contains(vrk_last_error(), "holes between live blocks would also");
    configure("memory_limit_mb:1700");
    assert_our_message_is_read(GIB, "limit");
    assert_our_message_is_read(600 * MIB, "fragmentation");
}

TEST(a_refusal_with_room_is_not_a_full_device)
{
    vrk_oom_info info = {.kind = VRK_MEMORY_DEVICE,
                         .device_total_bytes = 80 * GIB,
                         .device_free_bytes = 80 * GIB,
                         .limit_bytes = SIZE_MAX};
    vrk_oom_demand demand = {.wanted = GIB, .needed = GIB};
    assert_int_equal(vrk_oom_find_cause(&info, demand).cause, VRK_OOM_REFUSED);
}

TEST(the_other_commands_point_to_explain)
{
    static const char *const logs[] = {HOLES, "[rank0]: Traceback\n[rank0]: " HOLES,
                                       "{\"loss\": 1}\n" HOLES, "a 1 512\n" HOLES};
    for (size_t i = 0; i < VRK_COUNT(logs); i++) {
        const char *path = scratch_text("log", logs[i]);
        assert_contains(expect(2, "tune", path)->err, "vramkeep explain");
        assert_contains(expect(2, "report", path, "-o", scratch_path("x.html"))->err,
                        "vramkeep explain");
    }
    assert_contains(expect(2, "explain")->err, "standard input has no out-of-memory message");
}

int run_message_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_message_gets_its_cause),
        cmocka_unit_test(the_larger_share_leads_and_the_other_is_mentioned),
        cmocka_unit_test(a_message_reads_the_same_wherever_it_is_wrapped),
        cmocka_unit_test(of_several_messages_the_fullest_leads),
        cmocka_unit_test(our_own_messages_keep_their_cause),
        cmocka_unit_test(a_refusal_with_room_is_not_a_full_device),
        cmocka_unit_test(the_other_commands_point_to_explain),
    };
    return run_isolated(tests);
}
