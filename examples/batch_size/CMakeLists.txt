add_executable(example_batch_size batch_size.c)
target_link_libraries(example_batch_size PRIVATE vramkeep::vramkeep vrk_warnings)
add_test(NAME example_batch_size COMMAND example_batch_size)
set_tests_properties(example_batch_size PROPERTIES
  ENVIRONMENT VRAMKEEP_ALLOC_CONF=driver:sim,sim_capacity_mb:8192
  PASS_REGULAR_EXPRESSION "largest batch that fits is 199\n.*shrinks to.*shrinks to.*, 0 failures")
