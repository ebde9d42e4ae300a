# Where the parts go under the prefix. In a wheel, all of them are inside the Python package.
if(SKBUILD)
  set(CMAKE_INSTALL_BINDIR vramkeep/bin)
  set(CMAKE_INSTALL_LIBDIR vramkeep/lib)
  set(VRAMKEEP_PYTHON_DIR .)
else()
  set(VRAMKEEP_PYTHON_DIR lib/python3/dist-packages CACHE STRING
    "Where the Python module goes, under the prefix")
endif()
include(GNUInstallDirs)
cmake_path(APPEND CMAKE_INSTALL_PREFIX ${VRAMKEEP_PYTHON_DIR} vramkeep
  OUTPUT_VARIABLE VRK_FULL_MODULE_DIR)
