#include "diagnose/fault.h"

#include "base/text.h"

#include <stdlib.h>

enum {
    SHOWN = 4, /* of each kind */
    ENTRIES_SEARCHED = 4096
};

void vrk_look_for_fault(vrk_allocator *allocator)
{
    vrk_driver *driver = vrk_allocator_driver(allocator);
    VRK_EACH_CACHE (cache, allocator) {
        vrk_context *context = vrk_cache_context(cache);
        size_t bytes;
        if (context && !driver->fault_code) {
            driver->ops.free_bytes(driver, context, &bytes);
        }
    }
}

static void warn_of_block(const vrk_event_log *events, const char *what, size_t age,
                          vrk_freed_block block)
{
    static const char *const ordinals[SHOWN] = {"", "second ", "third ", "fourth "};
    char text[VRK_MESSAGE_MAX] = "";
    vrk_append(text, sizeof text, "the %slatest %s on device %d: %zu bytes at %p", ordinals[age],
               what, block.device, block.requested, (void *)block.pointer);
    vrk_site_append(events->sites, block.site, "allocated", text, sizeof text);
    vrk_site_append(events->sites, block.free_site, "freed", text, sizeof text);
    vrk_warn(vrk_allocator_warner(events->allocator), "%s", text);
}

/* An entry has the start of its block, and guards or alignment may put the pointer after that. */
static void warn_of_entries(const vrk_event_log *events, int device, const vrk_entries *latest,
                            bool wants_frees)
{
    size_t shown = 0;
    for (size_t i = latest->count; i-- > 0 && shown < SHOWN;) {
        const vrk_entry *e = &latest->items[i];
        if (wants_frees ? e->kind != VRK_EVENT_FREED && e->kind != VRK_EVENT_FREE_REQUESTED
                        : e->kind != VRK_EVENT_ALLOC) {
            continue;
        }
        vrk_block_copy now = vrk_view_around(events->allocator, (void *)e->address, NULL).block;
        uintptr_t pointer =
            now.address == e->address && now.requested == e->size ? now.pointer : e->address;
        warn_of_block(events, wants_frees ? "free" : "allocation", shown++,
                      (vrk_freed_block){pointer, e->size, device, .site = e->site});
    }
}

static void warn_of_device(vrk_event_log *events, const vrk_cache *cache, vrk_recent_frees *frees)
{
    int device = vrk_cache_device(cache);
    vrk_entries latest = {malloc(ENTRIES_SEARCHED * sizeof(vrk_entry)), 0, ENTRIES_SEARCHED};
    if (latest.items) {
        vrk_event_log_copy_latest(events, cache, &latest);
    }
    vrk_freed_block freed[SHOWN];
    size_t count = frees ? vrk_recent_frees_latest(frees, device, freed, SHOWN) : 0;
    for (size_t age = 0; age < count; age++) {
        warn_of_block(events, "free", age, freed[age]);
    }
    if (!frees) {
        warn_of_entries(events, device, &latest, true);
    }
    warn_of_entries(events, device, &latest, false);
    free(latest.items);
}

void vrk_report_fault(vrk_event_log *events, vrk_recent_frees *frees, bool has_stacks)
{
    const vrk_warner *warner = vrk_allocator_warner(events->allocator);
    vrk_warn(warner,
             "work on the GPU has failed with CUDA error %d. If that was an illegal access, the "
             "block is often one "
             "that was freed or allocated just before. Here are the latest",
             vrk_allocator_driver(events->allocator)->fault_code);
    VRK_EACH_CACHE (cache, events->allocator) {
        if (vrk_cache_kind(cache) == VRK_MEMORY_DEVICE) {
            warn_of_device(events, cache, frees);
        }
    }
    vrk_warn(warner,
             "to find the kernel and the address, run again under compute-sanitizer "
             "with " VRK_SETTINGS_VARIABLE "=caching:False.%s",
             frees        ? " To catch a write that lands further from its block, raise guard_bytes"
             : has_stacks ? " debug:True finds overruns and uses after free"
                          : " debug:True finds overruns and uses after free, and says where each "
                            "block came from");
}
