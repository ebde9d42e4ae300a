# A toolchain file: builds for 64-bit ARM with Debian's cross compiler. See scripts/test-arm.
# ARM_ROOT, in the environment, names a folder with ARM libraries unpacked in it.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_FIND_ROOT_PATH $ENV{ARM_ROOT})
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(ENV{PKG_CONFIG_LIBDIR} $ENV{ARM_ROOT}/usr/lib/aarch64-linux-gnu/pkgconfig)
set(ENV{PKG_CONFIG_SYSROOT_DIR} $ENV{ARM_ROOT})
# The CUDA headers are the same for every host, but NVIDIA's runtime is not.
set(VRAMKEEP_NVCC OFF CACHE FILEPATH "")
