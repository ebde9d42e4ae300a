/* The shared statistics: a sealed memfd in which a process keeps its counters, for monitors to read
 * through /proc. It is a header, then a slot for each device in use, in the host's byte order.
 *
 * The monitor may be of another release. So the header says where each figure lies in a slot, and
 * the counters are free to move. Structs and figures only ever grow at the end, and the version
 * changes only if an older monitor would misread them. */
#ifndef VRK_FORMAT_SHARED_STATS_H
#define VRK_FORMAT_SHARED_STATS_H

#include <stdint.h>

#define VRK_SHARED_STATS_NAME "vramkeep-stats"
#define VRK_SHARED_STATS_MAGIC "vramkeep"

enum {
    VRK_SHARED_STATS_VERSION = 1,
    VRK_SHARED_STATS_MOST_POOLS = 16,
    /* Flags: */
    VRK_SHARED_STATS_SIMULATED = 1,
    VRK_SHARED_STATS_HAS_POOLS = 2 /* in each slot, they follow the label */
};

/* Each is an int64_t. A current value is its peak less its distance below the peak. */
enum {
    VRK_SHARED_STATS_ALLOCATED_PEAK,
    VRK_SHARED_STATS_ALLOCATED_BELOW,
    VRK_SHARED_STATS_RESERVED_PEAK,
    VRK_SHARED_STATS_RESERVED_BELOW,
    VRK_SHARED_STATS_FRAGMENTED_PEAK,
    VRK_SHARED_STATS_FRAGMENTED_BELOW,
    VRK_SHARED_STATS_OOMS,
    VRK_SHARED_STATS_PEAK_RESETS,
    VRK_SHARED_STATS_FIGURE_COUNT
};

typedef struct vrk_shared_stats_header {
    char magic[8];
    uint32_t version;
    uint32_t flags;
    uint32_t pid; /* as the process knows itself, which tells it from a child with its files */
    uint32_t slot_count; /* raised once the slot's label is written */
    uint32_t first_slot;
    uint32_t slot_size;
    uint32_t figure_count;
    uint32_t figure_offsets[VRK_SHARED_STATS_FIGURE_COUNT];
} vrk_shared_stats_header;

/* The start of each slot. */
typedef struct vrk_shared_stats_label {
    int64_t device; /* CUDA's ordinal in that process */
    int64_t total_bytes;
    char uuid[48];
    char name[96];
} vrk_shared_stats_label;

typedef struct vrk_shared_stats_pool {
    char name[64];
    int64_t number;
    int64_t limit_bytes; /* -1 for none */
    int64_t reserved_bytes, graph_bytes, paused_bytes;
} vrk_shared_stats_pool;

/* The private pools that have memory on the device, the largest first. */
typedef struct vrk_shared_stats_pools {
    uint32_t changes; /* odd during one */
    uint32_t count;   /* with those that there is no room for */
    vrk_shared_stats_pool rows[VRK_SHARED_STATS_MOST_POOLS];
} vrk_shared_stats_pools;

#endif
