/* Before 2026 PyTorch gave a request the lowest in address of equal blocks, and on a GPU later
 * segments mostly lie lower. So a replay ranks its segments as the recorded ones lay. */
#include "tools/replay/player.h"

enum {
    RANK_SHIFT = 40, /* leaves room for the offsets in a segment */
    MOST_PLACES = 1 << 22,
    FIRST_RECORDED = 2 * MOST_PLACES
};

static int compare_addresses(const void *left, const void *right)
{
    const vrk_note *a = *(vrk_note *const *)left;
    const vrk_note *b = *(vrk_note *const *)right;
    return a->address != b->address ? VRK_ORDER(a->address, b->address) : VRK_ORDER(a, b);
}

vrk_status vrk_find_address_order(vrk_recording *recording)
{
    VRK_ARRAY(vrk_note *) added = {0};
    vrk_status status = VRK_OK;
    size_t rises = 0;
    size_t falls = 0;
    for (size_t i = 0; i < recording->notes.count && status == VRK_OK; i++) {
        vrk_note *note = &recording->notes.items[i];
        if (note->kind != VRK_NOTE_SEGMENT_ADDED || note->is_expandable) {
            continue;
        }
        const vrk_note *last = added.count ? added.items[added.count - 1] : NULL;
        if (last && last >= recording->notes.items + recording->earlier_notes) {
            rises += note->address > last->address;
            falls += note->address < last->address;
        }
        status = VRK_PUSH(added, note);
    }
    VRK_SORT(added, compare_addresses);
    for (size_t i = 0; i < added.count; i++) {
        added.items[i]->address_order = (uint32_t)i;
    }
    recording->ties = added.count == 0 || added.count > MOST_PLACES ? VRK_TIES_BY_AGE
                      : rises > falls                               ? VRK_TIES_RISING
                                                                    : VRK_TIES_FALLING;
    free(added.items);
    return status;
}

void vrk_player_rank_segment(void *player, size_t size)
{
    vrk_player *p = player;
    const vrk_note *recorded = p->last_added;
    uint64_t place;
    if (recorded && recorded->size == size && recorded->step + 1 >= p->at.steps && p->pass == 0) {
        place = FIRST_RECORDED + recorded->address_order;
        p->last_added = NULL;
    } else {
        size_t count = p->unrecorded_segments++ % MOST_PLACES;
        place = p->recording->ties == VRK_TIES_RISING ? FIRST_RECORDED + MOST_PLACES + count
                                                      : FIRST_RECORDED - 1 - count;
    }
    vrk_restore_rank(vrk_next_cache(p->allocator, NULL), place << RANK_SHIFT);
}
