/* The cases in this folder pin rules that can be set up, or seen, only through private records. */
#ifndef VRK_TESTS_CUDA_INSIDE_H
#define VRK_TESTS_CUDA_INSIDE_H

/* This comes first, since its locals would shadow the scene's streams. */
#include "cache/supply/aliases.h"

#include "api/process.h"
#include "cache/cuda/rules/scene.h"

static inline vrk_cache *cache_for(vrk_memory_kind kind)
{
    return vrk_allocator_find_cache(vrk_process_allocator(), 0, kind);
}

int run_answer_tests(void);
int run_asking_tests(void);
int run_claim_tests(void);
int run_collision_tests(void);
int run_list_tests(void);
int run_observer_tests(void);
int run_shortcut_tests(void);
int run_slab_tests(void);

#endif
