#include "cache/cuda/inside/inside.h"

int main(void)
{
    return run_asking_tests() | run_observer_tests() | run_slab_tests();
}
