/* The slow path to free. order/users.c decides who the block waits for. */
#include "cache/fast_path.h"
#include "cache/supply/supply.h"

/* As cudaFree waits for its own context, this waits for every context that uses the block. */
static vrk_status synchronize_users(vrk_freeing *f)
{
    VRK_TRY(vrk_synchronize_unless_lost(f->cache, f->own->context));
    for (const vrk_use *use = f->block->uses; use; use = use->next) {
        if (use->stream && use->stream->context != f->own->context) {
            VRK_TRY(vrk_synchronize_unless_lost(f->cache, use->stream->context));
        }
    }
    f->has_synchronized = true;
    return VRK_OK;
}

/* Everything that can fail. Until it is over the block is still the program's. */
static vrk_status prepare(vrk_freeing *f, uint64_t *now)
{
    if (f->named) {
        VRK_TRY(vrk_use_record(f->block, f->named));
    }
    *now = ++f->cache->clock;
    if (f->request.kind == VRK_FREE_SYNC ||
        (!f->block->heap->owner->style->is_cached && vrk_may_call_driver(f) &&
         f->cache->settings.context_sync)) {
        vrk_status status = synchronize_users(f);
        if (f->request.kind == VRK_FREE_SYNC && status != VRK_OK &&
            status != VRK_ERROR_SHUTTING_DOWN) {
            return status;
        }
    }
    VRK_TRY(vrk_find_users(f));
    /* Poison would reach the processes that have imported it. */
    return f->request.quarantines && !f->block->heap->owner->style->is_exportable
               ? vrk_quarantine_admit(f->block)
               : VRK_OK;
}

/* The block has gone, so a failure here is left for the next call to meet. */
static void follow_up(const vrk_freeing *f, vrk_arena *arena)
{
    bool is_cached = arena->style->is_cached;
    if (arena->style->has_own_arena) {
        vrk_arena_loosen(arena);
    }
    if (!is_cached && !f->has_synchronized) {
        vrk_stream_want_fence(f->own); /* so that a later free can return this block */
    }
    if (!vrk_may_call_driver(f)) {
        return;
    }
    if (f->named) {
        vrk_stream_answer(f->named);
    }
    if (f->own->kind != VRK_PLAIN_STATE && f->own->whole->all_unfenced_bytes > 0) {
        vrk_seek_proof_after_free(f->own);
    }
    vrk_release_loose(f->cache);
    if (!is_cached) {
        vrk_cache_begin_growth(f->cache);
        vrk_reclaim(f->cache, (vrk_reclaim_rule){0});
        vrk_cache_end_growth(f->cache);
    }
}

vrk_status vrk_free_block(vrk_freeing *f)
{
    vrk_block *block = f->block;
    vrk_arena *arena = block->heap->owner;
    uint64_t now;
    f->own = arena->stream;
    f->own->references++;
    (f->named ? f->named : f->own)->references++;
    vrk_block_take_in_hand(f->cache, block);
    vrk_status status = prepare(f, &now);
    vrk_block_let_go(f->cache, block);
    if (status == VRK_OK) {
        vrk_block_retire(block, now);
        follow_up(f, arena);
    }
    f->own->references--;
    (f->named ? f->named : f->own)->references--;
    if (f->cache->slows_frees) {
        vrk_cache_review(f->cache);
    }
    return status;
}

/* Both give VRK_ERROR_INVALID_POINTER with no message. */
static vrk_status free_unnamed(vrk_allocator *allocator, vrk_freeing *f, void *pointer)
{
    f->block = vrk_lock_block(allocator, f->caller, pointer);
    if (!f->block) {
        return VRK_ERROR_INVALID_POINTER;
    }
    f->cache = vrk_cache_of(f->block);
    vrk_status status = vrk_free_block(f);
    vrk_cache_unlock(f->cache);
    return status;
}

static vrk_status free_named(vrk_allocator *allocator, vrk_freeing *f, void *pointer)
{
    f->cache = vrk_cache_holding(allocator, f->caller, pointer);
    if (!f->cache) {
        return VRK_ERROR_INVALID_POINTER;
    }
    vrk_status status =
        vrk_stream_visit(f->cache, f->caller, f->request.stream, VRK_DEVICE_OF_STREAM, &f->named);
    if (status == VRK_ERROR_SHUTTING_DOWN) {
        f->request.kind = VRK_FREE_DEFERRED; /* there is no work left to be ordered after */
        return free_unnamed(allocator, f, pointer);
    }
    VRK_TRY(status);
    f->block = vrk_find_live(f->cache, pointer);
    status = f->block ? vrk_free_block(f) : VRK_ERROR_INVALID_POINTER;
    vrk_stream_leave(f->named);
    return status;
}

vrk_status vrk_deallocate(vrk_allocator *allocator, vrk_caller *caller, void *pointer,
                          vrk_free_request request)
{
    vrk_freeing f = {.caller = caller, .request = request};
    if (vrk_may_call_driver(&f)) {
        vrk_captures_refresh(&allocator->captures);
    } else if (allocator->captures.open_count > 0) {
        f.is_in_doubt = !vrk_captures_refresh_aside(&allocator->captures);
    }
    vrk_status status = request.kind == VRK_FREE_ON_STREAM ? free_named(allocator, &f, pointer)
                                                           : free_unnamed(allocator, &f, pointer);
    if (f.cache) {
        vrk_caller_remember(caller, f.cache);
    }
    return status == VRK_ERROR_INVALID_POINTER ? vrk_fail_for_pointer(allocator, pointer) : status;
}
