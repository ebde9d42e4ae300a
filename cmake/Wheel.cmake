# How a build for pip differs. Every part goes inside the Python package.
set(CMAKE_INSTALL_BINDIR vramkeep/bin)
set(CMAKE_INSTALL_LIBDIR vramkeep/lib)
set(VRAMKEEP_PYTHON_DIR .)

# manylinux promises neither of these libraries, so the command holds them, with their licences.
set(CMAKE_FIND_LIBRARY_SUFFIXES .a .so)
find_library(VRK_YAJL_LIBRARY NAMES yajl_s yajl)
find_library(CURSES_EXTRA_LIBRARY NAMES tinfow tinfo) # FindCurses knows only the first name
foreach(name ncurses yajl)
  install(FILES /usr/share/doc/lib${name}-dev/copyright DESTINATION vramkeep/licenses
    RENAME ${name}.txt OPTIONAL)
endforeach()

install(FILES src/adapters/python/vramkeep-observe.pth DESTINATION .)
