/* The recent past of each GPU and process, and the flags that follow from it. */
#ifndef VRK_TOOLS_TOP_TRENDS_H
#define VRK_TOOLS_TOP_TRENDS_H

#include "tools/top/sample.h"

enum {
    VRK_HISTORY_LENGTH = 256,
    VRK_CLIMB_SCALES = 2
};

typedef struct vrk_point {
    float used, reserved, allocated, utilization;
} vrk_point;

/* Follows the lowest allocated bytes of each period, which a leak raises and a cycle does not. */
typedef struct vrk_climb {
    double period_start;
    unsigned period_samples;
    double floor, last_floor;
    unsigned rises; /* in a row */
} vrk_climb;

struct vrk_trend {
    vrk_trend *next;
    int pid; /* 0 for a GPU */
    unsigned long long start_ticks;
    vrk_short_text place; /* the GPU */
    unsigned seen_in;
    double last_busy;
    vrk_climb climbs[VRK_CLIMB_SCALES];
    size_t point_count; /* ever added */
    vrk_point points[VRK_HISTORY_LENGTH];
};

/* The point `age` refreshes ago, which is all NAN if there is none. */
vrk_point vrk_trend_point(const vrk_trend *trend, size_t age);

/* Start it zeroed. */
typedef struct vrk_trends {
    vrk_trend *buckets[256];
    unsigned refreshes;
} vrk_trends;

/* Records the sample, sets its rows' trends and flags, and forgets what has gone. */
void vrk_trends_update(vrk_trends *trends, vrk_sample *sample, double now);
void vrk_trends_destroy(vrk_trends *trends);

#endif
