/* The page: its verdicts, its data, and what a browser makes of it. */
#include "suite.h"
#include "tools/report/packed_rows.h"

#include <unistd.h>

#define PAGE scratch_path("page.html")

TEST(each_trouble_gets_its_own_verdict)
{
    static const char *const cases[][2] = {
        {"a 1 20971520\n", "little is wasted"},
        {"a 1 209715200\nf 1\na 1 230686720\n", "more is reserved than used"},
        {"c 104857600\na 1 62914560 0\nf 1\na 1 62914560 1\nf 1\nw pytorch\n"
         "a 1 62914560 2\nf 1\na 1 62914560 3\n",
         "keeps running short"},
        {"c 104857600\no 209715200 0 104857600\n", "larger than the device"},
        {"c 104857600\na 1 62914560\no 62914560 0 41943040\n", "fill the device"},
        {"c 209715200\na 1 62914560\no 62914560 0 1048576\n", "another user"},
    };
    for (size_t i = 0; i < VRK_COUNT(cases); i++) {
        expect(0, "report", scratch_text("in", cases[i][0]), "-o", PAGE);
        assert_contains(json_text(data_of_page(PAGE), "headline"), cases[i][1]);
    }
    char leak[2048] = "";
    for (int i = 1; i < 40; i++) {
        vrk_append(leak, sizeof leak, "a 0 9000\na %d 1000\nf 0\n", i);
    }
    expect(0, "report", scratch_text("in", leak), "-o", PAGE);
    assert_contains(json_text(data_of_page(PAGE), "headline"), "keeps climbing");
}

TEST(other_settings_or_another_device_are_drawn_from_a_replay)
{
    const char *path = FIXTURE("snapshot-1.pickle");
    expect(0, "report", path, "-o", PAGE);
    assert_false(json_flag(data_of_page(PAGE), "replayed"));
    expect(0, "report", path, "-o", PAGE, "--conf", "expandable_segments:True");
    assert_true(json_flag(data_of_page(PAGE), "replayed"));
    assert_contains(json_text(data_of_page(PAGE), "headline"), "No failure");
    expect(0, "report", path, "-o", PAGE, "--capacity", "600MiB");
    const json_t *failure = json_array_get(json_object_get(data_of_page(PAGE), "moments"), 0);
    assert_int_equal(json_count(failure, "allocated"), 270 * MIB);
}

TEST(pools_are_listed_by_name)
{
    const char *path = scratch_text("in", "g expandable_segments:True\ns 7 <chat>\nname-pool 1 7\n"
                                          "limit-pool 1 104857600\nwith 1 0 0\na 1 41943040\n"
                                          "with 2 0 0x8000\na 2 20971520\nf 2\npause 1 0 1\nf 1\n");
    expect(0, "report", path, "-o", PAGE);
    const json_t *data = data_of_page(PAGE);
    const json_t *chat = json_array_get(json_object_get(data, "pools"), 0);
    const json_t *graphs = json_array_get(json_object_get(data, "pools"), 1);
    assert_string_equal(json_text(chat, "name"), "<chat>");
    assert_string_equal(json_text(chat, "state"), "paused");
    assert_int_equal(json_count(chat, "limit"), 100 * MIB);
    assert_int_equal(json_count(chat, "peak_allocated"), 40 * MIB);
    assert_int_equal(json_count(graphs, "graph_held"), 20 * MIB);
    assert_int_equal(json_count(json_array_get(json_object_get(data, "moments"), 1), "reserved"),
                     20 * MIB);
    assert_int_equal(json_object_size(json_object_get(data, "origins")), 0);
}

