# Our lookups on NVIDIA's own driver library. The test skips until ./fetch has installed that.
find_package(Python3 3.9 COMPONENTS Interpreter QUIET)
if(VRAMKEEP_SANITIZE OR NOT Python3_FOUND)
  return()
endif()

add_test(NAME libcuda COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/check_lookups.py
  ${VRK_USER_CACHE}/libcuda)
set_tests_properties(libcuda PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 120)
