find_package(PkgConfig REQUIRED)
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)

set(VRAMKEEP_SHARED_DIR "${PROJECT_SOURCE_DIR}/../shared" CACHE PATH
  "Recordings that are not ours to ship; tests that need them are skipped without it")

# Where the fetch scripts put what they install.
set(VRK_USER_CACHE "$ENV{HOME}/.cache/vramkeep")
if(NOT "$ENV{XDG_CACHE_HOME}" STREQUAL "")
  set(VRK_USER_CACHE "$ENV{XDG_CACHE_HOME}/vramkeep")
endif()

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(vrk_test_support STATIC ${support_sources})
target_include_directories(vrk_test_support PUBLIC .)
target_compile_definitions(vrk_test_support PUBLIC
  VRK_COMMAND="$<TARGET_FILE:vramkeep_command>"
  VRK_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  VRK_SHARED_DIR="${VRAMKEEP_SHARED_DIR}")
target_link_libraries(vrk_test_support PUBLIC
  vrk_internal vramkeep_static PkgConfig::CMOCKA PkgConfig::JANSSON Threads::Threads)

# Builds just the tests that ThreadSanitizer runs.
add_custom_target(threaded_tests)

# vrk_add_test(NAME [ON_FAKE_CUDA] [THREADED] [SOURCES more...] [LIBRARIES ...]) from test_NAME.c
function(vrk_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "ON_FAKE_CUDA;THREADED" "" "SOURCES;LIBRARIES")
  add_executable(test_${name} test_${name}.c ${arg_SOURCES})
  target_link_libraries(test_${name} PRIVATE ${arg_LIBRARIES} vrk_test_support)
  target_link_options(test_${name} PRIVATE LINKER:--wrap=main) # see support/cases.c
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77 LABELS cases
    ENVIRONMENT_MODIFICATION "VRAMKEEP_ALLOC_CONF=unset:;CUDA_VISIBLE_DEVICES=unset:")
  if(arg_ON_FAKE_CUDA)
    target_link_libraries(test_${name} PRIVATE fake_cuda)
    set_property(TEST ${name} APPEND PROPERTY
      ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:fake_cuda>)
  endif()
  if(arg_THREADED)
    set_property(TEST ${name} APPEND PROPERTY LABELS threaded)
    add_dependencies(threaded_tests test_${name})
  endif()
endfunction()

# vrk_add_fuzzer(NAME [LIBRARIES ...]) from fuzz_NAME.c, with its seeds in seeds/NAME.
# With libFuzzer the test is a short seeded run; without, it replays the seeds.
function(vrk_add_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LIBRARIES")
  add_executable(fuzz_${name} fuzz_${name}.c)
  target_link_libraries(fuzz_${name} PRIVATE ${arg_LIBRARIES} vrk_internal vramkeep_static)
  set(seeds ${CMAKE_CURRENT_SOURCE_DIR}/seeds/${name})
  if(VRAMKEEP_SANITIZE MATCHES fuzzer-no-link)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/corpus/${name})
    add_test(NAME fuzz_${name}
      COMMAND fuzz_${name} -seed=1 -max_total_time=3 corpus/${name} ${seeds})
  else()
    target_sources(fuzz_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests/fuzz/replay_seeds.c)
    file(GLOB seed_files CONFIGURE_DEPENDS ${seeds}/*)
    add_test(NAME fuzz_${name} COMMAND fuzz_${name} ${seed_files})
  endif()
endfunction()

if(VRK_HAVE_CUDA)
  add_subdirectory(fakes/cuda)
endif()
file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt cache/*/CMakeLists.txt
  fakes/*/CMakeLists.txt)
list(TRANSFORM folders REPLACE "/CMakeLists.txt$" "")
list(FILTER folders EXCLUDE REGEX "/fakes/cuda$")
foreach(folder ${folders})
  add_subdirectory(${folder})
endforeach()
