/* From the cache's events to the log's entries. */
#include "record/event_log.h"
#include "record/kept_blocks.h"
#include "record/moved_pages.h"

#include <time.h>

enum {
    PREFETCH_BYTES = 1024
};

VRK_THREAD_LOCAL uint32_t vrk_thread_site;
VRK_THREAD_LOCAL vrk_entry_options vrk_thread_options;

/* A block goes by its start, as in a snapshot's segments, wherever in it the pointer lies. */
VRK_INLINE void describe(const vrk_cache_event *event, const vrk_device_log *log, vrk_entry *entry)
{
    const vrk_block *block = event->block;
    entry->time_us = log->time_us;
    entry->address = block->address;
    entry->size = event->size;
    entry->stream = event->stream;
    entry->pool = event->pool;
    entry->site = block->note & VRK_BLOCK_SITE;
    entry->kind = (uint8_t)event->kind;
    /* The thread's options are its allocation's, though that may complete other blocks' frees. */
    bool is_allocation = event->kind == VRK_EVENT_ALLOC;
    entry->options.alignment_bits = is_allocation ? vrk_thread_options.alignment_bits : 0;
    entry->options.flags = (is_allocation ? vrk_thread_options.flags : 0) |
                           (event->is_captured ? VRK_REQUEST_CAPTURED : 0);
}

VRK_NOINLINE static void log_block_for(const vrk_cache_event *event, vrk_event_log *events,
                                       vrk_device_log *log, unsigned readers)
{
    vrk_entry entry;
    describe(event, log, &entry);
    vrk_event_log_put(events, log, event->cache, readers & ~VRK_NVTX_BIT, &entry);
    entry.address = event->address;
    vrk_event_log_put(events, log, event->cache, readers & VRK_NVTX_BIT, &entry);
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
VRK_INLINE void keep_time(vrk_device_log *log)
{
    struct timespec coarse;
    clock_gettime(CLOCK_REALTIME_COARSE, &coarse);
    long tick = coarse.tv_nsec + coarse.tv_sec;
    if (VRK_UNLIKELY(tick != log->clock_tick || --log->clock_credit == 0)) {
        log->clock_tick = tick;
        vrk_log_read_clock(log);
    }
}

/* For an allocation, a free, or the request for one. */
VRK_INLINE void log_block(const vrk_cache_event *event, vrk_event_log *events, vrk_device_log *log)
{
    if (event->kind == VRK_EVENT_ALLOC) {
        log->peak.allocated =
            vrk_max(log->peak.allocated, vrk_gauge_now(&event->counters->all.allocated_bytes));
    }
    if (!log->readers) {
        return;
    }
    keep_time(log);
    vrk_entries *list = log->direct;
    if (VRK_LIKELY(list->count < log->direct_end)) {
        vrk_entry *entry = &list->items[list->count++];
        claim_ahead(entry);
        describe(event, log, entry);
    } else {
        log_block_for(event, events, log, log->readers);
    }
}

static bool complete_last(vrk_entries *list, const vrk_block *block)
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
static void log_completion(const vrk_cache_event *event, vrk_event_log *events, vrk_device_log *log)
{
    static const vrk_reader readers[] = {VRK_FOR_HISTORY, VRK_FOR_FILE};
    for (size_t i = 0; i < VRK_COUNT(readers); i++) {
        if (log->readers & VRK_READER_BIT(readers[i]) &&
            !complete_last(&log->lists[readers[i]], event->block)) {
            vrk_log_read_clock(log);
            log_block_for(event, events, log, VRK_READER_BIT(readers[i]));
        }
    }
}

VRK_COLD static void log_segment(const vrk_cache_event *event, vrk_event_log *events,
                                 vrk_device_log *log)
{
    if (event->kind == VRK_EVENT_GRAPHS_GONE) {
        vrk_event_log_put(events, log, event->cache, log->readers,
                          &(vrk_entry){vrk_log_read_clock(log), event->pool,
                                       .kind = VRK_ENTRY_NAMED + VRK_NAMED_GRAPHS_GONE});
        return;
    }
    log->peak.reserved = vrk_max(log->peak.reserved, vrk_usage_at_event(event->cache).reserved);
    vrk_event_log_put(events, log, event->cache, log->readers,
                      &(vrk_entry){vrk_log_read_clock(log), event->address, event->size,
                                   event->stream, event->pool, vrk_thread_site,
                                   .kind = (uint8_t)event->kind,
                                   .options.flags = event->is_captured ? VRK_REQUEST_CAPTURED : 0});
    if (log->readers & ~VRK_NVTX_BIT &&
        (event->kind == VRK_EVENT_SEGMENT_ALLOC || event->kind == VRK_EVENT_SEGMENT_MAP)) {
        events->grown |= (uint64_t)1 << event->device;
    }
    if (log->readers & VRK_READER_BIT(VRK_FOR_FILE)) {
        events->flush_due |= VRK_FLUSH_IF_IDLE; /* beside a driver call, a write is cheap */
    }
}

static void log_move(const vrk_cache_event *move, void *events)
{
    vrk_event_log_append(events, move->cache, ~VRK_NVTX_BIT,
                         (vrk_entry){.address = move->address,
                                     .size = move->size,
                                     .stream = move->stream,
                                     .kind = (uint8_t)move->kind,
                                     .options.flags = VRK_REQUEST_KEPT});
}

VRK_NOINLINE static void log_any(const vrk_cache_event *event, vrk_event_log *events)
{
    vrk_device_log *log = &events->logs[event->device];
    if (log->paused.count > 0 && vrk_notice_if_paused(event, events)) {
        return;
    }
    bool moves_pages = vrk_event_moves_pages(event) && log->readers;
    if (moves_pages && event->kind == VRK_EVENT_ALLOC) {
        vrk_tell_moved_pages(event, log_move, events);
    }
    if (!event->block) {
        log_segment(event, events, log);
    } else if (event->kind == VRK_EVENT_FREE_COMPLETED) {
        log_completion(event, events, log);
    } else {
        log_block(event, events, log);
    }
    if (moves_pages && event->kind != VRK_EVENT_ALLOC) {
        vrk_tell_moved_pages(event, log_move, events);
    }
}

static void notice(const vrk_cache_event *event, void *data)
{
    vrk_event_log *events = data;
    if (event->kind == VRK_EVENT_ALLOC) {
        event->block->note = vrk_thread_site;
    }
    if (VRK_UNLIKELY(event->device == VRK_NO_DEVICE)) {
        return;
    }
    vrk_device_log *log = &events->logs[event->device];
    VRK_KEEP(log);
    if (VRK_LIKELY((event->kind == VRK_EVENT_ALLOC || event->kind == VRK_EVENT_FREED) &&
                   !event->block->flags && log->paused.count == 0)) {
        log_block(event, events, log);
    } else {
        log_any(event, events);
    }
}

void vrk_event_log_attach(vrk_event_log *events, bool is_on, bool wants_notes)
{
    bool keeps_notes = is_on && (wants_notes || events->has_notes);
    vrk_allocator_observe(events->allocator,
                          (vrk_observer){is_on ? notice : NULL, events, keeps_notes});
    events->has_notes = keeps_notes;
}
