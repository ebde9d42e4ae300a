vrk_add_test(cuda_rules ON_FAKE_CUDA THREADED LIBRARIES cuda_rig
  SOURCES aliases.c beside_captures.c captures.c clock.c donors.c fences.c frees.c handles.c
          held_bytes.c marks.c offers.c patience.c quarantine.c records.c scene.c starved.c
          unseen_captures.c waits.c)
target_link_options(test_cuda_rules PRIVATE
  LINKER:--wrap=malloc,--wrap=pthread_create,--wrap=clock_gettime,--wrap=nanosleep)
target_link_options(test_cuda_rules PRIVATE LINKER:--wrap=calloc,--wrap=free)
