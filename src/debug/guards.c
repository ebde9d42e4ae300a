#include "debug/guards.h"

#include "base/text.h"
#include "cache/internal.h"

#include <stdlib.h>
#include <vramkeep/debug.h>

enum {
    MOST_IN_QUARANTINE = 1024,
    READ_CHUNK = 1 << 20
};

/* Poison in simulated memory costs as much of the host's. */
#define MOST_SIMULATED_POISON (256 * VRK_MIB)

/* A block as it was when its cache was last locked. */
typedef struct subject {
    vrk_guards *guards;
    vrk_cache *cache;
    vrk_context *context;
    vrk_block_copy block;
} subject;

/* Bytes that should all be alike. */
typedef struct stretch {
    const char *fault;
    ptrdiff_t offset; /* from the block's pointer */
    size_t size;
    uint8_t byte;
} stretch;

vrk_guards *vrk_guards_create(vrk_event_log *events)
{
    vrk_guards *guards = calloc(1, sizeof *guards);
    for (size_t i = 0; guards && i < VRK_MAX_DEVICES; i++) {
        guards->events = events;
        /* So that an exit from a warning's callback does not wait for its own thread. */
        guards->mutexes[i] =
            (vrk_mutex){PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP, VRK_RANK_QUARANTINE};
    }
    return guards;
}

static subject subject_of(vrk_guards *guards, const vrk_block *block)
{
    return (subject){guards, vrk_cache_of(block), block->heap->owner->stream->context,
                     vrk_copy_block(block, true)};
}

static stretch front_guard(void)
{
    return (stretch){"underrun", -VRK_GUARD_SIZE, VRK_GUARD_SIZE, VRK_GUARD_BYTE};
}

static stretch rear_guard(const subject *s)
{
    return (stretch){"overrun", (ptrdiff_t)s->block.requested, VRK_GUARD_SIZE, VRK_GUARD_BYTE};
}

static stretch poisoned_part(const subject *s)
{
    size_t most = s->cache->driver->is_simulated ? MOST_SIMULATED_POISON : SIZE_MAX;
    return (stretch){"use after free", 0, vrk_min(s->block.requested, most), VRK_POISON_BYTE};
}

/* Any use of the legacy stream spoils a blocking stream's capture, so none may begin meanwhile. */
static vrk_status hold_off_captures(const subject *s)
{
    return vrk_captures_lock_out(&s->cache->allocator->captures, s->context->device)
               ? VRK_OK
               : vrk_fail(VRK_ERROR_CAPTURE, "memory cannot be checked during a graph capture");
}

static vrk_status read_bytes(const subject *s, uintptr_t address, size_t size, uint8_t *bytes)
{
    vrk_driver *driver = s->cache->driver;
    if (s->cache->kind == VRK_MEMORY_PINNED) {
        memcpy(bytes, (void *)address, size);
        return VRK_OK;
    }
    VRK_TRY(hold_off_captures(s));
    vrk_status status = driver->ops.read(driver, s->context, address, size, bytes);
    vrk_captures_let_in(&s->cache->allocator->captures);
    return status;
}

static bool fill(const subject *s, stretch part, vrk_stream stream, bool waits)
{
    vrk_driver *driver = s->cache->driver;
    vrk_filling filling = {s->block.pointer + (uintptr_t)part.offset, part.size, part.byte, waits};
    if (s->cache->kind == VRK_MEMORY_PINNED) {
        memset((void *)filling.address, part.byte, part.size);
        return true;
    }
    bool is_legacy = !stream || stream == VRK_STREAM_LEGACY;
    if (is_legacy && hold_off_captures(s) != VRK_OK) {
        return false;
    }
    vrk_status status = driver->ops.fill(driver, s->context, stream, filling);
    if (is_legacy) {
        vrk_captures_let_in(&s->cache->allocator->captures);
    }
    return status == VRK_OK;
}

