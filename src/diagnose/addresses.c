#include "diagnose/addresses.h"

#include "base/text.h"

void vrk_recent_frees_add(vrk_recent_frees *frees, vrk_freed_block block)
{
    vrk_lock_acquire(&frees->lock);
    frees->ring[frees->count++ % VRK_RECENT_FREES] = block;
    vrk_lock_release(&frees->lock);
}

bool vrk_recent_frees_find(vrk_recent_frees *frees, uintptr_t address, vrk_freed_block *found)
{
    if (!vrk_lock_unless_stuck(&frees->lock)) {
        return false;
    }
    bool is_found = false;
    for (size_t age = 1; !is_found && age <= vrk_min(frees->count, VRK_RECENT_FREES); age++) {
        *found = frees->ring[(frees->count - age) % VRK_RECENT_FREES];
        is_found = address - found->pointer < found->requested;
    }
    vrk_lock_release(&frees->lock);
    return is_found;
}

size_t vrk_recent_frees_latest(vrk_recent_frees *frees, int device, vrk_freed_block *latest,
                               size_t most)
{
    size_t count = 0;
    vrk_lock_acquire(&frees->lock);
    for (size_t age = 1; count < most && age <= vrk_min(frees->count, VRK_RECENT_FREES); age++) {
        latest[count] = frees->ring[(frees->count - age) % VRK_RECENT_FREES];
        count += latest[count].device == device;
    }
    vrk_lock_release(&frees->lock);
    return count;
}

static void append_position(uintptr_t address, uintptr_t pointer, size_t requested, char *text,
                            size_t capacity)
{
    if (address == pointer) {
        vrk_append(text, capacity, "the start of");
    } else if (address < pointer) {
        vrk_append(text, capacity, "byte -%zu, before the start, of", pointer - address);
    } else {
        vrk_append(text, capacity, "byte %zu%s of", address - pointer,
                   address - pointer < requested ? "" : ", past the end,");
    }
}

static void append_taken(const vrk_block_view *seen, uintptr_t address, char *text, size_t capacity)
{
    const vrk_block_copy *block = &seen->block;
    append_position(address, block->pointer, block->requested, text, capacity);
    vrk_append(text, capacity, " a %s allocation of %zu bytes at %p, ",
               block->state == VRK_BLOCK_LIVE ? "live" : "freed", block->requested,
               (void *)block->pointer);
    if (vrk_cache_kind(seen->cache) == VRK_MEMORY_PINNED) {
        vrk_append(text, capacity, "in pinned memory");
    } else {
        vrk_append(text, capacity, "%son device %d",
                   vrk_cache_kind(seen->cache) == VRK_MEMORY_MANAGED ? "managed, " : "",
                   vrk_cache_device(seen->cache));
    }
    vrk_append(text, capacity, ", for stream %#llx", (unsigned long long)block->stream);
}

static void append_untaken(const vrk_block_view *seen, bool is_incomplete, char *text,
                           size_t capacity)
{
    if (seen->cache) {
        vrk_append(text, capacity, "%s on device %d",
                   seen->block.state == VRK_BLOCK_VACANT
                       ? "in an unmapped part of one of vramkeep's expandable segments"
                       : "not allocated: it is free memory in vramkeep's cache",
                   vrk_cache_device(seen->cache));
    } else {
        vrk_append(text, capacity,
                   is_incomplete ? "unknown for now: a thread is stopped inside vramkeep"
                                 : "not in vramkeep's memory");
    }
}

void vrk_describe(vrk_allocator *allocator, const vrk_event_log *events, vrk_recent_frees *frees,
                  uintptr_t address, char *text, size_t capacity)
{
    bool is_incomplete = false;
    vrk_block_view seen = vrk_view_around(allocator, (void *)address, &is_incomplete);
    bool is_pending = seen.cache && seen.block.state == VRK_BLOCK_PENDING;
    vrk_append(text, capacity, "%p is ", (void *)address);
    if (seen.cache && seen.block.pointer) {
        append_taken(&seen, address, text, capacity);
    } else {
        append_untaken(&seen, is_incomplete, text, capacity);
    }
    if (events) {
        vrk_site_append(events->sites, seen.block.note & VRK_BLOCK_SITE, "allocated", text,
                        capacity);
    }
    vrk_freed_block was;
    if (!events || !frees ||
        !vrk_recent_frees_find(frees, is_pending ? seen.block.pointer : address, &was)) {
        return;
    }
    if (!is_pending) {
        vrk_append(text, capacity, "\nEarlier it was ");
        append_position(address, was.pointer, was.requested, text, capacity);
        vrk_append(text, capacity, " an allocation of %zu bytes at %p on device %d", was.requested,
                   (void *)was.pointer, was.device);
        vrk_site_append(events->sites, was.site, "allocated", text, capacity);
    }
    vrk_site_append(events->sites, was.free_site, "freed", text, capacity);
}
