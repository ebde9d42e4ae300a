/* `vramkeep top`, on real processes, the fake NVML, and a made-up /proc. */
#include "base/text.h"
#include "tools/top/trends.h"
#include "top/support.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define BUSY_GPU                                                                                   \
    "gpu name=Card, uuid=GPU-1, total=80G, reserved=512M, util=97, temp=61, slowdown=89, fan=40, " \
    "power=312, limit=400, ecc=2, used=3G;"

#define run_top(...) run_vramkeep("top", "--proc", made_up_proc(), __VA_ARGS__)

static void work_on_two_devices(void)
{
    assert_ok(vrk_free(allocate(300 * MIB, 0)));
    allocate(100 * MIB, 0);
    run_out(900 * MIB, 0);
    assert_ok(vrk_sim_set_device(1));
    allocate(1000, 0);
}

#define TWO_DEVICES "driver:sim,sim_capacity_mb:1000,sim_devices:2"

TEST(a_simulated_program_shows_exactly_and_vanishes_when_killed)
{
    describe_machine("driver init=9");
    int pid = start_program(TWO_DEVICES, work_on_two_devices);
    const command_result *result = run_vramkeep("top", "--once", "--json", "--pid", text_of(pid));
    assert_int_equal(result->exit_status, 0);
    assert_contains(words_of(result->json, "notes"), "Driver Not Loaded");
    assert_int_equal(length_of(result->json, "processes"), 2);
    bool is_in_order = json_count(item_at(result->json, "processes", 0), "device") == 0;
    const json_t *first = item_at(result->json, "processes", !is_in_order);
    const json_t *second = item_at(result->json, "processes", is_in_order);
    assert_int_equal(json_count(first, "pid"), pid);
    assert_int_equal(json_count(first, "allocated_bytes"), 100 * MIB);
    assert_int_equal(json_count(first, "reserved_bytes"), 300 * MIB);
    assert_int_equal(json_count(first, "cached_bytes"), 200 * MIB);
    assert_int_equal(json_count(first, "fragmented_bytes"), 200 * MIB);
    assert_int_equal(json_count(first, "peak_allocated_bytes"), 300 * MIB);
    assert_int_equal(json_count(first, "ooms"), 1);
    assert_true(json_is_true(json_object_get(first, "simulated")));
    assert_true(is_unknown(first, "used_bytes"));
    assert_contains(text_at(first, "command"), "test_top");
    assert_int_equal(json_count(second, "device"), 1);
    assert_int_equal(json_count(second, "allocated_bytes"), 1024);
    assert_int_equal(json_count(second, "reserved_bytes"), 2 * MIB);
    assert_contains(run_vramkeep("top", "--pid", text_of(pid))->out, "[simulated]");

    kill_program(pid);
    result = run_vramkeep("top", "--once", "--json", "--pid", text_of(pid));
    assert_int_equal(length_of(result->json, "processes"), 0);
}

static void use_many_pools(void)
{
    vrk_pool pools[20];
    for (size_t i = 0; i < VRK_COUNT(pools); i++) {
        assert_ok(vrk_pool_open(&pools[i], i == 0 ? "chat\033[2J" : NULL));
        assert_ok(vrk_pool_use(pools[i]));
        allocate(i == 0 ? 100 * MIB : 1, 0);
    }
    assert_ok(vrk_pool_set_limit(pools[0], GIB));
}

TEST(pools_show_by_name)
{
    describe_machine("driver init=9");
    int pid = start_program("driver:sim", use_many_pools);
    const json_t *process =
        item_at(run_vramkeep("top", "--json", "--pid", text_of(pid))->json, "processes", 0);
    assert_int_equal(json_count(process, "pool_count"), 20);
    assert_int_equal(length_of(process, "pools"), 16);
    assert_int_equal(json_count(item_at(process, "pools", 0), "limit_bytes"), GIB);
    assert_true(is_unknown(item_at(process, "pools", 1), "limit_bytes"));
    const char *text = run_vramkeep("top", "--pid", text_of(pid))->out;
    assert_contains(text, "pool chat\\x1b[2J: 100M reserved, limit 1.0G\n");
    assert_contains(text, "pool 2: 2.0M reserved\n");
    assert_contains(text, "and 4 more pools\n");
}

