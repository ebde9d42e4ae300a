# Someone else's project. It fetches vramkeep if given a URL, and otherwise finds it installed.
cmake_minimum_required(VERSION 3.21)
project(outside C)

if(VRAMKEEP_URL)
  include(FetchContent)
  FetchContent_Declare(vramkeep GIT_REPOSITORY "${VRAMKEEP_URL}" GIT_TAG main)
  FetchContent_MakeAvailable(vramkeep)
else()
  find_package(vramkeep 0.1 REQUIRED)
endif()

add_executable(shared basic.c)
target_link_libraries(shared PRIVATE vramkeep::vramkeep)
add_executable(static basic.c)
target_link_libraries(static PRIVATE vramkeep::vramkeep_static)

if(CUDART)
  add_executable(wrapped unmodified.c)
  target_link_libraries(wrapped PRIVATE ${CUDART} rt dl vramkeep::wrap)
endif()
