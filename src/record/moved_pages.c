#include "record/moved_pages.h"

void vrk_tell_moved_pages(const vrk_cache_event *event,
                          void (*tell)(const vrk_cache_event *move, void *data), void *data)
{
    const vrk_segment *alias = event->block->segment;
    bool is_lending = event->kind == VRK_EVENT_ALLOC;
    vrk_cache_event whole = *event;
    whole.kind = is_lending ? VRK_EVENT_SEGMENT_MAP : VRK_EVENT_SEGMENT_UNMAP;
    whole.address = alias->address;
    whole.size = alias->size;
    if (!is_lending) {
        tell(&whole, data);
    }
    VRK_LIST_EACH (vrk_block, lent, &alias->lent, link) {
        vrk_cache_event piece = *event;
        piece.kind = is_lending ? VRK_EVENT_SEGMENT_UNMAP : VRK_EVENT_SEGMENT_MAP;
        piece.address = lent->address;
        piece.size = lent->size;
        tell(&piece, data);
    }
    if (is_lending) {
        tell(&whole, data);
    }
}
