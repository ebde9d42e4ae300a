#include "record/event_log.h"

#include "cache/internal.h"

#include <stdlib.h>
#include <time.h>

enum {
    ENTRIES_PER_READING = 128,
    PREFETCH_BYTES = 1024,
    FIRST_CAPACITY = 1 << 10,
    WAKING_BACKLOG = 1 << 14,
    LONGEST_BACKLOG = 1 << 16
};

#define BIT(reader) (1U << (reader))

static uint64_t now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

static uint64_t read_clock(vrk_device_log *log)
{
    log->time_us = vrk_max(log->time_us, now_us());
    log->clock_credit = ENTRIES_PER_READING;
    return log->time_us;
}

static bool grow(vrk_entries *queue)
{
    size_t capacity = vrk_max(2 * queue->capacity, FIRST_CAPACITY);
    vrk_entry *items = realloc(queue->items, capacity * sizeof *items);
    if (items) {
        *queue = (vrk_entries){items, queue->count, capacity};
    }
    return items != NULL;
}

static void enqueue(vrk_device_log *log, vrk_reader reader, const vrk_entry *entry)
{
    vrk_entries *queue = &log->lists[reader];
    if (queue->count < queue->capacity || grow(queue)) {
        queue->items[queue->count++] = *entry;
    } else {
        log->has_lost_entries = true;
    }
}

/* Call it after any change to the readers, or to the room in their lists. */
static void review_direct(vrk_device_log *log)
{
    bool is_file = log->readers == BIT(VRK_FOR_FILE);
    log->direct = &log->lists[is_file ? VRK_FOR_FILE : VRK_FOR_HISTORY];
    size_t backlog = log->direct->count <= WAKING_BACKLOG ? WAKING_BACKLOG : LONGEST_BACKLOG;
    log->direct_end = is_file ? vrk_min(log->direct->capacity, backlog)
                      : log->readers == BIT(VRK_FOR_HISTORY) ? log->direct->capacity
                                                             : 0;
}

static void append(vrk_event_log *events, vrk_cache *cache, unsigned readers,
                   const vrk_entry *entry)
{
    vrk_device_log *log = &events->logs[cache->device];
    if (readers & BIT(VRK_FOR_HISTORY)) {
        vrk_entries *ring = &log->lists[VRK_FOR_HISTORY];
        if (ring->count == ring->capacity) {
            ring->count = 0;
            log->has_wrapped = true;
        }
        ring->items[ring->count++] = *entry;
    }
    if (readers & BIT(VRK_FOR_FILE)) {
        enqueue(log, VRK_FOR_FILE, entry);
        review_direct(log);
        size_t backlog = log->lists[VRK_FOR_FILE].count;
        if (backlog > LONGEST_BACKLOG || backlog == WAKING_BACKLOG + 1) {
            /* Nothing may wait here, so the next allocation is sent the slow path, where it can. */
            events->flush_due |= backlog > LONGEST_BACKLOG ? VRK_FLUSH_NOW : VRK_WAKE_WRITER;
            vrk_streams_revoke_ready(cache);
        }
    }
    if (readers & BIT(VRK_FOR_NVTX)) {
        enqueue(log, VRK_FOR_NVTX, entry);
    }
}

/* A block goes by its start, as in a snapshot's segments, wherever in it the pointer lies. */
VRK_INLINE void describe(const vrk_cache_event *event, const vrk_device_log *log, vrk_entry *entry)
{
    const vrk_block *block = event->block;
    entry->time_us = log->time_us;
    entry->address = block->address;
    entry->size = block->requested;
    entry->stream = (uintptr_t)event->stream;
    if (VRK_UNLIKELY(entry->stream - 1 < (uintptr_t)VRK_STREAM_PER_THREAD)) {
        entry->stream = vrk_stream_number(event->stream, block->heap->owner->stream->thread);
    }
    entry->pool = event->pool;
    entry->site = block->note & VRK_BLOCK_SITE;
    entry->kind = event->kind;
}

VRK_NOINLINE static void log_block_for(const vrk_cache_event *event, vrk_event_log *events,
                                       vrk_device_log *log, unsigned readers)
{
    vrk_entry entry;
    describe(event, log, &entry);
    append(events, event->cache, readers & ~BIT(VRK_FOR_NVTX), &entry);
    if (readers & BIT(VRK_FOR_NVTX)) {
        entry.address = event->address;
        enqueue(log, VRK_FOR_NVTX, &entry);
    }
}

/* The writer's core was the last to read the queue, and the cache's next lock would wait for the
 * line to come back. For x86-64 the builtin only shares it, unless built for a given processor. */
VRK_INLINE void claim_ahead(const vrk_entry *entry)
{
    uintptr_t ahead = (uintptr_t)entry + PREFETCH_BYTES;
#if defined(__x86_64__)
    __asm__("prefetchw (%0)" : : "r"(ahead));
#else
    __builtin_prefetch((const void *)ahead, 1);
#endif
}

/* The exact clock costs as much as a cached call, so a burst of entries shares one reading. The
 * coarse clock, which is cheap, shows when the burst is over. */