TEST(the_drivers_figures_and_those_of_proc_are_shown)
{
    make_up_process(10, "a) b (c", 'S', 450);
    make_up_link(10, 3, "/dev/nvidiactl");
    describe_machine(BUSY_GPU
                     "process pid=10, bytes=3G, util=55; process pid=10, bytes=3G, graphics=1");
    const json_t *top = run_top("--json")->json;
    const json_t *gpu = item_at(top, "gpus", 0);
    assert_string_equal(text_at(gpu, "name"), "Card");
    assert_int_equal(json_count(gpu, "used_bytes"), 3 * GIB);
    assert_int_equal(json_count(gpu, "unaccounted_bytes"), 0);
    assert_int_equal(length_of(top, "processes"), 1);
    const json_t *process = item_at(top, "processes", 0);
    assert_string_equal(text_at(process, "command"), "a) b (c --fast");
    assert_int_equal(json_count(process, "host_bytes"), 256 * sysconf(_SC_PAGESIZE));
    assert_int_equal(json_count(process, "running_seconds"), 900);
    assert_int_equal(json_count(process, "cpu_percent"), 50);
    assert_int_equal(json_count(process, "utilization_percent"), 55);
    assert_true(is_unknown(process, "allocated_bytes"));
    assert_string_equal(words_of(process, "marks"), "");
    assert_string_equal(words_of(top, "notes"), "");

    const char *text = run_top("--once")->out;
    assert_contains(text,
                    "0 Card | 3.0G / 80.0G | util 97%, temp 61C, fan 40%, power 312/400W, ECC 2\n");
    assert_contains(text, "10 54321    15m00s    50");
    assert_lacks(text, "\033");

    describe_machine("driver old=1;" BUSY_GPU);
    assert_int_equal(json_count(item_at(run_top("--json")->json, "gpus", 0), "used_bytes"),
                     3584 * MIB);
}

TEST(sick_gpus_are_marked_and_unknown_is_not_zero)
{
    describe_machine("gpu handle=15; gpu error=15; gpu; process pid=10;"
                     "gpu total=10G, used=9G, temp=84, slowdown=89, list=4;"
                     "gpu total=10G, used=8G, temp=84; gpu handle=4");
    const json_t *top = run_top("--json")->json;
    static const char *const flags[] = {"lost", "lost", "", "full hot", "", ""};
    assert_int_equal(length_of(top, "gpus"), VRK_COUNT(flags));
    for (size_t i = 0; i < VRK_COUNT(flags); i++) {
        assert_string_equal(words_of(item_at(top, "gpus", i), "marks"), flags[i]);
    }
    for (const vrk_figure *figure = vrk_figure_table; figure->key; figure++) {
        assert_true(!(figure->scope & VRK_OF_GPU) ||
                    is_unknown(item_at(top, "gpus", 2), figure->key));
        assert_true(!(figure->scope & VRK_OF_PROCESS) ||
                    is_unknown(item_at(top, "processes", 0), figure->key));
    }
    const char *notes = words_of(top, "notes");
    assert_contains(notes, "GPU 1 is lost");
    assert_contains(notes, "GPU 2: the driver does not say how much");
    assert_contains(notes, "GPU 3: its memory is unaccounted for, as NVML cannot list the "
                           "processes: Insufficient Permissions");
    assert_contains(notes, "GPU 4: 8.00 GiB is unaccounted for");
    assert_contains(notes, "GPU 5 cannot be reached with this user's permissions");
}

