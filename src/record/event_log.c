#include "record/event_log.h"

#include "record/kept_blocks.h"
#include "record/moved_pages.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    ENTRIES_PER_READING = 128,
    PREFETCH_BYTES = 1024,
    FIRST_CAPACITY = 1 << 10,
    WAKING_BACKLOG = 1 << 14,
    LONGEST_BACKLOG = 1 << 16
};

#define BIT(reader) (1U << (reader))

#define NOTICEABLE_CHANGE (32 * VRK_MIB) /* in what others hold */

vrk_entry_options vrk_entry_options_for(const vrk_alloc_options *options)
{
    bool is_aligned = options->alignment > VRK_BASE_ALIGNMENT;
    return (vrk_entry_options){
        (uint16_t)(options->flags | vrk_flags_for_max_size(options->max_size)),
        is_aligned ? (uint8_t)__builtin_ctzl(options->alignment) : 0};
}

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

static void append(vrk_event_log *events, vrk_device_log *log, vrk_cache *cache, unsigned readers,
                   const vrk_entry *entry)
{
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
            vrk_interrupt_at_event(cache);
        }
    }
    if (readers & BIT(VRK_FOR_NVTX)) {
        enqueue(log, VRK_FOR_NVTX, entry);
    }
}

/* A block goes by its start, as in a snapshot's segments, wherever in it the pointer lies. */
VRK_INLINE void describe(const vrk_cache_event *event, const vrk_device_log *log,
                         vrk_entry_options options, vrk_entry *entry)
{
    const vrk_block *block = event->block;
    entry->time_us = log->time_us;
    entry->address = block->address;
    entry->size = block->requested;
    entry->stream = event->stream;
    entry->pool = event->pool;
    entry->site = block->note & VRK_BLOCK_SITE;
    entry->kind = (uint8_t)event->kind;
    entry->options = options;
    entry->options.flags |= event->is_captured ? VRK_REQUEST_CAPTURED : 0;
}

VRK_NOINLINE static void log_block_for(const vrk_cache_event *event, vrk_event_log *events,
                                       vrk_device_log *log, vrk_entry_options options,
                                       unsigned readers)
{
    vrk_entry entry;
    describe(event, log, options, &entry);
    append(events, log, event->cache, readers & ~BIT(VRK_FOR_NVTX), &entry);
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
                                   vrk_device_log *log, vrk_entry_options options)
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
        describe(event, log, options, entry);
    } else {
        log_block_for(event, events, log, options, log->readers);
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
            log_block_for(event, events, log, (vrk_entry_options){0}, BIT(readers[i]));
        }
    }
}

VRK_COLD static void notice_segment(const vrk_cache_event *event, vrk_event_log *events,
                                    vrk_device_log *log, uint32_t site)
{
    if (event->kind == VRK_EVENT_GRAPHS_GONE) {
        append(events, log, event->cache, log->readers,
               &(vrk_entry){read_clock(log), event->pool,
                            .kind = VRK_ENTRY_NAMED + VRK_NAMED_GRAPHS_GONE});
        return;
    }
    log->peak.reserved = vrk_max(log->peak.reserved, vrk_usage_at_event(event->cache).reserved);
    append(events, log, event->cache, log->readers,
           &(vrk_entry){read_clock(log), event->address, event->size, event->stream, event->pool,
                        site, .kind = (uint8_t)event->kind,
                        .options.flags = event->is_captured ? VRK_REQUEST_CAPTURED : 0});
    if (log->readers & ~BIT(VRK_FOR_NVTX) &&
        (event->kind == VRK_EVENT_SEGMENT_ALLOC || event->kind == VRK_EVENT_SEGMENT_MAP)) {
        events->grown |= (uint64_t)1 << event->device;
    }
    if (log->readers & BIT(VRK_FOR_FILE)) {
        events->flush_due |= VRK_FLUSH_IF_IDLE; /* beside a driver call, a write is cheap */
    }
}

