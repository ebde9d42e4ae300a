# The language, the warnings and the sanitizers.
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)

add_library(vrk_warnings INTERFACE)
target_compile_definitions(vrk_warnings INTERFACE _GNU_SOURCE)
set(vrk_warning_flags
  -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wformat=2 -Wundef -Wvla
  -Wstrict-prototypes -Wmissing-prototypes $<$<BOOL:${VRAMKEEP_WERROR}>:-Werror>)
target_compile_options(vrk_warnings INTERFACE "$<$<COMPILE_LANGUAGE:C>:${vrk_warning_flags}>")

if(VRAMKEEP_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:C,CXX>:-fsanitize=${VRAMKEEP_SANITIZE};-fno-sanitize-recover=all;-g>")
  add_link_options(-fsanitize=${VRAMKEEP_SANITIZE})
endif()
