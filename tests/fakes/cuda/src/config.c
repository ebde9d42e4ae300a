/* The machine's settings: their defaults, and their values from the environment. */
#include "calls.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>

fake_cuda_config config;

fake_cuda_config fake_cuda_defaults(void)
{
    return (fake_cuda_config){
        .driver_version = 13000,
        .device_count = 2,
        .capacity = (size_t)80 << 30,
        .host_capacity = (size_t)64 << 30,
        .max_reservation = SIZE_MAX,
        .address_space = (size_t)48 << 40,
        .vmm = true,
        .rdma = true,
        .descriptor_handles = true,
        .recommended_granularity = FAKE_CUDA_GRANULARITY,
        .peer_access = true,
        .max_pending_work = 8192,
        .max_allocation = SIZE_MAX,
        .capture_queries = FAKE_CUDA_QUERIES_OF_CONTEXT,
        .legacy_streams_share_id = true,
        .green_shares_events = true,
        .report_refusals = true,
    };
}

static size_t setting(const char *field, size_t fallback)
{
    static const char units[] = "KMGT";
    char name[64];
    snprintf(name, sizeof name, "FAKE_CUDA_%s", field);
    for (char *letter = name; *letter; letter++) {
        *letter = (char)toupper((unsigned char)*letter);
    }
    const char *text = getenv(name);
    if (!text) {
        return fallback;
    }
    char *end;
    errno = 0;
    size_t value = strtoull(text, &end, 10);
    const char *unit = *end ? strchr(units, *end) : NULL;
    unsigned shift = unit ? 10 * (unsigned)(unit - units + 1) : 0;
    if (!isdigit((unsigned char)*text) || errno || end[unit != NULL] || value > SIZE_MAX >> shift) {
        die("%s=%s is not a whole number with an optional K, M, G or T", name, text);
    }
    return value << shift;
}

#define READ(type, field) (config.field = (type)setting(#field, (size_t)config.field))

__attribute__((constructor)) static void read_environment(void)
{
    config = fake_cuda_defaults();
    config.finish_after_queries = 2;
    config.background_destructors = true;
    READ(int, driver_version);
    READ(int, device_count);
    READ(int, init_result);
    READ(size_t, capacity);
    READ(size_t, other_processes);
    READ(size_t, host_capacity);
    READ(size_t, max_reservation);
    READ(size_t, address_space);
    READ(bool, vmm);
    READ(bool, rdma);
    READ(bool, rdma_lies);
    READ(bool, peer_access);
    READ(bool, align_256);
    READ(bool, aligns_ranges);
    READ(bool, exact_footprint);
    READ(bool, init_forks);
    READ(bool, descriptor_handles);
    READ(int, fabric_handles);
    READ(size_t, recommended_granularity);
    READ(bool, integrated);
    READ(size_t, page_cache);
    READ(size_t, max_allocation);
    READ(size_t, finish_after_queries);
    READ(size_t, max_pending_work);
    READ(bool, events_lag);
    READ(bool, forgives_ended_captures);
    READ(bool, background_destructors);
    READ(size_t, destructor_delay_us);
    READ(size_t, finish_after_us);
    READ(bool, frees_wait);
    READ(int, capture_queries);
    READ(bool, per_thread_streams_share_id);
    READ(bool, unmap_spoils_capture);
    READ(bool, partial_maps);
    READ(bool, reset_revokes_access);
    READ(bool, reset_keeps_context_id);
    READ(bool, legacy_streams_share_id);
    READ(size_t, context_ids_above);
    READ(int, thread_exit);
    READ(bool, destructors_in_order);
    READ(bool, green_shares_events);
    READ(bool, any_abi);
    READ(bool, report_refusals);
    reset_lookup();
}
