#include "record/device_log.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    ENTRIES_PER_READING = 128,
    FIRST_CAPACITY = 1 << 10,
    WAKING_BACKLOG = 1 << 14,
    LONGEST_BACKLOG = 1 << 16
};

vrk_entry_options vrk_entry_options_for(const vrk_alloc_options *options)
{
    bool is_aligned = options->alignment > VRK_BASE_ALIGNMENT;
    return (vrk_entry_options){
        (uint16_t)(options->flags | vrk_flags_for_max_size(options->max_size)),
        is_aligned ? (uint8_t)__builtin_ctzl(options->alignment) : 0};
}

uint64_t vrk_log_now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

uint64_t vrk_log_read_clock(vrk_device_log *log)
{
    log->time_us = vrk_max(log->time_us, vrk_log_now_us());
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
    bool is_file = log->readers == VRK_READER_BIT(VRK_FOR_FILE);
    log->direct = &log->lists[is_file ? VRK_FOR_FILE : VRK_FOR_HISTORY];
    size_t backlog = log->direct->count <= WAKING_BACKLOG ? WAKING_BACKLOG : LONGEST_BACKLOG;
    log->direct_end = is_file ? vrk_min(log->direct->capacity, backlog)
                      : log->readers == VRK_READER_BIT(VRK_FOR_HISTORY) ? log->direct->capacity
                                                                        : 0;
}

unsigned vrk_log_append(vrk_device_log *log, unsigned readers, const vrk_entry *entry)
{
    if (readers & VRK_READER_BIT(VRK_FOR_HISTORY)) {
        vrk_entries *ring = &log->lists[VRK_FOR_HISTORY];
        if (ring->count == ring->capacity) {
            ring->count = 0;
            log->has_wrapped = true;
        }
        ring->items[ring->count++] = *entry;
    }
    if (readers & VRK_NVTX_BIT) {
        enqueue(log, VRK_FOR_NVTX, entry);
    }
    if (!(readers & VRK_READER_BIT(VRK_FOR_FILE))) {
        return 0;
    }
    enqueue(log, VRK_FOR_FILE, entry);
    review_direct(log);
    size_t backlog = log->lists[VRK_FOR_FILE].count;
    return backlog > LONGEST_BACKLOG       ? VRK_FLUSH_NOW
           : backlog == WAKING_BACKLOG + 1 ? VRK_WAKE_WRITER
                                           : 0;
}

void vrk_log_exchange(vrk_device_log *log, vrk_reader reader, vrk_entries *list)
{
    vrk_entries old = log->lists[reader];
    log->lists[reader] = *list;
    *list = old;
    review_direct(log);
}

void vrk_log_set_reader(vrk_device_log *log, vrk_reader reader, bool is_on)
{
    log->readers =
        is_on ? log->readers | VRK_READER_BIT(reader) : log->readers & ~VRK_READER_BIT(reader);
    review_direct(log);
}

size_t vrk_log_history_length(const vrk_device_log *log)
{
    const vrk_entries *ring = &log->lists[VRK_FOR_HISTORY];
    return log->has_wrapped ? ring->capacity : ring->count;
}

void vrk_log_copy_latest(const vrk_device_log *log, vrk_entries *copy)
{
    const vrk_entries *ring = &log->lists[VRK_FOR_HISTORY];
    copy->count = vrk_min(vrk_log_history_length(log), copy->capacity);
    size_t newer = vrk_min(copy->count, ring->count);
    size_t older = copy->count - newer;
    if (copy->count > 0) {
        memcpy(copy->items, ring->items + ring->capacity - older, older * sizeof(vrk_entry));
        memcpy(copy->items + older, ring->items + ring->count - newer, newer * sizeof(vrk_entry));
    }
}
