/* What traces and snapshots have held since their version 2. */
#ifndef VRK_FORMAT_EVENTS_H
#define VRK_FORMAT_EVENTS_H

#include <stdbool.h>
#include <stdint.h>

/* A named event is a word and some numbers. A row here is all that the writers and readers need;
 * then log it with vrk_event_log_add_named(), and give it a case in tools/replay/replay.c.
 *
 * X(NAME, word, the names of its numbers) */
#define VRK_NAMED_EVENTS(X)                         \
    X(TRIM, "trim", "TARGET_BYTES")                 \
    X(RELEASE_POOL, "release-pool", "POOL")         \
    X(RELEASE_STREAM, "release-stream", "STREAM")   \
    X(REGISTER_STREAM, "register-stream", "STREAM") \
    X(GRAPHS_GONE, "graphs-gone", "POOL")           \
    X(OUTSIDE, "outside", "BYTES")                  \
    X(RESERVED, "reserved", "BYTES", "SMALL_BYTES")

enum {
    VRK_NAMED_MOST_NUMBERS = 3
};

typedef enum vrk_event_name {
#define VRK_ENUMERATE(name, ...) VRK_NAMED_##name,
    VRK_NAMED_EVENTS(VRK_ENUMERATE)
#undef VRK_ENUMERATE
    VRK_NAMED_COUNT
} vrk_event_name;

typedef struct vrk_named_event {
    vrk_event_name name;
    uint64_t numbers[VRK_NAMED_MOST_NUMBERS];
} vrk_named_event;

typedef struct vrk_named_form {
    const char *word;
    const char *number_names[VRK_NAMED_MOST_NUMBERS + 1]; /* it ends with NULL */
} vrk_named_form;

extern const vrk_named_form vrk_named_forms[VRK_NAMED_COUNT];

/* VRK_NAMED_COUNT if no event has that word. */
vrk_event_name vrk_event_named(const char *word);

/* A recorded pool is a vrk_pool, or the number of a graph that has memory of its own, shifted. */
#define VRK_GRAPH_POOL_SHIFT 32
/* Beside the VRK_ALLOC_ flags: the stream was being captured. */
#define VRK_REQUEST_CAPTURED 0x8000U

/* How a request differs from a plain vrk_malloc(). Of a segment, only the pool counts. */
typedef struct vrk_request_options {
    uint64_t pool;
    uint64_t alignment;
    uint64_t flags;
} vrk_request_options;

static inline bool vrk_options_differ(vrk_request_options a, vrk_request_options b)
{
    return (a.pool ^ b.pool) | (a.alignment ^ b.alignment) | (a.flags ^ b.flags);
}

#endif
