#include "tools/recording/builder.h"

#include "heap/sizes.h"

static vrk_status number_stream(vrk_builder *builder, uint64_t handle, uint32_t *number)
{
    vrk_recording *recording = &builder->recording;
    if (builder->streams.count == 0) {
        VRK_TRY(vrk_id_map_number(&builder->streams, 0, number));
        VRK_TRY(VRK_PUSH(recording->stream_handles, 0));
    }
    VRK_TRY(vrk_id_map_number(&builder->streams, handle, number));
    return *number == recording->stream_handles.count ? VRK_PUSH(recording->stream_handles, handle)
                                                      : VRK_OK;
}

vrk_id_state vrk_builder_state_of(const vrk_builder *builder, uint64_t id)
{
    uint32_t number;
    if (!vrk_id_map_find(&builder->ids, id, &number)) {
        return VRK_ID_NEW;
    }
    const vrk_step *latest = &builder->recording.steps[builder->latest_steps.items[number]];
    return latest->kind == VRK_STEP_ALLOC ? VRK_ID_LIVE : VRK_ID_FREED;
}

vrk_status vrk_builder_use_options(vrk_builder *builder, vrk_request_options options)
{
    vrk_recording *recording = &builder->recording;
    builder->options = 0;
    if (!vrk_options_differ(options, (vrk_request_options){0})) {
        return VRK_OK;
    }
    if (options.alignment > VRK_GIB || options.alignment & (options.alignment - 1)) {
        return vrk_refuse("an alignment is 0, or a power of two up to 1 GiB");
    }
    uint64_t key = vrk_hash_number(vrk_hash_number(options.pool, options.alignment), options.flags);
    uint32_t number;
    VRK_TRY(vrk_id_map_number(&builder->option_keys, key, &number));
    if (number + 1 >= VRK_RECORDING_MAX_OPTIONS) {
        return vrk_refuse("a recording may have at most %d pools", VRK_RECORDING_MAX_OPTIONS);
    }
    builder->options = number + 1;
    return number == recording->options.count ? VRK_PUSH(recording->options, options) : VRK_OK;
}

static vrk_status append(vrk_builder *builder, uint32_t number, vrk_step step,
                         vrk_step_detail detail)
{
    vrk_recording *recording = &builder->recording;
    VRK_TRY(VRK_RESERVE(builder->latest_steps, (size_t)number + 1));
    VRK_TRY(vrk_recording_append(recording, step));
    recording->details[recording->step_count - 1] = detail;
    builder->latest_steps.items[number] = (uint32_t)recording->step_count - 1;
    return VRK_OK;
}

vrk_status vrk_builder_alloc(vrk_builder *builder, vrk_step_detail detail, size_t size,
                             uint64_t stream, uint32_t origin)
{
    vrk_step step = {.kind = VRK_STEP_ALLOC, .size = size, .origin = origin};
    step.options = builder->options & (VRK_RECORDING_MAX_OPTIONS - 1);
    uint32_t number;
    VRK_TRY(number_stream(builder, stream, &step.stream));
    VRK_TRY(vrk_id_map_number(&builder->ids, detail.id, &number));
    step.slot = builder->spare_slots.count
                    ? builder->spare_slots.items[--builder->spare_slots.count]
                    : builder->recording.slot_count;
    return append(builder, number, step, detail);
}

vrk_status vrk_builder_free(vrk_builder *builder, vrk_step_detail detail)
{
    uint32_t number;
    vrk_id_map_find(&builder->ids, detail.id, &number);
    vrk_step step = builder->recording.steps[builder->latest_steps.items[number]];
    step.kind = VRK_STEP_FREE;
    VRK_TRY(VRK_PUSH(builder->spare_slots, step.slot));
    return append(builder, number, step, detail);
}

vrk_status vrk_builder_note(vrk_builder *builder, vrk_note note, uint64_t stream)
{
    bool is_segment = note.kind == VRK_NOTE_SEGMENT_ADDED || note.kind == VRK_NOTE_SEGMENT_RELEASED;
    if (is_segment && (note.size > VRK_REQUEST_MAX || note.address > INT64_MAX)) {
        return vrk_refuse("no device has a segment of %zu bytes at %#zx", note.size,
                          (size_t)note.address);
    }
    VRK_TRY(number_stream(builder, stream, &note.stream));
    note.options = builder->options;
    return vrk_recording_note(&builder->recording, note);
}

vrk_status vrk_builder_named(vrk_builder *builder, uint64_t time_us, vrk_named_event event)
{
    bool is_size = event.name == VRK_NAMED_RESERVED || event.name == VRK_NAMED_OUTSIDE;
    if (is_size && event.numbers[0] > VRK_REQUEST_MAX) {
        return vrk_refuse("no device has %zu bytes", (size_t)event.numbers[0]);
    }
    vrk_note note = {.kind = VRK_NOTE_NAMED, .time_us = time_us, .event = event};
    bool names_stream = event.name == VRK_NAMED_RELEASE_STREAM ||
                        event.name == VRK_NAMED_REGISTER_STREAM || event.name == VRK_NAMED_RESERVE;
    return vrk_builder_note(builder, note, names_stream ? event.numbers[0] : 0);
}

void vrk_builder_begin_history(vrk_builder *builder)
{
    builder->recording.earlier_steps = builder->recording.step_count;
    builder->recording.earlier_notes = builder->recording.notes.count;
}

vrk_recording vrk_builder_finish(vrk_builder *builder)
{
    vrk_recording recording = builder->recording;
    vrk_id_map_destroy(&builder->ids);
    vrk_id_map_destroy(&builder->streams);
    vrk_id_map_destroy(&builder->option_keys);
    free(builder->latest_steps.items);
    free(builder->spare_slots.items);
    *builder = (vrk_builder){0};
    return recording;
}

void vrk_builder_destroy(vrk_builder *builder)
{
    vrk_recording recording = vrk_builder_finish(builder);
    vrk_recording_destroy(&recording);
}

int vrk_choose_device(const size_t interests[VRK_MAX_DEVICES], int wanted, uint64_t *present)
{
    int best = 0;
    *present = 0;
    for (int device = 0; device < VRK_MAX_DEVICES; device++) {
        *present |= (uint64_t)(interests[device] > 0) << device;
        best = interests[device] > interests[best] ? device : best;
    }
    return wanted == VRK_ANY_DEVICE ? best : wanted;
}
