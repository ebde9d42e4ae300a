# A strict stand-in for the CUDA driver. include/fake_cuda.h is its manual.
add_library(fake_cuda SHARED
    src/backing.c
    src/calls.c
    src/capture.c
    src/capture_rules.c
    src/clock.c
    src/config.c
    src/containers.c
    src/contexts.c
    src/copies.c
    src/devices.c
    src/errors.c
    src/events.c
    src/graphs.c
    src/green.c
    src/hazards.c
    src/lookup.c
    src/memory.c
    src/per_thread.c
    src/physical.c
    src/pointers.c
    src/process.c
    src/queue.c
    src/sharing.c
    src/stalls.c
    src/streams.c
    src/user_objects.c
    src/violations.c
    src/vmm.c
    src/work_controls.c)
target_include_directories(fake_cuda PUBLIC include)
target_link_libraries(fake_cuda PUBLIC vrk_cuda_headers PRIVATE vrk_warnings Threads::Threads)

# The map hides the internals. Like the real driver, the library binds its own functions and is
# never unloaded.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/src/exports.map)
target_link_options(fake_cuda PRIVATE
    LINKER:--version-script=${exports} LINKER:-Bsymbolic-functions LINKER:-z,nodelete)

# It is alone in its directory, so that LD_LIBRARY_PATH can name it without bringing anything else.
set_target_properties(fake_cuda PROPERTIES
    OUTPUT_NAME cuda
    SUFFIX .so.1
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/lib
    C_VISIBILITY_PRESET default
    LINK_DEPENDS ${exports})

add_library(fake_cuda_selftest_support OBJECT selftest/support.c)
target_link_libraries(fake_cuda_selftest_support
    PUBLIC fake_cuda vrk_warnings PkgConfig::CMOCKA Threads::Threads ${CMAKE_DL_LIBS})

foreach(topic capture contexts driver environment memory streams threads)
    add_executable(fake_cuda_test_${topic} selftest/test_${topic}.c)
    target_link_libraries(fake_cuda_test_${topic} PRIVATE fake_cuda_selftest_support)
    add_test(NAME fake_cuda_${topic} COMMAND fake_cuda_test_${topic})
    # A real driver on LD_LIBRARY_PATH would otherwise be found first.
    set_tests_properties(fake_cuda_${topic} PROPERTIES
        TIMEOUT 120 ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:fake_cuda>)
endforeach()

set_property(TEST fake_cuda_environment APPEND PROPERTY ENVIRONMENT
    CUDA_VISIBLE_DEVICES=2
    FAKE_CUDA_CAPACITY=8G
    FAKE_CUDA_DEVICE_COUNT=3
    FAKE_CUDA_DRIVER_VERSION=12080
    FAKE_CUDA_OTHER_PROCESSES=1024M)