TEST(an_integrated_gpu_shows_the_hosts_memory_and_says_so)
{
    make_up_process(10, "serve", 'S', 0);
    describe_machine("gpu name=GB10, util=12; process pid=10, bytes=3G; gpu error=4");
    const json_t *top = run_top("--json")->json;
    assert_true(is_unknown(item_at(top, "gpus", 0), "used_bytes"));
    assert_contains(words_of(top, "notes"), "GPU 0 shares the host's memory");
    assert_contains(words_of(top, "notes"), "cannot be read from /proc/meminfo");

    static const char meminfo[] = "MemTotal:       134217728 kB\nMemFree:         1048576 kB\n"
                                  "MemAvailable:   104857600 kB\n";
    scratch_file("proc/meminfo", meminfo, strlen(meminfo));
    top = run_top("--json")->json;
    const json_t *gpu = item_at(top, "gpus", 0);
    assert_true(json_is_true(json_object_get(gpu, "integrated")));
    assert_int_equal(json_count(gpu, "total_bytes"), 128 * GIB);
    assert_int_equal(json_count(gpu, "used_bytes"), 28 * GIB);
    assert_true(is_unknown(gpu, "unaccounted_bytes"));
    assert_int_equal(json_count(item_at(top, "processes", 0), "used_bytes"), 3 * GIB);
    assert_contains(words_of(top, "notes"), "with the page cache counted as free");

    /* A refusal is no sign of an integrated GPU. */
    assert_true(is_unknown(item_at(top, "gpus", 1), "total_bytes"));
    assert_contains(words_of(top, "notes"),
                    "GPU 1: NVML cannot read the memory in use: Insufficient Permissions");
    assert_contains(run_top("--once")->out, "0 GB10 | 28.0G / 128G [host memory] | util 12%");
}

TEST(pids_in_a_container_are_doubted)
{
    make_up_process(10, "sh", 'S', 0);
    make_up_process(11, "dead", 'Z', 0);
    make_up_process(13, "ending", 'S', 0);
    assert_int_equal(truncate(scratch_path("proc/13/stat"), 20), 0);
    describe_machine(BUSY_GPU "process pid=10, bytes=4G; process pid=11, bytes=3G;"
                              "process pid=12, bytes=2G; process pid=13, bytes=1G");
    const json_t *top = run_top("--json")->json;
    static const char *const flags[] = {"unconfirmed", "zombie unconfirmed", "unseen", "unseen"};
    for (size_t i = 0; i < VRK_COUNT(flags); i++) {
        assert_string_equal(words_of(item_at(top, "processes", i), "marks"), flags[i]);
    }
    assert_string_equal(text_at(item_at(top, "processes", 1), "command"), "[dead]");
    assert_contains(words_of(top, "notes"), "is not in this container");

    assert_int_equal(
        mkdir(scratch_path("proc/self"), 0700) | mkdir(scratch_path("proc/self/ns"), 0700), 0);
    assert_int_equal(symlink("pid:[4026531836]", scratch_path("proc/self/ns/pid")), 0);
    top = run_top("--json")->json;
    assert_string_equal(words_of(item_at(top, "processes", 0), "marks"), "");
    assert_contains(words_of(top, "notes"), "has ended, or that /proc hides");
}

TEST(another_user_sees_no_figures_and_is_told_why)
{
    if (geteuid() != 0) {
        print_message("skipped, as only root can become another user\n");
        skip();
    }
    vrk_monitor *monitor;
    vrk_sample *sample;
    char machine[100];
    int pid = start_program(TWO_DEVICES, work_on_two_devices);
    snprintf(machine, sizeof machine, "gpu total=8G, uuid=SIM-0; process pid=%d, bytes=1G", pid);
    setenv("FAKE_NVML", machine, 1);
    for (uid_t user = 0; user <= 54321; user += 54321) {
        assert_int_equal(seteuid(user), 0);
        assert_ok(vrk_monitor_open("/proc", &monitor));
        assert_ok(vrk_monitor_refresh(monitor, 0, &sample));
        assert_int_equal(seteuid(0), 0);
        assert_string_equal(row_of(sample, pid)->user, "root");
        assert_int_equal(isnan(row_of(sample, pid)->figures.allocated_bytes) != 0, user != 0);
        if (user) {
            assert_contains(sample->notes[sample->note_count - 1], "only by root");
        }
        vrk_monitor_close(monitor);
    }
}