TEST(thinning_keeps_order_ends_and_extremes)
{
    uint64_t seed = 1;
    vrk_packed_rows columns = {.width = 2};
    for (int64_t i = 0; i < 10000; i++) {
        int64_t value = i == 4321 ? 5000 : i == 777 ? -5 : (int64_t)random_below(&seed, 1000);
        assert_ok(vrk_packed_rows_add(&columns, (int64_t[]){i, value}));
    }
    assert_true(vrk_packed_rows_thin(&columns, 100, 1));
    size_t length = vrk_packed_rows_length(&columns);
    assert_in_range(length, 50, 102);
    int found = 0;
    for (size_t i = 1; i < length; i++) {
        const int64_t *row = vrk_packed_rows_row(&columns, i);
        assert_true(row[0] > vrk_packed_rows_row(&columns, i - 1)[0]);
        found += row[1] == 5000 || row[1] == -5 || row[0] == 9999;
    }
    assert_int_equal(found, 3);
    free(columns.cells.items);
}

static char *curves_of_log(const char *text)
{
    expect(0, "report", scratch_text("log", text), "-o", PAGE);
    return json_dumps(json_object_get(data_of_page(PAGE), "subjects"), 0);
}

TEST(a_log_reads_the_same_however_it_was_saved)
{
    static const char *const saved[] = {
        VRK_BOM "A title\r\n\r\nScope;Used Bytes;Time;power_watts\r\n;;;\r\n"
                "GPU; 2E+3 ;2026-01-01 00:00:02;\r\ngpu;1000;2026-01-01T02:00:01.000+02:00;70,4",
        "time\tscope\tused_bytes\tpower_watts\n\"2026-01-01T00:00:01Z\"\tgpu\t1000\t70\n2026-01\n"
        "time\tscope\tused_bytes\tpower_watts\n2026-01-01T00:00:02Z\tgpu\t2000\tN/A\n"};
    char *clean = curves_of_log("time,scope,used_bytes,power_watts\n"
                                "2026-01-01T00:00:01Z,gpu,1000,70.4\n"
                                "2026-01-01T00:00:02Z,gpu,2000,\n");
    for (size_t i = 0; i < VRK_COUNT(saved); i++) {
        char *other = curves_of_log(saved[i]);
        assert_string_equal(other, clean);
        free(other);
    }
    free(clean);
    char *floats =
        curves_of_log("time,scope,pid,used_bytes\n2026-01-01T00:00:01Z,process,42.0,9.0");
    assert_contains(floats, "\"pid\": \"42\"");
    free(floats);
}

static void assert_same_curves(const char *clean_text, const char *const *saved, size_t count)
{
    char *clean = curves_of_log(clean_text);
    for (size_t i = 0; i < count; i++) {
        char *other = curves_of_log(saved[i]);
        assert_string_equal(other, clean);
        free(other);
    }
    free(clean);
}

TEST(dates_and_grouped_digits_are_read_where_the_file_settles_them)
{
    static const char *const saved[] = {
        "time,scope,used_bytes\n12/25/2026 8:39:23 PM,gpu,\"3,221,225,472\"\n",
        "time;scope;used_bytes\n25.12.2026 20:39:23;gpu;3.221.225.472\n",
        "time;scope;used_bytes\n25/12/26 20:39:23;gpu;3\u202f221\u202f225\u202f472,00\n"};
    assert_same_curves("time,scope,used_bytes\n2026-12-25T20:39:23Z,gpu,3221225472\n", saved,
                       VRK_COUNT(saved));
    static const char *const overnight[] = {
        "time,scope,used_bytes\n1/2/2026 11:59 PM,gpu,1\n1/3/2026 12:01 AM,gpu,2\n",
        "time,scope,used_bytes\n02/01/2026 23:59,gpu,1\n03/01/2026 00:01,gpu,2\n"};
    assert_same_curves(
        "time,scope,used_bytes\n2026-01-02 23:59:00,gpu,1\n2026-01-03 00:01:00,gpu,2\n", overnight,
        VRK_COUNT(overnight));
}

