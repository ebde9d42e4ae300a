/* The allocator's one observer. It notes each block's site, and keeps a log of each device's
 * memory, from which the other files of this layer work with no lock held.
 *
 * Calls that change what is logged are made one at a time. */
#ifndef VRK_RECORD_EVENT_LOG_H
#define VRK_RECORD_EVENT_LOG_H

#include "record/call_sites.h"
#include "record/device_log.h"

typedef struct vrk_event_log {
    vrk_allocator *allocator;
    vrk_call_sites *sites;
    atomic_bool has_notes; /* every block's note is set */
    atomic_uint flush_due;
    _Atomic uint64_t grown; /* a bit for each device, until vrk_event_log_add_outside() */
    vrk_device_log logs[VRK_MAX_DEVICES];
} vrk_event_log;

/* observer.c */

/* The site of this thread's next allocation: its tag, and during a call its stack too. */
extern VRK_THREAD_LOCAL uint32_t vrk_thread_site;

/* The options of the allocation that this thread is making. */
extern VRK_THREAD_LOCAL vrk_entry_options vrk_thread_options;

/* Puts the observer in or takes it out. Having notes costs a visit to every block, once. */
void vrk_event_log_attach(vrk_event_log *events, bool is_on, bool wants_notes);

/* event_log.c */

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

/* These are for the observer, and for an action between the cache's events. The second gives the
 * entry the present time, and leaves out the readers that are off. */
void vrk_event_log_put(vrk_event_log *events, vrk_device_log *log, vrk_cache *cache,
                       unsigned readers, const vrk_entry *entry);
void vrk_event_log_append(vrk_event_log *events, vrk_cache *cache, unsigned readers,
                          vrk_entry entry);

/* Logs what others hold of each device that has grown, if that has changed. It may block. */
void vrk_event_log_add_outside(vrk_event_log *events);

/* Gives a time that is later than every entry so far, and earlier than every one to come. */
uint64_t vrk_event_log_fix_time(vrk_event_log *events);

#endif
