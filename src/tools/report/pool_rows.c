/* The table of a recording's private pools. A graph's own memory is not one of them. */
#include "tools/replay/failure.h"
#include "tools/report/page.h"

enum {
    MOST_POOLS_SHOWN = 30
};

typedef struct pool_row {
    uint64_t pool;
    uint32_t origin; /* whose tag is its name */
    uint64_t limit;
    size_t allocated, peak;
    bool is_paused, is_released;
} pool_row;

typedef struct pool_table {
    vrk_id_map numbers;
    VRK_ARRAY(pool_row) rows;
} pool_table;

/* The pool that the event is about, or 0. */
static uint64_t pool_at(const vrk_recording *recording, const vrk_cursor *at)
{
    const vrk_note *note = at->note;
    if (!note) {
        return vrk_options_at(recording, recording->steps[at->steps - 1].options).pool;
    }
    bool names_pool =
        vrk_note_is(note, VRK_NAMED_NAME_POOL) || vrk_note_is(note, VRK_NAMED_PAUSE) ||
        vrk_note_is(note, VRK_NAMED_LIMIT_POOL) || vrk_note_is(note, VRK_NAMED_RESUME) ||
        vrk_note_is(note, VRK_NAMED_RELEASE_POOL);
    return names_pool ? note->event.numbers[0] : 0;
}

static vrk_status follow(pool_table *table, const vrk_recording *recording, const vrk_cursor *at)
{
    uint64_t pool = pool_at(recording, at);
    uint32_t number;
    if (!pool || pool >> VRK_GRAPH_POOL_SHIFT) {
        return VRK_OK;
    }
    VRK_TRY(vrk_id_map_number(&table->numbers, pool, &number));
    while (table->rows.count <= number) {
        VRK_TRY(VRK_PUSH(table->rows, (pool_row){pool, .limit = VRK_RECORDED_NO_LIMIT}));
    }
    pool_row *row = &table->rows.items[number];
    const vrk_named_event *event = at->note ? &at->note->event : NULL;
    if (!event) {
        const vrk_step *step = &recording->steps[at->steps - 1];
        row->allocated += step->kind == VRK_STEP_ALLOC ? step->size : -step->size;
        row->peak = vrk_max(row->peak, row->allocated);
    } else if (event->name == VRK_NAMED_NAME_POOL) {
        row->origin = vrk_named_site(event);
    } else if (event->name == VRK_NAMED_LIMIT_POOL) {
        row->limit = event->numbers[1];
    } else if (event->name == VRK_NAMED_RELEASE_POOL) {
        row->is_released = true;
    } else {
        row->is_paused = event->name == VRK_NAMED_PAUSE;
    }
    return VRK_OK;
}

static int largest_first(const void *left, const void *right)
{
    const pool_row *a = left;
    const pool_row *b = right;
    return a->peak != b->peak ? VRK_ORDER(b->peak, a->peak) : VRK_ORDER(a->pool, b->pool);
}

static void emit_row(const vrk_recording *recording, const pool_row *row, size_t graph_bytes,
                     vrk_emitter *emitter)
{
    vrk_emit_row(emitter, NULL, NULL);
    vrk_emit_count(emitter, "pool", NULL, (int64_t)row->pool);
    vrk_emit_text(emitter, "name", NULL, vrk_origin_at(&recording->origins, row->origin)->tag);
    vrk_emit_text(emitter, "state", NULL,
                  row->is_released ? "released"
                  : row->is_paused ? "paused"
                                   : "");
    vrk_emit_count(emitter, "limit", NULL,
                   row->limit < VRK_RECORDED_NO_LIMIT ? (int64_t)row->limit : -1);
    vrk_emit_bytes(emitter, "allocated", NULL, row->allocated);
    vrk_emit_bytes(emitter, "peak_allocated", NULL, row->peak);
    vrk_emit_bytes(emitter, "graph_held", NULL, graph_bytes);
    vrk_emit_end(emitter);
}

vrk_status vrk_page_emit_pools(const vrk_recording *recording, const vrk_note *end,
                               vrk_emitter *emitter)
{
    pool_table table = {0};
    vrk_status status = VRK_OK;
    for (vrk_cursor at = {0};
         status == VRK_OK && vrk_cursor_next(&at, recording) && (!end || at.note != end);) {
        status = follow(&table, recording, &at);
    }
    VRK_SORT(table.rows, largest_first);
    size_t count = vrk_min(table.rows.count, MOST_POOLS_SHOWN);
    uint64_t pools[MOST_POOLS_SHOWN] = {0};
    size_t graph_bytes[MOST_POOLS_SHOWN];
    for (size_t i = 0; i < count; i++) {
        pools[i] = table.rows.items[i].pool;
    }
    vrk_graphs_idle_in(recording, end, pools, count, graph_bytes);
    vrk_emit_count(emitter, "pool_count", NULL, (int64_t)table.rows.count);
    vrk_emit_list(emitter, "pools", NULL);
    for (size_t i = 0; i < count; i++) {
        emit_row(recording, &table.rows.items[i], graph_bytes[i], emitter);
    }
    vrk_emit_end(emitter);
    vrk_id_map_destroy(&table.numbers);
    free(table.rows.items);
    return status;
}
