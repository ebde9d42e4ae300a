#include "diagnose/oom.h"

#include "base/text.h"
#include "diagnose/other_processes.h"
#include "heap/sizes.h"

#include <stdlib.h>

/* A driver never hands out quite all that it calls free. */
#define DRIVER_SLACK (32 * VRK_MIB)

size_t vrk_oom_beyond_context(size_t outside_bytes, size_t total_bytes)
{
    return vrk_excess(outside_bytes, vrk_min(VRK_GIB, total_bytes / 16));
}

bool vrk_oom_has_room(size_t free_bytes, size_t needed)
{
    return vrk_excess(free_bytes, DRIVER_SLACK) >= needed;
}

vrk_oom_finding vrk_oom_find_cause(const vrk_oom_info *info, vrk_oom_demand demand)
{
    bool is_on_device = info->kind == VRK_MEMORY_DEVICE;
    if (demand.wanted > (is_on_device ? info->device_total_bytes : VRK_REQUEST_MAX)) {
        return (vrk_oom_finding){.cause = VRK_OOM_LARGER_THAN_DEVICE};
    }
    size_t under_limit = vrk_excess(info->limit_bytes, info->reserved_bytes);
    size_t room = vrk_min(under_limit, is_on_device ? info->device_free_bytes : 0);
    if (demand.met_limit && !is_on_device) {
        room = under_limit;
    }
    size_t together = info->allocated_bytes + demand.wanted;
    bool fits_limit = together <= info->limit_bytes;
    bool is_limited = demand.met_limit || !fits_limit;
    if (fits_limit && info->busy_bytes > 0 && info->busy_bytes + room >= demand.needed) {
        return (vrk_oom_finding){.cause = VRK_OOM_BUSY};
    }
    if (!is_limited && vrk_oom_has_room(room, demand.needed)) {
        return (vrk_oom_finding){.cause = VRK_OOM_REFUSED};
    }
    size_t usable = room < demand.needed ? room : 0;
    size_t others = vrk_oom_beyond_context(info->outside_bytes, info->device_total_bytes);
    vrk_oom_finding found = {.holes_would_do = fits_limit && info->cached_bytes > 0 &&
                                               info->cached_bytes + usable >= demand.wanted,
                             .outside_would_do =
                                 !is_limited && others > 0 && together <= info->device_total_bytes};
    if (found.outside_would_do && (!found.holes_would_do || others > info->cached_bytes)) {
        found.cause = VRK_OOM_HELD_OUTSIDE;
    } else if (found.holes_would_do) {
        found.cause = VRK_OOM_FRAGMENTATION;
    } else {
        found.cause = is_limited ? VRK_OOM_LIMIT : VRK_OOM_FULL;
    }
    return found;
}

static vrk_oom_finding finding_of(const vrk_shortage *shortage, const vrk_oom_info *info)
{
    if (shortage->met_pool_limit) {
        return (vrk_oom_finding){.cause = VRK_OOM_LIMIT};
    }
    return vrk_oom_find_cause(
        info, (vrk_oom_demand){.wanted = vrk_max(info->requested_bytes, shortage->block_size),
                               .needed = shortage->needed,
                               .met_limit = shortage->met_limit});
}

vrk_status vrk_oom_diagnose(const vrk_shortage *shortage, vrk_oom_info *info)
{
    vrk_cache *cache = shortage->cache;
    *info = (vrk_oom_info){.struct_size = sizeof *info,
                           .device = shortage->context->device,
                           .kind = vrk_cache_kind(cache),
                           .requested_bytes = shortage->requested,
                           .device_total_bytes = vrk_cache_facts(cache)->total_bytes};
    vrk_driver *driver = vrk_allocator_driver(shortage->allocator);
    VRK_TRY(driver->ops.free_bytes(driver, shortage->context, &info->device_free_bytes));
    vrk_read_shortage(cache, info);
    if (vrk_cache_kind(cache) == VRK_MEMORY_DEVICE) {
        info->outside_bytes =
            vrk_excess(info->device_total_bytes, info->device_free_bytes + info->reserved_bytes);
    }
    info->limit_bytes = shortage->met_pool_limit ? shortage->pool_limit : info->limit_bytes;
    info->cause = finding_of(shortage, info).cause;
    return VRK_OK;
}

