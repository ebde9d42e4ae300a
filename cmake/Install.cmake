# What `cmake --install` puts in place: libraries, headers, the CMake package and pkg-config.
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/vramkeep)

install(TARGETS vramkeep vramkeep_static EXPORT vramkeep)
install(DIRECTORY include/vramkeep TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
if(VRAMKEEP_BUILD_COMMAND)
  install(TARGETS vramkeep_command)
endif()

install(EXPORT vramkeep NAMESPACE vramkeep:: FILE vramkeepTargets.cmake DESTINATION ${package_dir})
write_basic_package_version_file(vramkeepConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/vramkeepConfig.cmake ${PROJECT_BINARY_DIR}/vramkeepConfigVersion.cmake
  DESTINATION ${package_dir})

# Relative to the file itself, since the prefix may be chosen only when installing.
file(RELATIVE_PATH pc_to_include
  ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/vramkeep.pc.in vramkeep.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/vramkeep.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
