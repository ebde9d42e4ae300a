# What `cmake --install` puts in place. Every path between the parts is relative, so the prefix may
# be chosen when installing, and the result moved.
file(RELATIVE_PATH module_to_lib ${VRK_FULL_MODULE_DIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH module_to_bin ${VRK_FULL_MODULE_DIR} ${CMAKE_INSTALL_FULL_BINDIR})
file(CONFIGURE OUTPUT library_folder.txt CONTENT "${module_to_lib}")
file(CONFIGURE OUTPUT command_folder.txt CONTENT "${module_to_bin}")
install(DIRECTORY src/adapters/python/vramkeep DESTINATION ${VRAMKEEP_PYTHON_DIR}
  PATTERN __pycache__ EXCLUDE)
install(FILES ${PROJECT_BINARY_DIR}/library_folder.txt ${PROJECT_BINARY_DIR}/command_folder.txt
  DESTINATION ${VRAMKEEP_PYTHON_DIR}/vramkeep)

# A wheel has no more than programs need to run. It can hold no links, so the library has one name.
if(SKBUILD)
  set_property(TARGET vramkeep PROPERTY VERSION)
  install(TARGETS vramkeep vramkeep_preload LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}
    NAMELINK_SKIP)
  install(TARGETS vramkeep_command)
  return()
endif()

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/vramkeep)

install(TARGETS vramkeep vramkeep_static vramkeep_wrap EXPORT vramkeep)
install(TARGETS vramkeep_preload DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(DIRECTORY include/vramkeep TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
install(FILES README.md CONTRIBUTING.md TYPE DOC OPTIONAL)
install(DIRECTORY docs TYPE DOC OPTIONAL)

if(VRAMKEEP_BUILD_COMMAND)
  install(TARGETS vramkeep_command)
endif()
if(VRAMKEEP_BUILD_COMMAND AND NOT CMAKE_CROSSCOMPILING)
  set(template ${PROJECT_SOURCE_DIR}/cmake/vramkeep.1.in)
  set(script ${PROJECT_SOURCE_DIR}/cmake/Manual.cmake)
  add_custom_command(OUTPUT vramkeep.1 DEPENDS vramkeep_command ${template} ${script}
    COMMAND ${CMAKE_COMMAND} -DCOMMAND=$<TARGET_FILE:vramkeep_command> -DVERSION=${PROJECT_VERSION}
      -DTEMPLATE=${template} -DOUTPUT=${PROJECT_BINARY_DIR}/vramkeep.1 -P ${script}
    VERBATIM)
  add_custom_target(vramkeep_manual ALL DEPENDS vramkeep.1)
  install(FILES ${PROJECT_BINARY_DIR}/vramkeep.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()

install(EXPORT vramkeep NAMESPACE vramkeep:: FILE vramkeepTargets.cmake DESTINATION ${package_dir})
write_basic_package_version_file(vramkeepConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/vramkeepConfig.cmake ${PROJECT_BINARY_DIR}/vramkeepConfigVersion.cmake
  DESTINATION ${package_dir})

file(RELATIVE_PATH pc_to_include
  ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
get_target_property(wrap_flags vramkeep_wrap VRK_WRAP_FLAGS)
list(JOIN wrap_flags " " wrap_flags)
foreach(name vramkeep vramkeep-wrap)
  configure_file(cmake/${name}.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  find_program(VRAMKEEP_SHLIBDEPS dpkg-shlibdeps)
  if(VRAMKEEP_SHLIBDEPS)
    list(APPEND CPACK_GENERATOR DEB)
  endif()
  set(CPACK_PACKAGE_CONTACT "The vramkeep project" CACHE STRING "The maintainer that a .deb names")
  set(CPACK_PACKAGE_VENDOR vramkeep)
  set(CPACK_PACKAGE_FILE_NAME vramkeep-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_PACKAGE_DESCRIPTION "The library, its headers, and the vramkeep command.")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  file(CONFIGURE OUTPUT triggers CONTENT "activate-noawait ldconfig\n")
  file(CONFIGURE OUTPUT shlibs CONTENT "libvramkeep 0 vramkeep (>= ${PROJECT_VERSION})\n")
  set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_BINARY_DIR}/triggers ${PROJECT_BINARY_DIR}/shlibs)
  set(CPACK_SOURCE_IGNORE_FILES "/\\\\.git/" "^${PROJECT_SOURCE_DIR}/build")
  include(CPack)
endif()
