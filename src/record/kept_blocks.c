#include "record/kept_blocks.h"

#define ALL_READERS (~0U)

/* What is logged between two of a cache's events, with nothing in the middle. */
typedef struct change {
    vrk_event_log *events;
    vrk_pool pool;
    uint64_t flags;
    const vrk_block_view *before;
    size_t requested;
    const vrk_entry *failure;
} change;

static vrk_entry entry_for(const vrk_block_copy *block, vrk_cache_event_kind kind, uint16_t flags)
{
    return (vrk_entry){
        .address = block->address,
        .size = block->requested,
        .stream = block->stream,
        .pool = block->pool_number,
        .site = block->note & VRK_BLOCK_SITE,
        .kind = (uint8_t)kind,
        .options.flags = (uint16_t)(flags | (block->is_held_by_graph ? VRK_REQUEST_CAPTURED : 0))};
}

static bool begins_run(const vrk_block_list *list, size_t index)
{
    return index == 0 || list->blocks[index].run != list->blocks[index - 1].run;
}

static vrk_entry entry_for_run(const vrk_block_list *list, size_t first, vrk_cache_event_kind kind,
                               uint16_t flags)
{
    vrk_entry entry = entry_for(&list->blocks[first], kind, flags);
    entry.size = 0;
    entry.site = VRK_NO_SITE;
    for (size_t i = first; i < list->count && (i == first || !begins_run(list, i)); i++) {
        entry.size += list->blocks[i].size;
    }
    return entry;
}

void vrk_set_out_blocks(vrk_event_log *events, vrk_cache *cache, unsigned readers,
                        const vrk_block_list *list, uint16_t flags)
{
    for (size_t i = 0; i < list->count; i++) {
        const vrk_block_copy *block = &list->blocks[i];
        if (begins_run(list, i)) {
            vrk_cache_event_kind kind =
                block->is_expandable ? VRK_EVENT_SEGMENT_MAP : VRK_EVENT_SEGMENT_ALLOC;
            vrk_event_log_append(events, cache, readers & ~VRK_NVTX_BIT,
                                 entry_for_run(list, i, kind, flags));
        }
        if (block->state != VRK_BLOCK_FREE) {
            vrk_event_log_append(events, cache, readers, entry_for(block, VRK_EVENT_ALLOC, flags));
        }
        if (block->state == VRK_BLOCK_PENDING) {
            vrk_event_log_append(events, cache, readers,
                                 entry_for(block, VRK_EVENT_FREE_REQUESTED, flags));
        }
    }
}

static size_t place_of(const vrk_device_log *log, vrk_pool pool)
{
    size_t place = 0;
    while (place < log->paused.count && log->paused.items[place] != pool) {
        place++;
    }
    return place;
}

static bool has_paused(const vrk_device_log *log, vrk_pool pool)
{
    return place_of(log, pool) < log->paused.count;
}

/* The cache has announced neither a resize nor a resume, so scopes have not seen them. */
static vrk_device_log *log_with_new_peak(const change *c, const vrk_cache *cache)
{
    vrk_device_log *log = &c->events->logs[vrk_cache_device(cache)];
    vrk_usage now = vrk_usage_at_event(cache);
    log->peak.allocated = vrk_max(log->peak.allocated, now.allocated);
    log->peak.reserved = vrk_max(log->peak.reserved, now.reserved);
    return log;
}

static void add_resize(vrk_cache *cache, void *argument)
{
    const change *c = argument;
    const vrk_block_copy *block = &c->before->block;
    vrk_entry pair[] = {entry_for(block, VRK_EVENT_FREED, 0),
                        entry_for(block, VRK_EVENT_ALLOC, VRK_REQUEST_KEPT)};
    pair[1].size = c->requested;
    if (has_paused(log_with_new_peak(c, cache), block->pool)) {
        return; /* another thread's pause or resume tells of the new size */
    }
    for (size_t i = 0; i < VRK_COUNT(pair); i++) {
        vrk_event_log_append(c->events, cache, ~VRK_NVTX_BIT, pair[i]);
        pair[i].address = block->pointer;
        vrk_event_log_append(c->events, cache, VRK_NVTX_BIT, pair[i]);
    }
    if (c->failure) {
        vrk_entry failure = *c->failure;
        failure.pool = block->pool_number;
        failure.options = pair[1].options;
        vrk_event_log_append(c->events, cache, ALL_READERS, failure);
    }
}

