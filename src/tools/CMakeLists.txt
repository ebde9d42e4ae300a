# What only the command links. vrk_analysis is the part that works on recordings.
file(GLOB sources CONFIGURE_DEPENDS recording/*.c formats/*.c replay/*.c explain/*.c report/*.c)
file(GLOB page_parts CONFIGURE_DEPENDS report/web/*)
add_custom_command(OUTPUT page_template.c DEPENDS ${page_parts}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=page_template.c
    -P ${CMAKE_CURRENT_SOURCE_DIR}/report/web/embed.cmake)
add_library(vrk_analysis STATIC ${sources} page_template.c)
target_link_libraries(vrk_analysis PUBLIC vrk_internal vramkeep_static)

# Without these the command still builds, and says what it cannot read.
find_package(ZLIB QUIET)
find_path(VRK_YAJL_INCLUDE_DIR yajl/yajl_parse.h)
find_library(VRK_YAJL_LIBRARY yajl)
if(ZLIB_FOUND)
  target_link_libraries(vrk_analysis PRIVATE ZLIB::ZLIB)
else()
  message(NOTICE "No zlib: this vramkeep will not read or write gzipped files")
endif()
if(VRK_YAJL_INCLUDE_DIR AND VRK_YAJL_LIBRARY)
  set(has_yajl TRUE)
  target_include_directories(vrk_analysis SYSTEM PRIVATE ${VRK_YAJL_INCLUDE_DIR})
  target_link_libraries(vrk_analysis PRIVATE ${VRK_YAJL_LIBRARY})
else()
  message(NOTICE "No yajl: this vramkeep will not read profiler traces or JSON snapshots")
endif()
target_compile_definitions(vrk_analysis PRIVATE
  VRK_WITH_ZLIB=$<BOOL:${ZLIB_FOUND}> VRK_WITH_YAJL=$<BOOL:${has_yajl}>)

add_subdirectory(top)
add_subdirectory(doctor)
add_subdirectory(cli)
