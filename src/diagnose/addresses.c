#include "diagnose/addresses.h"

#include "base/text.h"

void vrk_past_add(vrk_past *past, vrk_past_block block)
{
    vrk_lock_acquire(&past->lock);
    past->ring[past->count++ % VRK_PAST_LENGTH] = block;
    vrk_lock_release(&past->lock);
}

bool vrk_past_find(vrk_past *past, uintptr_t address, vrk_past_block *found)
{
    if (!vrk_lock_unless_stuck(&past->lock)) {
        return false;
    }
    bool is_found = false;
    for (size_t age = 1; !is_found && age <= vrk_min(past->count, VRK_PAST_LENGTH); age++) {
        *found = past->ring[(past->count - age) % VRK_PAST_LENGTH];
        is_found = address - found->pointer < found->requested;
    }
    vrk_lock_release(&past->lock);
    return is_found;
}

typedef struct sighting {
    const vrk_cache *cache; /* NULL if the address is in no segment */
    vrk_block_copy block;
    bool is_incomplete;
} sighting;

static sighting look_for(vrk_allocator *allocator, const vrk_event_log *events, uintptr_t address)
{
    sighting seen = {0};
    for (vrk_cache *cache = allocator ? allocator->caches : NULL; cache && !seen.cache;
         cache = cache->next) {
        if (!vrk_lock_unless_stuck(&cache->lock)) {
            seen.is_incomplete = true;
            continue;
        }
        const vrk_block *block = vrk_cache_next_block(cache, NULL);
        while (block && address - block->address >= block->size) {
            block = vrk_cache_next_block(cache, block);
        }
        if (block) {
            seen = (sighting){cache, vrk_copy_block(block, events && events->has_notes), false};
        }
        vrk_lock_release(&cache->lock);
    }
    return seen;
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

static void append_taken(const sighting *seen, uintptr_t address, char *text, size_t capacity)
{
    const vrk_block_copy *block = &seen->block;
    append_position(address, block->pointer, block->requested, text, capacity);
    vrk_append(text, capacity, " a %s allocation of %zu bytes at %p, ",
               block->state == VRK_BLOCK_LIVE ? "live" : "freed", block->requested,
               (void *)block->pointer);
    if (seen->cache->kind == VRK_MEMORY_PINNED) {
        vrk_append(text, capacity, "in pinned memory");
    } else {
        vrk_append(text, capacity, "%son device %d",
                   seen->cache->kind == VRK_MEMORY_MANAGED ? "managed, " : "", seen->cache->device);
    }
    vrk_append(text, capacity, ", for stream %#llx", (unsigned long long)block->stream);
}

static void append_untaken(const sighting *seen, char *text, size_t capacity)
{
    if (seen->cache) {
        vrk_append(text, capacity, "%s on device %d",
                   seen->block.state == VRK_BLOCK_VACANT
                       ? "in an unmapped part of one of vramkeep's expandable segments"
                       : "not allocated: it is free memory in vramkeep's cache",
                   seen->cache->device);
    } else {
        vrk_append(text, capacity,
                   seen->is_incomplete ? "unknown for now: a thread is stopped inside vramkeep"
                                       : "not in vramkeep's memory");
    }
}

void vrk_describe(vrk_allocator *allocator, const vrk_event_log *events, vrk_past *past,
                  uintptr_t address, char *text, size_t capacity)
{
    sighting seen = look_for(allocator, events, address);
    bool is_pending = seen.cache && seen.block.state == VRK_BLOCK_PENDING;
    vrk_append(text, capacity, "%p is ", (void *)address);
    if (seen.cache && seen.block.pointer) {
        append_taken(&seen, address, text, capacity);
    } else {
        append_untaken(&seen, text, capacity);
    }
    if (events) {
        vrk_site_append(events->sites, seen.block.note & VRK_BLOCK_SITE, "allocated", text,
                        capacity);
    }
    vrk_past_block was;
    if (!events || !past || !vrk_past_find(past, is_pending ? seen.block.pointer : address, &was)) {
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
