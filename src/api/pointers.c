/* The public questions about a pointer. */
#include "api/arguments.h"
#include "api/process.h"
#include "cache/fast_path.h"

#include <vramkeep/adapters.h>

/* GCC takes VRK_ADDRESS_ONLY to mean that passing the pointer on reads unset memory. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

VRK_NOINLINE static bool is_live_anywhere(const void *ptr)
{
    vrk_allocator *allocator = vrk_process_allocator();
    return allocator && vrk_is_live(allocator, &vrk_this_thread, ptr);
}

/* A preloaded cudaFree asks this each time. */
bool vrk_owns(const void *ptr)
{
    return vrk_is_live_nearby(&vrk_this_thread, ptr) || is_live_anywhere(ptr);
}

bool vrk_is_reserved(const void *ptr)
{
    return vrk_view_around(vrk_process_allocator(), ptr, NULL).cache != NULL;
}

static vrk_status get_pointer_info(const void *ptr, vrk_pointer_info *info)
{
    vrk_allocator *allocator;
    VRK_TRY(vrk_process_owner_of(ptr, &allocator));
    vrk_block_view view = vrk_view_live(allocator, &vrk_this_thread, ptr);
    view = view.cache ? view : vrk_view_around(allocator, ptr, NULL);
    if (view.block.state != VRK_BLOCK_LIVE || (uintptr_t)ptr < view.block.pointer) {
        return vrk_fail_for_pointer(allocator, ptr);
    }
    vrk_pointer_info found = {
        .base = (void *)view.block.pointer,
        .requested_bytes = view.block.requested,
        .allocated_bytes = view.block.size,
        .device = view.context->device,
        .kind = vrk_cache_kind(view.cache),
        .stream = view.handle,
        .pool = view.block.pool,
        .segment_base = (void *)view.segment_address,
        .segment_bytes = view.segment_size,
        .segment_offset = view.block.pointer - view.segment_address,
        .expandable = view.block.is_expandable,
    };
    return vrk_write_struct(info, &found, sizeof found);
}

vrk_status vrk_get_pointer_info(const void *ptr, vrk_pointer_info *info)
{
    return vrk_set_last_error(get_pointer_info(ptr, info));
}
