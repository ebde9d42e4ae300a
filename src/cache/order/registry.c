#include "cache/fast_path.h"
#include "cache/order/order.h"

#include <stdlib.h>

typedef struct entry {
    vrk_stream_name name;
    vrk_context *context;
    vrk_hash_link by_handle;
    vrk_list link;
} entry;

void vrk_registry_init(vrk_registry *registry)
{
    vrk_hash_init(&registry->by_handle);
    vrk_list_init(&registry->entries);
}

void vrk_registry_destroy(vrk_registry *registry)
{
    VRK_LIST_EACH (entry, each, &registry->entries, link) {
        free(each);
    }
    vrk_hash_destroy(&registry->by_handle);
}

static uint64_t hash_of(vrk_stream handle, uint64_t thread)
{
    return (handle ? (uintptr_t)handle : (uintptr_t)VRK_STREAM_LEGACY) + (thread << 8);
}

/* With no key, any stream that has the handle will do. */
static entry *find(const vrk_registry *registry, vrk_stream handle, vrk_stream_name name)
{
    uint64_t hash = hash_of(handle, name.thread);
    VRK_HASH_EACH (entry, each, &registry->by_handle, hash, by_handle) {
        if (each->name.thread == name.thread && (!name.key || each->name.key == name.key)) {
            return each;
        }
    }
    return NULL;
}

static void remove_entry(vrk_registry *registry, entry *removed)
{
    vrk_hash_remove(&registry->by_handle, &removed->by_handle);
    vrk_list_remove(&removed->link);
    free(removed);
    registry->count--;
    registry->version++;
}

bool vrk_is_registered(vrk_registry *registry, vrk_stream handle, vrk_stream_name name)
{
    vrk_lock_acquire(&registry->lock);
    bool is_there = find(registry, handle, name) != NULL;
    vrk_lock_release(&registry->lock);
    return is_there;
}

/* What a default stream's handle means depends on the current context. So does any handle's on the
 * simulated device, if there are several. */
static vrk_stream_key registered_key(vrk_allocator *allocator, vrk_stream handle)
{
    vrk_registry *registry = &allocator->registry;
    if (vrk_is_default_stream(handle) ||
        (allocator->driver->is_simulated && allocator->driver->device_count > 1)) {
        return VRK_NO_STREAM_KEY;
    }
    vrk_lock_acquire(&registry->lock);
    const entry *found = find(registry, handle, (vrk_stream_name){0});
    vrk_stream_key key = found ? found->name.key : VRK_NO_STREAM_KEY;
    vrk_lock_release(&registry->lock);
    return key;
}

VRK_NOINLINE static vrk_stream_key look_up(vrk_allocator *allocator, vrk_caller *caller,
                                           vrk_stream handle, struct vrk_known_handle *known)
{
    uint64_t version = allocator->registry.version;
    if (caller->registry.version != version) {
        memset(caller->registry.handles, 0, sizeof caller->registry.handles);
        caller->registry.version = version;
    }
    *known = (struct vrk_known_handle){handle, registered_key(allocator, handle)};
    return known->key ? known->key : allocator->driver->ops.identify(allocator->driver, handle);
}

vrk_stream_key vrk_identify_by_registry(vrk_allocator *allocator, vrk_caller *caller,
                                        vrk_stream handle)
{
    _Static_assert(VRK_COUNT(caller->registry.handles) == 1 << 3, "three bits choose one");
    struct vrk_known_handle *known =
        &caller->registry.handles[vrk_scatter((uintptr_t)handle) >> 61];
    if (known->handle != handle || caller->registry.version != allocator->registry.version) {
        return look_up(allocator, caller, handle, known);
    }
    return known->key ? known->key : allocator->driver->ops.identify(allocator->driver, handle);
}

static void tell_caches(vrk_allocator *allocator, vrk_stream_name name, bool is_registered)
{
    VRK_EACH_CACHE (cache, allocator) {
        vrk_cache_lock(cache);
        vrk_stream_state *stream = vrk_stream_find(cache, name);
        if (stream) {
            stream->is_registered = is_registered;
        }
        vrk_cache_review(cache);
        vrk_cache_unlock(cache);
    }
}

void vrk_registry_remove(vrk_allocator *allocator, vrk_stream handle, vrk_stream_name name)
{
    vrk_registry *registry = &allocator->registry;
    vrk_lock_acquire(&registry->lock);
    entry *found = find(registry, handle, name);
    bool was_there = found != NULL;
    if (was_there) {
        remove_entry(registry, found);
    }
    vrk_lock_release(&registry->lock);
    if (was_there) {
        tell_caches(allocator, name, false);
    }
}

void vrk_registry_remove_context(vrk_allocator *allocator, const vrk_context *context)
{
    vrk_registry *registry = &allocator->registry;
    vrk_lock_acquire(&registry->lock);
    VRK_LIST_EACH (entry, each, &registry->entries, link) {
        if (each->context == context || each->context->is_lost) {
            remove_entry(registry, each);
        }
    }
    vrk_lock_release(&registry->lock);
}

void vrk_registry_check(vrk_allocator *allocator, vrk_stream handle, const vrk_stream_facts *facts)
{
    vrk_stream_key key =
        allocator->registry.count > 0 ? registered_key(allocator, handle) : VRK_NO_STREAM_KEY;
    if (key && facts->is_capturing && allocator->captures.suspensions == 0) {
        vrk_warn(allocator->warner,
                 "a registered stream is being captured with no vrk_suspend_sync before it, so its "
                 "graph may be given memory that is also in other use");
    } else if (key && !facts->is_capturing && key != facts->key) {
        vrk_registry_remove(allocator, handle, (vrk_stream_name){.key = key});
        vrk_warn(allocator->warner,
                 "a registered stream was destroyed with no vrk_release_stream before it, so a new "
                 "stream may have been given memory that was still in use");
    }
}

vrk_status vrk_add_registration(vrk_allocator *allocator, vrk_caller *caller, vrk_stream handle)
{
    vrk_registry *registry = &allocator->registry;
    vrk_stream_facts facts;
    VRK_TRY(
        allocator->driver->ops.resolve(allocator->driver, handle, VRK_DEVICE_OF_STREAM, &facts));
    if (facts.is_capturing) {
        return vrk_fail(VRK_ERROR_CAPTURE, "a stream cannot be registered during its capture");
    }
    vrk_drop_lost_contexts(allocator);
    vrk_registry_check(allocator, handle, &facts);
    vrk_stream_name name = {facts.key, vrk_thread_for(allocator, caller, handle)};
    entry *added = malloc(sizeof *added);
    if (!added) {
        return vrk_fail_host_memory();
    }
    *added = (entry){.name = name, .context = facts.context};
    vrk_lock_acquire(&registry->lock);
    if (find(registry, handle, name)) {
        free(added);
    } else {
        vrk_hash_add(&registry->by_handle, &added->by_handle, hash_of(handle, name.thread));
        vrk_list_append(&registry->entries, &added->link);
        registry->count++;
        registry->version++;
    }
    vrk_lock_release(&registry->lock);
    tell_caches(allocator, name, true);
    return VRK_OK;
}
