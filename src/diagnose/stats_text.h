/* The statistics as a table or as JSON. */
#ifndef VRK_DIAGNOSE_STATS_TEXT_H
#define VRK_DIAGNOSE_STATS_TEXT_H

#include "cache/inspect.h"

/* Everything about one device: its memory, its streams, and its pinned and managed memory. */
vrk_status vrk_emit_device_stats(vrk_allocator *allocator, int device, vrk_emitter *emitter);

#endif
