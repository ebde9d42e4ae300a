/* Reading a cache's statistics. A NULL cache is one that has never been used. */
#ifndef VRK_DIAGNOSE_STATS_TEXT_H
#define VRK_DIAGNOSE_STATS_TEXT_H

#include "cache/allocator.h"

vrk_stats vrk_read_stats(vrk_allocator *allocator, vrk_cache *cache);

/* The cache is locked. */
vrk_stream_stats vrk_read_stream_stats(const vrk_stream_state *stream);

/* Everything about one device: its memory, its streams, and its pinned and managed memory. */
vrk_status vrk_emit_device_stats(vrk_allocator *allocator, int device, vrk_emitter *emitter);

#endif
