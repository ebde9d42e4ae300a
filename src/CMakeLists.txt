# The library: the layers from base/ to api/, which need libc alone.
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS
  base/*.c config/*.c heap/*.c format/*.c driver/*.c cache/*.c record/*.c diagnose/*.c debug/*.c
  api/*.c)
if(VRK_HAVE_CUDA)
  list(FILTER library_sources EXCLUDE REGEX "/driver/cuda/absent\\.c$")
else()
  list(FILTER library_sources EXCLUDE REGEX "/driver/cuda/[^/]*$")
  list(APPEND library_sources driver/cuda/absent.c)
endif()

# For our own code that looks inside the library.
add_library(vrk_internal INTERFACE)
target_include_directories(vrk_internal INTERFACE . ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(vrk_internal INTERFACE VRK_WITH_CUDA=$<BOOL:${VRK_HAVE_CUDA}>)
target_link_libraries(vrk_internal INTERFACE vrk_warnings vrk_cuda_headers)

add_library(vrk_objects OBJECT ${library_sources})
target_link_libraries(vrk_objects PRIVATE vrk_internal)
set_target_properties(vrk_objects PROPERTIES C_VISIBILITY_PRESET hidden)
# Packing pairs of fields into vectors lengthens the cached path, and so do the linker's stubs.
target_compile_options(vrk_objects PRIVATE -fno-tree-vectorize -fno-plt)

# The same library with its assertions on. Its objects take the place of the archive's.
if(VRAMKEEP_CHECKED)
  target_compile_definitions(vrk_internal INTERFACE VRK_CHECKED)
  add_library(vrk_checked INTERFACE)
else()
  add_library(vrk_checked OBJECT EXCLUDE_FROM_ALL ${library_sources})
  target_link_libraries(vrk_checked PRIVATE vrk_internal)
  target_compile_definitions(vrk_checked PUBLIC VRK_CHECKED)
  target_compile_options(vrk_checked PRIVATE -O1 -g1)
endif()

add_library(vramkeep SHARED $<TARGET_OBJECTS:vrk_objects>)
add_library(vramkeep_static STATIC $<TARGET_OBJECTS:vrk_objects>)
foreach(library vramkeep vramkeep_static)
  add_library(vramkeep::${library} ALIAS ${library})
  target_include_directories(${library} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${library} PRIVATE pthread ${CMAKE_DL_LIBS})
  set_target_properties(${library} PROPERTIES OUTPUT_NAME vramkeep
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()
set_target_properties(vramkeep PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
# It is never unloaded: threads, fork and the driver all keep pointers to its code.
target_link_options(vramkeep PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/api/vramkeep.map LINKER:-z,nodelete)

if(VRAMKEEP_BUILD_COMMAND)
  add_subdirectory(tools)
endif()
add_subdirectory(adapters)
