# The checks themselves: the runner of cases, and the checker of layers.
find_package(Python3 3.9 COMPONENTS Interpreter QUIET)
if(NOT Python3_FOUND)
  return()
endif()

add_executable(sample_cases sample_cases.c)
target_link_libraries(sample_cases PRIVATE vrk_test_support)
target_link_options(sample_cases PRIVATE LINKER:--wrap=main)
add_test(NAME verdicts COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/test_verdicts.py
  $<TARGET_FILE:sample_cases>)

add_test(NAME layers COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/test_layers.py)
