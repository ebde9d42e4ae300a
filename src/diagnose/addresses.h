/* What an address is, or was. */
#ifndef VRK_DIAGNOSE_ADDRESSES_H
#define VRK_DIAGNOSE_ADDRESSES_H

#include "record/event_log.h"

enum {
    VRK_RECENT_FREES = 1 << 16
};

typedef struct vrk_freed_block {
    uintptr_t pointer;
    size_t requested;
    int device;
    uint32_t site;
    uint32_t free_site;
} vrk_freed_block;

/* The latest frees. Start it zeroed. */
typedef struct vrk_recent_frees {
    vrk_lock lock;
    size_t count; /* of all there have been */
    vrk_freed_block ring[VRK_RECENT_FREES];
} vrk_recent_frees;

void vrk_recent_frees_add(vrk_recent_frees *frees, vrk_freed_block block);

/* The last freed block that held the address. */
bool vrk_recent_frees_find(vrk_recent_frees *frees, uintptr_t address, vrk_freed_block *found);

/* Copies a device's latest, newest first, and gives their number. */
size_t vrk_recent_frees_latest(vrk_recent_frees *frees, int device, vrk_freed_block *latest,
                               size_t most);

/* Appends a description. The first three may each be NULL. A debugger may have stopped a thread
 * anywhere, so this allocates nothing, and gives up on a lock that stays held. */
void vrk_describe(vrk_allocator *allocator, const vrk_event_log *events, vrk_recent_frees *frees,
                  uintptr_t address, char *text, size_t capacity);

#endif