VRK_NOINLINE static void log_block(const vrk_cache_event *event, vrk_event_log *events,
                                   vrk_device_log *log)
{
    struct timespec coarse;
    clock_gettime(CLOCK_REALTIME_COARSE, &coarse);
    long tick = coarse.tv_nsec + coarse.tv_sec;
    if (VRK_UNLIKELY(tick != log->clock_tick || --log->clock_credit == 0)) {
        log->clock_tick = tick;
        read_clock(log);
    }
    vrk_entries *list = log->direct;
    if (VRK_LIKELY(list->count < log->direct_end)) {
        vrk_entry *entry = &list->items[list->count++];
        claim_ahead(entry);
        describe(event, log, entry);
    } else {
        log_block_for(event, events, log, log->readers);
    }
}

VRK_INLINE bool complete_last(vrk_entries *list, const vrk_block *block)
{
    if (list->count == 0) {
        return false;
    }
    vrk_entry *last = &list->items[list->count - 1];
    if (last->kind != VRK_EVENT_FREE_REQUESTED || last->address != block->address) {
        return false;
    }
    last->kind = VRK_EVENT_FREED;
    return true;
}

/* A reader whose last entry is not the request gets an entry of its own. */
VRK_NOINLINE static void log_completion(const vrk_cache_event *event, vrk_event_log *events,
                                        vrk_device_log *log)
{
    static const vrk_reader readers[] = {VRK_FOR_HISTORY, VRK_FOR_FILE};
    for (size_t i = 0; i < VRK_COUNT(readers); i++) {
        if (log->readers & BIT(readers[i]) &&
            !complete_last(&log->lists[readers[i]], event->block)) {
            read_clock(log);
            log_block_for(event, events, log, BIT(readers[i]));
        }
    }
}

VRK_COLD static void notice_segment(const vrk_cache_event *event, vrk_event_log *events,
                                    vrk_device_log *log, uint32_t site)
{
    log->peak.reserved = vrk_max(log->peak.reserved, vrk_cache_reserved(event->cache));
    append(events, event->cache, log->readers,
           &(vrk_entry){read_clock(log), event->address, event->size,
                        vrk_stream_number(event->stream, 0), event->pool, site, event->kind});
    if (log->readers & BIT(VRK_FOR_FILE)) {
        events->flush_due |= VRK_FLUSH_IF_IDLE; /* beside a driver call, a write is cheap */
    }
}

void vrk_event_log_notice(const vrk_cache_event *event, vrk_event_log *events, uint32_t site)
{
    const vrk_cache *cache = event->cache;
    vrk_cache_event_kind kind = event->kind;
    if (VRK_UNLIKELY(cache->kind != VRK_MEMORY_DEVICE)) {
        if (kind == VRK_EVENT_ALLOC) {
            event->block->note = site;
        }
        return;
    }
    vrk_device_log *log = &events->logs[cache->device];
    if (kind == VRK_EVENT_FREE_COMPLETED) {
        if (!log->direct_end || !complete_last(log->direct, event->block)) {
            log_completion(event, events, log);
        }
        return;
    }
    if (kind == VRK_EVENT_ALLOC) {
        event->block->note = site;
        log->peak.allocated =
            vrk_max(log->peak.allocated, vrk_gauge_now(&cache->counters->all.allocated_bytes));
    } else if (kind != VRK_EVENT_FREED && kind != VRK_EVENT_FREE_REQUESTED) {
        if (kind != VRK_EVENT_OOM) { /* that is added later, with what the device had free */
            notice_segment(event, events, log, site);
        }
        return;
    }
    if (log->readers) {
        log_block(event, events, log);
    }
}

void vrk_event_log_add(vrk_event_log *events, vrk_cache *cache, vrk_entry entry)
{
    if (cache->kind == VRK_MEMORY_DEVICE) {
        vrk_device_log *log = &events->logs[cache->device];
        vrk_cache_lock(cache);
        entry.time_us = read_clock(log);
        append(events, cache, log->readers, &entry);
        vrk_cache_unlock(cache);
    }
}

uint64_t vrk_event_log_fix_time(vrk_event_log *events)
{
    uint64_t time_us = now_us();
    /* The first pass finds the time, and the second tells every log. */
    for (int pass = 0; pass < 2; pass++) {
        for (vrk_cache *cache = events->allocator->caches; cache; cache = cache->next) {
            vrk_device_log *log = &events->logs[cache->device];
            if (cache->kind != VRK_MEMORY_DEVICE) {
                continue;
            }
            vrk_cache_lock(cache);
            if (pass == 0) {
                time_us = vrk_max(time_us, log->time_us + 1);
            } else {
                log->time_us = vrk_max(log->time_us, time_us + 1);
            }
            vrk_cache_unlock(cache);
        }
    }
    return time_us;
}

void vrk_event_log_attach(vrk_event_log *events, vrk_observer observer, bool wants_notes)
{
    if (!observer.notify) {
        events->has_notes = false;
    }
    vrk_allocator_observe(events->allocator, observer);
    if (!wants_notes || events->has_notes) {
        return;
    }
    for (vrk_cache *cache = events->allocator->caches; cache; cache = cache->next) {
        vrk_cache_lock(cache);
        for (vrk_block *block = NULL; (block = vrk_cache_next_block(cache, block));) {
            block->note = VRK_NO_SITE;
        }
        vrk_cache_unlock(cache);
    }
    events->has_notes = true;
}

