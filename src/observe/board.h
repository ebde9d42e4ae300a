/* The board: a sealed memfd in which a process keeps its ledgers, for monitors to read through
 * /proc. It is a header, then a slot for each device in use, in the host's byte order.
 *
 * The monitor may be of another release. So the header says where each figure lies in a slot, and
 * the ledger is free to change. Structs and figures only ever grow at the end, and the version
 * changes only if an older monitor would misread them. */
#ifndef VRK_OBSERVE_BOARD_H
#define VRK_OBSERVE_BOARD_H

#include "cache/cache.h"

#define VRK_BOARD_NAME "vramkeep-stats"
#define VRK_BOARD_MAGIC "vramkeep"

enum {
    VRK_BOARD_VERSION = 1,
    VRK_BOARD_SIMULATED = 1 /* a flag */
};

/* Each is an int64_t. A current value is its peak less its distance below the peak. */
#define VRK_BOARD_FIGURES(X)                               \
    X(ALLOCATED_PEAK, all.allocated_bytes.peak)            \
    X(ALLOCATED_BELOW, all.allocated_bytes.headroom)       \
    X(RESERVED_PEAK, all.reserved_bytes.peak)              \
    X(RESERVED_BELOW, all.reserved_bytes.headroom)         \
    X(FRAGMENTED_PEAK, all.inactive_split_bytes.peak)      \
    X(FRAGMENTED_BELOW, all.inactive_split_bytes.headroom) \
    X(OOMS, num_ooms)                                      \
    X(PEAK_RESETS, peak_resets)

enum {
#define VRK_ENUMERATE(name, member) VRK_BOARD_##name,
    VRK_BOARD_FIGURES(VRK_ENUMERATE)
#undef VRK_ENUMERATE
    VRK_BOARD_FIGURE_COUNT
};

typedef struct vrk_board_header {
    char magic[8];
    uint32_t version;
    uint32_t flags;
    uint32_t pid; /* as the process knows itself, which tells it from a child with its files */
    uint32_t slot_count; /* raised once the slot's label is written */
    uint32_t first_slot;
    uint32_t slot_size;
    uint32_t figure_count;
    uint32_t figure_offsets[VRK_BOARD_FIGURE_COUNT];
} vrk_board_header;

/* The start of each slot. */
typedef struct vrk_board_label {
    int64_t device; /* CUDA's ordinal in that process */
    int64_t total_bytes;
    char uuid[48];
    char name[96];
} vrk_board_label;

/* The writer's side. Start it zeroed. */
typedef struct vrk_board {
    struct vrk_board_image *image;
    int descriptor;
    uint64_t file_system, inode;
} vrk_board;

vrk_status vrk_board_open(vrk_board *board, bool is_simulated);

/* Gives the cache's ledger a place, or NULL if it is not to be shown. One call at a time. */
vrk_ledger *vrk_board_house(vrk_board *board, const vrk_cache *cache);

/* In the child of a fork, lets go of the parent's board. It is async-signal-safe. */
void vrk_board_disown(vrk_board *board);

#endif
