#include "cache/counters.h"

_Static_assert(offsetof(vrk_stats, max_split_size) == 976,
               "released fields never move: a new statistic goes in VRK_STAT_ADDITIONS");

static void follow(vrk_gauge *active, const vrk_gauge *allocated)
{
    active->peak = active->peak > allocated->peak ? active->peak : allocated->peak;
    active->below_peak = active->peak - (int64_t)vrk_gauge_now(allocated);
    active->risen = allocated->risen;
}

void vrk_counters_catch_up(vrk_counters *counters)
{
    vrk_gauges *const scopes[] = {&counters->all, &counters->by_size[0], &counters->by_size[1]};
    for (size_t i = 0; counters->pending_blocks == 0 && i < VRK_COUNT(scopes); i++) {
        follow(&scopes[i]->active, &scopes[i]->allocation);
        follow(&scopes[i]->active_bytes, &scopes[i]->allocated_bytes);
    }
}

size_t vrk_counters_pending_bytes(const vrk_counters *counters)
{
    if (counters->pending_blocks == 0) {
        return 0;
    }
    return vrk_gauge_now(&counters->all.active_bytes) -
           vrk_gauge_now(&counters->all.allocated_bytes);
}

static vrk_stat read_gauge(const vrk_gauge *gauge, int64_t risen)
{
    int64_t current = (int64_t)vrk_gauge_now(gauge);
    return (vrk_stat){current, gauge->peak, risen, risen - (current - gauge->at_reset)};
}

static vrk_stat_family read_family(const vrk_gauge *all, const vrk_gauge *small,
                                   const vrk_gauge *large)
{
    return (vrk_stat_family){read_gauge(all, small->risen + large->risen),
                             read_gauge(small, small->risen), read_gauge(large, large->risen)};
}

void vrk_counters_read(vrk_counters *counters, vrk_stats *stats)
{
    vrk_counters_catch_up(counters);
#define READ_FAMILY(name, ...) \
    stats->name =              \
        read_family(&counters->all.name, &counters->by_size[0].name, &counters->by_size[1].name);
#define READ_GAUGE(name, ...) stats->name = read_gauge(&counters->name, counters->name.risen);
#define READ_COUNTER(name, ...) stats->name = counters->name;
    VRK_EACH_STAT(READ_FAMILY, READ_GAUGE, READ_COUNTER)
}

static void visit_gauges(vrk_counters *counters, void (*visit)(vrk_gauge *))
{
    vrk_counters_catch_up(counters);
#define VISIT_FAMILY(name, ...)                                    \
    visit(&counters->all.name), visit(&counters->by_size[0].name), \
        visit(&counters->by_size[1].name);
#define VISIT_GAUGE(name, ...) visit(&counters->name);
    VRK_EACH_STAT(VISIT_FAMILY, VISIT_GAUGE, VRK_SKIP)
}

static void reset_peak(vrk_gauge *gauge)
{
    vrk_gauge_move_peak_here(gauge);
}

static void reset_sums(vrk_gauge *gauge)
{
    gauge->risen = 0;
    gauge->at_reset = (int64_t)vrk_gauge_now(gauge);
}

void vrk_counters_reset_peaks(vrk_counters *counters)
{
    VRK_STORE_IN_ORDER(counters->peak_resets, counters->peak_resets + 1);
    visit_gauges(counters, reset_peak);
    VRK_STORE_IN_ORDER(counters->peak_resets, counters->peak_resets + 1);
}

void vrk_counters_reset_sums(vrk_counters *counters)
{
    visit_gauges(counters, reset_sums);
#define ZERO_COUNTER(name, ...) counters->name = 0;
    VRK_EACH_STAT(VRK_SKIP, VRK_SKIP, ZERO_COUNTER)
}