TEST(mig_instances_have_their_own_rows)
{
    describe_machine("gpu temp=50, list=4; mig total=10G; process pid=10, bytes=1G;"
                     "mig total=20G; process pid=11, bytes=2G, mps=1; gpu total=8G");
    const json_t *top = run_top("--json", "--gpu", "0")->json;
    assert_int_equal(length_of(top, "gpus"), 3);
    assert_int_equal(json_count(item_at(top, "gpus", 2), "mig_instance"), 1);
    assert_int_equal(json_count(item_at(top, "gpus", 2), "used_bytes"), 2 * GIB);
    assert_string_equal(text_at(item_at(top, "processes", 1), "uuid"),
                        text_at(item_at(top, "gpus", 2), "uuid"));
    assert_lacks(words_of(top, "notes"), "unaccounted");
}

static const char *pids_in(const command_result *result)
{
    static char pids[64];
    *pids = '\0';
    for (size_t i = 0; i < length_of(result->json, "processes"); i++) {
        vrk_append(pids, sizeof pids, "%lld ",
                   json_count(item_at(result->json, "processes", i), "pid"));
    }
    return pids;
}

TEST(rows_are_filtered_and_sorted)
{
    make_up_process(11, "b", 'S', 10);
    make_up_process(12, "a", 'S', 90);
    describe_machine(BUSY_GPU "process pid=10, bytes=1G; process pid=11, bytes=2G;"
                              "gpu uuid=GPU-abc; process pid=12, bytes=3G");
    assert_string_equal(pids_in(run_top("--json")), "11 10 12 ");
    assert_string_equal(pids_in(run_top("--json", "--sort", "DRIVER")), "12 11 10 ");
    assert_string_equal(pids_in(run_top("--json", "--sort", "cpu")), "12 11 10 ");
    assert_string_equal(pids_in(run_top("--json", "--gpu", "gpu-AB")), "12 ");
    assert_string_equal(pids_in(run_top("--json", "--user", "54321", "--gpu", "0")), "11 ");
    assert_string_equal(pids_in(run_top("--json", "--pid", "10, 12\n")), "10 12 ");
}

TEST(long_lists_of_processes_are_read_whole)
{
    char machine[16384] = "gpu total=80G, util=9;";
    for (int pid = 10; pid < 310; pid++) {
        vrk_append(machine, sizeof machine, "process pid=%d, bytes=1M, util=1;", pid);
    }
    describe_machine("%s", machine);
    const json_t *top = run_top("--json")->json;
    assert_int_equal(length_of(top, "processes"), 300);
    assert_int_equal(json_count(item_at(top, "processes", 299), "utilization_percent"), 1);
}

TEST(bad_usage_is_refused_by_name)
{
    static const char *const cases[][3] = {{"--interval", "0", "from 10ms"},
                                           {"--interval", "5 days", "--interval is \"5 days\""},
                                           {"--count", "-1", "whole number"},
                                           {"--pid", "12x", "\"12x\" is not a pid"},
                                           {"--pid", " ", "--pid is empty"},
                                           {"--gpu", "first", "is not a GPU"},
                                           {"--sort", "size", "driver, alloc"},
                                           {"--proc", "/dev/null", "Not a directory"},
                                           {"--csv", "/dev/full", "No space left"},
                                           {"--prometheus", "/dev/null/x", "cannot write"},
                                           {"--csv=-", "--json", "only one of"}};
    for (size_t i = 0; i < VRK_COUNT(cases); i++) {
        const command_result *result = run_top(cases[i][0], cases[i][1]);
        assert_int_equal(result->exit_status, 2);
        assert_contains(result->err, cases[i][2]);
    }
}

static int occurrences(const char *text, const char *part)
{
    int count = 0;
    for (; (text = strstr(text, part)); text++) {
        count++;
    }
    return count;
}

