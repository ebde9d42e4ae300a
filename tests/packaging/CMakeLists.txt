# These use the build as it would be shipped.
find_package(Python3 3.9 COMPONENTS Interpreter QUIET)
if(VRAMKEEP_SANITIZE OR NOT VRAMKEEP_INSTALL OR NOT Python3_FOUND)
  return()
endif()

find_path(VRAMKEEP_CUDART_DIR libcudart_static.a
  HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} NO_DEFAULT_PATH)
foreach(way installed fetched)
  add_test(NAME packaging_${way} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${way}
    ${PROJECT_BINARY_DIR} "$<$<BOOL:${VRAMKEEP_CUDART_DIR}>:${VRAMKEEP_CUDART_DIR}>")
endforeach()

set(abi Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/abi.py ${CMAKE_C_COMPILER}
  $<TARGET_FILE:vramkeep> $<TARGET_FILE:vramkeep_preload>)
add_test(NAME abi COMMAND ${abi})
add_custom_target(update_abi COMMAND ${abi} --update DEPENDS vramkeep vramkeep_preload)