static const char *limit_key(const vrk_shortage *shortage, const vrk_oom_info *info,
                             const vrk_settings *settings)
{
    if (shortage->met_pool_limit) {
        return "vrk_pool_set_limit";
    }
    if (info->kind != VRK_MEMORY_DEVICE) {
        return info->kind == VRK_MEMORY_PINNED ? "pinned_memory_limit_mb"
                                               : "managed_memory_limit_mb";
    }
    if (settings->headroom > 0 && info->limit_bytes < shortage->set_limit) {
        return "headroom_mb";
    }
    return info->limit_bytes == settings->memory_limit ? "memory_limit_mb"
                                                       : "per_process_memory_fraction";
}

static const char *cure_for_fragmentation(const vrk_shortage *shortage,
                                          const vrk_settings *settings)
{
    if (shortage->is_expandable) {
        return settings->page_size > VRK_SEGMENT_UNIT
                   ? "Set page_size_mb:2, so that smaller holes can be released."
                   : "Live blocks are scattered over the pages: make long-lived ones together, or "
                     "in a pool of their own.";
    }
    if (!settings->expandable && vrk_cache_kind(shortage->cache) == VRK_MEMORY_DEVICE) {
        return "Set expandable_segments:True.";
    }
    return settings->max_split_size == VRK_UNLIMITED
               ? "Set max_split_size_mb (try 128), so that large segments are not cut up."
               : "Lower max_split_size_mb, or make long-lived blocks first.";
}

static void append_cause(char *text, const vrk_shortage *shortage, const vrk_oom_info *info,
                         const vrk_settings *settings)
{
    switch (info->cause) {
    case VRK_OOM_LARGER_THAN_DEVICE:
        vrk_append(text, VRK_MESSAGE_MAX, "the request is larger than the device. %s",
                   info->requested_bytes > VRK_REQUEST_MAX
                       ? "Look for a negative or overflowed size."
                       : "Check how its size is worked out, or split the work.");
        break;
    case VRK_OOM_LIMIT:
        vrk_append(text, VRK_MESSAGE_MAX,
                   "it would pass our limit of %s, set by %s. Raise the limit, or use less.",
                   vrk_bytes(info->limit_bytes).text, limit_key(shortage, info, settings));
        break;
    case VRK_OOM_FRAGMENTATION:
        vrk_append(text, VRK_MESSAGE_MAX,
                   "fragmentation: enough is free, but in holes between live blocks. %s",
                   cure_for_fragmentation(shortage, settings));
        break;
    case VRK_OOM_HELD_OUTSIDE:
        vrk_append(text, VRK_MESSAGE_MAX,
                   "memory is held outside this allocator, by another process or by another "
                   "library in this one. Find it with nvidia-smi, or use another device.");
        break;
    case VRK_OOM_BUSY:
        vrk_append(text, VRK_MESSAGE_MAX,
                   "%s of freed memory may still be in use by queued work or by graphs, and could "
                   "not be waited for. Try again once that work is done, outside any capture, or "
                   "destroy graphs that are not needed.",
                   vrk_bytes(info->busy_bytes).text);
        break;
    case VRK_OOM_FULL:
        vrk_append(text, VRK_MESSAGE_MAX,
                   "the %s is full of live allocations, and no setting can help. Use less at once, "
                   "or look for a leak.",
                   info->kind == VRK_MEMORY_DEVICE ? "device" : "host");
        break;
    case VRK_OOM_REFUSED:
        vrk_append(text, VRK_MESSAGE_MAX,
                   "the driver refused, though the device has room. Look for a limit on address "
                   "space (ulimit -v), on the host's memory, or on this process's share of the "
                   "GPU, and for a process that has just ended.");
        break;
    }
    vrk_oom_finding found = finding_of(shortage, info);
    if (found.cause == VRK_OOM_HELD_OUTSIDE && found.holes_would_do) {
        vrk_append(text, VRK_MESSAGE_MAX, " The holes between live blocks would also hold it. %s",
                   cure_for_fragmentation(shortage, settings));
    } else if (found.cause == VRK_OOM_FRAGMENTATION && found.outside_would_do) {
        vrk_append(text, VRK_MESSAGE_MAX, " It would also fit but for the memory held outside.");
    }
}

