/* The public questions about a pointer. */
#include "api/arguments.h"
#include "api/process.h"

/* GCC takes VRK_ADDRESS_ONLY to mean that passing the pointer on reads unset memory. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

bool vrk_owns(const void *ptr)
{
    vrk_allocator *allocator = vrk_process_allocator();
    const vrk_block *block = allocator ? vrk_lock_block(allocator, &vrk_this_thread, ptr) : NULL;
    if (block) {
        vrk_lock_release(&vrk_cache_of(block)->lock);
    }
    return block != NULL;
}

static vrk_pointer_info describe(const vrk_block *block)
{
    const vrk_arena *arena = block->heap->owner;
    return (vrk_pointer_info){
        .base = (void *)block->pointer,
        .requested_bytes = block->requested,
        .allocated_bytes = block->size,
        .device = arena->stream->context->device,
        .kind = arena->stream->cache->kind,
        .stream = arena->stream->handle,
        .pool = arena->pool,
        .segment_base = (void *)block->segment->address,
        .segment_bytes = block->segment->size,
        .segment_offset = block->pointer - block->segment->address,
        .expandable = block->heap->is_expandable,
    };
}

static vrk_status get_pointer_info(const void *ptr, vrk_pointer_info *info)
{
    vrk_allocator *allocator;
    VRK_TRY(vrk_process_owner_of(ptr, &allocator));
    const vrk_block *block = vrk_lock_block(allocator, &vrk_this_thread, ptr);
    if (!block) {
        block = vrk_lock_block_around(allocator, ptr);
    }
    vrk_pointer_info found = {0};
    if (block) {
        if (block->state == VRK_BLOCK_LIVE && (uintptr_t)ptr >= block->pointer) {
            found = describe(block);
        }
        vrk_lock_release(&vrk_cache_of(block)->lock);
    }
    return found.base ? vrk_write_struct(info, &found, sizeof found)
                      : vrk_fail_for_pointer(allocator, ptr);
}

vrk_status vrk_get_pointer_info(const void *ptr, vrk_pointer_info *info)
{
    return vrk_set_last_error(get_pointer_info(ptr, info));
}
