/* One device's log: its entries, and the lists in which they wait for their readers. A log is
 * touched only at its cache's events, or between them. */
#ifndef VRK_RECORD_DEVICE_LOG_H
#define VRK_RECORD_DEVICE_LOG_H

#include "base/array.h"
#include "cache/inspect.h"
#include "format/events.h"

/* The kinds of entry are those of vrk_cache_event, and these. */
enum {
    VRK_ENTRY_EMPTIED = 32,
    VRK_ENTRY_HISTORY, /* those before it set out what was there already */
    VRK_ENTRY_NAMED    /* plus a vrk_event_name; its numbers are the address, size and stream */
};

/* What the cache's events do not tell of a request. */
typedef struct vrk_entry_options {
    uint16_t flags;
    uint8_t alignment_bits; /* 0 for none */
} __attribute__((packed)) vrk_entry_options;

typedef struct vrk_entry {
    uint64_t time_us;
    uintptr_t address; /* for a failure, the bytes free on the device */
    size_t size;
    uint64_t stream;
    vrk_pool pool;
    uint32_t site;
    uint8_t kind;
    vrk_entry_options options;
} vrk_entry;

vrk_entry_options vrk_entry_options_for(const vrk_alloc_options *options);

static inline vrk_request_options vrk_options_of_entry(const vrk_entry *entry)
{
    uint8_t bits = entry->options.alignment_bits;
    return (vrk_request_options){entry->pool, bits ? (uint64_t)1 << bits : 0, entry->options.flags};
}

static inline vrk_entry vrk_entry_of_named(vrk_named_event event)
{
    return (vrk_entry){.kind = (uint8_t)(VRK_ENTRY_NAMED + event.name),
                       .address = event.numbers[0],
                       .size = event.numbers[1],
                       .stream = event.numbers[2]};
}

static inline vrk_named_event vrk_named_of_entry(const vrk_entry *entry)
{
    return (vrk_named_event){(vrk_event_name)(entry->kind - VRK_ENTRY_NAMED),
                             {entry->address, entry->size, entry->stream}};
}

typedef struct vrk_entries {
    vrk_entry *items;
    size_t count;
    size_t capacity;
} vrk_entries;

/* Who wants entries. The history keeps the latest; the others have a queue each, and empty it. */
typedef enum vrk_reader {
    VRK_FOR_FILE,
    VRK_FOR_NVTX,
    VRK_FOR_HISTORY,
} vrk_reader;

#define VRK_READER_BIT(reader) (1U << (reader))
#define VRK_NVTX_BIT VRK_READER_BIT(VRK_FOR_NVTX)

typedef struct vrk_device_log {
    _Alignas(64) unsigned readers; /* a bit for each */
    unsigned clock_credit;         /* entries that may yet share the last reading */
    long clock_tick;
    uint64_t time_us;
    vrk_entries
        lists[VRK_FOR_HISTORY + 1]; /* the history's is a ring, whose next slot is `count` */
    /* With one reader, entries go straight into its list until that has `direct_end` of them. */
    vrk_entries *direct;
    size_t direct_end;
    bool has_wrapped;
    bool has_lost_entries;      /* a queue could not grow */
    vrk_usage peak;             /* since a scope last asked */
    size_t outside;             /* as last logged */
    VRK_ARRAY(vrk_pool) paused; /* those whose blocks the log has as freed; see kept_blocks.c */
} vrk_device_log;

/* What the next call that holds no lock should do about the file's queue. */
enum {
    VRK_FLUSH_IF_IDLE = 1,
    VRK_FLUSH_NOW = 2,
    VRK_WAKE_WRITER = 4
};

uint64_t vrk_log_now_us(void);
/* Moves the log's time on to the present, and gives it. */
uint64_t vrk_log_read_clock(vrk_device_log *log);

/* `readers` has a bit for each. It gives what is now to be done about the file's queue, or 0. */
unsigned vrk_log_append(vrk_device_log *log, unsigned readers, const vrk_entry *entry);

/* The reader gets the list given, and the caller the old one. */
void vrk_log_exchange(vrk_device_log *log, vrk_reader reader, vrk_entries *list);
void vrk_log_set_reader(vrk_device_log *log, vrk_reader reader, bool is_on);

size_t vrk_log_history_length(const vrk_device_log *log);
/* As many of the history's entries as `copy` has room for, oldest first. */
void vrk_log_copy_latest(const vrk_device_log *log, vrk_entries *copy);

#endif
