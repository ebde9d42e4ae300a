/* What the checks of the library share. */
#ifndef VRK_TOOLS_DOCTOR_CHECKS_H
#define VRK_TOOLS_DOCTOR_CHECKS_H

#include "tools/doctor/probe.h"

#define BLOCK (4 * VRK_MIB)
#define EXPANDABLE "expandable_segments:True"

static inline CUdeviceptr at(const void *block)
{
    return (uintptr_t)block;
}

/* Allocates on the probe's stream, and queues a fill with `value`. */
vrk_status vrk_doctor_allocate(vrk_probe_env *env, void **block, size_t size, unsigned char value);

/* Empties the cache until nothing is reserved, and fails if that does not happen. */
vrk_status vrk_doctor_expect_released(vrk_probe_env *env);

#endif
