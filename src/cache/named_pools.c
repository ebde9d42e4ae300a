/* The names and open counts of private pools. Their memory is in the arenas that carry their ids.
 */
#include "cache/internal.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    LONGEST_NAME = 63
};

typedef struct named_pool {
    vrk_pool id; /* never reused, so a stale one is harmless */
    size_t opens;
    char name[LONGEST_NAME + 1];
    vrk_list link;
} named_pool;

static vrk_status open_locked(vrk_allocator *allocator, const char *name, vrk_pool *id)
{
    VRK_LIST_EACH (named_pool, pool, &allocator->pools, link) {
        if (*name && !strcmp(pool->name, name)) {
            pool->opens++;
            *id = pool->id;
            return VRK_OK;
        }
    }
    named_pool *pool = calloc(1, sizeof *pool);
    if (!pool) {
        return vrk_fail_host_memory();
    }
    *id = pool->id = ++allocator->last_pool;
    pool->opens = 1;
    snprintf(pool->name, sizeof pool->name, "%s", name);
    vrk_list_append(&allocator->pools, &pool->link);
    return VRK_OK;
}

vrk_status vrk_pools_open(vrk_allocator *allocator, const char *name, vrk_pool *pool)
{
    if (name && strnlen(name, LONGEST_NAME + 1) > LONGEST_NAME) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "a pool's name has at most %d bytes",
                        LONGEST_NAME);
    }
    vrk_mutex_lock(&allocator->mutex);
    vrk_status status = open_locked(allocator, name ? name : "", pool);
    vrk_mutex_unlock(&allocator->mutex);
    return status;
}

static named_pool *find(const vrk_allocator *allocator, vrk_pool id)
{
    VRK_LIST_EACH (named_pool, pool, &allocator->pools, link) {
        if (pool->id == id) {
            return pool;
        }
    }
    return NULL;
}

static vrk_status fail_as_closed(vrk_pool id)
{
    return vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "pool %" PRIu64 " is not open", id);
}

vrk_status vrk_pools_check(vrk_allocator *allocator, vrk_pool pool)
{
    vrk_mutex_lock(&allocator->mutex);
    bool is_open = find(allocator, pool) != NULL;
    vrk_mutex_unlock(&allocator->mutex);
    return is_open ? VRK_OK : fail_as_closed(pool);
}

static void abandon_arenas(vrk_allocator *allocator, vrk_pool id)
{
    for (vrk_cache *cache = allocator->caches; cache; cache = cache->next) {
        vrk_cache_lock(cache);
        VRK_EACH_HEAP (heap, cache) {
            heap->owner->is_abandoned |= heap->owner->pool == id;
        }
        vrk_cache_unlock(cache);
    }
}

vrk_status vrk_pools_release(vrk_allocator *allocator, vrk_pool pool)
{
    vrk_mutex_lock(&allocator->mutex);
    named_pool *found = find(allocator, pool);
    vrk_status status = found ? VRK_OK : fail_as_closed(pool);
    if (found && --found->opens == 0) {
        abandon_arenas(allocator, pool);
        vrk_list_remove(&found->link);
        free(found);
    }
    vrk_mutex_unlock(&allocator->mutex);
    return status;
}

void vrk_pools_destroy(vrk_allocator *allocator)
{
    VRK_LIST_EACH (named_pool, pool, &allocator->pools, link) {
        free(pool);
    }
}
