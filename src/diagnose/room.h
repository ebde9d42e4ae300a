/* How much more a device could give. */
#ifndef VRK_DIAGNOSE_ROOM_H
#define VRK_DIAGNOSE_ROOM_H

#include "cache/inspect.h"

/* Asks a context that we already have, else NVML, and only else makes a context. */
vrk_status vrk_read_device_memory(vrk_allocator *allocator, int device, vrk_device_memory *memory);

#endif
