#include "diagnose/room.h"

#include "driver/nvml/nvml.h"
#include "heap/pages.h"
#include "heap/sizes.h"

static vrk_context *context_in_use(vrk_cache *cache)
{
    vrk_context *context = cache->driver->ops.known_primary(cache->driver, cache->device);
    vrk_lock_acquire(&cache->lock);
    VRK_LIST_EACH (vrk_stream_state, stream, &cache->streams, link) {
        if (!context || context->is_lost) {
            context = stream->context;
        }
    }
    vrk_lock_release(&cache->lock);
    return context && !context->is_lost ? context : NULL;
}

static vrk_status ask_nvml(const char *uuid, size_t *free_bytes)
{
    vrk_nvml *nvml;
    vrk_nvml_handle handle;
    vrk_nvml_memory memory = {0};
    VRK_TRY(vrk_nvml_open(&nvml));
    vrk_status status = vrk_nvml_find(nvml, uuid, &handle);
    if (status == VRK_OK) {
        status = vrk_nvml_read_memory(nvml, handle, &memory);
    }
    vrk_nvml_close(nvml);
    *free_bytes = memory.free;
    return status;
}

static vrk_status read_free_bytes(vrk_cache *cache, size_t *free_bytes)
{
    vrk_driver *driver = cache->driver;
    vrk_context *context = context_in_use(cache);
    vrk_status status =
        context ? driver->ops.free_bytes(driver, context, free_bytes) : VRK_ERROR_CONTEXT_LOST;
    if (status != VRK_ERROR_CONTEXT_LOST) {
        return status;
    }
    status = ask_nvml(cache->facts.uuid, free_bytes);
    if (status == VRK_OK || status == VRK_ERROR_DEVICE_FAULT) {
        /* A lost GPU is no fault of this process, which can still use the others. */
        return status == VRK_OK ? VRK_OK : VRK_ERROR_DRIVER;
    }
    vrk_stream_facts facts;
    VRK_TRY(driver->ops.resolve(driver, VRK_STREAM_LEGACY, cache->device, &facts));
    return driver->ops.free_bytes(driver, facts.context, free_bytes);
}

/* What could be taken from the driver once `released` bytes have gone back to it. */
static size_t room_after(const vrk_cache *cache, size_t free_bytes, size_t released)
{
    return vrk_min(vrk_excess(cache->set_limit, vrk_cache_reserved(cache) - released),
                   vrk_excess(free_bytes + released, cache->settings.headroom));
}

vrk_status vrk_read_device_memory(vrk_allocator *allocator, int device, vrk_device_memory *memory)
{
    vrk_cache *cache;
    size_t free_bytes;
    VRK_TRY(vrk_allocator_cache(allocator, device, VRK_MEMORY_DEVICE, &cache));
    vrk_status status = read_free_bytes(cache, &free_bytes);
    if (status == VRK_ERROR_OUT_OF_MEMORY) {
        free_bytes = 0; /* too little even for a context */
    } else {
        VRK_TRY(status);
    }
    *memory =
        (vrk_device_memory){.struct_size = sizeof *memory, .total_bytes = cache->facts.total_bytes};
    vrk_lock_acquire(&cache->lock);
    memory->reserved_bytes = vrk_cache_reserved(cache);
    memory->allocated_bytes = vrk_gauge_now(&cache->counters->all.allocated_bytes);
    size_t not_ours = vrk_excess(memory->total_bytes, memory->reserved_bytes);
    memory->free_bytes = vrk_min(free_bytes, not_ours);
    memory->outside_bytes = not_ours - memory->free_bytes;
    memory->room_bytes =
        room_after(cache, memory->free_bytes, memory->reserved_bytes - memory->allocated_bytes);
    vrk_lock_release(&cache->lock);
    return VRK_OK;
}

static size_t releasable_bytes(const vrk_cache *cache, const vrk_heap *heap)
{
    size_t bytes = 0;
    for (const vrk_block *block = vrk_heap_best_fit(heap, VRK_SEGMENT_UNIT); block;
         block = vrk_heap_next_fit(heap, block, VRK_SEGMENT_UNIT)) {
        if (heap->is_expandable) {
            bytes += vrk_range_pages_within(block, SIZE_MAX, cache->granule).size;
        } else if (vrk_block_is_whole(block)) {
            bytes += block->size;
        }
    }
    return bytes;
}

/* The largest free block of this heap that a request could be steered to. */
static size_t largest_reusable(const vrk_heap *heap)
{
    size_t largest = vrk_heap_largest_free(heap);
    if (!heap->is_large) {
        return vrk_min(largest, VRK_SMALL_MAX);
    }
    return largest > VRK_SMALL_MAX ? largest : 0;
}

static size_t largest_new_block(const vrk_cache *cache, size_t room)
{
    room &= ~(vrk_max(cache->granule, VRK_SEGMENT_UNIT) - 1);
    /* PyTorch would insist on a whole large segment for a block of middling size. */
    bool is_middling = vrk_cache_is_compat(cache) && room < VRK_OWN_SEGMENT_MIN;
    return is_middling ? vrk_min(room, VRK_SMALL_MAX) : room;
}

/* The largest request that rounds up to no more than `block_size`. */
static size_t before_rounding(size_t block_size, const vrk_settings *settings)
{
    size_t fits = 0;
    size_t too_large = vrk_min(block_size, VRK_REQUEST_MAX) + 1;
    while (too_large - fits > 1) {
        size_t middle = fits + (too_large - fits) / 2;
        *(vrk_block_size_for(middle, settings) <= block_size ? &fits : &too_large) = middle;
    }
    return fits;
}

size_t vrk_largest_request(const vrk_stream_state *stream, vrk_pool pool, size_t device_free_bytes)
{
    const vrk_cache *cache = stream->cache;
    const vrk_settings *settings = &cache->settings;
    /* During a capture nothing can be waited for, and the graph has an arena of its own. */
    bool is_capturing = vrk_is_capturing_state(stream);
    vrk_style style =
        settings->expandable && !cache->cannot_expand ? VRK_STYLE_EXPANDABLE : VRK_STYLE_FIXED;
    size_t releasable = 0;
    size_t largest = 0;
    for (const vrk_heap *heap = vrk_cache_next_heap(cache, NULL); heap && !is_capturing;
         heap = vrk_cache_next_heap(cache, heap)) {
        const vrk_arena *arena = heap->owner;
        releasable += vrk_arena_is_held(arena) ? 0 : releasable_bytes(cache, heap);
        if (arena->stream == stream && arena->pool == pool && arena->style == style &&
            settings->caching) {
            largest = vrk_max(largest, largest_reusable(heap));
        }
    }
    size_t room = room_after(cache, device_free_bytes, releasable);
    size_t request = before_rounding(vrk_max(largest, largest_new_block(cache, room)), settings);
    return vrk_excess(
        request, cache->slow_path_reasons & VRK_SLOW_FOR_DEBUG ? 2 * (size_t)VRK_GUARD_SIZE : 0);
}
