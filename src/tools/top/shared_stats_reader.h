/* Reading another process's shared statistics. They are not trusted, and change as they are read.
 */
#ifndef VRK_TOOLS_TOP_SHARED_STATS_READER_H
#define VRK_TOOLS_TOP_SHARED_STATS_READER_H

#include "config/settings.h"
#include "format/shared_stats.h"

typedef struct vrk_shared_stats_entry {
    vrk_shared_stats_label label; /* with its text terminated */
    bool is_coherent;             /* if not, the figures mean nothing */
    int64_t allocated, reserved, fragmented, peak_allocated, ooms;
    vrk_shared_stats_pools pools; /* with their names terminated; none if they could not be read */
} vrk_shared_stats_entry;

/* Devices on which the process has nothing to show are left out. */
typedef struct vrk_shared_stats_reading {
    int pid;
    bool is_simulated;
    size_t count;
    vrk_shared_stats_entry entries[VRK_MAX_DEVICES];
} vrk_shared_stats_reading;

typedef enum vrk_shared_stats_verdict {
    VRK_SHARED_STATS_READ,
    VRK_SHARED_STATS_INVALID,
    VRK_SHARED_STATS_TOO_NEW
} vrk_shared_stats_verdict;

vrk_shared_stats_verdict vrk_shared_stats_read(int descriptor, vrk_shared_stats_reading *reading);

#endif
