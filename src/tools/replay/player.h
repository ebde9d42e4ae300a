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
    vrk_status status;         /* of the observer */
    vrk_id_map paused_numbers; /* by the replay's pool */
    VRK_ARRAY(bool) is_paused; /* by that number; if so, its pages are already noted as gone */
} vrk_placing;

typedef VRK_ARRAY(void *) vrk_pointers;

/* The earlier segment that is being set out. */
typedef struct vrk_earlier {
    const vrk_note *segment; /* NULL if its blocks are to be allocated afresh */
    vrk_restoring restoring;
    uint64_t filled_to; /* in a run of pages, as the recording has it */
    bool is_large;
    bool *will_resize;    /* by slot */
    vrk_pointers fillers; /* of the holes in runs of pages, until the history begins */
} vrk_earlier;

typedef struct vrk_pool_slot {
    vrk_pool pool; /* 0 unless it is open */
    bool is_held;
    bool is_released;
    bool is_paused;
    size_t limit_complement; /* so that a zeroed slot has no limit */
} vrk_pool_slot;

/* A block that the recording has as freed, and that may come back. */
typedef struct vrk_kept_block {
    void *pointer;
    size_t size;
    uint64_t pool; /* as recorded */
} vrk_kept_block;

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

    vrk_id_map kept_numbers; /* by the recorded id */
    VRK_ARRAY(vrk_kept_block) kept;
    size_t frees_to_keep; /* the next so many are those of a pause */

    vrk_pointers failed; /* requests that failed in the recording, and here did not */
    const vrk_note *last_failure;
    bool is_retrying;
} vrk_player;

/* A request, as a step or a note gives it. */
typedef struct vrk_request {
    size_t size;
    uint32_t stream;
    uint32_t options;
    uint32_t more_flags; /* than its options have */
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
vrk_status vrk_player_note_oom(vrk_player *p, const vrk_shortage *shortage, vrk_request request,
                               size_t step);
/* One that has no shortage to diagnose, and whose message is the draft. */
void vrk_player_count_failure(vrk_player *p, size_t step);
vrk_status vrk_player_reserve(vrk_player *p, const vrk_note *note);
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

/* A recorded pool has two slots: for its graphs, and for the rest. */
vrk_status vrk_player_slot(vrk_player *p, uint64_t recorded, bool is_of_graphs,
                           vrk_pool_slot **slot);
vrk_status vrk_player_open_slot(vrk_player *p, vrk_pool_slot *slot);
vrk_status vrk_player_limit_pool(vrk_player *p, uint64_t recorded, size_t limit);

/* kept_blocks.c: resizes and pauses, which format/events.h explains. */
vrk_status vrk_player_keep(vrk_player *p, size_t index, void **pointer);
/* It leaves `*pointer` NULL if the block is to be allocated afresh, by `*request`. */
vrk_status vrk_player_take_back(vrk_player *p, size_t index, vrk_request *request, void **pointer);
vrk_status vrk_player_fail_to_grow(vrk_player *p, const vrk_note *failure);
vrk_status vrk_player_fail_to_resume(vrk_player *p, const vrk_note *failure);
vrk_status vrk_player_pause(vrk_player *p, const vrk_note *note);
vrk_status vrk_player_free_paused(vrk_player *p, const vrk_note *note);
vrk_status vrk_player_resume(vrk_player *p, const vrk_note *note);
/* Before another pass: frees what is kept, and ends pauses and limits. */
vrk_status vrk_player_reset_pools(vrk_player *p);

/* For a block that grows in the recording, and whose max_size is not known. */
static inline uint32_t vrk_flags_to_grow(size_t size)
{
    return (uint32_t)vrk_flags_for_max_size(vrk_min(size, 1024 * VRK_GIB) * 16 + VRK_GIB);
}

/* ranks.c: for the device's `on_segment` */
void vrk_player_rank_segment(void *player, size_t size);

/* earlier.c. The second leaves `*pointer` NULL if the block has no recorded place. */
vrk_status vrk_earlier_find_resizes(vrk_player *p);
vrk_status vrk_earlier_add_note(vrk_player *p, const vrk_note *note);
vrk_status vrk_earlier_add_block(vrk_player *p, size_t index, void **pointer);
vrk_status vrk_earlier_finish(vrk_player *p);

/* placing.c. These do nothing unless the player is placing. */
void vrk_placing_start(vrk_player *p);
vrk_status vrk_placing_keep_note(vrk_player *p, vrk_note note);
vrk_status vrk_placing_keep_pages(vrk_player *p, vrk_pool pool, vrk_note_kind kind);
vrk_status vrk_placing_keep_step(vrk_player *p, const vrk_step *step, const void *pointer);

/* replay.c */
vrk_status vrk_play(vrk_player p);

#endif