static void append_pool(char *text, const char *lead, const vrk_pool_stats *pool)
{
    vrk_append(text, VRK_MESSAGE_MAX, " %s %s, which has %s allocated of %s reserved", lead,
               vrk_pool_label(pool->pool, pool->name).text,
               vrk_bytes(pool->is_paused ? 0 : pool->allocated_bytes).text,
               vrk_bytes(pool->reserved_bytes).text);
    if (pool->graph_bytes > 0) {
        vrk_append(text, VRK_MESSAGE_MAX, ", and %s held by graphs",
                   vrk_bytes(pool->graph_bytes).text);
    }
    vrk_append(text, VRK_MESSAGE_MAX, ".");
}

/* The request's own pool, and the largest two others. */
static void append_pools(char *text, const vrk_shortage *shortage, int device)
{
    vrk_pool_stats own;
    vrk_pool_stats *rows;
    size_t count;
    if (vrk_cache_kind(shortage->cache) != VRK_MEMORY_DEVICE ||
        vrk_list_pools(shortage->cache, &rows, &count) != VRK_OK) {
        return;
    }
    if (shortage->pool &&
        vrk_read_pool_stats(shortage->allocator, shortage->pool, device, &own) == VRK_OK) {
        append_pool(text, "The request was for", &own);
    }
    for (size_t i = 0, told = 0;
         i < count && told < 2 && rows[i].reserved_bytes > 0 && !shortage->met_pool_limit; i++) {
        if (rows[i].pool != shortage->pool) {
            append_pool(text, told++ ? "The next is" : "The largest other user is", &rows[i]);
        }
    }
    free(rows);
}

vrk_status vrk_oom_report(const vrk_shortage *shortage, const vrk_oom_info *info)
{
    vrk_cache *cache = shortage->cache;
    vrk_count_oom(shortage);
    vrk_settings settings = vrk_read_settings(cache);

    char text[VRK_MESSAGE_MAX] = "";
    vrk_append(text, sizeof text, "out of memory: cannot allocate %s (%zu bytes) ",
               vrk_bytes(info->requested_bytes).text, info->requested_bytes);
    if (info->kind == VRK_MEMORY_DEVICE) {
        vrk_append(text, sizeof text,
                   "on device %d (%s, %s). The device has %s in all, %s free, and %s in use "
                   "outside this allocator",
                   info->device, vrk_cache_facts(cache)->name, vrk_cache_facts(cache)->uuid,
                   vrk_bytes(info->device_total_bytes).text,
                   vrk_bytes(info->device_free_bytes).text, vrk_bytes(info->outside_bytes).text);
    } else {
        vrk_append(text, sizeof text, "of %s memory",
                   info->kind == VRK_MEMORY_PINNED ? "pinned" : "managed");
    }
    vrk_append(text, sizeof text,
               ". vramkeep has %s allocated and %s cached; its largest free block is %s. Cause: ",
               vrk_bytes(info->allocated_bytes).text, vrk_bytes(info->cached_bytes).text,
               vrk_bytes(info->largest_free_block_bytes).text);
    append_cause(text, shortage, info, &settings);
    append_pools(text, shortage, info->device);
    if (info->outside_bytes > 0 && info->cause != VRK_OOM_LARGER_THAN_DEVICE &&
        !vrk_allocator_driver(shortage->allocator)->is_simulated) {
        vrk_append_other_processes(text, sizeof text, vrk_cache_facts(cache)->uuid);
    }
    return vrk_fail(VRK_ERROR_OUT_OF_MEMORY, "%s", text);
}

bool vrk_oom_blames_others(const vrk_shortage *shortage, const vrk_oom_info *info)
{
    bool is_by_headroom = info->limit_bytes < shortage->set_limit && !shortage->met_pool_limit;
    vrk_shortage unlimited = *shortage;
    vrk_oom_info with_room = *info;
    if (is_by_headroom) {
        unlimited.met_limit = false;
        with_room.limit_bytes = shortage->set_limit;
        with_room.device_free_bytes = vrk_excess(info->limit_bytes, info->reserved_bytes);
    }
    with_room.busy_bytes = 0;
    return info->kind == VRK_MEMORY_DEVICE && finding_of(&unlimited, &with_room).outside_would_do;
}