static void report_damage(const subject *s, stretch part, size_t first, size_t count)
{
    vrk_guards *guards = s->guards;
    const vrk_call_sites *sites = guards->events->sites;
    char text[VRK_MESSAGE_MAX] = "";
    vrk_append(text, sizeof text,
               "%s: byte %td of the allocation of %zu bytes at %p on device %d was written",
               part.fault, part.offset + (ptrdiff_t)first, s->block.requested,
               (void *)s->block.pointer, s->context->device);
    if (count > 1) {
        vrk_append(text, sizeof text, ", and %zu more after it", count - 1);
    }
    vrk_site_append(sites, s->block.note & VRK_BLOCK_SITE, "allocated", text, sizeof text);
    vrk_past_block past;
    if (s->block.state != VRK_BLOCK_LIVE && vrk_past_find(&guards->past, s->block.pointer, &past)) {
        vrk_site_append(sites, past.free_site, "freed", text, sizeof text);
    }
    guards->faults++;
    vrk_warn(s->cache->allocator->warner, "%s", text);
}

/* Damage is made good, so that it is reported once. */
static vrk_status check_stretch(const subject *s, stretch part)
{
    uint8_t *bytes = malloc(vrk_min(part.size, READ_CHUNK));
    vrk_status status = bytes ? VRK_OK : vrk_fail_host_memory();
    size_t first = 0;
    size_t count = 0;
    for (size_t done = 0; status == VRK_OK && done < part.size; done += READ_CHUNK) {
        size_t size = vrk_min(part.size - done, READ_CHUNK);
        status = read_bytes(s, s->block.pointer + (uintptr_t)part.offset + done, size, bytes);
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
        report_damage(s, part, first, count);
        fill(s, part, VRK_STREAM_LEGACY, true);
    }
    return status;
}

static vrk_status check_block(const subject *s)
{
    if (s->block.note & VRK_BLOCK_GUARDED) {
        VRK_TRY(check_stretch(s, front_guard()));
        VRK_TRY(check_stretch(s, rear_guard(s)));
    }
    return s->block.note & VRK_BLOCK_POISONED ? check_stretch(s, poisoned_part(s)) : VRK_OK;
}

/* The cache is locked, and is let go meanwhile. */
static void inspect_freed(vrk_guards *guards, vrk_block *block, bool poisons)
{
    subject s = subject_of(guards, block);
    s.cache->frees_under_way++; /* which keeps the block, should its context be lost */
    if (vrk_quarantine_settle(&guards->quarantine, block)) {
        vrk_cache_unlock(s.cache);
        bool has_poison = check_block(&s) == VRK_OK && poisons &&
                          fill(&s, poisoned_part(&s), VRK_STREAM_LEGACY, true);
        vrk_cache_lock(s.cache);
        block->note |= has_poison ? VRK_BLOCK_POISONED : 0;
    }
    s.cache->frees_under_way--;
}

/* The newest block stays even if it is over the limit by itself. */
static bool is_within(vrk_quarantine_roll roll, size_t limit)
{
    return roll.count <= (limit > 0) || (roll.bytes <= limit && roll.count <= MOST_IN_QUARANTINE);
}

static bool evict_down_to(vrk_guards *guards, vrk_cache *cache, size_t limit)
{
    for (bool has_evicted = false;; has_evicted = true) {
        vrk_quarantine_roll roll = vrk_quarantine_count(&guards->quarantine, cache);
        if (is_within(roll, limit)) {
            return has_evicted;
        }
        inspect_freed(guards, roll.oldest, false);
        vrk_quarantine_dismiss(&guards->quarantine, roll.oldest);
    }
}

static void lock_for_eviction(vrk_guards *guards, vrk_cache *cache)
{
    vrk_mutex_lock(&guards->mutexes[cache->device]);
    vrk_cache_lock(cache);
}

static void unlock_after_eviction(vrk_guards *guards, vrk_cache *cache)
{
    vrk_cache_unlock(cache);
    vrk_mutex_unlock(&guards->mutexes[cache->device]);
}

