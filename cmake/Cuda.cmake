# Finds the CUDA toolkit, and sets VRK_HAVE_CUDA. The library needs only its headers.
set(VRK_HAVE_CUDA OFF)
if(VRAMKEEP_WITH_CUDA)
  find_program(VRAMKEEP_NVCC nvcc
    HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_PATH ENV CUDA_HOME
    PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES bin)
  if(VRAMKEEP_NVCC)
    file(REAL_PATH "${VRAMKEEP_NVCC}" nvcc_file)
    cmake_path(GET nvcc_file PARENT_PATH nvcc_folder)
  endif()
  # The last suffix is that of NVIDIA's packages from PyPI, in a folder of CMAKE_PREFIX_PATH.
  find_path(VRAMKEEP_CUDA_INCLUDE_DIR cudaTypedefs.h
    HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_PATH ENV CUDA_HOME "${nvcc_folder}/.."
    PATHS /usr/local/cuda /opt/cuda
    PATH_SUFFIXES include targets/x86_64-linux/include nvidia/cu13/include)
  if(VRAMKEEP_CUDA_INCLUDE_DIR)
    file(STRINGS "${VRAMKEEP_CUDA_INCLUDE_DIR}/cuda.h" version_line REGEX "^#define CUDA_VERSION ")
    string(REGEX MATCH "[0-9]+" VRK_CUDA_VERSION "${version_line}")
    if(VRK_CUDA_VERSION GREATER_EQUAL 12000)
      set(VRK_HAVE_CUDA ON)
    endif()
  endif()
  if(SKBUILD AND NOT VRK_HAVE_CUDA)
    message(FATAL_ERROR "The headers of CUDA 12.0 or later are missing, so this wheel could drive "
      "no GPU. With --no-build-isolation, first: pip install 'nvidia-cuda-runtime==13.0.*'")
  endif()
endif()

add_library(vrk_cuda_headers INTERFACE)
if(VRK_HAVE_CUDA)
  target_include_directories(vrk_cuda_headers SYSTEM INTERFACE "${VRAMKEEP_CUDA_INCLUDE_DIR}")
else()
  message(NOTICE "No CUDA toolkit (12.0 or later) is in use: "
    "this build of vramkeep has only the simulated device (driver:sim).")
endif()

# Examples, benchmarks and GPU tests also need nvcc and the runtime: that sets VRK_HAVE_NVCC.
set(VRK_HAVE_NVCC OFF)
if((VRAMKEEP_BUILD_TESTS OR VRAMKEEP_BUILD_BENCH) AND VRK_HAVE_CUDA AND VRAMKEEP_NVCC
    AND NOT VRAMKEEP_SANITIZE)
  if(NOT CMAKE_CUDA_COMPILER)
    set(CMAKE_CUDA_COMPILER "${VRAMKEEP_NVCC}")
  endif()
  if(NOT CMAKE_CUDA_ARCHITECTURES)
    set(CMAKE_CUDA_ARCHITECTURES 75) # with PTX, so later GPUs run it too
  endif()
  enable_language(CXX CUDA)
  set(VRK_HAVE_NVCC ON)
endif()
