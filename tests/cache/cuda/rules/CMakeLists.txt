vrk_add_test(cuda_rules ON_FAKE_CUDA THREADED LIBRARIES cuda_rig
  SOURCES aliases.c captures.c donors.c fences.c frees.c handles.c marks.c quarantine.c
          scene.c starved.c waits.c)
target_link_options(test_cuda_rules PRIVATE
  LINKER:--wrap=malloc,--wrap=pthread_create)
