# Entry points for other libraries are part of libvramkeep. Exceptions pass through PyTorch's.
target_sources(vrk_objects PRIVATE
  frameworks/cupy.c frameworks/handler.c frameworks/python.c frameworks/torch.c
  frameworks/torch_throw.c)
set_source_files_properties(frameworks/torch.c frameworks/torch_throw.c TARGET_DIRECTORY vrk_objects
  PROPERTIES COMPILE_OPTIONS -fexceptions)

# cudaMalloc and its kin, reached by preloading or at link time.
add_library(vrk_runtime OBJECT cudart/captures.c cudart/driver.c cudart/freeing.c cudart/memory.c
  cudart/redirect.c cudart/retry.c cudart/state.c cudart/streams.c)
add_library(vramkeep_preload MODULE cudart/preload.c $<TARGET_OBJECTS:vrk_runtime>)
add_library(vramkeep_wrap STATIC cudart/wrap.c $<TARGET_OBJECTS:vrk_runtime>)
add_library(vramkeep::wrap ALIAS vramkeep_wrap)
foreach(target vrk_runtime vramkeep_preload vramkeep_wrap)
  target_link_libraries(${target} PRIVATE $<BUILD_INTERFACE:vrk_internal>)
  set_target_properties(${target} PROPERTIES C_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  if(NOT VRAMKEEP_INSTALL AND NOT VRAMKEEP_BUILD_COMMAND)
    set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endforeach()
target_link_libraries(vramkeep_preload PRIVATE vramkeep pthread ${CMAKE_DL_LIBS})
set_target_properties(vramkeep_preload PROPERTIES INSTALL_RPATH $ORIGIN)

# The runtime's calls are read from their table. The first two flags make link order immaterial.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS cudart/calls.h)
file(READ cudart/calls.h table)
string(REGEX REPLACE "define VRK_USED_RUNTIME_CALLS.*" "" table "${table}")
string(REGEX REPLACE "TWINS\\(X, (cuda[A-Za-z0-9_]+)" "X(\\1, X(\\1_ptsz" table "${table}")
string(REGEX MATCHALL "X\\(cuda[A-Za-z0-9_]+" wrapped "${table}")
list(TRANSFORM wrapped REPLACE "^X\\(" "-Wl,--wrap=")
set(wrap_flags -Wl,--undefined=__wrap_cudaMalloc -Wl,--undefined=cudaGetDevice ${wrapped})
list(TRANSFORM wrap_flags REPLACE "^-Wl,(.*)" "$<HOST_LINK:LINKER:\\1>" OUTPUT_VARIABLE options)
target_link_options(vramkeep_wrap INTERFACE ${options})
target_link_libraries(vramkeep_wrap PUBLIC vramkeep PRIVATE pthread ${CMAKE_DL_LIBS})
set_target_properties(vramkeep_wrap PROPERTIES EXPORT_NAME wrap VRK_WRAP_FLAGS "${wrap_flags}")

if(VRAMKEEP_BUILD_COMMAND)
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  file(RELATIVE_PATH bin_to_module ${CMAKE_INSTALL_FULL_BINDIR} ${VRK_FULL_MODULE_DIR})
  set_source_files_properties(../tools/cli/commands/run.c ../tools/cli/commands/observe.c
    TARGET_DIRECTORY vramkeep_command PROPERTIES
    COMPILE_DEFINITIONS "VRK_BIN_TO_LIB=\"${bin_to_lib}\";VRK_BIN_TO_MODULE=\"${bin_to_module}\"")
  add_dependencies(vramkeep_command vramkeep_preload)
endif()

# The Python module, usable from the build tree with PYTHONPATH=build/python.
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} python/*.py)
foreach(file ${files} python/vramkeep/py.typed)
  configure_file(${file} ${PROJECT_BINARY_DIR}/${file} COPYONLY)
endforeach()
foreach(part library command)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/python/vramkeep/${part}_folder.txt CONTENT "../..")
endforeach()
