include("${CMAKE_CURRENT_LIST_DIR}/vramkeepTargets.cmake")
