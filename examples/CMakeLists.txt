add_executable(example_basic basic.c)
target_link_libraries(example_basic PRIVATE vramkeep::vramkeep vrk_warnings)
add_test(NAME example_basic COMMAND example_basic)
set_tests_properties(example_basic PROPERTIES ENVIRONMENT VRAMKEEP_ALLOC_CONF=driver:sim
  PASS_REGULAR_EXPRESSION "1000 allocations took 1 from the driver")

add_executable(example_server server.c)
target_link_libraries(example_server PRIVATE vramkeep::vramkeep vrk_warnings)
add_test(NAME example_server COMMAND example_server)

if(VRK_HAVE_NVCC)
  add_executable(example_streams streams.cu)
  target_link_libraries(example_streams PRIVATE vramkeep::vramkeep)

  find_library(VRAMKEEP_CUBLAS cublas HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES}
    "${VRAMKEEP_CUDA_INCLUDE_DIR}/../lib" "${VRAMKEEP_CUDA_INCLUDE_DIR}/../lib64" NO_DEFAULT_PATH)
  if(VRAMKEEP_CUBLAS)
    add_executable(example_cublas_workspace cublas_workspace.cu)
    target_link_libraries(example_cublas_workspace
      PRIVATE vramkeep::vramkeep ${VRAMKEEP_CUBLAS})
  endif()
endif()

vrk_add_folders(batch_size)
