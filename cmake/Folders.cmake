# Where the parts go under the prefix.
set(VRAMKEEP_PYTHON_DIR lib/python3/dist-packages CACHE STRING
  "Where the Python module goes, under the prefix")
include(GNUInstallDirs)
cmake_path(APPEND CMAKE_INSTALL_PREFIX ${VRAMKEEP_PYTHON_DIR} vramkeep
  OUTPUT_VARIABLE VRK_FULL_MODULE_DIR)
