/* A replay's calls on its allocator. */
#include "cache/fast_path.h"
#include "diagnose/oom.h"
#include "tools/replay/player.h"

static vrk_status note_oom(vrk_player *p, const vrk_shortage *shortage, vrk_request request,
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

vrk_status vrk_player_try(vrk_player *p, vrk_request request, void **pointer,
                          vrk_shortage *shortage)
{
    vrk_request_options recorded = vrk_options_at(p->recording, request.options);
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.alignment = recorded.alignment;
    options.flags =
        recorded.flags & (VRK_ALLOC_NO_WAIT | VRK_ALLOC_SHAREABLE | VRK_ALLOC_FOR_CONTEXT);
    options.flags |= recorded.flags & VRK_REQUEST_CAPTURED ? VRK_ALLOC_NO_WAIT : 0;
    p->has_context_blocks |= options.flags & VRK_ALLOC_FOR_CONTEXT;
    VRK_TRY(vrk_player_pool(p, request.options, &options.pool));
    *pointer = NULL;
    vrk_status status = vrk_allocate(p->allocator, &p->caller, request.size,
                                     vrk_handle_of(request.stream), &options, pointer, shortage);
    return status == VRK_ERROR_OUT_OF_MEMORY ? VRK_OK : status;
}

vrk_status vrk_player_allocate(vrk_player *p, vrk_request request, size_t step, void **pointer)
{
    *pointer = request.options
                   ? NULL
                   : vrk_allocate_cached(&p->caller, request.size, vrk_handle_of(request.stream),
                                         &vrk_plain_options);
    if (*pointer || request.size == 0) {
        return VRK_OK;
    }
    vrk_shortage shortage;
    VRK_TRY(vrk_player_try(p, request, pointer, &shortage));
    return *pointer ? VRK_OK : note_oom(p, &shortage, request, step);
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