TEST(logs_of_nvidia_smi_give_the_curves_of_ours)
{
    static const char *const theirs[] = {
        "timestamp, index, memory.used [MiB], utilization.memory [%], power.draw [W]\n"
        "2026/01/01 10:00:00.000, 0, 1000 MiB, 9 %, 70.25 W\n2026/01/01 10:00:00.000, 1, 1 MiB, 9 "
        "%, [N/A]\n"
        "2026/01/01 10:00:01.000, 0, 3000, 9, 71\n2026/01/01 10:00:01.000, 1, 2, 9, [Not "
        "Supported]\n"
        "2026/01/01 10:00:02.000, 0, 3000, 9, 71\n2026/01/01 10:00:02.000, 1, 2, 9, "
        "[N/A]\n2026/01/01 10",
        "timestamp, memory.used [MiB], power.draw [W]\n"
        "2026/01/01 10:00:00, 1000, 70\n2026/01/01 10:00:00, 1,\n2026/01/01 10:00:01, 3000, 71\n"
        "2026/01/01 10:00:01, 2,\n2026/01/01 10:00:02, 3000, 71\n2026/01/01 10:00:02, 2,\n",
        "#Date       Time        gpu   pwr  mem     fb\n#YYYYMMDD   HH:MM:SS    Idx     W    %     "
        "MB\n"
        " 20260101   10:00:00      0    70    9   1000\n 20260101   10:00:00      1     -    9     "
        " 1\n"
        "#Date       Time        gpu   pwr  mem     fb\n#YYYYMMDD   HH:MM:SS    Idx     W    %     "
        "MB\n"
        " 20260101   10:00:01      0    71    9   3000\n 20260101   10:00:01      1     -    9     "
        " 2\n"
        " 20260101   10:00:02      0    71    9   3000\n 20260101   10:00:02      1     -    9     "
        " 2\n"};
    assert_same_curves(
        "time,scope,device,used_bytes,power_watts\n"
        "2026-01-01T10:00:00Z,gpu,0,1048576000,70\n2026-01-01T10:00:00Z,gpu,1,1048576,\n"
        "2026-01-01T10:00:01Z,gpu,0,3145728000,71\n2026-01-01T10:00:01Z,gpu,1,2097152,\n"
        "2026-01-01T10:00:02Z,gpu,0,3145728000,71\n2026-01-01T10:00:02Z,gpu,1,2097152,\n",
        theirs, VRK_COUNT(theirs));
    expect(0, "report", CASE("smi.csv"), "-o", PAGE);
    assert_false(json_flag(data_of_page(PAGE), "lacks_times"));
    expect(0, "report", CASE("dmon.log"), "-o", PAGE);
    assert_true(json_flag(data_of_page(PAGE), "lacks_times"));
    assert_contains(expect(2, "tune", CASE("dmon.log"))->err, "vramkeep report draws it");
}

/* 1 MiB stays behind each second, on a device of 1 GiB. */
TEST(a_leak_has_a_rate_and_a_time_until_the_device_is_full)
{
    char leak[8192] = "c 1073741824\n";
    for (int i = 1; i <= 64; i++) {
        vrk_append(leak, sizeof leak, "t %d000000\na 0 9000\na %d 1048576\nf 0\n", i, i);
    }
    expect(0, "report", scratch_text("in", leak), "-o", PAGE);
    assert_contains(json_text(data_of_page(PAGE), "story"),
                    "MiB a minute. At that rate the device is full about 16 minutes after");
}

