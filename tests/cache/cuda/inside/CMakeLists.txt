vrk_add_test(cuda_inside ON_FAKE_CUDA THREADED LIBRARIES cuda_rig
  SOURCES ../rules/scene.c
    answers.c asking.c claims.c collisions.c lists.c observer.c shortcuts.c slabs.c)
target_link_options(test_cuda_inside PRIVATE
  LINKER:--wrap=malloc,--wrap=calloc,--wrap=pthread_create)