TEST(the_log_is_appended_to_and_its_text_stays_text)
{
    const char *log = scratch_path("log.csv");
    make_up_process(10, "=x(\"a,b\")\n", 'S', 0);
    make_up_link(10, 3, "/dev/nvidia0");
    describe_machine(BUSY_GPU "process pid=10, bytes=1G");
    assert_int_equal(run_top("--csv", log, "--count", "2", "--interval", "10ms")->exit_status, 0);
    const char *text = contents_of(log);
    assert_ptr_equal(strstr(text, "format,time,scope,device,uuid,name,pid,user,command,used_bytes,"
                                  "total_bytes,allocated_bytes,reserved_bytes,fragmented_bytes,"
                                  "peak_allocated_bytes,ooms,utilization_percent,temperature_c,"
                                  "fan_percent,power_watts,ecc_errors,cpu_percent,host_bytes,"
                                  "simulated,marks\nvramkeep-top-1,20"),
                     text);
    assert_int_equal(occurrences(text, "Z,gpu,0,\"GPU-1\",\"Card\",,,,3221225472,85899345920,,,,,,"
                                       "97,61,40,312,2,,,false,\n"),
                     2);
    assert_contains(text, ",10,\"54321\",\"'=x(\"\"a,b\"\")\\x0a --fast\",1073741824,,");

    assert_int_equal(truncate(log, strstr(text, "--fast") - text), 0);
    assert_int_equal(run_top("--csv", log, "--once")->exit_status, 0);
    assert_int_equal(occurrences(contents_of(log), "format,time"), 1);
    assert_contains(contents_of(log), "\\x0a \"\nvramkeep-top-1,");

    const char *other = scratch_file("other.csv", "a,b\n", 4);
    assert_int_equal(run_top("--csv", other, "--once")->exit_status, 2);
    assert_string_equal(contents_of(other), "a,b\n");
}

TEST(rows_reach_the_log_at_once_and_a_signal_ends_it_cleanly)
{
    const char *log = scratch_path("log.csv");
    const char *proc = made_up_proc();
    int status;
    describe_machine(BUSY_GPU);
    pid_t top = fork();
    if (top == 0) {
        execl(VRK_COMMAND, VRK_COMMAND, "top", "--proc", proc, "--csv", log, "-i", "1h", NULL);
        _exit(127);
    }
    for (int i = 0; i < 3000 && !strstr(contents_of(log), "false,\n"); i++) {
        usleep(10000);
    }
    int rows_while_running = occurrences(contents_of(log), "false,\n");
    kill(top, SIGTERM);
    assert_int_equal(waitpid(top, &status, 0), top);
    assert_int_equal(status, 0);
    assert_int_equal(rows_while_running, 1);
}

TEST(prometheus_gets_known_figures_and_no_arguments)
{
    const char *path = scratch_path("gpu.prom");
    make_up_process(10, "a\"b\\", 'S', 0);
    describe_machine("gpu uuid=GPU-1, total=8G, ecc=3; process pid=10, bytes=1G; gpu total=1G");
    assert_int_equal(run_top("--prometheus", path, "--once")->exit_status, 0);
    const char *text = contents_of(path);
    assert_string_equal(run_top("--prometheus", "-")->out, text);
    assert_contains(text, "vramkeep_process_used_bytes{gpu=\"0\",uuid=\"GPU-1\",pid=\"10\",user="
                          "\"54321\",program=\"a\\\"b\\\\\",simulated=\"false\"} 1073741824\n");
    assert_contains(text, "# TYPE vramkeep_gpu_ecc_errors_total counter\n");
    assert_int_equal(occurrences(text, "# TYPE vramkeep_gpu_total_bytes gauge\n"), 1);
    assert_int_equal(occurrences(text, "\nvramkeep_gpu_total_bytes{"), 2);
    assert_lacks(text, "temperature");
    assert_lacks(text, "--fast");
}

/* The number of seconds, out of an hour, for which the process has the flag. */
static int seconds_marked(unsigned flag, double (*allocated_at)(int), double utilization)
{
    static vrk_sample sample;
    vrk_trends trends = {0};
    int marked = 0;
    for (int second = 0; second < 3600; second++) {
        sample.gpu_count = sample.process_count = 0;
        assert_non_null(vrk_sample_add_gpu(&sample));
        vrk_process_row *process = vrk_sample_add_process(&sample, 0, 10);
        process->figures.reserved_bytes = process->figures.allocated_bytes =
            allocated_at(second) * MIB;
        process->figures.utilization_percent = utilization;
        vrk_trends_update(&trends, &sample, second);
        marked += (process->flags & flag) != 0;
    }
    vrk_trends_destroy(&trends);
    vrk_sample_destroy(&sample);
    return marked;
}

