/* `vramkeep run` and the link-time way, on one program built by nvcc and linked four ways. */
#include "support/check.h"
#include "support/command.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ONE_ALLOCATION "1000 allocations took 1 from the driver"

static void use_fakes(void)
{
    setenv("LD_LIBRARY_PATH", FAKE_FOLDERS, 1);
    setenv("LD_PRELOAD", COUNT_CALLS, 1);
}

static const command_result *finished(const command_result *result)
{
    assert_contains(result->out, "finished");
    assert_int_equal(result->exit_status, 0);
    return result;
}

TEST(an_unmodified_loop_makes_one_driver_allocation)
{
    use_fakes();
    assert_contains(finished(run_program((const char *[]){LOOP_SHARED, NULL}))->out,
                    "cuMemAlloc: 1000,");
    const command_result *result = finished(run_vramkeep("run", "--", LOOP_SHARED));
    assert_contains(result->out, "cuMemAlloc: 1, cuCtxSynchronize: 1000.");
    assert_contains(result->err, "device 0: " ONE_ALLOCATION);
    assert_lacks(result->err, "warning");
}

TEST(settings_add_up_and_reach_child_processes)
{
    use_fakes();
    setenv("VRAMKEEP_ALLOC_CONF", "export VRAMKEEP_ALLOC_CONF='cuda_free_waits:False'", 1);
    const command_result *result = finished(
        run_vramkeep("run", "--conf", "\"exit_summary=false\"", "sh", "-c", "\"$0\"", LOOP_SHARED));
    assert_contains(result->out, "cuMemAlloc: 1, cuCtxSynchronize: 0.");
    assert_string_equal(result->err, "");
}

TEST(a_program_that_mixes_the_apis_works_as_it_does_alone)
{
    use_fakes();
    setenv("FAKE_CUDA_CAPACITY", "40G", 1);
    finished(run_program((const char *[]){MIXED_APIS, NULL}));
    const command_result *result = finished(run_vramkeep("run", "--", MIXED_APIS));
    assert_contains(result->err, "4 allocations took 4 from the driver");
    assert_lacks(result->err, "warning");
}

TEST(so_does_one_that_is_wrapped_or_loaded_later)
{
    setenv("LD_LIBRARY_PATH", FAKE_FOLDERS, 1);
    setenv("FAKE_CUDA_CAPACITY", "40G", 1);
    const char *served = "4 allocations took 4 from the driver";
    finished(run_program((const char *[]){MIXED_APIS_WRAPPED, NULL}));
    assert_contains(finished(run_vramkeep("run", MIXED_APIS_WRAPPED))->err, served);

    /* ctypes would bind every call at once. */
    const char *script = "import ctypes, os, sys\n"
                         "load = ctypes.CDLL(None).dlopen\n"
                         "load.restype = ctypes.c_void_p\n"
                         "handle = load(os.fsencode(sys.argv[1]), os.RTLD_LAZY)\n"
                         "ctypes.CDLL(sys.argv[1], handle=handle).main()";
    assert_contains(finished(run_vramkeep("run", PYTHON, "-c", script, MIXED_APIS_LAZY))->err,
                    served);
    assert_contains(finished(run_vramkeep("run", PYTHON, "-c", script, MIXED_APIS_SEALED))->err,
                    served);
}

TEST(variables_may_have_the_names_of_driver_functions)
{
    setenv("LD_LIBRARY_PATH", FAKE_FOLDERS, 1);
    setenv("VRAMKEEP_ALLOC_CONF", "exit_summary:True", 1);
    const char *served = "1 allocation";
    finished(run_program((const char *[]){VARIABLES_SHARED, NULL}));
    assert_contains(finished(run_vramkeep("run", VARIABLES_SHARED))->err, served);
    assert_contains(finished(run_program((const char *[]){VARIABLES_WRAPPED, NULL}))->err, served);
}

TEST(a_runtime_loaded_privately_is_found)
{
    setenv("LD_LIBRARY_PATH", FAKE_FOLDERS, 1);
    const char *script = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).main(1, None)";
    const command_result *result = run_vramkeep("run", PYTHON, "-c", script, LOOP_PLUGIN);
    assert_contains(finished(result)->err, ONE_ALLOCATION);
}

