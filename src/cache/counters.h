/* A cache's statistics, in the form that is cheapest to keep exact. */
#ifndef VRK_CACHE_COUNTERS_H
#define VRK_CACHE_COUNTERS_H

#include "base/attributes.h"

#include <vramkeep/stats.h>

/* Every statistic, wherever vrk_stats has it. VRK_SKIP leaves out a kind. */
#define VRK_EACH_STAT(FAMILY, GAUGE, COUNTER) \
    VRK_STAT_FAMILIES(FAMILY)                 \
    VRK_STAT_OVERSIZES(GAUGE) VRK_STAT_COUNTERS(COUNTER) VRK_STAT_ADDITIONS(FAMILY, GAUGE, COUNTER)
#define VRK_SKIP(...)

/* The current value is kept as its distance below the peak, so that one subtraction both
 * records a rise and shows whether it is a new peak. */
typedef struct vrk_gauge {
    int64_t below_peak;
    int64_t peak;
    int64_t risen;    /* the sum of increases; for `all`, only those of `by_size` count */
    int64_t at_reset; /* the current value when the sums were last zeroed */
} vrk_gauge;

#define VRK_DECLARE_GAUGE(name, ...) vrk_gauge name;
#define VRK_DECLARE_COUNTER(name, ...) int64_t name;

typedef struct vrk_gauges {
    VRK_EACH_STAT(VRK_DECLARE_GAUGE, VRK_SKIP, VRK_SKIP)
} vrk_gauges;

typedef struct vrk_counters {
    /* While no block is pending, "active" is just "allocated", so its gauges are left to lag. */
    size_t pending_blocks;
    volatile int64_t peak_resets; /* ticks before and after each, for monitors */
    vrk_gauges all;
    vrk_gauges by_size[2]; /* small, large */
    VRK_EACH_STAT(VRK_SKIP, VRK_DECLARE_GAUGE, VRK_DECLARE_COUNTER)
} vrk_counters;

#undef VRK_DECLARE_GAUGE
#undef VRK_DECLARE_COUNTER

/* Without this, an ARM processor may show a monitor the store before earlier ones. */
#define VRK_STORE_IN_ORDER(field, value) __atomic_store_n(&(field), value, __ATOMIC_RELEASE)

/* A monitor may read a gauge while its writer is stopped between these stores. It rejects a
 * negative below_peak, so the below_peak is negative for as long as the two fields disagree. */
VRK_INLINE void vrk_gauge_move_peak_here(volatile vrk_gauge *gauge)
{
    int64_t current = gauge->peak - gauge->below_peak;
    VRK_STORE_IN_ORDER(gauge->below_peak, -1);
    VRK_STORE_IN_ORDER(gauge->peak, current);
    VRK_STORE_IN_ORDER(gauge->below_peak, 0);
}

VRK_INLINE void vrk_gauge_lift(vrk_gauge *gauge, size_t amount)
{
    gauge->below_peak -= (int64_t)amount;
    if (VRK_UNLIKELY(gauge->below_peak < 0)) {
        vrk_gauge_move_peak_here(gauge);
    }
}

VRK_INLINE void vrk_gauge_rise(vrk_gauge *gauge, size_t amount)
{
    gauge->risen += (int64_t)amount;
    vrk_gauge_lift(gauge, amount);
}

VRK_INLINE void vrk_gauge_fall(vrk_gauge *gauge, size_t amount)
{
    gauge->below_peak += (int64_t)amount;
}

static inline size_t vrk_gauge_now(const vrk_gauge *gauge)
{
    return (size_t)(gauge->peak - gauge->below_peak);
}

/* `gauges` is one of `by_size`. */
#define VRK_RISE(counters, gauges, family, amount) \
    (vrk_gauge_rise(&(gauges)->family, amount), vrk_gauge_lift(&(counters)->all.family, amount))
#define VRK_FALL(counters, gauges, family, amount) \
    (vrk_gauge_fall(&(gauges)->family, amount), vrk_gauge_fall(&(counters)->all.family, amount))

/* Brings the gauges that lag up to date. */
void vrk_counters_catch_up(vrk_counters *counters);

/* A block is about to be freed but still active. Its end is a fall in `pending_blocks`. */
VRK_INLINE void vrk_counters_begin_pending(vrk_counters *counters)
{
    if (counters->pending_blocks == 0) {
        vrk_counters_catch_up(counters);
    }
    counters->pending_blocks++;
}

size_t vrk_counters_pending_bytes(const vrk_counters *counters);

/* Fills in all but struct_size and max_split_size. */
void vrk_counters_read(vrk_counters *counters, vrk_stats *stats);
void vrk_counters_reset_peaks(vrk_counters *counters);
void vrk_counters_reset_sums(vrk_counters *counters);

#endif
