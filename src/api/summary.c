/* The lines that exit_summary prints. They need no driver call, which could fail by then. */
#include "api/process.h"
#include "diagnose/addresses.h"
#include "diagnose/stats_text.h"

#include <inttypes.h>

static void summarize_cache(vrk_allocator *allocator, vrk_cache *cache)
{
    vrk_stats stats = vrk_read_stats(allocator, cache);
    if (stats.reserved_bytes.all.peak == 0 && stats.num_ooms == 0) {
        return;
    }
    char name[64] = "pinned host memory";
    if (cache->kind != VRK_MEMORY_PINNED) {
        snprintf(name, sizeof name, "%sdevice %d",
                 cache->kind == VRK_MEMORY_MANAGED ? "managed memory on " : "", cache->device);
    }
    fprintf(stderr,
            "vramkeep: %s%s: %" PRId64 " allocations took %" PRId64 " from the driver, and %" PRId64
            " ran out of memory\n"
            "vramkeep:   peak %s allocated and %s reserved; %s not freed at exit\n",
            name, allocator->driver->is_simulated ? " (simulated)" : "",
            stats.allocation.all.allocated, stats.num_device_alloc, stats.num_ooms,
            vrk_bytes((size_t)stats.allocated_bytes.all.peak).text,
            vrk_bytes((size_t)stats.reserved_bytes.all.peak).text,
            vrk_bytes((size_t)stats.allocated_bytes.all.current).text);
}

/* Calling this brings the file, and so its destructor, into a static link. */
void vrk_summary_start(void)
{
}

/* exit may have come from a signal handler or a warning's callback, with any lock held. */
static bool wants_summary(vrk_cache *cache)
{
    if (!vrk_lock_unless_stuck(&cache->lock)) {
        return false;
    }
    bool is_wanted = cache->settings.exit_summary;
    vrk_lock_release(&cache->lock);
    return is_wanted;
}

/* A destructor runs after the program's exit handlers, so their frees are counted. */
__attribute__((destructor(101))) static void summarize(void)
{
    vrk_allocator *allocator = vrk_process_allocator();
    for (vrk_cache *cache = allocator ? allocator->caches : NULL; cache; cache = cache->next) {
        if (wants_summary(cache)) {
            summarize_cache(allocator, cache);
        }
    }
}
