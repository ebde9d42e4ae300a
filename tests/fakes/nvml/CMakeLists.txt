# A stand-in for libnvidia-ml.so.1, compiled against NVIDIA's header. machine.h is its manual.
include(header.cmake)
if(NOT VRK_HAVE_FAKE_NVML)
  set(severity NOTICE)
  if(VRAMKEEP_REQUIRE_FAKE_NVML)
    set(severity FATAL_ERROR)
  endif()
  message(${severity} "The tests of NVML need nvml.h: run tests/fakes/nvml/fetch-header")
  return()
endif()

# declarations.c only has to compile: it holds our declarations against the header.
add_library(fake_nvml SHARED calls.c machine.c declarations.c)
target_include_directories(fake_nvml SYSTEM PRIVATE ${VRAMKEEP_NVML_INCLUDE_DIR})
target_compile_definitions(fake_nvml PRIVATE NVML_NO_UNVERSIONED_FUNC_DEFS)
target_compile_options(fake_nvml PRIVATE -Wno-deprecated-declarations)
target_link_libraries(fake_nvml PRIVATE vrk_internal)
# It is alone in its directory, so that LD_LIBRARY_PATH can name it without bringing anything else.
set_target_properties(fake_nvml PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/lib)
