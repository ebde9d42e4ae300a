/* What the parts of a replay share. */
#ifndef VRK_TOOLS_REPLAY_PLAYER_H
#define VRK_TOOLS_REPLAY_PLAYER_H

#include "cache/restore.h"
#include "tools/recording/builder.h"
#include "tools/replay/replay.h"

/* What vrk_place() gathers. */
typedef struct vrk_placing {
    vrk_builder builder;
    bool keeps_failures;
    uint64_t time_us;
    vrk_status status; /* of the observer */
} vrk_placing;

typedef VRK_ARRAY(void *) vrk_pointers;

/* The earlier segment that is being set out. */
typedef struct vrk_earlier {
    const vrk_note *segment; /* NULL if its blocks are to be allocated afresh */
    vrk_restoring restoring;
    uint64_t filled_to; /* in a run of pages, as the recording has it */
    bool is_large;
    vrk_pointers fillers; /* of the holes in runs of pages, until the history begins */
} vrk_earlier;

typedef struct vrk_pool_slot {
    vrk_pool pool; /* 0 unless it is open */
    bool is_held;
    bool is_released;
} vrk_pool_slot;

typedef struct vrk_player {
    const vrk_recording *recording;
    const vrk_replay_plan *plan;
    vrk_replay_result *result;
    vrk_placing *placing; /* may be NULL */

    vrk_replay_device device;
    vrk_allocator *allocator;
    vrk_caller caller;
    bool has_context_blocks;
    size_t pass;
    vrk_cursor at;
    void **pointers; /* by slot */
    vrk_earlier earlier;
    size_t earlier_reserved;
    size_t recorded_reserved; /* up to the cursor */

    const vrk_note *last_added; /* until the replay has made its own */
    size_t unrecorded_segments;

    vrk_id_map pool_numbers;          /* by the recorded pool */
    VRK_ARRAY(vrk_pool_slot) pools;   /* by that number */
    VRK_ARRAY(uint32_t) pool_options; /* by the replay's pool: those of a request in it */

    vrk_pointers failed; /* requests that failed in the recording, and here did not */
    const vrk_note *last_failure;
    bool is_retrying;
} vrk_player;

/* A request, as a step or a note gives it. */
typedef struct vrk_request {
    size_t size;
    uint32_t stream;
    uint32_t options;
} vrk_request;

/* Clear of the handles that mean the default streams. */
enum {
    VRK_HANDLE_STRIDE = 16
};

static inline vrk_stream vrk_handle_of(uint32_t stream)
{
    return (vrk_stream)((uintptr_t)stream * VRK_HANDLE_STRIDE);
}

/* requests.c. Running out of memory leaves `*pointer` NULL, and is no failure of these. Only the
 * second counts it as a failure of the program's. */
vrk_status vrk_player_try(vrk_player *p, vrk_request request, void **pointer,
                          vrk_shortage *shortage);
vrk_status vrk_player_allocate(vrk_player *p, vrk_request request, size_t step, void **pointer);
vrk_status vrk_player_free(vrk_player *p, void **pointer);
vrk_status vrk_player_free_all(vrk_player *p, vrk_pointers *pointers);
vrk_status vrk_player_trim(vrk_player *p, size_t target);

/* pools.c */
vrk_status vrk_player_pool(vrk_player *p, uint32_t options, vrk_pool *pool);
vrk_status vrk_player_release_pool(vrk_player *p, uint64_t recorded);
vrk_status vrk_player_end_graphs(vrk_player *p, uint64_t recorded);
/* Before the allocator is destroyed, which would leave held memory behind. */
void vrk_player_forget_pools(vrk_player *p);
/* A graph whose segments go back to the driver has been destroyed. */
vrk_status vrk_player_end_released_graphs(vrk_player *p, const vrk_note *first);

/* ranks.c: for the device's `on_segment` */
void vrk_player_rank_segment(void *player, size_t size);

/* earlier.c. The second leaves `*pointer` NULL if the block has no recorded place. */
vrk_status vrk_earlier_add_note(vrk_player *p, const vrk_note *note);
vrk_status vrk_earlier_add_block(vrk_player *p, size_t index, void **pointer);
vrk_status vrk_earlier_finish(vrk_player *p);

/* placing.c. These do nothing unless the player is placing. */
void vrk_placing_start(vrk_player *p);
vrk_status vrk_placing_keep_note(vrk_player *p, vrk_note note);
vrk_status vrk_placing_keep_step(vrk_player *p, const vrk_step *step, const void *pointer);

/* replay.c */
vrk_status vrk_play(vrk_player p);

#endif