static double steady(int second)
{
    return second < 10 ? 100 * second : 1000;
}

static double sawtooth(int second)
{
    return 1000 + 100 * (second % 20);
}

static double fast_leak(int second)
{
    return 1000 + 100 * (second % 3) + second;
}

static double slow_leak(int second)
{
    int epoch = second / 100;
    return sawtooth(second) + epoch;
}

TEST(leaks_and_idlers_are_marked_and_cycles_are_not)
{
    assert_int_equal(seconds_marked(VRK_FLAG(GROWING), steady, 50), 0);
    assert_int_equal(seconds_marked(VRK_FLAG(GROWING), sawtooth, 50), 0);
    assert_true(seconds_marked(VRK_FLAG(GROWING), fast_leak, 50) > 3550);
    assert_true(seconds_marked(VRK_FLAG(GROWING), slow_leak, 50) > 2400);
    assert_int_equal(seconds_marked(VRK_FLAG(IDLE), steady, 0), 3600 - 70);
    assert_int_equal(seconds_marked(VRK_FLAG(IDLE), steady, 1), 0);
    assert_int_equal(seconds_marked(VRK_FLAG(IDLE), steady, NAN), 0);
    assert_int_equal(seconds_marked(VRK_FLAG(IDLE), sawtooth, 0), 0);
}

TEST(a_running_monitor_follows_changes)
{
    vrk_monitor *monitor;
    vrk_sample *sample;
    describe_machine("driver init=9");
    assert_ok(vrk_monitor_open("/proc", &monitor));
    assert_ok(vrk_monitor_refresh(monitor, 0, &sample));
    assert_false(sample->has_nvml);
    assert_null(row_of(sample, getpid()));

    int stopped = start_program(TWO_DEVICES, work_on_two_devices);
    kill(stopped, SIGSTOP);
    assert_int_equal(waitpid(stopped, NULL, WUNTRACED), stopped);
    configure("driver:sim");
    allocate(MIB, 0);
    describe_machine(BUSY_GPU);
    assert_ok(vrk_monitor_refresh(monitor, 100, &sample));
    assert_true(sample->has_nvml);
    assert_int_equal(row_of(sample, getpid())->figures.allocated_bytes, MIB);
    assert_int_equal(row_of(sample, stopped)->flags, VRK_FLAG(IDLE));

    kill_program(stopped);
    describe_machine("gpu handle=15");
    assert_ok(vrk_monitor_refresh(monitor, 101, &sample));
    assert_null(row_of(sample, stopped));
    assert_int_equal(sample->gpus[0].flags, VRK_FLAG(LOST));
    vrk_monitor_close(monitor);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_simulated_program_shows_exactly_and_vanishes_when_killed),
        cmocka_unit_test(pools_show_by_name),
        cmocka_unit_test(the_drivers_figures_and_those_of_proc_are_shown),
        cmocka_unit_test(sick_gpus_are_marked_and_unknown_is_not_zero),
        cmocka_unit_test(an_integrated_gpu_shows_the_hosts_memory_and_says_so),
        cmocka_unit_test(pids_in_a_container_are_doubted),
        cmocka_unit_test(another_user_sees_no_figures_and_is_told_why),
        cmocka_unit_test(mig_instances_have_their_own_rows),
        cmocka_unit_test(rows_are_filtered_and_sorted),
        cmocka_unit_test(long_lists_of_processes_are_read_whole),
        cmocka_unit_test(bad_usage_is_refused_by_name),
        cmocka_unit_test(the_log_is_appended_to_and_its_text_stays_text),
        cmocka_unit_test(rows_reach_the_log_at_once_and_a_signal_ends_it_cleanly),
        cmocka_unit_test(prometheus_gets_known_figures_and_no_arguments),
        cmocka_unit_test(leaks_and_idlers_are_marked_and_cycles_are_not),
        cmocka_unit_test(a_running_monitor_follows_changes),
        cmocka_unit_test(the_live_view_sorts_filters_and_quits),
        cmocka_unit_test(the_live_view_fits_any_terminal),
    };
    return run_isolated(tests);
}
