/* Making, configuring and destroying an allocator and its caches. */
#include "cache/supply/supply.h"

#include <stdlib.h>

vrk_status vrk_allocator_create(vrk_driver *driver, const vrk_settings *settings,
                                const vrk_warner *warner, vrk_allocator **allocator)
{
    vrk_allocator *made = calloc(1, sizeof *made);
    if (!made) {
        driver->ops.close(driver);
        return vrk_fail_host_memory();
    }
    made->driver = driver;
    made->warner = warner;
    made->settings = *settings;
    made->mutex = (vrk_mutex)VRK_MUTEX(VRK_RANK_ALLOCATOR);
    vrk_list_init(&made->pools);
    vrk_list_init(&made->imports);
    vrk_hash_init(&made->pools_by_id);
    vrk_hash_init(&made->pools_by_name);
    vrk_registry_init(&made->registry);
    vrk_captures_init(&made->captures, driver);
    *allocator = made;
    return VRK_OK;
}

static void destroy_cache(vrk_cache *cache)
{
    vrk_cache_lock(cache);
    vrk_cache_begin_growth(cache);
    vrk_cache_drop_context(cache, NULL);
    vrk_cache_end_growth(cache);
    vrk_cache_unlock(cache);
    vrk_table_destroy(&cache->live);
    vrk_hash_destroy(&cache->streams_by_key);
    vrk_hash_destroy(&cache->streams_by_handle);
    vrk_hash_destroy(&cache->arenas_by_owner);
    vrk_hash_destroy(&cache->uses_by_user);
    vrk_hash_destroy(&cache->tenants_by_pool);
    vrk_slab_destroy(&cache->block_records);
    vrk_slab_destroy(&cache->use_records);
    vrk_slab_destroy(&cache->fence_records);
    vrk_slab_destroy(&cache->segment_records);
    free(cache);
}

void vrk_allocator_destroy(vrk_allocator *allocator)
{
    vrk_allocator_observe(allocator, (vrk_observer){0});
    vrk_pools_destroy(allocator);
    vrk_imports_destroy(allocator);
    for (vrk_cache *cache = allocator->caches, *next; cache; cache = next) {
        next = cache->next;
        destroy_cache(cache);
    }
    vrk_captures_destroy(&allocator->captures);
    vrk_registry_destroy(&allocator->registry);
    allocator->driver->ops.close(allocator->driver);
    free(allocator);
}

vrk_driver *vrk_allocator_driver(const vrk_allocator *allocator)
{
    return allocator->driver;
}

const vrk_warner *vrk_allocator_warner(const vrk_allocator *allocator)
{
    return allocator->warner;
}

void vrk_allocator_store_counters(vrk_allocator *allocator, vrk_counter_storage storage)
{
    VRK_ASSERT(!allocator->caches);
    allocator->counter_storage = storage;
}

static void recount_oversize_segments(vrk_cache *cache)
{
    size_t count = 0;
    VRK_EACH_HEAP (heap, cache) {
        VRK_LIST_EACH (vrk_segment, segment, &heap->segments, link) {
            count += !heap->is_expandable && segment->size >= cache->settings.max_split_size;
        }
    }
    vrk_gauge *gauge = &cache->counters->oversize_segments;
    vrk_gauge_rise(gauge, vrk_excess(count, vrk_gauge_now(gauge)));
    vrk_gauge_fall(gauge, vrk_gauge_now(gauge) - count);
}

static void configure_cache(vrk_cache *cache, const vrk_settings *settings)
{
    static const vrk_divisions none;
    cache->settings = *settings;
    cache->policy = settings->compat == VRK_COMPAT_PYTORCH ? &vrk_pytorch_policy : &vrk_own_policy;
    for (size_t i = 0; i < VRK_DIVISION_SLOTS && !cache->policy->honours_one_division; i++) {
        cache->settings.divisions.slots[i] -= settings->divisions.slots[i] == 1;
    }
    cache->limit = cache->set_limit = vrk_limit_for(cache);
    cache->rounds_up = memcmp(&cache->settings.divisions, &none, sizeof none) != 0;
    recount_oversize_segments(cache);
    vrk_cache_choose_style(cache);
    vrk_cache_review(cache);
}

void vrk_allocator_configure(vrk_allocator *allocator, const vrk_settings *settings)
{
    vrk_mutex_lock(&allocator->mutex);
    allocator->settings = *settings;
    for (vrk_cache *cache = allocator->caches; cache; cache = cache->next) {
        vrk_cache_lock(cache);
        configure_cache(cache, settings);
        vrk_cache_unlock(cache);
    }
    vrk_mutex_unlock(&allocator->mutex);
}

void vrk_allocator_force_slow_path(vrk_allocator *allocator, unsigned reason, bool is_on)
{
    vrk_mutex_lock(&allocator->mutex);
    allocator->slow_path_reasons =
        is_on ? allocator->slow_path_reasons | reason : allocator->slow_path_reasons & ~reason;
    for (vrk_cache *cache = allocator->caches; cache; cache = cache->next) {
        vrk_cache_lock(cache);
        cache->slow_path_reasons = allocator->slow_path_reasons;
        vrk_cache_review(cache);
        vrk_cache_unlock(cache);
    }
    vrk_mutex_unlock(&allocator->mutex);
}

vrk_status vrk_allocator_check_device(const vrk_allocator *allocator, int device)
{
    int count = allocator->driver->device_count;
    if (device < 0 || device >= count) {
        return vrk_fail(VRK_ERROR_INVALID_DEVICE,
                        "there is no device %d: this process sees %d%s device%s, numbered from 0",
                        device, count, allocator->driver->is_simulated ? " simulated" : "",
                        count == 1 ? "" : "s");
    }
    return VRK_OK;
}

