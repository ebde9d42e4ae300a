cmake_minimum_required(VERSION 3.21)

file(READ "${CMAKE_CURRENT_SOURCE_DIR}/include/vramkeep/types.h" types_header)
string(REGEX MATCH "MAJOR ([0-9]+)[^0-9]+MINOR ([0-9]+)[^0-9]+PATCH ([0-9]+)" _ "${types_header}")
project(vramkeep
  VERSION ${CMAKE_MATCH_1}.${CMAKE_MATCH_2}.${CMAKE_MATCH_3}
  DESCRIPTION "A caching GPU memory allocator for C and CUDA programs"
  LANGUAGES C)

option(VRAMKEEP_BUILD_COMMAND "Build the vramkeep command" ${PROJECT_IS_TOP_LEVEL})
option(VRAMKEEP_BUILD_TESTS "Build the tests, examples and benchmarks" OFF)
option(VRAMKEEP_BUILD_BENCH "Build the examples, benchmarks and GPU tests, with no test library" OFF)
option(VRAMKEEP_INSTALL "Make the install and package targets" ${PROJECT_IS_TOP_LEVEL})
option(VRAMKEEP_WITH_CUDA "Drive GPUs, if the CUDA toolkit's headers are found" ON)
option(VRAMKEEP_WERROR "Treat warnings as errors" OFF)
set(VRAMKEEP_SANITIZE "" CACHE STRING "A value for -fsanitize, such as address,undefined")
option(VRAMKEEP_CHECKED "Abort at a failed assertion; a sanitizer switches this on too" OFF)
if(VRAMKEEP_SANITIZE)
  set(VRAMKEEP_CHECKED ON)
endif()

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

if(VRAMKEEP_BUILD_TESTS OR VRAMKEEP_BUILD_BENCH)
  set(VRAMKEEP_BUILD_COMMAND ON)
endif()

if(SKBUILD)
  include(cmake/Wheel.cmake)
endif()
include(cmake/Folders.cmake)
include(cmake/Compiler.cmake)
include(cmake/Cuda.cmake)

function(vrk_add_folders)
  foreach(folder ${ARGN})
    if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
      add_subdirectory(${folder})
    endif()
  endforeach()
endfunction()

add_subdirectory(src)
if(VRAMKEEP_INSTALL)
  include(cmake/Install.cmake)
endif()

if(VRAMKEEP_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  vrk_add_folders(examples bench)
elseif(VRAMKEEP_BUILD_BENCH)
  enable_testing()
  vrk_add_folders(examples bench tests/gpu)
endif()
