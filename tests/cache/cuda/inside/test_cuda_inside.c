#include "cache/cuda/inside/inside.h"

int main(void)
{
    return run_answer_tests() | run_asking_tests() | run_claim_tests() | run_collision_tests() |
           run_list_tests() | run_observer_tests() | run_shortcut_tests() | run_slab_tests();
}
