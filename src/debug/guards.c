#include "debug/guards.h"

#include "base/text.h"

#include <stdlib.h>
#include <string.h>
#include <vramkeep/debug.h>

enum {
    READ_CHUNK = 1 << 20
};

/* Poison in simulated memory costs as much of the host's. */
#define MOST_SIMULATED_POISON (256 * VRK_MIB)

/* A block as it was when its cache was last locked. */
typedef struct target {
    vrk_guards *guards;
    vrk_allocator *allocator;
    vrk_driver *driver;
    vrk_memory_kind kind;
    vrk_context *context;
    vrk_block_copy block;
} target;

/* Bytes that should all be alike. */
typedef struct filled_part {
    const char *fault;
    ptrdiff_t offset; /* from the block's pointer */
    size_t size;
    uint8_t byte;
} filled_part;

vrk_guards *vrk_guards_create(vrk_event_log *events, size_t size)
{
    vrk_guards *guards = calloc(1, sizeof *guards);
    for (size_t i = 0; guards && i < VRK_MAX_DEVICES; i++) {
        guards->events = events;
        guards->size = size;
        /* So that an exit from a warning's callback does not wait for its own thread. */
        guards->mutexes[i] =
            (vrk_mutex){PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP, VRK_RANK_QUARANTINE};
    }
    return guards;
}

static target target_of(vrk_guards *guards, const vrk_block_view *view)
{
    vrk_allocator *allocator = guards->events->allocator;
    return (target){
        guards,        allocator,  vrk_allocator_driver(allocator), vrk_cache_kind(view->cache),
        view->context, view->block};
}

static filled_part front_guard(const target *t)
{
    return (filled_part){"underrun", -(ptrdiff_t)t->guards->size, t->guards->size, VRK_GUARD_BYTE};
}

static filled_part rear_guard(const target *t)
{
    return (filled_part){"overrun", (ptrdiff_t)t->block.requested, t->guards->size, VRK_GUARD_BYTE};
}

static filled_part poisoned_part(const target *t)
{
    size_t most = t->driver->is_simulated ? MOST_SIMULATED_POISON : SIZE_MAX;
    return (filled_part){"use after free", 0, vrk_min(t->block.requested, most), VRK_POISON_BYTE};
}

/* Any use of the legacy stream spoils a blocking stream's capture, so none may begin meanwhile. */
static vrk_status hold_off_captures(const target *t)
{
    return vrk_lockout_begin(t->allocator, t->context->device)
               ? VRK_OK
               : vrk_fail(VRK_ERROR_CAPTURE, "memory cannot be checked during a graph capture");
}

static vrk_status read_bytes(const target *t, uintptr_t address, size_t size, uint8_t *bytes)
{
    vrk_driver *driver = t->driver;
    if (t->kind == VRK_MEMORY_PINNED) {
        memcpy(bytes, (void *)address, size);
        return VRK_OK;
    }
    VRK_TRY(hold_off_captures(t));
    vrk_status status = driver->ops.read(driver, t->context, address, size, bytes);
    vrk_lockout_end(t->allocator);
    return status;
}

static bool fill(const target *t, filled_part part, vrk_stream stream, bool waits)
{
    vrk_driver *driver = t->driver;
    vrk_filling filling = {t->block.pointer + (uintptr_t)part.offset, part.size, part.byte, waits};
    if (t->kind == VRK_MEMORY_PINNED) {
        memset((void *)filling.address, part.byte, part.size);
        return true;
    }
    bool is_legacy = !stream || stream == VRK_STREAM_LEGACY;
    if (is_legacy && hold_off_captures(t) != VRK_OK) {
        return false;
    }
    vrk_status status = driver->ops.fill(driver, t->context, stream, filling);
    if (is_legacy) {
        vrk_lockout_end(t->allocator);
    }
    return status == VRK_OK;
}