bool vrk_guards_drain(vrk_guards *guards, vrk_cache *cache)
{
    lock_for_eviction(guards, cache);
    bool has_evicted = evict_down_to(guards, cache, 0);
    unlock_after_eviction(guards, cache);
    return has_evicted;
}

/* It names no address, so that each place in the program is warned of once. */
static void check_device(const subject *s, const char *what, int device, uint32_t site,
                         const char *verb)
{
    vrk_driver *driver = s->cache->driver;
    int current = driver->ops.current_device(driver);
    if (s->cache->kind == VRK_MEMORY_DEVICE && current >= 0 && current != device) {
        char text[VRK_MESSAGE_MAX] = "";
        vrk_append(text, sizeof text,
                   "wrong device: device %d is current, but %s belongs to device %d; is a "
                   "cudaSetDevice missing?",
                   current, what, device);
        vrk_site_append(s->guards->events->sites, site, verb, text, sizeof text);
        vrk_warn(s->cache->allocator->warner, "%s", text);
    }
}

void vrk_guards_adopt(vrk_guards *guards, const vrk_caller *caller, void *pointer,
                      vrk_stream stream, const vrk_alloc_options *options)
{
    vrk_block *block = vrk_lock_block(guards->events->allocator, caller, pointer);
    if (!block) {
        return;
    }
    subject s = subject_of(guards, block);
    /* A graph's memory is shared, and its kernels run long after the guards would be set. */
    bool has_room = block->pointer - block->address >= VRK_GUARD_SIZE &&
                    !vrk_is_capturing_state(block->heap->owner->stream) &&
                    !vrk_arena_is_held(block->heap->owner);
    /* A deferred free cannot make room, and a program may have no other kind. */
    bool evicts = !(options->flags & VRK_ALLOC_NO_WAIT) &&
                  !is_within(vrk_quarantine_count(&guards->quarantine, s.cache),
                             s.cache->settings.quarantine);
    vrk_cache_unlock(s.cache);
    if (evicts) {
        lock_for_eviction(guards, s.cache);
        evict_down_to(guards, s.cache, s.cache->settings.quarantine);
        unlock_after_eviction(guards, s.cache);
    }
    if (options->device == VRK_DEVICE_OF_STREAM) {
        check_device(&s, "the stream of an allocation", s.context->device, s.block.note,
                     "allocated");
    }
    /* The host may write past managed memory at once, so those guards cannot be left queued. */
    bool waits = s.cache->kind == VRK_MEMORY_MANAGED;
    if (has_room && fill(&s, front_guard(), stream, false) &&
        fill(&s, rear_guard(&s), stream, waits)) {
        vrk_cache_lock(s.cache);
        block = vrk_find_live(s.cache, pointer);
        if (block) {
            block->note |= VRK_BLOCK_GUARDED;
        }
        vrk_cache_unlock(s.cache);
    }
}

static vrk_status fail_for_pointer(vrk_guards *guards, const void *pointer)
{
    char text[VRK_MESSAGE_MAX] = "";
    vrk_describe(guards->events->allocator, guards->events, &guards->past, (uintptr_t)pointer, text,
                 sizeof text);
    vrk_past_block past;
    bool is_double = vrk_past_find(&guards->past, (uintptr_t)pointer, &past) &&
                     past.pointer == (uintptr_t)pointer;
    guards->faults++;
    /* Few programs look at what a free returns. */
    vrk_error_write("%s: %s", is_double ? "double free" : "invalid free", text);
    vrk_warn(guards->events->allocator->warner, "%s", vrk_error_draft());
    return VRK_ERROR_INVALID_POINTER;
}

static void check_devices_of_free(const subject *s, vrk_free_kind kind, vrk_stream stream,
                                  uint32_t site)
{
    vrk_driver *driver = s->cache->driver;
    vrk_stream_facts facts;
    check_device(s, "a block being freed", s->context->device, site, "freed");
    if (kind == VRK_FREE_ON_STREAM && driver->ops.current_device(driver) >= 0 &&
        driver->ops.resolve(driver, stream, VRK_DEVICE_OF_STREAM, &facts) == VRK_OK &&
        !facts.is_capturing) { /* such a stream cannot be asked for its context */
        check_device(s, "the stream of a free", facts.context->device, site, "freed");
    }
}