void vrk_log_resize(vrk_event_log *events, const vrk_block_view *before, size_t requested,
                    const vrk_entry *failure)
{
    if (before->cache && vrk_cache_kind(before->cache) == VRK_MEMORY_DEVICE) {
        vrk_between_events(
            events->allocator, vrk_cache_device(before->cache), add_resize,
            &(change){events, .before = before, .requested = requested, .failure = failure});
    }
}

static void note_paused(vrk_device_log *log, vrk_pool pool)
{
    log->has_lost_entries |= !has_paused(log, pool) && VRK_PUSH(log->paused, pool) != VRK_OK;
}

static void forget_paused(vrk_device_log *log, vrk_pool pool)
{
    if (has_paused(log, pool)) {
        size_t place = place_of(log, pool);
        log->paused.items[place] = log->paused.items[--log->paused.count];
    }
}

void vrk_note_paused_pools(vrk_device_log *log, const vrk_block_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        if (list->blocks[i].is_paused) {
            note_paused(log, list->blocks[i].pool);
        }
    }
}

void vrk_drop_paused_blocks(const vrk_device_log *log, vrk_block_list *list)
{
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++) {
        const vrk_block_copy *block = &list->blocks[i];
        if (!(log->readers ? has_paused(log, block->pool) : block->is_paused)) {
            list->blocks[kept++] = *block;
        }
    }
    list->count = kept;
}

/* An allocation can come between a resume and its entries, which then include the block. */
bool vrk_notice_if_paused(const vrk_cache_event *event, vrk_event_log *events)
{
    if (event->kind == VRK_EVENT_GRAPHS_GONE ||
        !has_paused(&events->logs[event->device], event->pool)) {
        return false;
    }
    if (event->kind == VRK_EVENT_FREED || event->kind == VRK_EVENT_FREE_COMPLETED) {
        vrk_named_event freed = {VRK_NAMED_FREE_PAUSED, {event->block->address}};
        vrk_event_log_append(events, event->cache, ~VRK_NVTX_BIT, vrk_entry_of_named(freed));
    }
    return true;
}

static bool has_blocks_in(const vrk_block_list *list, vrk_pool pool)
{
    for (size_t i = 0; i < list->count; i++) {
        if (list->blocks[i].pool == pool) {
            return true;
        }
    }
    return false;
}

/* On the way it forgets pools that were released while paused, and have gone. */
static vrk_block_list blocks_of(const vrk_cache *cache, vrk_device_log *log, vrk_pool pool)
{
    vrk_block_list list = {0};
    if (vrk_list_blocks_at_event(cache, &list) != VRK_OK) {
        log->has_lost_entries = true;
        return list;
    }
    for (size_t i = log->paused.count; i-- > 0;) {
        if (!has_blocks_in(&list, log->paused.items[i])) {
            forget_paused(log, log->paused.items[i]);
        }
    }
    size_t kept = 0;
    for (size_t i = 0; i < list.count; i++) {
        list.blocks[kept] = list.blocks[i];
        kept += list.blocks[i].pool == pool;
    }
    list.count = kept;
    return list;
}

/* If another thread has undone the call already, this frees the list, and neither is logged. */
static bool is_overtaken(const vrk_block_list *list, bool is_pause)
{
    bool is_undone = list->count > 0 && list->blocks[0].is_paused != is_pause;
    if (is_undone) {
        free(list->blocks);
    }
    return is_undone;
}

