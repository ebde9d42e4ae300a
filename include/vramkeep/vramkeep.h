/* vramkeep: a caching GPU memory allocator. This header brings in the whole C interface.
 *
 * No call is needed to start. Every function may be called from any thread. A call that fails
 * leaves live allocations and settings as they were, and vrk_last_error() says why. */
#ifndef VRAMKEEP_VRAMKEEP_H
#define VRAMKEEP_VRAMKEEP_H

#include <vramkeep/adapters.h>
#include <vramkeep/debug.h>
#include <vramkeep/history.h>
#include <vramkeep/memory.h>
#include <vramkeep/oom.h>
#include <vramkeep/process.h>
#include <vramkeep/serving.h>
#include <vramkeep/stats.h>
#include <vramkeep/streams.h>
#include <vramkeep/types.h>
#include <vramkeep/watch.h>

#endif
