/* How much more a device could give. */
#ifndef VRK_DIAGNOSE_ROOM_H
#define VRK_DIAGNOSE_ROOM_H

#include "cache/allocator.h"

#include <vramkeep/watch.h>

/* Asks a context that we already have, else NVML, and only else makes a context. */
vrk_status vrk_read_device_memory(vrk_allocator *allocator, int device, vrk_device_memory *memory);

/* The largest request that the stream, whose cache is locked, could be given in `pool`. */
size_t vrk_largest_request(const vrk_stream_state *stream, vrk_pool pool, size_t device_free_bytes);

#endif
