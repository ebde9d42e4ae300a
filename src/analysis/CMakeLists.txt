file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(vrk_analysis STATIC ${sources})
target_link_libraries(vrk_analysis PUBLIC vrk_internal vramkeep_static)
