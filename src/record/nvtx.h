/* NVTX annotations, in the domain "vramkeep": ranges and markers for Nsight Systems, and heaps and
 * regions for Compute Sanitizer. No lock is held in these calls. */
#ifndef VRK_RECORD_NVTX_H
#define VRK_RECORD_NVTX_H

#include "record/event_log.h"

typedef struct vrk_nvtx vrk_nvtx;

/* Call it before the first allocation. It warns and gives NULL if this build has no NVTX. */
vrk_nvtx *vrk_nvtx_create(vrk_event_log *events);

/* Call it once the device has a context. Compute Sanitizer allows no NVTX call before then. */
void vrk_nvtx_start(vrk_nvtx *nvtx);

/* These do nothing with NULL, or before the start. Ending a range also passes on all that has
 * happened to blocks and segments. */
void vrk_nvtx_begin(vrk_nvtx *nvtx, const char *name, uint64_t payload);
void vrk_nvtx_end(vrk_nvtx *nvtx);
void vrk_nvtx_add_marker(vrk_nvtx *nvtx, const char *text, uint64_t payload);

#endif
