/* A block that is resized or paused is set aside at its recorded free, and taken back at the
 * allocation that follows. Where the replay cannot do what the program did, it is freed and
 * allocated afresh. */
#include "heap/sizes.h"
#include "tools/replay/player.h"

static vrk_status kept_under(vrk_player *p, uint64_t id, vrk_kept_block **kept)
{
    uint32_t number;
    VRK_TRY(vrk_id_map_number(&p->kept_numbers, id, &number));
    VRK_TRY(number == p->kept.count ? VRK_PUSH(p->kept, (vrk_kept_block){0}) : VRK_OK);
    *kept = &p->kept.items[number];
    return VRK_OK;
}

vrk_status vrk_player_keep(vrk_player *p, size_t index, void **pointer)
{
    const vrk_step *step = &p->recording->steps[index];
    vrk_kept_block *kept;
    VRK_TRY(kept_under(p, p->recording->details[index].id, &kept));
    VRK_TRY(vrk_player_free(p, &kept->pointer));
    *kept =
        (vrk_kept_block){*pointer, step->size, vrk_options_at(p->recording, step->options).pool};
    *pointer = NULL;
    p->frees_to_keep -= p->frees_to_keep > 0;
    return VRK_OK;
}

vrk_status vrk_player_take_back(vrk_player *p, size_t index, vrk_request *request, void **pointer)
{
    vrk_kept_block *kept;
    vrk_shortage shortage;
    VRK_TRY(kept_under(p, p->recording->details[index].id, &kept));
    bool stays =
        kept->pointer && request->size > 0 &&
        (kept->size == request->size || vrk_resize_block(p->allocator, &p->caller, kept->pointer,
                                                         request->size, &shortage) == VRK_OK);
    if (stays) {
        *pointer = kept->pointer;
        kept->pointer = NULL;
        return VRK_OK;
    }
    if (index > 0 && vrk_begins_resize(p->recording, index - 1)) {
        request->more_flags = vrk_flags_to_grow(request->size);
    }
    return vrk_player_free(p, &kept->pointer);
}

vrk_status vrk_player_fail_to_grow(vrk_player *p, const vrk_note *failure)
{
    const vrk_step *step = &p->recording->steps[failure->step - 1];
    void *block = p->pointers[step->slot];
    vrk_shortage shortage;
    vrk_request request = {failure->size, failure->stream, failure->options, 0};
    size_t size = step->size + vrk_min(failure->size, VRK_REQUEST_MAX);
    vrk_status status = vrk_resize_block(p->allocator, &p->caller, block, size, &shortage);
    if (status == VRK_ERROR_OUT_OF_MEMORY) {
        return vrk_player_note_oom(p, &shortage, request, failure->step);
    }
    if (p->placing && p->placing->keeps_failures) {
        VRK_TRY(vrk_placing_keep_note(p, *failure));
    }
    return status == VRK_OK
               ? vrk_resize_block(p->allocator, &p->caller, block, step->size, &shortage)
               : VRK_OK;
}

/* Those that the replay has refused are in no placed recording. */
static uint64_t count_blocks_had(const vrk_player *p, size_t first, size_t count)
{
    uint64_t had = 0;
    for (size_t i = first; i < first + count; i++) {
        had += p->pointers[p->recording->steps[i].slot] != NULL;
    }
    return had;
}

vrk_status vrk_player_pause(vrk_player *p, const vrk_note *note)
{
    const vrk_recording *recording = p->recording;
    const uint64_t *numbers = note->event.numbers;
    size_t count = 0;
    while (count < numbers[2] && note->step + count < recording->step_count &&
           recording->steps[note->step + count].kind == VRK_STEP_FREE) {
        count++;
    }
    p->frees_to_keep = count;
    for (int is_of_graphs = 0; is_of_graphs < 2; is_of_graphs++) {
        vrk_pool_slot *slot;
        VRK_TRY(vrk_player_slot(p, numbers[0], is_of_graphs, &slot));
        if (!slot->pool || slot->is_paused) {
            continue;
        }
        vrk_status status = vrk_pools_pause(p->allocator, &p->caller, slot->pool,
                                            !(numbers[1] & VRK_PAUSE_DISCARD));
        slot->is_paused = status == VRK_OK;
        if (status == VRK_ERROR_NOT_SUPPORTED) {
            /* The program could not run with these settings. */
            vrk_player_count_failure(p, note->step);
            p->result->refused_steps++;
            p->frees_to_keep = 0;
        } else {
            VRK_TRY(status);
            VRK_TRY(vrk_placing_keep_pages(p, slot->pool, VRK_NOTE_SEGMENT_RELEASED));
        }
    }
    vrk_note placed = *note;
    placed.event.numbers[2] = p->placing ? count_blocks_had(p, note->step, count) : 0;
    return vrk_placing_keep_note(p, placed);
}

