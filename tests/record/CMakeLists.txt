# Recording, tags, scopes and debug mode. The command's readers check what the library writes.
vrk_add_test(history THREADED LIBRARIES vrk_analysis
  SOURCES debug.c files.c holders.c lifecycle.c paths.c serving.c snapshots.c)
add_library(test_plugin MODULE plugin.c)
target_link_libraries(test_plugin PRIVATE vramkeep_static vrk_warnings)
target_link_options(test_plugin PRIVATE LINKER:--exclude-libs=libvramkeep.a)
target_compile_definitions(test_history PRIVATE VRK_PLUGIN="$<TARGET_FILE:test_plugin>")
add_dependencies(test_history vramkeep_command test_plugin)
# ThreadSanitizer would otherwise wait a second for the trace's thread at the end of each case.
set_property(TEST history APPEND PROPERTY
  ENVIRONMENT_MODIFICATION "TSAN_OPTIONS=string_append: atexit_sleep_ms=0")
vrk_add_fuzzer(symbols)

if(VRK_HAVE_CUDA)
  vrk_add_test(debug_cuda ON_FAKE_CUDA THREADED LIBRARIES cuda_rig SOURCES nvtx_tool.c)
  add_dependencies(test_debug_cuda vramkeep_command)
endif()

# It needs torch, so it runs only with: ctest -C optional -R pytorch_viewer
add_test(NAME pytorch_viewer CONFIGURATIONS optional
  COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/check_viewer.py $<TARGET_FILE:vramkeep>)
set_tests_properties(pytorch_viewer PROPERTIES SKIP_RETURN_CODE 77)

# The same source, with each version of the line tables.
foreach(version 4 5)
  add_library(lines_${version} OBJECT lines.c)
  target_compile_options(lines_${version} PRIVATE -g -gdwarf-${version})
  target_compile_definitions(lines_${version} PRIVATE NAME=allocate_at_line_${version})
  target_link_libraries(lines_${version} PRIVATE vramkeep_static vrk_warnings)
  target_link_libraries(test_history PRIVATE lines_${version})
endforeach()
