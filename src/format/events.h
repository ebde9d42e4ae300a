/* What traces and snapshots have held since their version 2. */
#ifndef VRK_FORMAT_EVENTS_H
#define VRK_FORMAT_EVENTS_H

#include <stdbool.h>
#include <stdint.h>

/* A named event is a word and some numbers. A row here is all that the writers and readers need;
 * then log it with vrk_event_log_add_named(), and give it a case in tools/replay/replay.c.
 *
 * X(NAME, word, the names of its numbers) */
#define VRK_NAMED_EVENTS(X)                          \
    X(TRIM, "trim", "TARGET_BYTES")                  \
    X(RELEASE_POOL, "release-pool", "POOL")          \
    X(RELEASE_STREAM, "release-stream", "STREAM")    \
    X(REGISTER_STREAM, "register-stream", "STREAM")  \
    X(GRAPHS_GONE, "graphs-gone", "POOL")            \
    X(NAME_POOL, "name-pool", "POOL", "SITE")        \
    X(LIMIT_POOL, "limit-pool", "POOL", "BYTES")     \
    X(RESERVE, "reserve", "STREAM", "POOL", "BYTES") \
    X(PAUSE, "pause", "POOL", "FLAGS", "BLOCKS")     \
    X(FREE_PAUSED, "free-paused", "ID")              \
    X(RESUME, "resume", "POOL")                      \
    X(OUTSIDE, "outside", "BYTES")                   \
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

/* The site whose tag is a pool's name, or 0 for any other event. */
static inline uint32_t vrk_named_site(const vrk_named_event *event)
{
    return event->name == VRK_NAMED_NAME_POOL ? (uint32_t)event->numbers[1] : 0;
}

/* VRK_NAMED_COUNT if no event has that word. */
vrk_event_name vrk_event_named(const char *word);

#define VRK_RECORDED_NO_LIMIT ((uint64_t)1 << 52)

/* A recorded pool is a vrk_pool, or the number of a graph that has memory of its own, shifted. */
#define VRK_GRAPH_POOL_SHIFT 32
/* Beside the VRK_ALLOC_ flags: the stream was being captured. */
#define VRK_REQUEST_CAPTURED 0x8000U
/* A resize or a pause is written as a free, and then an allocation with this flag: it is the same
 * block again. So readers that only add up memory need to know of neither. The flag also marks the
 * pages that a pause or a second address moves, and the failure of the last step's block to grow.
 */
#define VRK_REQUEST_KEPT 0x1000U
/* Of a failure: it was a resume of the pool that ran short. */
#define VRK_REQUEST_RESUME 0x20U
/* Six bits from here: max_size was at most 2 to that power. */
#define VRK_MAX_SIZE_SHIFT 6

static inline uint64_t vrk_flags_for_max_size(uint64_t size)
{
    return size ? (uint64_t)(64 - __builtin_clzll((size - 1) | 1)) << VRK_MAX_SIZE_SHIFT : 0;
}

static inline uint64_t vrk_max_size_in(uint64_t flags)
{
    unsigned power = flags >> VRK_MAX_SIZE_SHIFT & 63;
    return power ? (uint64_t)1 << power : 0;
}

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