/* A device that has no cache yet cannot get one while the allocator's mutex is held. */
static vrk_cache *lock_log(vrk_event_log *events, int device)
{
    vrk_mutex_lock(&events->allocator->mutex);
    vrk_cache *cache = vrk_allocator_find_cache(events->allocator, device, VRK_MEMORY_DEVICE);
    if (cache) {
        vrk_cache_lock(cache);
    }
    return cache;
}

static void unlock_log(vrk_event_log *events, vrk_cache *cache)
{
    if (cache) {
        vrk_cache_unlock(cache);
    }
    vrk_mutex_unlock(&events->allocator->mutex);
}

static size_t history_length(const vrk_device_log *log)
{
    const vrk_entries *ring = &log->lists[VRK_FOR_HISTORY];
    return log->has_wrapped ? ring->capacity : ring->count;
}

static void copy_latest(const vrk_device_log *log, vrk_entries *copy)
{
    const vrk_entries *ring = &log->lists[VRK_FOR_HISTORY];
    copy->count = vrk_min(history_length(log), copy->capacity);
    size_t newer = vrk_min(copy->count, ring->count);
    size_t older = copy->count - newer;
    if (copy->count > 0) {
        memcpy(copy->items, ring->items + ring->capacity - older, older * sizeof(vrk_entry));
        memcpy(copy->items + older, ring->items + ring->count - newer, newer * sizeof(vrk_entry));
    }
}

vrk_status vrk_event_log_copy_history(const vrk_event_log *events, const vrk_cache *cache,
                                      vrk_entries *copy)
{
    const vrk_device_log *log = &events->logs[cache->device];
    size_t length = history_length(log);
    *copy = (vrk_entries){malloc((length + 1) * sizeof(vrk_entry)), 0, length};
    if (!copy->items) {
        return vrk_fail_host_memory();
    }
    copy_latest(log, copy);
    return VRK_OK;
}

vrk_status vrk_event_log_keep_history(vrk_event_log *events, size_t capacity)
{
    for (int device = 0; device < events->allocator->driver->device_count; device++) {
        vrk_device_log *log = &events->logs[device];
        vrk_entries ring = {capacity ? malloc(capacity * sizeof(vrk_entry)) : NULL, 0, capacity};
        if (capacity && !ring.items) {
            return vrk_fail_host_memory();
        }
        vrk_cache *cache = lock_log(events, device);
        vrk_entry *old = log->lists[VRK_FOR_HISTORY].items;
        copy_latest(log, &ring);
        log->lists[VRK_FOR_HISTORY] = ring;
        log->has_wrapped = false;
        log->readers &= ~BIT(VRK_FOR_HISTORY);
        log->readers |= capacity ? BIT(VRK_FOR_HISTORY) : 0;
        review_direct(log);
        unlock_log(events, cache);
        free(old);
    }
    return VRK_OK;
}

static void enqueue_taken_blocks(const vrk_cache *cache, vrk_device_log *log, vrk_reader reader)
{
    for (const vrk_block *block = NULL; (block = vrk_cache_next_block(cache, block));) {
        if (!vrk_block_is_taken(block)) {
            continue;
        }
        vrk_block_copy copy = vrk_copy_block(block, true);
        vrk_entry entry = {read_clock(log), copy.address, copy.requested,
                           copy.stream,     copy.pool,    copy.note & VRK_BLOCK_SITE,
                           VRK_EVENT_ALLOC};
        enqueue(log, reader, &entry);
        if (block->state == VRK_BLOCK_PENDING) {
            entry.kind = VRK_EVENT_FREE_REQUESTED;
            enqueue(log, reader, &entry);
        }
    }
}

void vrk_event_log_set_queue(vrk_event_log *events, vrk_reader reader, bool is_on)
{
    for (int device = 0; device < events->allocator->driver->device_count; device++) {
        vrk_device_log *log = &events->logs[device];
        vrk_cache *cache = lock_log(events, device);
        vrk_entry *old = log->lists[reader].items;
        log->lists[reader] = (vrk_entries){0};
        log->has_lost_entries = false;
        log->readers = is_on ? log->readers | BIT(reader) : log->readers & ~BIT(reader);
        if (is_on && cache) {
            enqueue_taken_blocks(cache, log, reader);
        }
        review_direct(log);
        unlock_log(events, cache);
        free(old);
    }
}

bool vrk_event_log_take_queue(vrk_event_log *events, vrk_cache *cache, vrk_reader reader,
                              vrk_entries *spare)
{
    vrk_device_log *log = &events->logs[cache->device];
    vrk_entries empty = {spare->items, 0, spare->capacity};
    vrk_cache_lock(cache);
    *spare = log->lists[reader];
    log->lists[reader] = empty;
    review_direct(log);
    bool is_whole = !log->has_lost_entries;
    vrk_cache_unlock(cache);
    return is_whole;
}
