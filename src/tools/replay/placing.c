/* Gathering a replay's segments and addresses, as a recording of their own. */
#include "record/moved_pages.h"
#include "tools/replay/player.h"

static vrk_status use_options(vrk_player *p, uint32_t options)
{
    return vrk_builder_use_options(&p->placing->builder, vrk_options_at(p->recording, options));
}

vrk_status vrk_placing_keep_note(vrk_player *p, vrk_note note)
{
    if (!p->placing) {
        return VRK_OK;
    }
    note.time_us = p->placing->time_us;
    VRK_TRY(use_options(p, note.options));
    return vrk_builder_note(&p->placing->builder, note,
                            vrk_recording_handle(p->recording, note.stream));
}

vrk_status vrk_placing_keep_step(vrk_player *p, const vrk_step *step, const void *pointer)
{
    if (!p->placing || !pointer) {
        return VRK_OK;
    }
    vrk_builder *builder = &p->placing->builder;
    vrk_step_detail detail = {(uintptr_t)pointer, p->placing->time_us};
    VRK_TRY(use_options(p, step->options));
    return step->kind == VRK_STEP_FREE
               ? vrk_builder_free(builder, detail)
               : vrk_builder_alloc(builder, detail, step->size,
                                   vrk_recording_handle(p->recording, step->stream), step->origin);
}

/* `pool` and `stream` are the replay's own. */
static vrk_status keep_segment(vrk_player *p, vrk_note note, vrk_pool pool, uint64_t stream,
                               uint64_t flags)
{
    vrk_request_options options = vrk_options_at(
        p->recording, pool < p->pool_options.count ? p->pool_options.items[pool] : 0);
    options.flags = (options.flags & ~(uint64_t)VRK_REQUEST_KEPT) | flags;
    note.time_us = p->placing->time_us;
    VRK_TRY(vrk_builder_use_options(&p->placing->builder, options));
    return vrk_builder_note(
        &p->placing->builder, note,
        vrk_recording_handle(p->recording, (uint32_t)(stream / VRK_HANDLE_STRIDE)));
}

vrk_status vrk_placing_keep_pages(vrk_player *p, vrk_pool pool, vrk_note_kind kind)
{
    vrk_cache *cache = vrk_next_cache(p->allocator, NULL);
    vrk_block_list list = {0};
    if (!p->placing || !cache) {
        return VRK_OK;
    }
    uint32_t place;
    VRK_TRY(vrk_id_map_number(&p->placing->paused_numbers, pool, &place));
    VRK_TRY(place == p->placing->is_paused.count ? VRK_PUSH(p->placing->is_paused, false) : VRK_OK);
    p->placing->is_paused.items[place] = kind == VRK_NOTE_SEGMENT_RELEASED;
    vrk_status status = vrk_list_blocks(cache, &list);
    for (size_t i = 0; i < list.count && status == VRK_OK;) {
        const vrk_block_copy *first = &list.blocks[i];
        vrk_note note = {.kind = kind, .address = first->run, .is_expandable = true};
        for (; i < list.count && list.blocks[i].run == first->run; i++) {
            note.size += list.blocks[i].size;
        }
        status = first->pool == pool ? keep_segment(p, note, pool, first->stream, VRK_REQUEST_KEPT)
                                     : VRK_OK;
    }
    free(list.blocks);
    return status;
}

static void observe_segments(const vrk_cache_event *event, void *player)
{
    vrk_player *p = player;
    uint32_t place;
    bool is_added = event->kind == VRK_EVENT_SEGMENT_ALLOC || event->kind == VRK_EVENT_SEGMENT_MAP;
    bool is_pages = event->kind == VRK_EVENT_SEGMENT_MAP || event->kind == VRK_EVENT_SEGMENT_UNMAP;
    if (p->placing->status != VRK_OK ||
        !(is_added || is_pages || event->kind == VRK_EVENT_SEGMENT_FREE) ||
        (vrk_id_map_find(&p->placing->paused_numbers, event->pool, &place) &&
         p->placing->is_paused.items[place])) {
        return;
    }
    vrk_note note = {.kind = is_added ? VRK_NOTE_SEGMENT_ADDED : VRK_NOTE_SEGMENT_RELEASED,
                     .address = event->address,
                     .size = event->size,
                     .is_expandable = is_pages};
    p->placing->status =
        keep_segment(p, note, event->pool, event->stream, event->block ? VRK_REQUEST_KEPT : 0);
}

static void observe(const vrk_cache_event *event, void *player)
{
    if (vrk_event_moves_pages(event)) {
        vrk_tell_moved_pages(event, observe_segments, player);
    } else {
        observe_segments(event, player);
    }
}

void vrk_placing_start(vrk_player *p)
{
    if (p->placing) {
        vrk_allocator_observe(p->allocator, (vrk_observer){.notify = observe, .user_data = p});
    }
}

vrk_status vrk_place(vrk_recording *recording, const vrk_replay_plan *plan, bool keeps_failures)
{
    vrk_replay_result result;
    vrk_placing gathered = {.keeps_failures = keeps_failures};
    vrk_status status = vrk_play((vrk_player){
        .recording = recording, .plan = plan, .result = &result, .placing = &gathered});
    vrk_recording placed = vrk_builder_finish(&gathered.builder);
    status = status == VRK_OK ? gathered.status : status;
    if (status == VRK_OK) {
        vrk_recording_swap_events(recording, &placed);
    }
    vrk_recording_destroy(&placed);
    vrk_id_map_destroy(&gathered.paused_numbers);
    free(gathered.is_paused.items);
    return status;
}

vrk_status vrk_place_as_recorded(vrk_recording *recording, vrk_replay_plan plan,
                                 const vrk_warner *warner)
{
    vrk_replay_result result;
    VRK_TRY(vrk_replay(recording, &plan, &result));
    if (result.refused_steps > 0) {
        vrk_warn(warner, "a replay runs out of memory where the program did not, so the segments "
                         "are those of an unlimited device");
        plan.settings.sim_capacity = VRK_ROOMY_CAPACITY;
        plan.settings.memory_limit = VRK_UNLIMITED;
        plan.usual_room = 0;
    }
    return vrk_place(recording, &plan, true);
}
