# Finds NVIDIA's nvml.h, and sets VRK_HAVE_FAKE_NVML if the target fake_nvml will be built.
option(VRAMKEEP_REQUIRE_FAKE_NVML "Fail, rather than skip the NVML tests, without nvml.h" OFF)

find_path(VRAMKEEP_NVML_INCLUDE_DIR nvml.h
  HINTS ${VRAMKEEP_CUDA_INCLUDE_DIR} "${VRK_USER_CACHE}/nvml" PATHS /usr/local/cuda/include)
if(VRAMKEEP_NVML_INCLUDE_DIR)
  set(VRK_HAVE_FAKE_NVML ON)
else()
  set(VRK_HAVE_FAKE_NVML OFF)
endif()