TEST(a_bad_log_is_refused_by_line)
{
    static const char *const cases[][2] = {
        {"time,scope,used_bytes\n", "no rows"},
        {"scope,used_bytes\ngpu,1\n", "needs the columns"},
        {"time,scope,used_bytes\n01/02/2026 10:00,gpu,1\n",
         "whether the day or the month comes first"},
        {"time,scope,used_bytes\n39:23.4,gpu,1\n", "line 2: time is \"39:23.4\""},
        {"time,scope,used_bytes\n2026-01-01T00:00:01Z,gpu,lots\n", "used_bytes is \"lots\""},
        {"time;scope;used_bytes\n2026-01-01T00:00:01Z;gpu;1.5\n", "used_bytes is \"1.5\""},
        {"format,time,scope,used_bytes\nvramkeep-top-2,,gpu,1\n", "reads vramkeep-top-1"},
    };
    for (size_t i = 0; i < VRK_COUNT(cases); i++) {
        assert_contains(expect(2, "report", scratch_text("log", cases[i][0]), "-o", PAGE)->err,
                        cases[i][1]);
    }
}

/* Opens the page with a script added, and gives the JSON that the script leaves in the title. */
static json_t *drive(const char *script_path)
{
    const char *browser = getenv("VRK_CHROMIUM");
    browser = browser ? browser : "/usr/bin/chromium";
    if (access(browser, X_OK) != 0) {
        print_message("skipped, as %s is missing; VRK_CHROMIUM names another\n", browser);
        skip();
    }
    char *script = contents_of(script_path, NULL);
    FILE *page = fopen(PAGE, "a");
    fprintf(page, "<script>%s</script>", script);
    fclose(page);
    free(script);
    char profile[600];
    snprintf(profile, sizeof profile, "--user-data-dir=%s", scratch_path("profile"));
    const command_result *run = run_program((const char *[]){
        browser, "--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking",
        "--no-first-run", "--window-size=1200,1600", profile, "--dump-dom", PAGE, NULL});
    const char *title = strstr(run->out, "<title>{");
    json_t *seen =
        title ? json_loads(title + strlen("<title>"), JSON_DISABLE_EOF_CHECK, NULL) : NULL;
    if (!seen) {
        fail_msg("the page did not run: %.2000s", run->err);
    }
    return seen;
}

#define SCRIPT(name) (VRK_SOURCE_DIR "/tests/analysis/" name)

TEST(a_browser_draws_zooms_and_keeps_text_as_text)
{
    const char *path = scratch_text(
        "in", "c 10737418240\nt 1000000\ns 1 </script><img src=x><!--\nk 1 7 main\t<b>.c\n"
              "a 1 8589934592 0\nf 1\nt 2000000\nm <i>epoch\na 2 4294967296 0 1\n"
              "a 3 1073741824 0\nt 5000000\no 4294967296 0 2147483648\n");
    expect(0, "report", path, "-o", PAGE);
    json_t *seen = drive(SCRIPT("drive_recording.js"));
    assert_string_equal(json_text(seen, "headline"), "Out of memory through fragmentation");
    assert_int_equal(json_count(seen, "injected"), 0);
    assert_true(json_flag(seen, "tag_is_shown"));
    assert_contains(json_text(seen, "curve_tip"), "Reserved: 8.00 GiB\nAllocated: 5.00 GiB");
    assert_contains(json_text(seen, "map_tip"), "A hole of 3.00 GiB");
    assert_in_range(json_count(seen, "hole_percent"), 36, 39);
    assert_in_range(json_count(seen, "zoomed_us"), 950000, 1050000);
    assert_int_equal(json_count(seen, "reset_us"), 4000000);
    assert_true(json_flag(seen, "zoom_redraws"));
    assert_contains(json_text(seen, "peak_summary"), "0 B is unused");
    json_decref(seen);
}

TEST(a_browser_lays_out_any_moment_as_the_command_does)
{
    static const char *const confs[] = {"", "expandable_segments:True"};
    for (size_t i = 0; i < VRK_COUNT(confs); i++) {
        expect(0, "report", random_trace(i, 200, 27), "-o", PAGE, "--no-tune", "--conf", confs[i],
               "--capacity", "400MiB");
        json_t *seen = drive(SCRIPT("drive_layout.js"));
        assert_int_equal(json_count(seen, "agreeing"), 2);
        assert_contains(json_text(seen, "summary"), "Event 100: ");
        json_decref(seen);
    }
}

