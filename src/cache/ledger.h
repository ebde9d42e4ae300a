/* A cache's statistics, in the form that is cheapest to keep exact. */
#ifndef VRK_CACHE_LEDGER_H
#define VRK_CACHE_LEDGER_H

#include "base/attributes.h"

#include <vramkeep/stats.h>

/* The current value is kept as its distance below the peak, so that one subtraction both
 * records a rise and shows whether it is a new peak. */
typedef struct vrk_gauge {
    int64_t headroom;
    int64_t peak;
    int64_t risen;    /* the sum of increases; for all pools, only those of the two parts count */
    int64_t at_reset; /* the current value when the sums were last zeroed */
} vrk_gauge;

#define VRK_DECLARE_GAUGE(name, ...) vrk_gauge name;
#define VRK_DECLARE_COUNTER(name, ...) int64_t name;

typedef struct vrk_gauges {
    VRK_STAT_FAMILIES(VRK_DECLARE_GAUGE)
} vrk_gauges;

typedef struct vrk_ledger {
    /* While no block is pending, "active" is just "allocated", so its gauges are left to lag. */
    size_t pending_blocks;
    volatile int64_t peak_resets; /* ticks before and after each, for monitors */
    vrk_gauges all;
    vrk_gauges pools[2]; /* small, large */
    VRK_STAT_OVERSIZES(VRK_DECLARE_GAUGE)
    VRK_STAT_COUNTERS(VRK_DECLARE_COUNTER)
} vrk_ledger;

#undef VRK_DECLARE_GAUGE
#undef VRK_DECLARE_COUNTER

/* A monitor may read a gauge while its writer is stopped between these stores. It rejects a
 * negative headroom, so the headroom is negative for as long as the two fields disagree. */
VRK_INLINE void vrk_gauge_move_peak_here(volatile vrk_gauge *gauge)
{
    int64_t current = gauge->peak - gauge->headroom;
    gauge->headroom = -1;
    gauge->peak = current;
    gauge->headroom = 0;
}

VRK_INLINE void vrk_gauge_lift(vrk_gauge *gauge, size_t amount)
{
    gauge->headroom -= (int64_t)amount;
    if (VRK_UNLIKELY(gauge->headroom < 0)) {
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
    gauge->headroom += (int64_t)amount;
}

static inline size_t vrk_gauge_now(const vrk_gauge *gauge)
{
    return (size_t)(gauge->peak - gauge->headroom);
}

/* `pool` is one of the ledger's two. */
#define VRK_RISE(ledger, pool, family, amount) \
    (vrk_gauge_rise(&(pool)->family, amount), vrk_gauge_lift(&(ledger)->all.family, amount))
#define VRK_FALL(ledger, pool, family, amount) \
    (vrk_gauge_fall(&(pool)->family, amount), vrk_gauge_fall(&(ledger)->all.family, amount))

/* Brings the gauges that lag up to date. */
void vrk_ledger_catch_up(vrk_ledger *ledger);

/* Around the time for which a block is freed but still active. */
void vrk_ledger_begin_pending(vrk_ledger *ledger);
void vrk_ledger_end_pending(vrk_ledger *ledger);

size_t vrk_ledger_pending_bytes(const vrk_ledger *ledger);

/* Fills in all but struct_size and max_split_size. */
void vrk_ledger_read(vrk_ledger *ledger, vrk_stats *stats);
void vrk_ledger_reset_peaks(vrk_ledger *ledger);
void vrk_ledger_reset_sums(vrk_ledger *ledger);

#endif
