/* vramkeep: a caching GPU memory allocator. This header brings in the whole C interface.
 *
 * The library starts itself at the first call. Every function may be called from any thread. A call
 * that fails leaves live allocations and settings as they were, and vrk_last_error() says why.
 *
 * A "block" is one allocation. A "segment" is a larger piece of memory, taken from the driver, from
 * which blocks are cut. Memory is "reserved" while vramkeep holds it, and "allocated" while the
 * program does. The difference is the cache. */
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
