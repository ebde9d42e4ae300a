/* The two halves of the live view. Each shows a sample's selected rows. */
#ifndef VRK_TOOLS_TOP_LIVE_PANELS_H
#define VRK_TOOLS_TOP_LIVE_PANELS_H

#include "tools/top/live/canvas.h"
#include "tools/top/selection.h"

/* Draws in as much detail as fits, and gives the number of lines taken. */
int vrk_draw_gpus(vrk_box box, const vrk_sample *sample);

/* The row picked out in the table, which stays with its process as the order changes. */
typedef struct vrk_table_cursor {
    int pid;
    size_t gpu;
    int row;
    int first_row; /* on the screen */
    int pending_move;
} vrk_table_cursor;

void vrk_draw_processes(vrk_box box, const vrk_sample *sample, const vrk_selection *selection,
                        vrk_table_cursor *cursor);

#endif