static void report_damage(const target *t, filled_part part, size_t first, size_t count)
{
    vrk_guards *guards = t->guards;
    const vrk_call_sites *sites = guards->events->sites;
    char text[VRK_MESSAGE_MAX] = "";
    vrk_append(text, sizeof text,
               "%s: byte %td of the allocation of %zu bytes at %p on device %d was written",
               part.fault, part.offset + (ptrdiff_t)first, t->block.requested,
               (void *)t->block.pointer, t->context->device);
    if (count > 1) {
        vrk_append(text, sizeof text, ", and %zu more after it", count - 1);
    }
    vrk_site_append(sites, t->block.note & VRK_BLOCK_SITE, "allocated", text, sizeof text);
    vrk_freed_block frees;
    if (t->block.state != VRK_BLOCK_LIVE &&
        vrk_recent_frees_find(&guards->frees, t->block.pointer, &frees)) {
        vrk_site_append(sites, frees.free_site, "freed", text, sizeof text);
    }
    guards->faults++;
    vrk_warn(vrk_allocator_warner(t->allocator), "%s", text);
}

/* Damage is made good, so that it is reported once. */
static vrk_status check_part(const target *t, filled_part part)
{
    uint8_t *bytes = malloc(vrk_min(part.size, READ_CHUNK));
    vrk_status status = bytes ? VRK_OK : vrk_fail_host_memory();
    size_t first = 0;
    size_t count = 0;
    for (size_t done = 0; status == VRK_OK && done < part.size; done += READ_CHUNK) {
        size_t size = vrk_min(part.size - done, READ_CHUNK);
        status = read_bytes(t, t->block.pointer + (uintptr_t)part.offset + done, size, bytes);
        if (status != VRK_OK || (bytes[0] == part.byte && !memcmp(bytes, bytes + 1, size - 1))) {
            continue;
        }
        for (size_t i = 0; i < size; i++) {
            if (bytes[i] != part.byte && count++ == 0) {
                first = done + i;
            }
        }
    }
    free(bytes);
    if (count > 0) {
        report_damage(t, part, first, count);
        fill(t, part, VRK_STREAM_LEGACY, true);
    }
    return status;
}

static vrk_status check_block(const target *t)
{
    if (t->block.note & VRK_BLOCK_GUARDED) {
        VRK_TRY(check_part(t, front_guard(t)));
        VRK_TRY(check_part(t, rear_guard(t)));
    }
    return t->block.note & VRK_BLOCK_POISONED ? check_part(t, poisoned_part(t)) : VRK_OK;
}

static vrk_status examine(const vrk_block_view *view, void *guards)
{
    target t = target_of(guards, view);
    return check_block(&t);
}

static vrk_status examine_and_poison(const vrk_block_view *view, void *guards)
{
    target t = target_of(guards, view);
    VRK_TRY(check_block(&t));
    if (fill(&t, poisoned_part(&t), VRK_STREAM_LEGACY, true)) {
        vrk_add_to_note(view->cache, t.block.pointer, VRK_BLOCK_POISONED);
    }
    return VRK_OK;
}

static vrk_mutex *mutex_of(vrk_guards *guards, const vrk_cache *cache)
{
    return &guards->mutexes[vrk_cache_device(cache)];
}

static bool evict(vrk_guards *guards, vrk_cache *cache, bool all)
{
    vrk_mutex_lock(mutex_of(guards, cache));
    bool has_evicted = vrk_quarantine_evict(cache, all, (vrk_examiner){examine, guards});
    vrk_mutex_unlock(mutex_of(guards, cache));
    return has_evicted;
}

bool vrk_guards_drain(vrk_guards *guards, vrk_cache *cache)
{
    return evict(guards, cache, true);
}

/* It names no address, so that each place in the program is warned of once. */
static void check_device(const target *t, const char *what, int device, uint32_t site,
                         const char *verb)
{
    vrk_driver *driver = t->driver;
    int current = driver->ops.current_device(driver);
    if (t->kind == VRK_MEMORY_DEVICE && current >= 0 && current != device) {
        char text[VRK_MESSAGE_MAX] = "";
        vrk_append(text, sizeof text,
                   "wrong device: device %d is current, but %s belongs to device %d; is a "
                   "cudaSetDevice missing?",
                   current, what, device);
        vrk_site_append(t->guards->events->sites, site, verb, text, sizeof text);
        vrk_warn(vrk_allocator_warner(t->allocator), "%s", text);
    }
}

