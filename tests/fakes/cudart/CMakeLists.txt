# A stand-in for the CUDA runtime, on the fake driver. NVIDIA's runtime does not start on that.
if(NOT VRK_HAVE_CUDA)
  return()
endif()

add_library(fake_cudart_static STATIC runtime.c kernels.c)
target_link_libraries(fake_cudart_static PUBLIC fake_cuda PRIVATE vrk_warnings ${CMAKE_DL_LIBS})
target_include_directories(fake_cudart_static PUBLIC .)

# This one takes the place of the toolkit's shared runtime, by LD_LIBRARY_PATH.
math(EXPR major "${VRK_CUDA_VERSION} / 1000")
file(CONFIGURE OUTPUT exports.map CONTENT "libcudart.so.${major} { global: *; };\n")
add_library(fake_cudart SHARED $<TARGET_OBJECTS:fake_cudart_static>)
target_link_libraries(fake_cudart PRIVATE fake_cuda)
target_link_options(fake_cudart PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map LINKER:-Bsymbolic-functions)
set_target_properties(fake_cudart PROPERTIES OUTPUT_NAME cudart SUFFIX .so.${major}
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/lib)

# With no symbol versions, this one can be preloaded over a runtime of any release.
add_library(fake_cudart_preload MODULE runtime.c)
target_link_libraries(fake_cudart_preload PRIVATE fake_cuda vrk_warnings)