vrk_status vrk_player_free_paused(vrk_player *p, const vrk_note *note)
{
    vrk_kept_block *kept;
    vrk_note placed = *note;
    VRK_TRY(kept_under(p, note->event.numbers[0], &kept));
    placed.event.numbers[0] = (uintptr_t)kept->pointer;
    VRK_TRY(kept->pointer ? vrk_placing_keep_note(p, placed) : VRK_OK);
    return vrk_player_free(p, &kept->pointer);
}

/* With no pool, all of them. */
static vrk_status free_kept(vrk_player *p, const uint64_t *pool)
{
    for (size_t i = 0; i < p->kept.count; i++) {
        vrk_kept_block *kept = &p->kept.items[i];
        VRK_TRY(!pool || kept->pool == *pool ? vrk_player_free(p, &kept->pointer) : VRK_OK);
    }
    return VRK_OK;
}

static vrk_status start_afresh(vrk_player *p, vrk_pool_slot *slot)
{
    vrk_pool pool = slot->pool;
    *slot = (vrk_pool_slot){.limit_complement = slot->limit_complement};
    VRK_TRY(vrk_restore_hold(p->allocator, pool, false));
    return vrk_pools_release(p->allocator, pool);
}

/* Short of room, the pool starts again empty, and the failure falls on one of its blocks. */
static vrk_status resume_slot(vrk_player *p, vrk_pool_slot *slot, uint64_t recorded)
{
    vrk_status status = vrk_pools_resume(p->allocator, &p->caller, slot->pool);
    if (status == VRK_ERROR_OUT_OF_MEMORY) {
        VRK_TRY(free_kept(p, &recorded));
        return start_afresh(p, slot);
    }
    VRK_TRY(status);
    slot->is_paused = false;
    return vrk_placing_keep_pages(p, slot->pool, VRK_NOTE_SEGMENT_ADDED);
}

/* If the pause came before the recording, the pool's memory is stood in for by one block. */
vrk_status vrk_player_fail_to_resume(vrk_player *p, const vrk_note *failure)
{
    vrk_pool resumed[2];
    size_t count = 0;
    vrk_status status = VRK_OK;
    for (int is_of_graphs = 0; is_of_graphs < 2 && status == VRK_OK; is_of_graphs++) {
        vrk_pool_slot *slot;
        VRK_TRY(vrk_player_slot(p, vrk_options_at(p->recording, failure->options).pool,
                                is_of_graphs, &slot));
        if (slot->is_paused) {
            resumed[count++] = slot->pool;
            status = vrk_pools_resume(p->allocator, &p->caller, slot->pool);
        }
    }
    if (count == 0) {
        void *stand_in;
        vrk_request request = {failure->size, .more_flags = vrk_flags_to_grow(failure->size)};
        VRK_TRY(vrk_player_allocate(p, request, failure->step, &stand_in));
        return vrk_player_free(p, &stand_in);
    }
    if (status == VRK_ERROR_OUT_OF_MEMORY) {
        vrk_player_count_failure(p, failure->step);
    } else {
        VRK_TRY(status);
    }
    while (count > 0) {
        VRK_TRY(vrk_pools_pause(p->allocator, &p->caller, resumed[--count], false));
    }
    return p->placing && (status != VRK_OK || p->placing->keeps_failures)
               ? vrk_placing_keep_note(p, *failure)
               : VRK_OK;
}

vrk_status vrk_player_resume(vrk_player *p, const vrk_note *note)
{
    uint64_t recorded = note->event.numbers[0];
    for (int is_of_graphs = 0; is_of_graphs < 2; is_of_graphs++) {
        vrk_pool_slot *slot;
        VRK_TRY(vrk_player_slot(p, recorded, is_of_graphs, &slot));
        VRK_TRY(slot->is_paused ? resume_slot(p, slot, recorded) : VRK_OK);
    }
    return VRK_OK;
}

vrk_status vrk_player_reset_pools(vrk_player *p)
{
    VRK_TRY(free_kept(p, NULL));
    for (size_t i = 0; i < p->pools.count; i++) {
        vrk_pool_slot *slot = &p->pools.items[i];
        slot->limit_complement = 0;
        VRK_TRY(slot->is_paused ? start_afresh(p, slot) : VRK_OK);
        VRK_TRY(slot->pool ? vrk_pools_set_limit(p->allocator, slot->pool, VRK_NO_LIMIT) : VRK_OK);
    }
    return VRK_OK;
}
