/* Blocks that pass between processes. An imported one is the exporter's memory, so no cache counts
 * it. */
#include "cache/supply/supply.h"
#include "heap/pages.h"

#include <stdlib.h>

typedef struct import {
    vrk_cache *cache;
    vrk_context *context;
    vrk_extent page;
    vrk_list link;
    vrk_granule granules[];
} import;

vrk_status vrk_export_block(vrk_allocator *allocator, vrk_caller *caller, void *pointer,
                            int *descriptor)
{
    vrk_block *block = vrk_lock_block(allocator, caller, pointer);
    if (!block) {
        return vrk_fail_for_pointer(allocator, pointer);
    }
    vrk_cache *cache = vrk_cache_of(block);
    vrk_status status;
    vrk_cache_begin_growth(cache); /* which keeps the page, even if the block is freed */
    block = vrk_find_live(cache, pointer);
    if (block && block->heap->owner->style->is_exportable) {
        vrk_context *context = block->heap->owner->stream->context;
        vrk_extent page = vrk_range_extent(block, block->size, cache->granule);
        VRK_UNLOCKED(cache, status =, export_page, context, page, descriptor);
    } else {
        status = vrk_fail(VRK_ERROR_INVALID_ARGUMENT,
                          "%p cannot be exported, as that would expose other blocks too. Allocate "
                          "it with VRK_ALLOC_EXPORTABLE",
                          pointer);
    }
    vrk_cache_end_growth(cache);
    vrk_cache_unlock(cache);
    return status;
}

static vrk_status map_import(import *made, int descriptor)
{
    vrk_driver *driver = made->cache->driver;
    vrk_status status =
        driver->ops.reserve(driver, made->context, made->page.size, &made->page.address);
    VRK_TRY(status == VRK_ERROR_OUT_OF_MEMORY
                ? vrk_fail(VRK_ERROR_DRIVER, "the driver will not reserve addresses for the block")
                : status);
    status = driver->ops.import_page(driver, made->context, made->page, descriptor);
    if (status == VRK_OK) {
        return VRK_OK;
    }
    char reason[VRK_MESSAGE_MAX];
    snprintf(reason, sizeof reason, "%s", vrk_error_draft());
    driver->ops.unreserve(driver, made->context, made->page.address, made->page.size);
    vrk_cache_lock(made->cache);
    vrk_cache_retry_releases(made->cache);
    vrk_cache_unlock(made->cache);
    return vrk_fail(status,
                    "descriptor %d cannot be imported (%s). It must come from vrk_export, with the "
                    "size of the whole block, and device %d must be able to reach the exporter's",
                    descriptor, reason, made->context->device);
}

vrk_status vrk_imports_open(vrk_allocator *allocator, int descriptor, size_t size, int device,
                            void **pointer)
{
    vrk_cache *cache;
    vrk_stream_facts facts;
    VRK_TRY(allocator->driver->ops.resolve(allocator->driver, NULL, device, &facts));
    VRK_TRY(vrk_allocator_cache(allocator, device, VRK_MEMORY_DEVICE, &cache));
    vrk_cache_lock(cache);
    vrk_cache_begin_growth(cache);
    vrk_status status = vrk_learn_granule(cache, facts.context);
    vrk_cache_end_growth(cache);
    vrk_cache_unlock(cache);
    VRK_TRY(status);
    size = vrk_round_up(size, cache->export_granule);
    import *made = calloc(1, sizeof *made + size / cache->granule * sizeof *made->granules);
    if (!made) {
        return vrk_fail_host_memory();
    }
    made->cache = cache;
    made->context = facts.context;
    made->page = (vrk_extent){0, size, made->granules};
    status = map_import(made, descriptor);
    if (status != VRK_OK) {
        free(made);
        return status;
    }
    *pointer = (void *)made->page.address;
    vrk_mutex_lock(&allocator->mutex);
    vrk_list_insert_after(&allocator->imports, &made->link);
    vrk_mutex_unlock(&allocator->mutex);
    return VRK_OK;
}

static void unmap_import(vrk_allocator *allocator, import *ended)
{
    vrk_driver *driver = allocator->driver;
    bool may_unmap = vrk_lockout_begin(allocator, VRK_EVERY_DEVICE);
    driver->ops.unmap(driver, ended->context, ended->page, may_unmap);
    if (may_unmap) {
        vrk_lockout_end(allocator);
    }
    driver->ops.unreserve(driver, ended->context, ended->page.address, ended->page.size);
    free(ended);
}

vrk_status vrk_imports_close(vrk_allocator *allocator, void *pointer)
{
    import *found = NULL;
    vrk_mutex_lock(&allocator->mutex);
    VRK_LIST_EACH (import, each, &allocator->imports, link) {
        if (each->page.address == (uintptr_t)pointer) {
            vrk_list_remove(&(found = each)->link);
            break;
        }
    }
    vrk_mutex_unlock(&allocator->mutex);
    if (!found) {
        return vrk_fail(VRK_ERROR_INVALID_POINTER,
                        "%p is not from vrk_import, or was closed already", pointer);
    }
    vrk_cache_lock(found->cache);
    vrk_status status = vrk_synchronize(found->cache, found->context);
    vrk_cache_unlock(found->cache);
    if (status == VRK_OK || status == VRK_ERROR_CONTEXT_LOST || vrk_is_fatal(status)) {
        unmap_import(allocator, found);
        return VRK_OK;
    }
    vrk_mutex_lock(&allocator->mutex);
    vrk_list_append(&allocator->imports, &found->link);
    vrk_mutex_unlock(&allocator->mutex);
    return status;
}

void vrk_imports_destroy(vrk_allocator *allocator)
{
    VRK_LIST_EACH (import, each, &allocator->imports, link) {
        unmap_import(allocator, each);
    }
}
