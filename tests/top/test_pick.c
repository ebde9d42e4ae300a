/* `vramkeep pick`, on the fake NVML. */
#include "top/support.h"

#include <stdlib.h>
#include <string.h>

#define THREE_GPUS                                                                             \
    "gpu uuid=GPU-aa, total=80G, used=70G; gpu uuid=GPU-bb, total=24G, used=4G, util=90; gpu " \
    "uuid=GPU-cc, "                                                                            \
    "total=24G, used=4G, util=5"

static void assert_picks(const command_result *run, const char *expected)
{
    assert_string_equal(run->out, expected);
    assert_int_equal(run->exit_status, !*expected);
}

TEST(it_prints_the_uuids_with_most_room_and_then_least_load)
{
    unsetenv("CUDA_VISIBLE_DEVICES");
    describe_machine(THREE_GPUS "; gpu uuid=GPU-lost, total=80G, error=15");
    assert_picks(run_vramkeep("pick"), "GPU-cc\n");
    assert_picks(run_vramkeep("pick", "--count", "3"), "GPU-cc,GPU-bb,GPU-aa\n");
    assert_picks(run_vramkeep("pick", "--count", "4"), "");
    assert_picks(run_vramkeep("pick", "--count", "3", "--need", "15GiB"), "");
    assert_contains(run_vramkeep("pick", "--need", "21GiB")->err, "the best has 20.00 GiB");
    const json_t *json = run_vramkeep("pick", "--need", "20GiB", "--json")->json;
    assert_string_equal(text_at(json, "visible_devices"), "GPU-cc");
    assert_int_equal(json_count(item_at(json, "gpus", 0), "free_bytes"), 20 * GIB);
}

TEST(a_divided_gpu_offers_its_instances_one_at_a_time)
{
    unsetenv("CUDA_VISIBLE_DEVICES");
    describe_machine(
        "gpu uuid=GPU-aa, total=80G; mig uuid=MIG-1, total=10G; mig uuid=MIG-2, total=40G");
    assert_picks(run_vramkeep("pick"), "MIG-2\n");
    assert_picks(run_vramkeep("pick", "--count", "2"), "");
}

TEST(it_keeps_to_the_gpus_that_it_was_given)
{
    describe_machine(THREE_GPUS);
    setenv("CUDA_VISIBLE_DEVICES", "GPU-a,GPU-bb,-1,GPU-cc", 1);
    assert_picks(run_vramkeep("pick"), "GPU-bb\n");
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    assert_picks(run_vramkeep("pick"), "");
}

/* NVML lists another GPU before the fake driver's device 0. */
TEST(numbers_in_the_variable_are_in_cudas_order)
{
    describe_machine("gpu uuid=GPU-other, total=80G; gpu "
                     "uuid=GPU-a0b1c2d3-e4f5-0617-2839-4a5b6c7d8e9f, total=8G");
    setenv("CUDA_VISIBLE_DEVICES", "0", 1);
    assert_picks(run_vramkeep("pick"), "GPU-a0b1c2d3-e4f5-0617-2839-4a5b6c7d8e9f\n");
}

TEST(it_waits_until_there_is_room)
{
    static const char busy[] = "gpu uuid=GPU-aa, total=80G, used=70G";
    unsetenv("CUDA_VISIBLE_DEVICES");
    describe_machine("%s", busy);
    const char *machine = getenv("FAKE_NVML") + strlen("@");
    assert_picks(run_vramkeep("pick", "--need", "40GiB", "--timeout", "20ms"), "");
    assert_contains(run_vramkeep("pick", "--need", "81GiB", "--wait")->err,
                    "no GPU is as large as");
    assert_int_equal(run_vramkeep("pick", "--wait")->exit_status, 2);

    /* The neighbour leaves once the command has said that it is waiting. */
    static const char script[] =
        "{ \"$0\" pick --need 40GiB --wait 2>&1 >&3 | { read -r said && echo 'gpu uuid=GPU-aa, "
        "total=80G' >\"$1.new\" && mv \"$1.new\" \"$1\"; }; } 3>&1";
    assert_picks(run_program((const char *[]){"/bin/sh", "-c", script, VRK_COMMAND, machine, NULL}),
                 "GPU-aa\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_prints_the_uuids_with_most_room_and_then_least_load),
        cmocka_unit_test(a_divided_gpu_offers_its_instances_one_at_a_time),
        cmocka_unit_test(it_keeps_to_the_gpus_that_it_was_given),
        cmocka_unit_test(numbers_in_the_variable_are_in_cudas_order),
        cmocka_unit_test(it_waits_until_there_is_room),
    };
    return run_isolated(tests);
}