TEST(wrapping_reaches_a_static_runtime)
{
    use_fakes();
    assert_contains(finished(run_program((const char *[]){LOOP_WRAPPED_FAKE, NULL}))->out,
                    "cuMemAlloc: 1, cuCtxSynchronize: 1000.");
}

TEST(nvidias_runtimes_work_on_the_simulated_device)
{
    const char *programs[] = {LOOP_SHARED, LOOP_WRAPPED};
    for (size_t i = 0; i < VRK_COUNT(programs); i++) {
        const command_result *result =
            finished(run_vramkeep("run", "--conf", "driver:sim", programs[i], "no-work"));
        assert_contains(result->err, "(simulated): " ONE_ALLOCATION);
        assert_lacks(result->err, "warning");
    }
}

TEST(a_static_runtime_is_reported)
{
    setenv("LD_PRELOAD", LOOP_PLUGIN, 1); /* a library's shared runtime must not hide it */
    const command_result *result = run_vramkeep("run", "--", LOOP_STATIC, "no-work");
    assert_contains(result->err, "has a static CUDA runtime");
    assert_contains(result->err, "-cudart shared");
    assert_lacks(result->err, "allocations took");
}

TEST(so_is_one_hidden_in_a_library)
{
    use_fakes();
    assert_contains(run_vramkeep("run", "true")->err, "loaded the CUDA driver but no shared");
}

TEST(a_recording_replays)
{
    assert_int_equal(chdir(scratch_path("")), 0);
    const char *name = "my \"run\", 1.trace";
    finished(run_vramkeep("run", "--conf", "driver:sim", "--record", name, "sh", "-c",
                          "cd / && exec \"$0\" no-work", LOOP_SHARED));
    const json_t *replay = run_vramkeep("replay", "--json", name)->json;
    assert_int_equal(json_count(replay, "events"), 2000);
    assert_int_equal(json_count(replay, "driver_allocs"), 1);
}

TEST(the_program_keeps_its_arguments_and_exit_status)
{
    const command_result *result = run_vramkeep("run", "sh", "-c", "echo $0; exit 7", "--conf");
    assert_int_equal(result->exit_status, 7);
    assert_string_equal(result->out, "--conf\n");
    assert_string_equal(result->err, "");
}

static void refused(const command_result *result, const char *cause)
{
    assert_int_equal(result->exit_status, 2);
    assert_string_equal(result->out, "");
    assert_contains(result->err, cause);
}

TEST(bad_input_is_refused_before_the_program_starts)
{
    refused(run_vramkeep("run"), "missing");
    refused(run_vramkeep("run", "--", "/no/such"), "cannot run /no/such: No such file");
    refused(run_vramkeep("run", "--conf", "cuda_free_wait:False", "echo"), "cuda_free_waits");
    refused(run_vramkeep("run", "--record", "/no/such/x.trace", "echo"), "cannot record to");
    refused(run_vramkeep("run", "--record", scratch_path(""), "echo"), "cannot record to");
    refused(run_vramkeep("run", "--record", "", "echo"), "--record needs");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_unmodified_loop_makes_one_driver_allocation),
        cmocka_unit_test(settings_add_up_and_reach_child_processes),
        cmocka_unit_test(a_program_that_mixes_the_apis_works_as_it_does_alone),
        cmocka_unit_test(so_does_one_that_is_wrapped_or_loaded_later),
        cmocka_unit_test(variables_may_have_the_names_of_driver_functions),
        cmocka_unit_test(a_runtime_loaded_privately_is_found),
        cmocka_unit_test(wrapping_reaches_a_static_runtime),
        cmocka_unit_test(nvidias_runtimes_work_on_the_simulated_device),
        cmocka_unit_test(a_static_runtime_is_reported),
        cmocka_unit_test(so_is_one_hidden_in_a_library),
        cmocka_unit_test(a_recording_replays),
        cmocka_unit_test(the_program_keeps_its_arguments_and_exit_status),
        cmocka_unit_test(bad_input_is_refused_before_the_program_starts),
    };
    return run_isolated(tests);
}
