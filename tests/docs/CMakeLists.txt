# The manual, against the build as it would be shipped.
find_package(Python3 3.9 COMPONENTS Interpreter QUIET)
if(VRAMKEEP_SANITIZE OR CMAKE_CROSSCOMPILING OR NOT Python3_FOUND)
  return()
endif()

foreach(name snippets pages)
  add_test(NAME docs_${name}
    COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py)
  set_property(TEST docs_${name} PROPERTY ENVIRONMENT VRK_BUILD_DIR=${PROJECT_BINARY_DIR}
    VRK_CUDA_HEADERS=$<$<BOOL:${VRK_HAVE_CUDA}>:${VRAMKEEP_CUDA_INCLUDE_DIR}>)
  set_property(TEST docs_${name} PROPERTY ENVIRONMENT_MODIFICATION VRAMKEEP_ALLOC_CONF=unset:)
endforeach()
