/* Registered streams. The program has promised that each handle lasts until it is released, and
 * that it captures only between vrk_suspend_sync and vrk_resume_sync. */
#ifndef VRK_CACHE_ORDER_REGISTRY_H
#define VRK_CACHE_ORDER_REGISTRY_H

#include "base/hash.h"
#include "base/list.h"
#include "cache/allocator.h"

typedef struct vrk_registry {
    atomic_uint_fast64_t version; /* moves at each change, which outdates the callers' copies */
    atomic_size_t count;
    vrk_lock lock;
    vrk_hash by_handle;
    vrk_list entries;
} vrk_registry;

void vrk_registry_init(vrk_registry *registry);
void vrk_registry_destroy(vrk_registry *registry);

bool vrk_is_registered(vrk_registry *registry, vrk_stream handle, vrk_stream_name name);

/* No lock is held in the rest. */

/* Asks the driver only about a stream that is not registered. */
vrk_stream_key vrk_identify_by_registry(vrk_allocator *allocator, vrk_caller *caller,
                                        vrk_stream handle);

/* Warns if what the driver has just said of the handle shows a broken promise. */
void vrk_registry_check(vrk_allocator *allocator, vrk_stream handle, const vrk_stream_facts *facts);

void vrk_registry_remove(vrk_allocator *allocator, vrk_stream handle, vrk_stream_name name);
void vrk_registry_remove_context(vrk_allocator *allocator, const vrk_context *context);

#endif
