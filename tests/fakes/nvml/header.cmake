# Finds NVIDIA's nvml.h, and sets VRK_HAVE_FAKE_NVML if the target fake_nvml will be built.
option(VRAMKEEP_REQUIRE_FAKE_NVML "Fail, rather than skip the NVML tests, without nvml.h" OFF)

set(user_cache "$ENV{XDG_CACHE_HOME}")
if(NOT user_cache)
  set(user_cache "$ENV{HOME}/.cache")
endif()
find_path(VRAMKEEP_NVML_INCLUDE_DIR nvml.h
  HINTS ${VRAMKEEP_CUDA_INCLUDE_DIR} "${user_cache}/vramkeep/nvml" PATHS /usr/local/cuda/include)
if(VRAMKEEP_NVML_INCLUDE_DIR)
  set(VRK_HAVE_FAKE_NVML ON)
else()
  set(VRK_HAVE_FAKE_NVML OFF)
endif()
