/* Setting out what was there when the history began. */
#include "heap/sizes.h"
#include "tools/replay/player.h"

/* On a smaller device than the recorded one, empty segments make way for occupied ones. The blocks
 * of one that still does not fit are allocated afresh. */
static vrk_status add_fixed(vrk_player *p, vrk_request segment)
{
    vrk_stream stream = vrk_handle_of(segment.stream);
    vrk_restoring *restoring = &p->earlier.restoring;
    vrk_pool pool;
    VRK_TRY(vrk_player_pool(p, segment.options, &pool));
    vrk_status status =
        vrk_restore_segment(p->allocator, &p->caller, stream, pool, segment.size, restoring);
    if (status == VRK_ERROR_OUT_OF_MEMORY) {
        VRK_TRY(vrk_player_trim(p, 0));
        status =
            vrk_restore_segment(p->allocator, &p->caller, stream, pool, segment.size, restoring);
    }
    return status == VRK_ERROR_OUT_OF_MEMORY ? VRK_OK : status;
}

/* A new range is handed out in address order, so a block that is freed later makes a hole. */
static vrk_status fill_pages_to(vrk_player *p, uint64_t address)
{
    vrk_earlier *earlier = &p->earlier;
    while (address > earlier->filled_to) {
        size_t gap = address - earlier->filled_to;
        vrk_request request = {earlier->is_large ? gap : vrk_min(gap, VRK_SMALL_MAX),
                               earlier->segment->stream, earlier->segment->options, 0};
        void *filler = NULL;
        vrk_shortage shortage;
        if (earlier->is_large == (request.size > VRK_SMALL_MAX)) {
            VRK_TRY(vrk_player_try(p, request, &filler, &shortage));
        }
        if (!filler) {
            break;
        }
        VRK_TRY(VRK_PUSH(earlier->fillers, filler));
        earlier->filled_to += request.size;
    }
    return VRK_OK;
}

static vrk_status end_segment(vrk_player *p)
{
    const vrk_note *segment = p->earlier.segment;
    VRK_TRY(segment && segment->is_expandable ? fill_pages_to(p, segment->address + segment->size)
                                              : VRK_OK);
    p->earlier.segment = NULL;
    p->earlier.restoring.rest = NULL;
    return VRK_OK;
}

static void begin_pages(vrk_player *p, const vrk_note *note)
{
    const vrk_recording *recording = p->recording;
    bool has_block = note->step < recording->earlier_steps &&
                     recording->details[note->step].id - note->address < note->size;
    p->earlier.filled_to = note->address;
    p->earlier.is_large = has_block ? recording->steps[note->step].size > VRK_SMALL_MAX
                                    : note->size >= VRK_OWN_SEGMENT_MIN;
}

/* Only totals are known, so the cache starts as its small segments and one large one. */
static vrk_status add_cache(vrk_player *p, size_t bytes, size_t small_bytes)
{
    const vrk_settings *settings = &p->plan->settings;
    if (settings->expandable || settings->max_split_size != VRK_UNLIMITED ||
        bytes > vrk_room_under_limits(settings)) {
        return VRK_OK;
    }
    size_t small_count = vrk_min(vrk_min(small_bytes, bytes), 64 * VRK_GIB) / VRK_SEGMENT_UNIT;
    for (size_t i = 0; i < small_count; i++) {
        VRK_TRY(add_fixed(p, (vrk_request){.size = VRK_SEGMENT_UNIT}));
    }
    size_t rest = (bytes / VRK_SEGMENT_UNIT - small_count) * VRK_SEGMENT_UNIT;
    return rest ? add_fixed(p, (vrk_request){.size = rest}) : VRK_OK;
}

/* Nothing else shows that an earlier block has a max_size. */
vrk_status vrk_earlier_find_resizes(vrk_player *p)
{
    const vrk_recording *recording = p->recording;
    bool *will_resize = calloc((size_t)recording->slot_count + 1, sizeof(bool));
    p->earlier.will_resize = will_resize;
    if (!will_resize) {
        return vrk_fail_host_memory();
    }
    for (size_t i = recording->earlier_steps && recording->options.count ? recording->step_count
                                                                         : 0;
         i-- > recording->earlier_steps;) {
        will_resize[recording->steps[i].slot] = vrk_begins_resize(recording, i);
    }
    return VRK_OK;
}

static bool is_for_resized_block(const vrk_player *p, const vrk_note *pages)
{
    const vrk_recording *recording = p->recording;
    size_t first = pages->step;
    return first < recording->earlier_steps && recording->details[first].id == pages->address &&
           p->earlier.will_resize[recording->steps[first].slot] &&
           (first + 1 == recording->earlier_steps ||
            recording->details[first + 1].id - pages->address >= pages->size);
}

vrk_status vrk_earlier_add_note(vrk_player *p, const vrk_note *note)
{
    const vrk_settings *settings = &p->plan->settings;
    VRK_TRY(end_segment(p));
    if (!settings->caching) {
        return VRK_OK;
    }
    if (vrk_note_is(note, VRK_NAMED_RESERVED)) {
        return add_cache(p, note->event.numbers[0], note->event.numbers[1]);
    }
    if (note->kind != VRK_NOTE_SEGMENT_ADDED || note->is_expandable != settings->expandable ||
        note->size == 0 || note->size % VRK_SEGMENT_UNIT != 0) {
        return VRK_OK;
    }
    if (!note->is_expandable) {
        p->earlier.segment = note;
        return add_fixed(p, (vrk_request){note->size, note->stream, note->options, 0});
    }
    if (is_for_resized_block(p, note)) {
        return VRK_OK;
    }
    /* On a smaller device the holes would crowd out the blocks. */
    if (p->earlier_reserved <= vrk_room_under_limits(settings) && note->size <= 1024 * VRK_GIB) {
        p->earlier.segment = note;
        begin_pages(p, note);
    }
    return VRK_OK;
}

vrk_status vrk_earlier_add_block(vrk_player *p, size_t index, void **pointer)
{
    vrk_earlier *earlier = &p->earlier;
    const vrk_step *step = &p->recording->steps[index];
    const vrk_note *segment = earlier->segment;
    uint64_t address = p->recording->details[index].id;
    if (!segment || step->kind == VRK_STEP_FREE || step->stream != segment->stream ||
        address - segment->address >= segment->size) {
        return end_segment(p);
    }
    if (segment->is_expandable) {
        VRK_TRY(fill_pages_to(p, address));
        earlier->filled_to += vrk_round_up(vrk_min(step->size, segment->size), VRK_BLOCK_UNIT);
        return VRK_OK;
    }
    *pointer = vrk_restore_block(&earlier->restoring, address - segment->address, step->size);
    return *pointer ? VRK_OK : end_segment(p);
}

vrk_status vrk_earlier_finish(vrk_player *p)
{
    VRK_TRY(end_segment(p));
    if (p->earlier.fillers.count > 0) {
        VRK_TRY(vrk_player_free_all(p, &p->earlier.fillers));
        vrk_cache_reset_counters(vrk_next_cache(p->allocator, NULL), vrk_counters_reset_peaks);
    }
    return VRK_OK;
}