TEST(a_browser_shows_what_changed_between_two_recordings)
{
    const char *first =
        scratch_text("first", "s 1 weights\ns 2 cache\na 1 20971520 0 1\na 2 20971520 0 2\n");
    const char *second =
        scratch_text("second", "s 1 cache\ns 2 weights\na 1 62914560 0 1\na 2 20971520 0 2\n");
    expect(0, "report", first, second, "-o", PAGE);
    json_t *seen = drive(SCRIPT("drive_comparison.js"));
    assert_string_equal(json_text(seen, "headline"), "The second run reserves 40.00 MiB more");
    assert_string_equal(json_text(seen, "first_change"), "cache|20.00 MiB|60.00 MiB|+40.00 MiB");
    assert_int_equal(json_count(seen, "maps"), 2);
    json_decref(seen);
    assert_contains(expect(2, "report", first, CASE("smi.csv"), "-o", PAGE)->err,
                    "only recordings");
}

TEST(a_browser_draws_a_log_of_version_1)
{
    expect(0, "report", FIXTURE("top-1.csv"), "-o", PAGE);
    json_t *seen = drive(SCRIPT("drive_log.js"));
    assert_contains(json_text(seen, "titles"), "GPU 0 (simulated),GPU 1,Process");
    assert_int_equal(json_count(seen, "blank_charts"), 0);
    assert_contains(json_text(seen, "tip"), "Used (driver): 3.00 GiB");
    json_decref(seen);
}

TEST(a_browser_shows_a_logs_leak_and_the_peaks_between_its_samples)
{
    char log[16384] =
        "time,scope,device,used_bytes,total_bytes,allocated_bytes,peak_allocated_bytes\n";
    for (size_t minute = 0; minute < 60; minute++) {
        size_t used = (1000 + 10 * minute) * MIB;
        vrk_append(log, sizeof log, "2026-01-01T10:%02zu:00Z,gpu,0,%zu,%zu,,\n", minute, used,
                   4590 * MIB);
        vrk_append(log, sizeof log, "2026-01-01T10:%02zu:00Z,process,0,%zu,,%zu,%zu\n", minute,
                   used, used, minute < 30 ? used : 4 * GIB);
    }
    expect(0, "report", scratch_text("log", log), "-o", PAGE);
    json_t *seen = drive(SCRIPT("drive_log.js"));
    assert_contains(
        json_text(seen, "story"),
        "grows by 600.00 MiB an hour. At that rate the GPU is full about 5 hours after");
    assert_int_equal(json_count(seen, "highest_drawn"), 4 * GIB);
    json_decref(seen);
}

int run_page_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_trouble_gets_its_own_verdict),
        cmocka_unit_test(other_settings_or_another_device_are_drawn_from_a_replay),
        cmocka_unit_test(pools_are_listed_by_name),
        cmocka_unit_test(thinning_keeps_order_ends_and_extremes),
        cmocka_unit_test(a_log_reads_the_same_however_it_was_saved),
        cmocka_unit_test(dates_and_grouped_digits_are_read_where_the_file_settles_them),
        cmocka_unit_test(logs_of_nvidia_smi_give_the_curves_of_ours),
        cmocka_unit_test(a_leak_has_a_rate_and_a_time_until_the_device_is_full),
        cmocka_unit_test(a_bad_log_is_refused_by_line),
        cmocka_unit_test(a_browser_draws_zooms_and_keeps_text_as_text),
        cmocka_unit_test(a_browser_lays_out_any_moment_as_the_command_does),
        cmocka_unit_test(a_browser_shows_what_changed_between_two_recordings),
        cmocka_unit_test(a_browser_draws_a_log_of_version_1),
        cmocka_unit_test(a_browser_shows_a_logs_leak_and_the_peaks_between_its_samples),
    };
    return run_isolated(tests);
}
