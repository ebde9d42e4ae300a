#include "record/event_log.h"

#include "record/kept_blocks.h"

#include <stdlib.h>

enum {
    MOST_FOR_UNUSED_DEVICE = 1 << 10 /* entries in its queue, which nobody empties */
};

#define NOTICEABLE_CHANGE (32 * VRK_MIB) /* in what others hold */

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

void vrk_event_log_put(vrk_event_log *events, vrk_device_log *log, vrk_cache *cache,
                       unsigned readers, const vrk_entry *entry)
{
    unsigned due = vrk_log_append(log, readers, entry);
    if (due) {
        /* Nothing may wait here, so the next allocation is sent the slow path, where it can. */
        events->flush_due |= due;
        vrk_interrupt_at_event(cache);
    }
}

static void add_entry(vrk_cache *cache, void *argument)
{
    const log_visit *visit = argument;
    vrk_entry *entry = visit->data;
    entry->time_us = vrk_log_read_clock(visit->log);
    bool is_wanted = cache || visit->log->lists[VRK_FOR_FILE].count < MOST_FOR_UNUSED_DEVICE;
    vrk_event_log_put(visit->events, visit->log, cache,
                      visit->log->readers & (cache       ? ~0U
                                             : is_wanted ? ~VRK_NVTX_BIT
                                                         : 0),
                      entry);
}

void vrk_event_log_append(vrk_event_log *events, vrk_cache *cache, unsigned readers,
                          vrk_entry entry)
{
    vrk_device_log *log = &events->logs[vrk_cache_device(cache)];
    entry.time_us = vrk_log_read_clock(log);
    vrk_event_log_put(events, log, cache, readers & log->readers, &entry);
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
    uint64_t latest = vrk_log_now_us();
    for (int device = 0; device < device_count(events); device++) {
        visit_log(events, device, agree_on_time, VRK_FOR_HISTORY, &latest);
    }
    for (int device = 0; device < device_count(events); device++) {
        visit_log(events, device, agree_on_time, VRK_FOR_HISTORY, &(uint64_t){latest + 2});
    }
    return latest + 1;
}

static void copy_device(vrk_cache *cache, void *argument)
{
    log_visit *visit = argument;
    vrk_device_copy *copy = visit->data;
    size_t length = vrk_log_history_length(visit->log);
    copy->history = (vrk_entries){malloc((length + 1) * sizeof(vrk_entry)), 0, length};
    copy->has_wrapped = visit->log->has_wrapped;
    copy->outside = visit->log->outside;
    if (!copy->history.items) {
        visit->status = vrk_fail_host_memory();
        return;
    }
    vrk_log_copy_latest(visit->log, &copy->history);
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
    vrk_log_copy_latest(visit->log, visit->data);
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

static void exchange_list(vrk_cache *cache, void *argument)
{
    (void)cache;
    log_visit *visit = argument;
    vrk_log_exchange(visit->log, visit->reader, visit->data);
    visit->status = visit->log->has_lost_entries ? VRK_ERROR_IO : VRK_OK;
}

static void replace_ring(vrk_cache *cache, void *argument)
{
    const log_visit *visit = argument;
    vrk_entries *ring = visit->data;
    vrk_log_copy_latest(visit->log, ring);
    visit->log->has_wrapped = false;
    vrk_block_list list = {0};
    if (cache && vrk_list_blocks_at_event(cache, &list) == VRK_OK) {
        vrk_note_paused_pools(visit->log, &list);
    }
    free(list.blocks);
    vrk_log_set_reader(visit->log, VRK_FOR_HISTORY, ring->capacity > 0);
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
    vrk_log_set_reader(visit->log, visit->reader, false);
    exchange_list(cache, argument);
}

static void start_queue(vrk_cache *cache, void *argument)
{
    const log_visit *visit = argument;
    vrk_device_log *log = visit->log;
    bool is_file = visit->reader == VRK_FOR_FILE;
    vrk_block_list list = {0};
    stop_queue(cache, argument);
    vrk_log_read_clock(log);
    log->has_lost_entries = cache && vrk_list_blocks_at_event(cache, &list) != VRK_OK;
    vrk_log_set_reader(log, visit->reader, true);
    vrk_note_paused_pools(log, &list);
    vrk_drop_paused_blocks(log, &list);
    vrk_set_out_blocks(visit->events, cache, VRK_READER_BIT(visit->reader), &list, 0);
    if (is_file && list.count > 0) {
        vrk_event_log_put(visit->events, log, cache, VRK_READER_BIT(VRK_FOR_FILE),
                          &(vrk_entry){log->time_us, .kind = VRK_ENTRY_HISTORY});
    }
    log->outside = 0; /* so that it is logged again */
    free(list.blocks);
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
