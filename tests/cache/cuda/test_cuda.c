#include "cache/cuda/rig.h"

int main(void)
{
    return run_stream_tests() | run_per_thread_tests() | run_pressure_tests() |
           run_early_reuse_tests() | run_progress_tests() | run_registered_tests() |
           run_resizing_tests() | run_tenant_tests() | run_ratio_tests() | run_graph_tests() |
           run_device_tests() | run_process_tests() | run_kind_tests() | run_page_tests() |
           run_sabotage_tests();
}
