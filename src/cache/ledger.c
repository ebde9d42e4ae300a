#include "cache/ledger.h"

static void follow(vrk_gauge *active, const vrk_gauge *allocated)
{
    active->peak = active->peak > allocated->peak ? active->peak : allocated->peak;
    active->headroom = active->peak - (int64_t)vrk_gauge_now(allocated);
    active->risen = allocated->risen;
}

void vrk_ledger_catch_up(vrk_ledger *ledger)
{
    vrk_gauges *const scopes[] = {&ledger->all, &ledger->pools[0], &ledger->pools[1]};
    for (size_t i = 0; ledger->pending_blocks == 0 && i < VRK_COUNT(scopes); i++) {
        follow(&scopes[i]->active, &scopes[i]->allocation);
        follow(&scopes[i]->active_bytes, &scopes[i]->allocated_bytes);
    }
}

void vrk_ledger_begin_pending(vrk_ledger *ledger)
{
    vrk_ledger_catch_up(ledger);
    ledger->pending_blocks++;
}

void vrk_ledger_end_pending(vrk_ledger *ledger)
{
    ledger->pending_blocks--;
}

size_t vrk_ledger_pending_bytes(const vrk_ledger *ledger)
{
    if (ledger->pending_blocks == 0) {
        return 0;
    }
    return vrk_gauge_now(&ledger->all.active_bytes) - vrk_gauge_now(&ledger->all.allocated_bytes);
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

void vrk_ledger_read(vrk_ledger *ledger, vrk_stats *stats)
{
    vrk_ledger_catch_up(ledger);
#define READ_FAMILY(name, ...) \
    stats->name = read_family(&ledger->all.name, &ledger->pools[0].name, &ledger->pools[1].name);
#define READ_GAUGE(name, ...) stats->name = read_gauge(&ledger->name, ledger->name.risen);
#define READ_COUNTER(name, ...) stats->name = ledger->name;
    VRK_STAT_FAMILIES(READ_FAMILY)
    VRK_STAT_OVERSIZES(READ_GAUGE)
    VRK_STAT_COUNTERS(READ_COUNTER)
}

static void visit_gauges(vrk_ledger *ledger, void (*visit)(vrk_gauge *))
{
    vrk_ledger_catch_up(ledger);
#define VISIT_FAMILY(name, ...) \
    visit(&ledger->all.name), visit(&ledger->pools[0].name), visit(&ledger->pools[1].name);
#define VISIT_GAUGE(name, ...) visit(&ledger->name);
    VRK_STAT_FAMILIES(VISIT_FAMILY)
    VRK_STAT_OVERSIZES(VISIT_GAUGE)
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

void vrk_ledger_reset_peaks(vrk_ledger *ledger)
{
    ledger->peak_resets++;
    visit_gauges(ledger, reset_peak);
    ledger->peak_resets++;
}

void vrk_ledger_reset_sums(vrk_ledger *ledger)
{
    visit_gauges(ledger, reset_sums);
#define ZERO_COUNTER(name, ...) ledger->name = 0;
    VRK_STAT_COUNTERS(ZERO_COUNTER)
}