void vrk_guards_adopt(vrk_guards *guards, const vrk_caller *caller, void *pointer,
                      vrk_stream stream, const vrk_alloc_options *options)
{
    vrk_block_view view = vrk_view_live(guards->events->allocator, caller, pointer);
    if (!view.cache) {
        return;
    }
    target t = target_of(guards, &view);
    /* A graph's memory is shared, and its kernels run long after the guards would be set. */
    bool has_room = t.block.pointer - t.block.address >= guards->size && !view.is_captured;
    /* A deferred free cannot make room, and a program may have no other kind. */
    if (!(options->flags & VRK_ALLOC_NO_WAIT) && vrk_quarantine_is_full(view.cache)) {
        evict(guards, view.cache, false);
    }
    if (options->device == VRK_DEVICE_OF_STREAM) {
        check_device(&t, "the stream of an allocation", t.context->device, t.block.note,
                     "allocated");
    }
    /* Where the host or any stream may write at once, the guards cannot be left queued. */
    bool waits = t.kind == VRK_MEMORY_MANAGED || options->flags & VRK_ALLOC_FOR_CONTEXT;
    if (has_room && fill(&t, front_guard(&t), stream, false) &&
        fill(&t, rear_guard(&t), stream, waits)) {
        vrk_add_to_note(view.cache, t.block.pointer, VRK_BLOCK_GUARDED);
    }
}

static vrk_status fail_for_pointer(vrk_guards *guards, const void *pointer)
{
    char text[VRK_MESSAGE_MAX] = "";
    vrk_describe(guards->events->allocator, guards->events, &guards->frees, (uintptr_t)pointer,
                 text, sizeof text);
    vrk_freed_block frees;
    bool is_double = vrk_recent_frees_find(&guards->frees, (uintptr_t)pointer, &frees) &&
                     frees.pointer == (uintptr_t)pointer;
    guards->faults++;
    /* Few programs look at what a free returns. */
    vrk_error_write("%s: %s", is_double ? "double free" : "invalid free", text);
    vrk_warn(vrk_allocator_warner(guards->events->allocator), "%s", vrk_error_draft());
    return VRK_ERROR_INVALID_POINTER;
}

static void check_devices_of_free(const target *t, vrk_free_kind kind, vrk_stream stream,
                                  uint32_t site)
{
    vrk_driver *driver = t->driver;
    vrk_stream_facts facts;
    check_device(t, "a block being freed", t->context->device, site, "freed");
    if (kind == VRK_FREE_ON_STREAM && driver->ops.current_device(driver) >= 0 &&
        driver->ops.resolve(driver, stream, VRK_DEVICE_OF_STREAM, &facts) == VRK_OK &&
        !facts.is_capturing) { /* such a stream cannot be asked for its context */
        check_device(t, "the stream of a free", facts.context->device, site, "freed");
    }
}

vrk_status vrk_guards_free(vrk_guards *guards, vrk_caller *caller, void *pointer,
                           vrk_free_request request, uint32_t site)
{
    vrk_block_view view = vrk_view_live(guards->events->allocator, caller, pointer);
    if (!view.cache) {
        return fail_for_pointer(guards, pointer);
    }
    target t = target_of(guards, &view);
    /* A capture must be free to reuse its own scratch. */
    request.quarantines =
        t.block.note & VRK_BLOCK_GUARDED || (!view.is_held_by_graph && !t.block.is_paused);
    VRK_TRY(vrk_deallocate(t.allocator, caller, pointer, request));
    vrk_recent_frees_add(&guards->frees,
                         (vrk_freed_block){t.block.pointer, t.block.requested, t.context->device,
                                           t.block.note & VRK_BLOCK_SITE, site});
    if (request.kind == VRK_FREE_DEFERRED) {
        return VRK_OK; /* its guards are checked as it leaves the quarantine */
    }
    check_devices_of_free(&t, request.kind, request.stream, site);
    vrk_mutex_lock(mutex_of(guards, view.cache));
    vrk_quarantine_examine(view.cache, t.block.pointer, (vrk_examiner){examine_and_poison, guards});
    vrk_mutex_unlock(mutex_of(guards, view.cache));
    evict(guards, view.cache, false);
    return VRK_OK;
}

vrk_status vrk_guards_check(vrk_guards *guards)
{
    VRK_EACH_CACHE (cache, guards->events->allocator) {
        vrk_mutex_lock(mutex_of(guards, cache));
        vrk_status status = vrk_examine_noted(cache, VRK_BLOCK_GUARDED | VRK_BLOCK_POISONED,
                                              (vrk_examiner){examine, guards});
        vrk_mutex_unlock(mutex_of(guards, cache));
        VRK_TRY(status);
    }
    return VRK_OK;
}
