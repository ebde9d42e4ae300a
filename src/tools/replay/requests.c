/* A replay's calls on its allocator. */
#include "cache/fast_path.h"
#include "diagnose/oom.h"
#include "heap/sizes.h"
#include "tools/replay/player.h"

#define LARGEST_MAX_SIZE (16384 * VRK_GIB)

vrk_status vrk_player_note_oom(vrk_player *p, const vrk_shortage *shortage, vrk_request request,
                               size_t step)
{
    vrk_replay_result *result = p->result;
    vrk_oom_info info = {0};
    if (result->ooms == 0 || p->placing) {
        VRK_TRY(vrk_oom_diagnose(shortage, &info));
    }
    if (result->ooms++ > 0) {
        vrk_count_oom(shortage);
    } else {
        result->first_oom_step = step;
        result->first_oom = info;
        vrk_oom_report(shortage, &info);
        snprintf(result->first_oom_message, sizeof result->first_oom_message, "%s",
                 vrk_error_draft());
    }
    return vrk_placing_keep_note(p, (vrk_note){.kind = VRK_NOTE_OOM,
                                               .stream = request.stream,
                                               .options = request.options,
                                               .size = request.size,
                                               .device_free = info.device_free_bytes});
}

#define REPEATED_FLAGS                                                                        \
    (VRK_ALLOC_NO_WAIT | VRK_ALLOC_SHAREABLE | VRK_ALLOC_EXPORTABLE | VRK_ALLOC_FOR_CONTEXT | \
     VRK_ALLOC_RESERVE)

/* A file may have any flags, and only those that the public calls let through go together. */
static vrk_alloc_options options_for(vrk_request_options recorded, size_t size, size_t capacity)
{
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    uint64_t flags = recorded.flags & REPEATED_FLAGS;
    uint64_t sorts = flags & (VRK_ALLOC_SHAREABLE | VRK_ALLOC_EXPORTABLE | VRK_ALLOC_RESERVE);
    options.flags = (flags ^ sorts) | (sorts & -sorts);
    options.flags |= recorded.flags & VRK_REQUEST_CAPTURED ? VRK_ALLOC_NO_WAIT : 0;
    options.alignment = sorts ? 0 : recorded.alignment;
    /* Addresses cost host memory, and no block can use more than a few devices' worth. */
    size_t most = vrk_min(capacity, LARGEST_MAX_SIZE / 16) * 16;
    if (!sorts && vrk_max_size_in(recorded.flags) && size <= LARGEST_MAX_SIZE) {
        options.max_size = vrk_max(vrk_min(vrk_max_size_in(recorded.flags), most), size);
    }
    return options;
}

static vrk_status make_request(vrk_player *p, vrk_request request, void **pointer,
                               vrk_shortage *shortage)
{
    vrk_request_options recorded = vrk_options_at(p->recording, request.options);
    recorded.flags |= vrk_max_size_in(recorded.flags) ? 0 : request.more_flags;
    vrk_alloc_options options = options_for(recorded, request.size, p->plan->settings.sim_capacity);
    p->has_context_blocks |= options.flags & VRK_ALLOC_FOR_CONTEXT;
    VRK_TRY(vrk_player_pool(p, request.options, &options.pool));
    *pointer = NULL;
    return vrk_allocate(p->allocator, &p->caller, request.size, vrk_handle_of(request.stream),
                        &options, pointer, shortage);
}

void vrk_player_count_failure(vrk_player *p, size_t step)
{
    vrk_replay_result *result = p->result;
    if (result->ooms++ == 0) {
        result->first_oom_step = step;
        snprintf(result->first_oom_message, sizeof result->first_oom_message, "%s",
                 vrk_error_draft());
    }
}

/* The pool may be paused, or the settings may rule the request out. */
static bool is_refusal(vrk_status status)
{
    return status == VRK_ERROR_PAUSED || status == VRK_ERROR_NOT_SUPPORTED;
}

static vrk_status note_outcome(vrk_player *p, vrk_status status, const vrk_shortage *shortage,
                               vrk_request request, size_t step)
{
    if (is_refusal(status)) {
        vrk_player_count_failure(p, step);
        return VRK_OK;
    }
    return status == VRK_ERROR_OUT_OF_MEMORY ? vrk_player_note_oom(p, shortage, request, step)
                                             : status;
}

vrk_status vrk_player_try(vrk_player *p, vrk_request request, void **pointer,
                          vrk_shortage *shortage)
{
    vrk_status status = make_request(p, request, pointer, shortage);
    return status == VRK_ERROR_OUT_OF_MEMORY || is_refusal(status) ? VRK_OK : status;
}

vrk_status vrk_player_allocate(vrk_player *p, vrk_request request, size_t step, void **pointer)
{
    *pointer = request.options || request.more_flags
                   ? NULL
                   : vrk_allocate_cached(&p->caller, request.size, vrk_handle_of(request.stream),
                                         &vrk_plain_options);
    if (*pointer || request.size == 0) {
        return VRK_OK;
    }
    vrk_shortage shortage;
    vrk_status status = make_request(p, request, pointer, &shortage);
    return note_outcome(p, status, &shortage, request, step);
}

vrk_status vrk_player_reserve(vrk_player *p, const vrk_note *note)
{
    void *none;
    vrk_pool_slot *slot;
    vrk_shortage shortage;
    vrk_request request = {
        vrk_round_up(vrk_min(note->event.numbers[2], VRK_REQUEST_MAX), VRK_SEGMENT_UNIT),
        .stream = note->stream};
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.flags = VRK_ALLOC_RESERVE;
    if (note->event.numbers[1]) {
        VRK_TRY(vrk_player_slot(p, note->event.numbers[1], false, &slot));
        VRK_TRY(vrk_player_open_slot(p, slot));
        options.pool = slot->pool;
    }
    vrk_status status = request.size && p->plan->settings.caching
                            ? vrk_allocate(p->allocator, &p->caller, request.size,
                                           vrk_handle_of(note->stream), &options, &none, &shortage)
                            : VRK_OK;
    p->result->refused_steps += status != VRK_OK;
    return note_outcome(p, status, &shortage, request, note->step);
}

vrk_status vrk_player_free(vrk_player *p, void **pointer)
{
    void *block = *pointer;
    *pointer = NULL;
    /* A recording has a block's free at the time when it came back. */
    bool waits =
        p->has_context_blocks && vrk_view_live(p->allocator, &p->caller, block).is_for_context;
    if (!block ||
        (!waits && vrk_deallocate_fast(&p->caller, block, VRK_FREE_PLAIN, NULL) == VRK_OK)) {
        return VRK_OK;
    }
    return vrk_deallocate(p->allocator, &p->caller, block,
                          (vrk_free_request){.kind = waits ? VRK_FREE_SYNC : VRK_FREE_PLAIN});
}

vrk_status vrk_player_free_all(vrk_player *p, vrk_pointers *pointers)
{
    while (pointers->count > 0) {
        VRK_TRY(vrk_player_free(p, &pointers->items[--pointers->count]));
    }
    return VRK_OK;
}

vrk_status vrk_player_trim(vrk_player *p, size_t target)
{
    vrk_cache *cache = vrk_next_cache(p->allocator, NULL);
    return cache ? vrk_cache_trim(cache, target) : VRK_OK;
}