vrk_cache *vrk_allocator_find_cache(const vrk_allocator *allocator, int device,
                                    vrk_memory_kind kind)
{
    vrk_cache *cache = allocator->caches;
    while (cache &&
           !(cache->kind == kind && (cache->device == device || kind == VRK_MEMORY_PINNED))) {
        cache = cache->next;
    }
    return cache;
}

static vrk_status add_cache(vrk_allocator *allocator, int device, vrk_memory_kind kind,
                            vrk_cache **added)
{
    vrk_device_facts facts;
    VRK_TRY(allocator->driver->ops.describe(allocator->driver, device, &facts));
    vrk_cache *cache = aligned_alloc(_Alignof(vrk_cache), sizeof *cache);
    if (!cache) {
        return vrk_fail_host_memory();
    }
    *cache = (vrk_cache){
        .driver = allocator->driver,
        .allocator = allocator,
        .next = allocator->caches,
        .device = device,
        .kind = kind,
        .lock.rank = VRK_RANK_CACHE,
        .block_records.item_size = sizeof(vrk_block),
        .use_records.item_size = sizeof(vrk_use),
        .fence_records.item_size = sizeof(vrk_fence),
        .segment_records.item_size = sizeof(vrk_segment),
        .observer = allocator->observer,
        .slow_path_reasons = allocator->slow_path_reasons,
        .facts = facts,
        .refused_range = SIZE_MAX,
        .refused_segment = SIZE_MAX,
    };
    if (!vrk_table_expect(&cache->live, 1)) {
        free(cache);
        return vrk_fail_host_memory();
    }
    vrk_counters *stored = allocator->counter_storage ? allocator->counter_storage(cache) : NULL;
    cache->counters = stored ? stored : &cache->own_counters;
    vrk_list *lists[] = {
        &cache->streams,    &cache->contexts,        &cache->fenced,  &cache->due,  &cache->donors,
        &cache->graph_uses, &cache->quarantine.uses, &cache->tenants, &cache->loose};
    for (size_t i = 0; i < VRK_COUNT(lists); i++) {
        vrk_list_init(lists[i]);
    }
    vrk_hash_init(&cache->streams_by_key);
    vrk_hash_init(&cache->streams_by_handle);
    vrk_hash_init(&cache->arenas_by_owner);
    vrk_hash_init(&cache->uses_by_user);
    vrk_hash_init(&cache->tenants_by_pool);
    cache->growth = (vrk_mutex)VRK_MUTEX(VRK_RANK_GROWTH);
    configure_cache(cache, &allocator->settings);
    allocator->caches = cache;
    vrk_allocator_review(allocator); /* a capture may have been seen just before it was listed */
    *added = cache;
    return VRK_OK;
}

vrk_status vrk_allocator_cache(vrk_allocator *allocator, int device, vrk_memory_kind kind,
                               vrk_cache **cache)
{
    *cache = vrk_allocator_find_cache(allocator, device, kind);
    if (*cache) {
        return VRK_OK;
    }
    vrk_mutex_lock(&allocator->mutex);
    *cache = vrk_allocator_find_cache(allocator, device, kind);
    vrk_status status =
        *cache ? VRK_OK : add_cache(allocator, kind == VRK_MEMORY_PINNED ? 0 : device, kind, cache);
    vrk_mutex_unlock(&allocator->mutex);
    return status;
}

vrk_cache *vrk_next_cache(const vrk_allocator *allocator, const vrk_cache *after)
{
    return after ? after->next : allocator ? allocator->caches : NULL;
}

int vrk_cache_device(const vrk_cache *cache)
{
    return cache->device;
}

vrk_memory_kind vrk_cache_kind(const vrk_cache *cache)
{
    return cache->kind;
}

const vrk_device_facts *vrk_cache_facts(const vrk_cache *cache)
{
    return &cache->facts;
}

void vrk_cache_reset_counters(vrk_cache *cache, void (*reset)(vrk_counters *))
{
    vrk_cache_lock(cache);
    cache->most_requested =
        vrk_max(cache->most_requested, (size_t)cache->counters->all.requested_bytes.peak);
    reset(cache->counters);
    if (reset == vrk_counters_reset_peaks) {
        VRK_LIST_EACH (vrk_tenant, tenant, &cache->tenants, link) {
            vrk_gauge_move_peak_here(&tenant->allocated);
            vrk_gauge_move_peak_here(&tenant->reserved);
        }
    }
    vrk_cache_unlock(cache);
}

void vrk_cache_begin_growth(vrk_cache *cache)
{
    vrk_cache_unlock(cache);
    vrk_mutex_lock(&cache->growth);
    vrk_cache_lock(cache);
}

void vrk_cache_end_growth(vrk_cache *cache)
{
    vrk_mutex_unlock(&cache->growth);
}

void vrk_cache_review(vrk_cache *cache)
{
    const vrk_allocator *allocator = cache->allocator;
    bool has_registered = allocator->registry.count > 0;
    bool is_suspended = allocator->captures.suspensions > 0;
    bool slows_all = cache->slow_path_reasons || allocator->captures.open_count > 0;
    cache->fast_key = VRK_NO_FAST_KEY;
    cache->slows_frees = slows_all || (has_registered && is_suspended);
    cache->slows_allocations = slows_all || cache->is_interrupted ||
                               (cache->policy->polls_first && cache->fenced_count > 0);
    cache->trusts_registry =
        has_registered && !is_suspended && !(cache->slow_path_reasons & VRK_SLOW_FOR_DEBUG);
}

void vrk_allocator_review(vrk_allocator *allocator)
{
    VRK_EACH_CACHE (cache, allocator) {
        vrk_cache_lock(cache);
        vrk_cache_review(cache);
        vrk_cache_unlock(cache);
    }
}