static void add_pause(vrk_cache *cache, void *argument)
{
    const change *c = argument;
    vrk_device_log *log = &c->events->logs[vrk_cache_device(cache)];
    if (!log->readers || has_paused(log, c->pool)) {
        return;
    }
    vrk_block_list list = blocks_of(cache, log, c->pool);
    if (is_overtaken(&list, true)) {
        return;
    }
    vrk_named_event pause = {VRK_NAMED_PAUSE, {c->pool, c->flags}};
    for (size_t i = 0; i < list.count; i++) {
        pause.numbers[2] += list.blocks[i].state != VRK_BLOCK_FREE;
    }
    vrk_event_log_append(c->events, cache, ~VRK_NVTX_BIT, vrk_entry_of_named(pause));
    for (const vrk_block_copy *block = list.blocks; block < list.blocks + list.count; block++) {
        if (block->state != VRK_BLOCK_FREE) {
            vrk_cache_event_kind kind =
                block->state == VRK_BLOCK_LIVE ? VRK_EVENT_FREED : VRK_EVENT_FREE_COMPLETED;
            vrk_event_log_append(c->events, cache, ~VRK_NVTX_BIT, entry_for(block, kind, 0));
        }
    }
    for (size_t i = 0; i < list.count; i++) {
        if (begins_run(&list, i)) {
            vrk_event_log_append(
                c->events, cache, ALL_READERS,
                entry_for_run(&list, i, VRK_EVENT_SEGMENT_UNMAP, VRK_REQUEST_KEPT));
        }
    }
    note_paused(log, c->pool);
    free(list.blocks);
}

static void add_resume(vrk_cache *cache, void *argument)
{
    const change *c = argument;
    vrk_device_log *log = log_with_new_peak(c, cache);
    vrk_block_list list =
        has_paused(log, c->pool) ? blocks_of(cache, log, c->pool) : (vrk_block_list){0};
    if (is_overtaken(&list, false)) {
        return;
    }
    vrk_named_event resume = {VRK_NAMED_RESUME, {c->pool}};
    vrk_event_log_append(c->events, cache, ~VRK_NVTX_BIT, vrk_entry_of_named(resume));
    vrk_set_out_blocks(c->events, cache, ~VRK_NVTX_BIT, &list, VRK_REQUEST_KEPT);
    forget_paused(log, c->pool);
    free(list.blocks);
}

static void on_each_device(change c, void (*add)(vrk_cache *, void *))
{
    VRK_EACH_CACHE (cache, c.events->allocator) {
        if (vrk_cache_kind(cache) == VRK_MEMORY_DEVICE) {
            vrk_between_events(c.events->allocator, vrk_cache_device(cache), add, &c);
        }
    }
}

void vrk_log_pause(vrk_event_log *events, vrk_pool pool, uint64_t flags)
{
    on_each_device((change){events, pool, .flags = flags}, add_pause);
}

void vrk_log_resume(vrk_event_log *events, vrk_pool pool)
{
    on_each_device((change){events, .pool = pool}, add_resume);
}

bool vrk_log_failed_resume(vrk_event_log *events, vrk_pool pool)
{
    vrk_driver *driver = vrk_allocator_driver(events->allocator);
    vrk_cache *shortest = NULL;
    vrk_entry failure = {.kind = VRK_EVENT_OOM, .pool = pool, .options.flags = VRK_REQUEST_RESUME};
    VRK_EACH_CACHE (cache, events->allocator) {
        vrk_context *context =
            vrk_cache_kind(cache) == VRK_MEMORY_DEVICE ? vrk_cache_context(cache) : NULL;
        vrk_pool_stats stats;
        size_t free_bytes;
        if (context &&
            vrk_read_pool_stats(events->allocator, pool, vrk_cache_device(cache), &stats) ==
                VRK_OK &&
            stats.paused_bytes > 0 &&
            driver->ops.free_bytes(driver, context, &free_bytes) == VRK_OK &&
            (!shortest || stats.paused_bytes + failure.address > failure.size + free_bytes)) {
            shortest = cache;
            failure.size = stats.paused_bytes;
            failure.address = free_bytes;
        }
    }
    if (shortest) {
        vrk_event_log_add(events, shortest, failure);
    }
    return shortest;
}