VRK_INLINE void notice(const vrk_cache_event *event, vrk_event_log *events, vrk_device_log *log,
                       uint32_t site, vrk_entry_options options)
{
    vrk_cache_event_kind kind = event->kind;
    if (kind == VRK_EVENT_FREE_COMPLETED) {
        if (!log->direct_end || !complete_last(log->direct, event->block)) {
            log_completion(event, events, log);
        }
        return;
    }
    if (kind == VRK_EVENT_ALLOC) {
        event->block->note = site;
        log->peak.allocated =
            vrk_max(log->peak.allocated, vrk_gauge_now(&event->counters->all.allocated_bytes));
    } else if (kind != VRK_EVENT_FREED && kind != VRK_EVENT_FREE_REQUESTED) {
        notice_segment(event, events, log, site);
        return;
    }
    if (log->readers) {
        log_block(event, events, log, options);
    }
}

static void log_move(const vrk_cache_event *move, void *events)
{
    vrk_event_log_append(events, move->cache, ~BIT(VRK_FOR_NVTX),
                         (vrk_entry){.address = move->address,
                                     .size = move->size,
                                     .stream = move->stream,
                                     .kind = (uint8_t)move->kind,
                                     .options.flags = VRK_REQUEST_KEPT});
}

VRK_COLD static void notice_with_move(const vrk_cache_event *event, vrk_event_log *events,
                                      vrk_device_log *log, uint32_t site, vrk_entry_options options)
{
    if (event->kind == VRK_EVENT_ALLOC) {
        vrk_tell_moved_pages(event, log_move, events);
    }
    notice(event, events, log, site, options);
    if (event->kind != VRK_EVENT_ALLOC) {
        vrk_tell_moved_pages(event, log_move, events);
    }
}

void vrk_event_log_notice(const vrk_cache_event *event, vrk_event_log *events, uint32_t site,
                          vrk_entry_options options)
{
    vrk_cache_event_kind kind = event->kind;
    if (VRK_UNLIKELY(event->device == VRK_NO_DEVICE)) {
        if (kind == VRK_EVENT_ALLOC) {
            event->block->note = site;
        }
        return;
    }
    vrk_device_log *log = &events->logs[event->device];
    if (VRK_UNLIKELY(log->paused.count > 0) && vrk_notice_if_paused(event, events, site)) {
        return;
    }
    if (VRK_UNLIKELY(vrk_event_moves_pages(event)) && log->readers) {
        notice_with_move(event, events, log, site, options);
    } else {
        notice(event, events, log, site, options);
    }
}

/* What an action between a device's events has to work with. */
typedef struct log_visit {
    vrk_event_log *events;
    vrk_device_log *log;
    vrk_reader reader;
    void *data;
    vrk_status status;
} log_visit;

static vrk_status visit_log(vrk_event_log *events, int device, void (*action)(vrk_cache *, void *),
                            vrk_reader reader, void *data)
{
    log_visit visit = {events, &events->logs[device], reader, data, VRK_OK};
    vrk_between_events(events->allocator, device, action, &visit);
    return visit.status;
}

static int device_count(const vrk_event_log *events)
{
    return vrk_allocator_driver(events->allocator)->device_count;
}

static void add_entry(vrk_cache *cache, void *argument)
{
    const log_visit *visit = argument;
    vrk_entry *entry = visit->data;
    entry->time_us = read_clock(visit->log);
    /* Nobody empties the queue of a device that is not in use, so it gets only the first few. */
    bool is_wanted = cache || visit->log->lists[VRK_FOR_FILE].count < FIRST_CAPACITY;
    append(visit->events, visit->log, cache,
           visit->log->readers & (cache       ? ~0U
                                  : is_wanted ? ~BIT(VRK_FOR_NVTX)
                                              : 0),
           entry);
}

void vrk_event_log_append(vrk_event_log *events, vrk_cache *cache, unsigned readers,
                          vrk_entry entry)
{
    vrk_device_log *log = &events->logs[vrk_cache_device(cache)];
    entry.time_us = read_clock(log);
    append(events, log, cache, readers & log->readers, &entry);
}

void vrk_event_log_add(vrk_event_log *events, vrk_cache *cache, vrk_entry entry)
{
    if (vrk_cache_kind(cache) == VRK_MEMORY_DEVICE) {
        visit_log(events, vrk_cache_device(cache), add_entry, VRK_FOR_HISTORY, &entry);
    }
}

