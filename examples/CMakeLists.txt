add_executable(example_basic basic.c)
target_link_libraries(example_basic PRIVATE vramkeep::vramkeep vrk_warnings)
add_test(NAME example_basic COMMAND example_basic)
set_tests_properties(example_basic PROPERTIES ENVIRONMENT VRAMKEEP_ALLOC_CONF=driver:sim
  PASS_REGULAR_EXPRESSION "1000 allocations took 1 from the driver")

if(VRK_HAVE_NVCC)
  add_executable(example_streams streams.cu)
  target_link_libraries(example_streams PRIVATE vramkeep::vramkeep)
endif()

vrk_add_folders(batch_size)
