/* The allocator's one observer. It notes each block's site, and keeps a log of each device's
 * memory, from which the other files of this layer work with no lock held.
 *
 * A log is touched only at its cache's events, or between them. Calls that change what is logged
 * are made one at a time. */
#ifndef VRK_RECORD_EVENT_LOG_H
#define VRK_RECORD_EVENT_LOG_H

#include "base/array.h"
#include "cache/inspect.h"
#include "format/events.h"
#include "record/call_sites.h"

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

typedef struct vrk_event_log {
    vrk_allocator *allocator;
    vrk_call_sites *sites;
    atomic_bool has_notes; /* every block's note is set */
    atomic_uint flush_due;
    _Atomic uint64_t grown; /* a bit for each device, until vrk_event_log_add_outside() */
    vrk_device_log logs[VRK_MAX_DEVICES];
} vrk_event_log;

/* The observer's work. `site` and `options` are those of the calling thread. */
void vrk_event_log_notice(const vrk_cache_event *event, vrk_event_log *events, uint32_t site,
                          vrk_entry_options options);

/* Sets the observer, which may be none. Having notes costs a visit to every block, once. */
void vrk_event_log_attach(vrk_event_log *events, vrk_observer observer, bool wants_notes);

/* Keeps the latest `capacity` entries of each device, and with 0 drops them all. */
vrk_status vrk_event_log_keep_history(vrk_event_log *events, size_t capacity);

/* Starts or stops a queue. It starts with the blocks in use, and for the file their segments too.
 */
void vrk_event_log_set_queue(vrk_event_log *events, vrk_reader reader, bool is_on);

/* Exchanges a queue for `spare`, whose entries are dropped. False if some have been lost. */
bool vrk_event_log_take_queue(vrk_event_log *events, vrk_cache *cache, vrk_reader reader,
                              vrk_entries *spare);

/* A device's blocks and history at one instant. The caller frees `list.blocks` and `history.items`.
 */
typedef struct vrk_device_copy {
    vrk_block_list list;
    vrk_entries history; /* oldest first */
    bool has_wrapped;    /* older entries have gone */
    size_t outside;
} vrk_device_copy;

vrk_status vrk_event_log_copy(vrk_event_log *events, const vrk_cache *cache, vrk_device_copy *copy);

/* As many of the history's entries as `latest` has room for, oldest first. */
void vrk_event_log_copy_latest(vrk_event_log *events, const vrk_cache *cache, vrk_entries *latest);

/* Gives the present usage, and the peak since the last such call. */
vrk_usage vrk_event_log_take_peak(vrk_event_log *events, const vrk_cache *cache, vrk_usage *peak);

/* Logs something that the cache does not announce. */
void vrk_event_log_add(vrk_event_log *events, vrk_cache *cache, vrk_entry entry);

/* With no cache, it is logged for every device. */
void vrk_event_log_add_named(vrk_event_log *events, vrk_cache *cache, vrk_named_event event);

/* For an action between the cache's events. Each entry gets the present time. */
void vrk_event_log_append(vrk_event_log *events, vrk_cache *cache, unsigned readers,
                          vrk_entry entry);

/* Logs what others hold of each device that has grown, if that has changed. It may block. */
void vrk_event_log_add_outside(vrk_event_log *events);

/* Gives a time that is later than every entry so far, and earlier than every one to come. */
uint64_t vrk_event_log_fix_time(vrk_event_log *events);

#endif
