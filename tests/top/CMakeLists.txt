# Watching memory from inside a program, and from outside with `vramkeep top`.
include(${PROJECT_SOURCE_DIR}/tests/fakes/nvml/header.cmake)

add_library(watch_support STATIC support.c)
target_link_libraries(watch_support PUBLIC vrk_monitor vrk_test_support)

vrk_add_test(watch THREADED LIBRARIES watch_support)
vrk_add_fuzzer(shared_stats LIBRARIES vrk_monitor)
vrk_add_fuzzer(top_text LIBRARIES vrk_monitor)

# The fake also keeps a real GPU's processes out of the results, so the rest need it.
if(NOT VRK_HAVE_FAKE_NVML)
  return()
endif()

vrk_add_test(top SOURCES live.c LIBRARIES watch_support)
target_compile_definitions(test_top PRIVATE VRK_HAVE_CURSES=$<BOOL:${VRK_HAVE_CURSES}>)
set(tests top)
if(VRK_HAVE_CUDA)
  vrk_add_test(neighbours ON_FAKE_CUDA LIBRARIES watch_support)
  vrk_add_test(pick ON_FAKE_CUDA LIBRARIES watch_support)
  list(APPEND tests neighbours pick)
endif()
foreach(test ${tests})
  add_dependencies(test_${test} fake_nvml vramkeep_command)
  set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT_MODIFICATION
    LD_LIBRARY_PATH=path_list_prepend:$<TARGET_FILE_DIR:fake_nvml>)
endforeach()
