# The library on the fake driver, which aborts the test at any early reuse or broken rule.
if(NOT VRK_HAVE_CUDA)
  return()
endif()

add_library(cuda_rig STATIC rig.c)
target_link_libraries(cuda_rig PUBLIC fake_cuda vrk_test_support)

vrk_add_test(cuda ON_FAKE_CUDA THREADED LIBRARIES cuda_rig
  SOURCES devices.c early_reuse.c graphs.c kinds.c pages.c per_thread.c pressure.c process.c
          progress.c ratio.c registered.c resizing.c sabotage.c streams.c tenants.c)
set_source_files_properties(per_thread.c PROPERTIES
  COMPILE_DEFINITIONS CUDA_API_PER_THREAD_DEFAULT_STREAM)

vrk_add_test(cuda_stress ON_FAKE_CUDA THREADED LIBRARIES cuda_rig vrk_checked)

vrk_add_test(cuda_faults ON_FAKE_CUDA LIBRARIES cuda_rig vrk_checked)
target_link_options(test_cuda_faults PRIVATE
  LINKER:--wrap=malloc,--wrap=calloc,--wrap=aligned_alloc,--wrap=free)

add_subdirectory(inside)
add_subdirectory(rules)