vrk_status vrk_guards_free(vrk_guards *guards, vrk_caller *caller, void *pointer,
                           vrk_free_kind kind, vrk_stream stream, uint32_t site)
{
    vrk_allocator *allocator = guards->events->allocator;
    vrk_block *block = vrk_lock_block(allocator, caller, pointer);
    if (!block) {
        return fail_for_pointer(guards, pointer);
    }
    subject s = subject_of(guards, block);
    /* A capture must be free to reuse its own scratch. */
    bool is_kept = s.block.note & VRK_BLOCK_GUARDED || !vrk_arena_is_held(block->heap->owner);
    bool has_failed = is_kept && !vrk_quarantine_admit(&guards->quarantine, block);
    vrk_cache_unlock(s.cache);
    vrk_status status = has_failed ? vrk_fail_host_memory()
                                   : vrk_deallocate(allocator, caller, pointer, kind, stream);
    if (status != VRK_OK) {
        if ((block = vrk_lock_block(allocator, caller, pointer))) {
            vrk_quarantine_dismiss(&guards->quarantine, block);
            vrk_cache_unlock(s.cache);
        }
        return status;
    }
    vrk_past_add(&guards->past,
                 (vrk_past_block){s.block.pointer, s.block.requested, s.context->device,
                                  s.block.note & VRK_BLOCK_SITE, site});
    if (kind == VRK_FREE_DEFERRED) {
        return VRK_OK; /* its guards are checked as it leaves the quarantine */
    }
    check_devices_of_free(&s, kind, stream, site);
    lock_for_eviction(guards, s.cache);
    block = vrk_quarantine_find(&guards->quarantine, s.cache, s.block.pointer);
    if (block && block->state == VRK_BLOCK_PENDING) {
        inspect_freed(guards, block, true);
    }
    evict_down_to(guards, s.cache, s.cache->settings.quarantine);
    unlock_after_eviction(guards, s.cache);
    return VRK_OK;
}

static vrk_status check_census(vrk_guards *guards, vrk_cache *cache, const vrk_block_list *census)
{
    const vrk_context *synchronized = NULL;
    for (size_t i = 0; i < census->count; i++) {
        const vrk_block_copy *copy = &census->blocks[i];
        const vrk_block *block =
            copy->note & (VRK_BLOCK_GUARDED | VRK_BLOCK_POISONED)
                ? vrk_quarantine_find(&guards->quarantine, cache, copy->pointer)
                : NULL;
        if (!block) {
            continue;
        }
        subject s = subject_of(guards, block);
        vrk_status status = s.context == synchronized ? VRK_OK : vrk_synchronize(cache, s.context);
        if (status == VRK_OK) {
            synchronized = s.context;
            vrk_cache_unlock(cache);
            status = check_block(&s);
            vrk_cache_lock(cache);
        }
        if (status != VRK_OK && status != VRK_ERROR_CONTEXT_LOST) {
            return status;
        }
    }
    return VRK_OK;
}

vrk_status vrk_guards_check(vrk_guards *guards)
{
    for (vrk_cache *cache = guards->events->allocator->caches; cache; cache = cache->next) {
        vrk_block_list census = {0};
        lock_for_eviction(guards, cache);
        vrk_status status = cache->settings.context_sync
                                ? vrk_take_census(cache, true, &census)
                                : vrk_fail(VRK_ERROR_NOT_SUPPORTED,
                                           "memory cannot be checked with context_sync:False");
        if (status == VRK_OK) {
            cache->frees_under_way++;
            status = check_census(guards, cache, &census);
            cache->frees_under_way--;
        }
        unlock_after_eviction(guards, cache);
        free(census.blocks);
        VRK_TRY(status);
    }
    return VRK_OK;
}
