if(NOT VRK_HAVE_CUDA)
  return()
endif()

# Programs still call cudaGetDriverEntryPoint.
set_source_files_properties(mixed_apis.c signatures.c test_runtime.c PROPERTIES
  COMPILE_OPTIONS -Wno-deprecated-declarations)

vrk_add_test(hosts ON_FAKE_CUDA)

# The archive is named as a file, since its target would bring the shared library too.
get_target_property(wrap_flags vramkeep_wrap VRK_WRAP_FLAGS)
vrk_add_test(runtime ON_FAKE_CUDA THREADED SOURCES signatures.c
  LIBRARIES $<TARGET_FILE:vramkeep_wrap> fake_cudart_static)
target_link_options(test_runtime PRIVATE ${wrap_flags} LINKER:--wrap=cudaEventRecord)
add_dependencies(test_runtime vramkeep_wrap)

# For check_real_packages.py.
add_library(torch_runtime MODULE torch_runtime.c)
add_library(torch_nvml SHARED torch_nvml.c)
foreach(target torch_runtime torch_nvml)
  target_link_libraries(${target} PRIVATE fake_cuda vrk_warnings)
endforeach()
set_target_properties(torch_nvml PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/torch)
add_dependencies(torch_runtime torch_nvml fake_cudart_preload)

find_package(Python3 3.9 COMPONENTS Interpreter QUIET)
if(NOT Python3_FOUND OR VRAMKEEP_SANITIZE)
  return()
endif()

add_test(NAME python_module COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/test_module.py)
set_tests_properties(python_module PROPERTIES
  ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python;VRAMKEEP_ALLOC_CONF=driver:sim")

add_test(NAME observe COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/test_observe.py)
set(variables VRK_BUILD=${PROJECT_BINARY_DIR} PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}/standin
  LD_LIBRARY_PATH=$<TARGET_FILE_DIR:fake_cuda>)
set_tests_properties(observe PROPERTIES TIMEOUT 300 ENVIRONMENT "${variables}")

if(NOT VRK_HAVE_NVCC)
  return()
endif()

add_library(malloc_loop OBJECT malloc_loop.cu)
function(add_loop name runtime)
  add_executable(${name} $<TARGET_OBJECTS:malloc_loop>)
  target_link_libraries(${name} PRIVATE ${ARGN})
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE CUDA CUDA_RUNTIME_LIBRARY ${runtime})
endfunction()
add_loop(loop_shared Shared)
add_loop(loop_static Static)
add_loop(loop_wrapped Static vramkeep::wrap)
add_loop(loop_wrapped_fake None vramkeep::wrap fake_cudart_static)
add_library(loop_plugin MODULE $<TARGET_OBJECTS:malloc_loop>)
set_target_properties(loop_plugin PROPERTIES LINKER_LANGUAGE CUDA CUDA_RUNTIME_LIBRARY Shared)
add_library(count_calls MODULE count_calls.c)
target_link_libraries(count_calls PRIVATE fake_cuda vrk_warnings)

add_executable(mixed_apis mixed_apis.c)
target_link_libraries(mixed_apis PRIVATE fake_cudart fake_cuda vrk_warnings)

# The same calls, bound at their first use or at once, in a program or in a library loaded later.
add_executable(mixed_apis_wrapped mixed_apis.c)
add_library(mixed_apis_lazy MODULE mixed_apis.c)
add_library(mixed_apis_sealed MODULE mixed_apis.c)
target_link_libraries(mixed_apis_wrapped PRIVATE vramkeep::wrap fake_cudart_static vrk_warnings)
foreach(target mixed_apis_lazy mixed_apis_sealed)
  target_link_libraries(${target} PRIVATE fake_cudart fake_cuda)
endforeach()
target_link_options(mixed_apis_lazy PRIVATE LINKER:-z,lazy)
target_link_options(mixed_apis_sealed PRIVATE LINKER:-z,now,-z,relro)

add_library(driver_variables SHARED driver_variables.c)
add_executable(variables_shared uses_variables.c)
add_executable(variables_wrapped uses_variables.c driver_variables.c)
target_link_libraries(driver_variables PRIVATE vrk_warnings ${CMAKE_DL_LIBS})
target_link_libraries(variables_shared PRIVATE driver_variables fake_cudart)
target_link_libraries(variables_wrapped PRIVATE vramkeep::wrap fake_cudart)
foreach(target variables_shared variables_wrapped)
  target_link_libraries(${target} PRIVATE vrk_warnings vrk_cuda_headers)
endforeach()
target_compile_options(variables_shared PRIVATE -fPIC) # or it would hold copies of the variables

vrk_add_test(run)
foreach(target loop_shared loop_static loop_wrapped loop_wrapped_fake loop_plugin count_calls
    mixed_apis mixed_apis_wrapped mixed_apis_lazy mixed_apis_sealed variables_shared
    variables_wrapped)
  string(TOUPPER ${target} macro)
  target_compile_definitions(test_run PRIVATE ${macro}="$<TARGET_FILE:${target}>")
  add_dependencies(test_run ${target})
endforeach()
target_compile_definitions(test_run PRIVATE PYTHON="${Python3_EXECUTABLE}"
  FAKE_FOLDERS="$<TARGET_FILE_DIR:fake_cudart>:$<TARGET_FILE_DIR:fake_cuda>")
add_dependencies(test_run fake_cudart vramkeep_command)

add_executable(cxx_headers cxx_headers.cu)
target_link_libraries(cxx_headers PRIVATE vramkeep::vramkeep)
target_compile_definitions(cxx_headers PRIVATE LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE)
target_compile_options(cxx_headers PRIVATE $<$<BOOL:${VRAMKEEP_WERROR}>:-Werror=all-warnings>)
add_test(NAME cxx_headers COMMAND cxx_headers)
