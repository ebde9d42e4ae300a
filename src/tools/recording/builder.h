/* Builds a recording from events that name blocks by id and streams by handle. */
#ifndef VRK_TOOLS_RECORDING_BUILDER_H
#define VRK_TOOLS_RECORDING_BUILDER_H

#include "tools/recording/recording.h"

/* Start it zeroed. */
typedef struct vrk_builder {
    vrk_recording recording;
    vrk_id_map ids;
    vrk_id_map streams;
    vrk_id_map option_keys;
    uint32_t options;                 /* of the allocations and notes to come */
    VRK_ARRAY(uint32_t) latest_steps; /* for each id, by its number */
    VRK_ARRAY(uint32_t) spare_slots;
} vrk_builder;

typedef enum vrk_id_state {
    VRK_ID_NEW,
    VRK_ID_LIVE,
    VRK_ID_FREED
} vrk_id_state;

vrk_id_state vrk_builder_state_of(const vrk_builder *builder, uint64_t id);

vrk_status vrk_builder_use_options(vrk_builder *builder, vrk_request_options options);

/* The id must not be live for the first, and must be for the second. */
vrk_status vrk_builder_alloc(vrk_builder *builder, vrk_step_detail detail, size_t size,
                             uint64_t stream, uint32_t origin);
vrk_status vrk_builder_free(vrk_builder *builder, vrk_step_detail detail);

vrk_status vrk_builder_note(vrk_builder *builder, vrk_note note, uint64_t stream);
vrk_status vrk_builder_named(vrk_builder *builder, uint64_t time_us, vrk_named_event event);

/* All so far was there before the history began. */
void vrk_builder_begin_history(vrk_builder *builder);

/* Ends the builder, and hands over the recording. */
vrk_recording vrk_builder_finish(vrk_builder *builder);

void vrk_builder_destroy(vrk_builder *builder);

/* The higher, the likelier that this is the device that someone wants to see. */
static inline size_t vrk_device_interest(size_t events, bool has_failed)
{
    return events + (has_failed ? 2 * VRK_RECORDING_MAX_STEPS : 0);
}

/* The device wanted, or else the one of most interest. `*present` gets a bit for each that has any.
 */
int vrk_choose_device(const size_t interests[VRK_MAX_DEVICES], int wanted, uint64_t *present);

#endif
