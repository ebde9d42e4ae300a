add_library(bench_harness STATIC
  harness/loads.c harness/machine.c harness/platform.c harness/runner.c)
target_include_directories(bench_harness PUBLIC .)
target_link_libraries(bench_harness PUBLIC vrk_analysis Threads::Threads m)

# The shared library comes first, so that it is the one measured.
add_executable(vramkeep_bench main.c contestants/vramkeep.c)
target_link_libraries(vramkeep_bench PRIVATE vramkeep bench_harness)
target_compile_definitions(vramkeep_bench PRIVATE
  BENCH_TRACE="trace:${PROJECT_SOURCE_DIR}/examples/traces/shape_resnet50_train.trace")
set_target_properties(vramkeep_bench PROPERTIES
  OUTPUT_NAME vramkeep-bench RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_executable(bench_recording recording.c)
target_link_libraries(bench_recording PRIVATE vramkeep vrk_warnings)

# It needs the tests' fake NVML. `cmake --build build --target time_watching` runs it.
if(TARGET fake_nvml)
  add_executable(bench_watching watching.c)
  target_link_libraries(bench_watching PRIVATE watch_support)
  add_custom_target(time_watching USES_TERMINAL DEPENDS fake_nvml COMMAND ${CMAKE_COMMAND} -E env
    LD_LIBRARY_PATH=$<TARGET_FILE_DIR:fake_nvml> $<TARGET_FILE:bench_watching>)
endif()

if(VRK_HAVE_CUDA)
  # Our side of bench/compare, which builds the peers' modules itself.
  add_executable(bench_worker worker.c)
  target_link_libraries(bench_worker PRIVATE bench_harness ${CMAKE_DL_LIBS})
  add_custom_target(bench_compare DEPENDS bench_worker bench_standin vramkeep_preload)

  function(bench_add_module source)
    get_filename_component(name ${source} NAME_WE)
    add_library(bench_${name} MODULE contestants/${source})
    target_include_directories(bench_${name} PRIVATE .)
    target_link_libraries(bench_${name} PRIVATE ${ARGN})
    set_target_properties(bench_${name} PROPERTIES PREFIX "" OUTPUT_NAME ${name})
    add_dependencies(bench_compare bench_${name})
  endfunction()
  bench_add_module(vramkeep.c vramkeep vrk_warnings)
  bench_add_module(host.c vrk_warnings)

  # The loader sees one file under all three names, and loads it once.
  add_library(bench_standin MODULE standin/device.c standin/driver.c standin/runtime.c)
  target_include_directories(bench_standin PRIVATE .)
  target_link_libraries(bench_standin PRIVATE vrk_internal)
  target_link_options(bench_standin PRIVATE LINKER:-soname,libcuda.so.1
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/standin/versions.map)
  set_target_properties(bench_standin PROPERTIES C_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY standin)
  foreach(name libcuda.so.1 libcudart.so.12 libcudart.so.13)
    add_custom_command(TARGET bench_standin POST_BUILD
      COMMAND ${CMAKE_COMMAND} -E create_symlink libbench_standin.so standin/${name})
  endforeach()

  add_executable(bench_scale scale/main.c scale/queries.c scale/scenes.c)
  add_executable(bench_pausing pausing.c)
  foreach(target bench_scale bench_pausing)
    target_link_libraries(${target} PRIVATE vramkeep bench_harness ${CMAKE_DL_LIBS})
    target_compile_definitions(${target} PRIVATE BENCH_STANDIN="$<TARGET_FILE:bench_standin>")
    add_dependencies(${target} bench_standin)
  endforeach()
endif()

if(VRK_HAVE_NVCC)
  find_package(CUDAToolkit REQUIRED)
  # A shared runtime, so that the stand-in can take its place.
  bench_add_module(runtime.c CUDA::cudart vrk_warnings)
  bench_add_module(resource.cpp vramkeep CUDA::toolkit)
  target_compile_features(bench_resource PRIVATE cxx_std_17)
  target_compile_definitions(bench_resource PRIVATE LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE)
  target_include_directories(bench_resource SYSTEM PRIVATE ${VRAMKEEP_CUDA_INCLUDE_DIR}/cccl)
  target_sources(vramkeep_bench PRIVATE contestants/runtime.c)
  target_link_libraries(vramkeep_bench PRIVATE CUDA::cudart_static)
  target_compile_definitions(vramkeep_bench PRIVATE BENCH_WITH_RUNTIME)
endif()

if(VRAMKEEP_BUILD_TESTS)
  vrk_add_folders(tests)
endif()
