/* The board: a sealed memfd in which a process keeps its counters, for monitors to read through
 * /proc. It is a header, then a slot for each device in use, in the host's byte order.
 *
 * The monitor may be of another release. So the header says where each figure lies in a slot, and
 * the counters is free to change. Structs and figures only ever grow at the end, and the version
 * changes only if an older monitor would misread them. */
#ifndef VRK_DIAGNOSE_SHARED_STATS_H
#define VRK_DIAGNOSE_SHARED_STATS_H

#include "cache/types.h"

#define VRK_SHARED_STATS_NAME "vramkeep-stats"
#define VRK_SHARED_STATS_MAGIC "vramkeep"

enum {
    VRK_SHARED_STATS_VERSION = 1,
    VRK_SHARED_STATS_SIMULATED = 1 /* a flag */
};

/* Each is an int64_t. A current value is its peak less its distance below the peak. */
#define VRK_SHARED_STATS_FIGURES(X)                          \
    X(ALLOCATED_PEAK, all.allocated_bytes.peak)              \
    X(ALLOCATED_BELOW, all.allocated_bytes.below_peak)       \
    X(RESERVED_PEAK, all.reserved_bytes.peak)                \
    X(RESERVED_BELOW, all.reserved_bytes.below_peak)         \
    X(FRAGMENTED_PEAK, all.inactive_split_bytes.peak)        \
    X(FRAGMENTED_BELOW, all.inactive_split_bytes.below_peak) \
    X(OOMS, num_ooms)                                        \
    X(PEAK_RESETS, peak_resets)

enum {
#define VRK_ENUMERATE(name, member) VRK_SHARED_STATS_##name,
    VRK_SHARED_STATS_FIGURES(VRK_ENUMERATE)
#undef VRK_ENUMERATE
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

/* The writer's side. Start it zeroed. */
typedef struct vrk_shared_stats {
    struct vrk_shared_stats_image *image;
    int descriptor;
    uint64_t file_system, inode;
} vrk_shared_stats;

vrk_status vrk_shared_stats_open(vrk_shared_stats *board, bool is_simulated);

/* Gives the cache's counters a place, or NULL if it is not to be shown. One call at a time. */
vrk_counters *vrk_shared_stats_house(vrk_shared_stats *board, const vrk_cache *cache);

/* In the child of a fork, lets go of the parent's board. It is async-signal-safe. */
void vrk_shared_stats_disown(vrk_shared_stats *board);

#endif