void vrk_event_log_add_named(vrk_event_log *events, vrk_cache *cache, vrk_named_event event)
{
    vrk_entry entry = vrk_entry_of_named(event);
    if (cache) {
        vrk_event_log_add(events, cache, entry);
    }
    for (int device = 0; !cache && device < device_count(events); device++) {
        visit_log(events, device, add_entry, VRK_FOR_HISTORY, &entry);
    }
}

static void add_outside_if_changed(vrk_cache *cache, void *argument)
{
    const log_visit *visit = argument;
    size_t outside = ((const vrk_entry *)visit->data)->address;
    if (vrk_max(outside, visit->log->outside) - vrk_min(outside, visit->log->outside) >=
        NOTICEABLE_CHANGE) {
        visit->log->outside = outside;
        add_entry(cache, argument);
    }
}

void vrk_event_log_add_outside(vrk_event_log *events)
{
    vrk_driver *driver = vrk_allocator_driver(events->allocator);
    for (uint64_t grown = atomic_exchange(&events->grown, 0); grown; grown &= grown - 1) {
        int device = __builtin_ctzll(grown);
        vrk_cache *cache = vrk_allocator_find_cache(events->allocator, device, VRK_MEMORY_DEVICE);
        vrk_context *context = vrk_cache_context(cache);
        size_t reserved = vrk_read_activity(cache).usage.reserved;
        size_t free_bytes;
        if (context && driver->ops.free_bytes(driver, context, &free_bytes) == VRK_OK &&
            reserved == vrk_read_activity(cache).usage.reserved) {
            vrk_entry entry = {
                .kind = VRK_ENTRY_NAMED + VRK_NAMED_OUTSIDE,
                .address = vrk_excess(vrk_cache_facts(cache)->total_bytes, free_bytes + reserved)};
            visit_log(events, device, add_outside_if_changed, VRK_FOR_HISTORY, &entry);
        }
    }
}

/* The log's time and the one given both become the later of the two. */
static void agree_on_time(vrk_cache *cache, void *argument)
{
    (void)cache;
    const log_visit *visit = argument;
    uint64_t *time_us = visit->data;
    *time_us = visit->log->time_us = vrk_max(*time_us, visit->log->time_us);
}

uint64_t vrk_event_log_fix_time(vrk_event_log *events)
{
    uint64_t latest = now_us();
    for (int device = 0; device < device_count(events); device++) {
        visit_log(events, device, agree_on_time, VRK_FOR_HISTORY, &latest);
    }
    for (int device = 0; device < device_count(events); device++) {
        visit_log(events, device, agree_on_time, VRK_FOR_HISTORY, &(uint64_t){latest + 2});
    }
    return latest + 1;
}

