/* Reading another process's board. Nothing in it is trusted, and it changes as it is read. */
#ifndef VRK_MONITOR_BOARD_READER_H
#define VRK_MONITOR_BOARD_READER_H

#include "observe/board.h"

typedef struct vrk_board_entry {
    vrk_board_label label; /* with its text terminated */
    bool is_coherent;      /* if not, the figures mean nothing */
    int64_t allocated, reserved, fragmented, peak_allocated, ooms;
} vrk_board_entry;

/* Devices on which the process has nothing to show are left out. */
typedef struct vrk_board_reading {
    int pid;
    bool is_simulated;
    size_t count;
    vrk_board_entry entries[VRK_MAX_DEVICES];
} vrk_board_reading;

typedef enum vrk_board_verdict {
    VRK_BOARD_READ,
    VRK_BOARD_INVALID,
    VRK_BOARD_TOO_NEW
} vrk_board_verdict;

vrk_board_verdict vrk_board_read(int descriptor, vrk_board_reading *reading);

#endif
