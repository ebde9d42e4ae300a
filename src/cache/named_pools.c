/* The names and open counts of private pools. Their memory is in the arenas that carry their ids.
 */
#include "cache/internal.h"

#include <inttypes.h>
#include <stdlib.h>

static uint64_t name_hash(const char *name)
{
    uint64_t hash = 0;
    while (*name) {
        hash = vrk_scatter(hash + (unsigned char)*name++);
    }
    return hash;
}

static vrk_status open_locked(vrk_allocator *allocator, const char *name, vrk_pool *id)
{
    uint64_t hash = name_hash(name);
    VRK_HASH_EACH (vrk_named_pool, pool, &allocator->pools_by_name, hash, by_name) {
        if (!strcmp(pool->name, name)) {
            pool->opens++;
            *id = pool->id;
            return VRK_OK;
        }
    }
    vrk_named_pool *pool = calloc(1, sizeof *pool);
    if (!pool) {
        return vrk_fail_host_memory();
    }
    *id = pool->id = ++allocator->last_pool;
    pool->opens = 1;
    pool->references = 1;
    pool->limit = VRK_NO_LIMIT;
    pool->pausing = (vrk_mutex)VRK_MUTEX(VRK_RANK_POOL);
    snprintf(pool->name, sizeof pool->name, "%s", name);
    vrk_list_append(&allocator->pools, &pool->link);
    vrk_hash_add(&allocator->pools_by_id, &pool->by_id, pool->id);
    if (*name) {
        vrk_hash_add(&allocator->pools_by_name, &pool->by_name, hash);
    }
    return VRK_OK;
}

vrk_status vrk_pools_open(vrk_allocator *allocator, const char *name, vrk_pool *pool)
{
    if (name && strnlen(name, VRK_LONGEST_POOL_NAME + 1) > VRK_LONGEST_POOL_NAME) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "a pool's name has at most %d bytes",
                        VRK_LONGEST_POOL_NAME);
    }
    vrk_mutex_lock(&allocator->mutex);
    vrk_status status = open_locked(allocator, name ? name : "", pool);
    vrk_mutex_unlock(&allocator->mutex);
    return status;
}

static vrk_status find(const vrk_allocator *allocator, vrk_pool id, vrk_named_pool **found)
{
    VRK_HASH_EACH (vrk_named_pool, pool, &allocator->pools_by_id, id, by_id) {
        *found = pool;
        return VRK_OK;
    }
    return vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "pool %" PRIu64 " is not open", id);
}

vrk_status vrk_pools_take(vrk_allocator *allocator, vrk_pool id, vrk_named_pool **pool)
{
    *pool = NULL;
    if (id == VRK_POOL_DEFAULT) {
        return VRK_OK;
    }
    vrk_mutex_lock(&allocator->mutex);
    vrk_status status = find(allocator, id, pool);
    if (*pool) {
        (*pool)->references++;
    }
    vrk_mutex_unlock(&allocator->mutex);
    return status;
}

vrk_status vrk_pools_take_private(vrk_allocator *allocator, vrk_pool id, vrk_named_pool **pool)
{
    VRK_TRY(vrk_pools_take(allocator, id, pool));
    return *pool
               ? VRK_OK
               : vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "this call is for a private pool, from "
                                                      "vrk_pool_open, and not for the default one");
}

vrk_pool_text vrk_pool_label(vrk_pool pool, const char *name)
{
    vrk_pool_text label;
    if (*name) {
        snprintf(label.text, sizeof label.text, "pool \"%s\"", name);
    } else {
        snprintf(label.text, sizeof label.text, "pool %" PRIu64, pool);
    }
    return label;
}

void vrk_pools_let_go(vrk_named_pool *pool)
{
    if (pool && --pool->references == 0) {
        free(pool);
    }
}

vrk_status vrk_pools_check(vrk_allocator *allocator, vrk_pool pool)
{
    vrk_named_pool *found;
    VRK_TRY(vrk_pools_take(allocator, pool, &found));
    vrk_pools_let_go(found);
    return VRK_OK;
}

vrk_status vrk_pools_use(vrk_allocator *allocator, vrk_caller *caller, vrk_pool pool)
{
    VRK_TRY(vrk_pools_check(allocator, pool));
    caller->pool = pool;
    caller->plain_cache = NULL;
    if (caller->last_cache) {
        vrk_caller_remember(caller, caller->last_cache);
    }
    return VRK_OK;
}

vrk_status vrk_pools_set_limit(vrk_allocator *allocator, vrk_pool pool, size_t bytes)
{
    vrk_named_pool *found;
    VRK_TRY(vrk_pools_take_private(allocator, pool, &found));
    found->limit = bytes;
    vrk_pools_let_go(found);
    return VRK_OK;
}

/* This and pausing each raise their own flag before they read the other's. */
vrk_status vrk_pool_begin_search(vrk_named_pool *pool)
{
    if (!pool) {
        return VRK_OK;
    }
    pool->searches++;
    if (pool->is_paused) {
        pool->searches--;
        return vrk_fail(VRK_ERROR_PAUSED, "%s is paused: call vrk_pool_resume first",
                        vrk_pool_label(pool->id, pool->name).text);
    }
    return VRK_OK;
}

void vrk_pool_end_search(vrk_named_pool *pool)
{
    if (pool) {
        pool->searches--;
    }
}

static void close_pool(vrk_allocator *allocator, vrk_named_pool *pool)
{
    pool->is_released = true;
    vrk_list_remove(&pool->link);
    vrk_hash_remove(&allocator->pools_by_id, &pool->by_id);
    vrk_hash_remove(&allocator->pools_by_name, &pool->by_name);
    vrk_pools_let_go(pool);
}

vrk_status vrk_pools_release(vrk_allocator *allocator, vrk_pool pool)
{
    vrk_named_pool *found = NULL;
    vrk_mutex_lock(&allocator->mutex);
    vrk_status status = find(allocator, pool, &found);
    if (found && --found->opens == 0) {
        close_pool(allocator, found);
    }
    vrk_mutex_unlock(&allocator->mutex);
    return status;
}

void vrk_pools_destroy(vrk_allocator *allocator)
{
    VRK_LIST_EACH (vrk_named_pool, pool, &allocator->pools, link) {
        close_pool(allocator, pool);
    }
    vrk_hash_destroy(&allocator->pools_by_id);
    vrk_hash_destroy(&allocator->pools_by_name);
}
