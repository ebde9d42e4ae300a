/* Tells our memory from other allocators', for code that stands in for cudaFree. */
#include "api/process.h"

#include <vramkeep/adapters.h>

bool vrk_is_reserved(const void *ptr)
{
    vrk_allocator *allocator = vrk_process_allocator();
    const vrk_block *block = allocator ? vrk_lock_block_around(allocator, ptr) : NULL;
    if (block) {
        vrk_lock_release(&vrk_cache_of(block)->lock);
    }
    return block != NULL;
}