void vrk_event_log_attach(vrk_event_log *events, vrk_observer observer, bool wants_notes)
{
    observer.keeps_notes = observer.notify && (wants_notes || events->has_notes);
    vrk_allocator_observe(events->allocator, observer);
    events->has_notes = observer.keeps_notes;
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

static void copy_device(vrk_cache *cache, void *argument)
{
    log_visit *visit = argument;
    vrk_device_copy *copy = visit->data;
    size_t length = history_length(visit->log);
    copy->history = (vrk_entries){malloc((length + 1) * sizeof(vrk_entry)), 0, length};
    copy->has_wrapped = visit->log->has_wrapped;
    copy->outside = visit->log->outside;
    if (!copy->history.items) {
        visit->status = vrk_fail_host_memory();
        return;
    }
    copy_latest(visit->log, &copy->history);
    visit->status = vrk_list_blocks_at_event(cache, &copy->list);
    vrk_drop_paused_blocks(visit->log, &copy->list);
}

vrk_status vrk_event_log_copy(vrk_event_log *events, const vrk_cache *cache, vrk_device_copy *copy)
{
    *copy = (vrk_device_copy){0};
    return visit_log(events, vrk_cache_device(cache), copy_device, VRK_FOR_HISTORY, copy);
}

static void copy_entries(vrk_cache *cache, void *argument)
{
    (void)cache;
    const log_visit *visit = argument;
    copy_latest(visit->log, visit->data);
}

void vrk_event_log_copy_latest(vrk_event_log *events, const vrk_cache *cache, vrk_entries *latest)
{
    visit_log(events, vrk_cache_device(cache), copy_entries, VRK_FOR_HISTORY, latest);
}

static void restart_peak(vrk_cache *cache, void *argument)
{
    const log_visit *visit = argument;
    vrk_usage *peak_and_now = visit->data;
    peak_and_now[0] = visit->log->peak;
    peak_and_now[1] = visit->log->peak = vrk_usage_at_event(cache);
}

vrk_usage vrk_event_log_take_peak(vrk_event_log *events, const vrk_cache *cache, vrk_usage *peak)
{
    vrk_usage peak_and_now[2] = {{0}, {0}};
    visit_log(events, vrk_cache_device(cache), restart_peak, VRK_FOR_HISTORY, peak_and_now);
    *peak = peak_and_now[0];
    return peak_and_now[1];
}

/* The visit's reader gets the list given, and the caller the old one. */
static void exchange_list(vrk_cache *cache, void *argument)
{
    (void)cache;
    log_visit *visit = argument;
    vrk_entries old = visit->log->lists[visit->reader];
    visit->log->lists[visit->reader] = *(vrk_entries *)visit->data;
    *(vrk_entries *)visit->data = old;
    review_direct(visit->log);
    visit->status = visit->log->has_lost_entries ? VRK_ERROR_IO : VRK_OK;
}

static void set_reader(vrk_device_log *log, vrk_reader reader, bool is_on)
{
    log->readers = is_on ? log->readers | BIT(reader) : log->readers & ~BIT(reader);
}

static void replace_ring(vrk_cache *cache, void *argument)
{
    const log_visit *visit = argument;
    vrk_entries *ring = visit->data;
    copy_latest(visit->log, ring);
    visit->log->has_wrapped = false;
    vrk_block_list list = {0};
    if (cache && vrk_list_blocks_at_event(cache, &list) == VRK_OK) {
        vrk_note_paused_pools(visit->log, &list);
    }
    free(list.blocks);
    set_reader(visit->log, VRK_FOR_HISTORY, ring->capacity > 0);
    exchange_list(cache, argument);
}

vrk_status vrk_event_log_keep_history(vrk_event_log *events, size_t capacity)
{
    for (int device = 0; device < device_count(events); device++) {
        vrk_entries ring = {capacity ? malloc(capacity * sizeof(vrk_entry)) : NULL, 0, capacity};
        if (capacity && !ring.items) {
            return vrk_fail_host_memory();
        }
        visit_log(events, device, replace_ring, VRK_FOR_HISTORY, &ring);
        free(ring.items);
    }
    return VRK_OK;
}

static void stop_queue(vrk_cache *cache, void *argument)
{
    const log_visit *visit = argument;
    visit->log->has_lost_entries = false;
    set_reader(visit->log, visit->reader, false);
    exchange_list(cache, argument);
}

static void start_queue(vrk_cache *cache, void *argument)
{
    const log_visit *visit = argument;
    vrk_device_log *log = visit->log;
    bool is_file = visit->reader == VRK_FOR_FILE;
    vrk_block_list list = {0};
    stop_queue(cache, argument);
    read_clock(log);
    log->has_lost_entries = cache && vrk_list_blocks_at_event(cache, &list) != VRK_OK;
    set_reader(log, visit->reader, true);
    vrk_note_paused_pools(log, &list);
    vrk_drop_paused_blocks(log, &list);
    vrk_set_out_blocks(visit->events, cache, BIT(visit->reader), &list, 0);
    if (is_file && list.count > 0) {
        enqueue(log, VRK_FOR_FILE, &(vrk_entry){log->time_us, .kind = VRK_ENTRY_HISTORY});
    }
    log->outside = 0; /* so that it is logged again */
    free(list.blocks);
    review_direct(log);
}

void vrk_event_log_set_queue(vrk_event_log *events, vrk_reader reader, bool is_on)
{
    for (int device = 0; device < device_count(events); device++) {
        vrk_entries queue = {0};
        visit_log(events, device, is_on ? start_queue : stop_queue, reader, &queue);
        free(queue.items);
    }
}

bool vrk_event_log_take_queue(vrk_event_log *events, vrk_cache *cache, vrk_reader reader,
                              vrk_entries *spare)
{
    spare->count = 0;
    return visit_log(events, vrk_cache_device(cache), exchange_list, reader, spare) == VRK_OK;
}
