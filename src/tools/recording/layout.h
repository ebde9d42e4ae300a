/* Segments, and the blocks in them, at one instant of a placed recording. */
#ifndef VRK_TOOLS_RECORDING_LAYOUT_H
#define VRK_TOOLS_RECORDING_LAYOUT_H

#include "tools/recording/recording.h"

typedef struct vrk_laid_block {
    uint64_t address;
    size_t requested;
    size_t size; /* rounded to the block unit; a recording does not tell of unsplit tails */
    uint32_t stream;
    uint32_t origin;
} vrk_laid_block;

typedef struct vrk_laid_segment {
    uint64_t address;
    size_t size;
    uint32_t stream;
    uint32_t options;
    bool is_expandable;
    size_t first_block;
    size_t block_count;
} vrk_laid_segment;

typedef VRK_ARRAY(vrk_laid_segment) vrk_laid_segments;

/* Both are in address order. Blocks neither overlap nor leave their segments. */
typedef struct vrk_layout {
    vrk_laid_segments segments;
    VRK_ARRAY(vrk_laid_block) blocks;
    size_t reserved;
    size_t requested;
    size_t largest_hole;
} vrk_layout;

/* After all up to the cursor has happened. Destroy the layout even after a failure. */
vrk_status vrk_layout_at(const vrk_recording *recording, vrk_cursor until, vrk_layout *layout);
void vrk_layout_destroy(vrk_layout *layout);

/* The segments that the notes add more often than they release, each on the stream of the last
 * note that adds it. A mapped run of an expandable range is one segment. Free the result even after
 * a failure.
 */
vrk_status vrk_net_segments(const vrk_note *notes, size_t count, vrk_laid_segments *segments);

#endif
