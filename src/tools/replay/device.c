#include "tools/replay/device.h"

#include <string.h>

static _Thread_local vrk_replay_device *current;

static vrk_status free_bytes(vrk_driver *driver, vrk_context *context, size_t *bytes)
{
    VRK_TRY(current->plain.free_bytes(driver, context, bytes));
    *bytes = vrk_excess(*bytes, current->withheld);
    return VRK_OK;
}

static bool is_withheld(vrk_driver *driver, vrk_context *context, size_t size)
{
    size_t bytes;
    return current->withheld && free_bytes(driver, context, &bytes) == VRK_OK && size > bytes;
}

static vrk_status allocate(vrk_driver *driver, vrk_context *context, vrk_memory_kind kind,
                           size_t size, uintptr_t *address)
{
    VRK_TRY(is_withheld(driver, context, size)
                ? VRK_ERROR_OUT_OF_MEMORY
                : current->plain.allocate(driver, context, kind, size, address));
    if (current->on_segment) {
        current->on_segment(current->user_data, size);
    }
    return VRK_OK;
}

static vrk_status map(vrk_driver *driver, vrk_context *context, vrk_extent extent,
                      const vrk_mapping *mapping)
{
    return is_withheld(driver, context, extent.size)
               ? VRK_ERROR_OUT_OF_MEMORY
               : current->plain.map(driver, context, extent, mapping);
}

static vrk_status await(vrk_driver *driver, vrk_context *context, vrk_driver_event *event)
{
    current->host_waits++;
    return current->plain.await(driver, context, event);
}

static vrk_status synchronize(vrk_driver *driver, vrk_context *context)
{
    current->host_waits++;
    return current->plain.synchronize(driver, context);
}

vrk_status vrk_replay_device_open(const vrk_settings *settings, vrk_replay_device *device)
{
    *device = (vrk_replay_device){0};
    VRK_TRY(vrk_sim_open(settings, false, &device->driver));
    vrk_driver_ops *ops = &device->driver->ops;
    device->plain = *ops;
    ops->free_bytes = free_bytes;
    ops->allocate = allocate;
    ops->map = map;
    ops->await = await;
    ops->synchronize = synchronize;
    current = device;
    return VRK_OK;
}

vrk_costs vrk_replay_device_costs(const vrk_replay_device *device)
{
    return (vrk_costs){vrk_sim_count_calls(device->driver), device->host_waits};
}

/* Every member is a count. */
vrk_costs vrk_costs_since(vrk_costs now, vrk_costs before)
{
    size_t counts[2][sizeof now / sizeof(size_t)];
    memcpy(counts[0], &now, sizeof now);
    memcpy(counts[1], &before, sizeof before);
    for (size_t i = 0; i < VRK_COUNT(counts[0]); i++) {
        counts[0][i] -= counts[1][i];
    }
    memcpy(&now, counts[0], sizeof now);
    return now;
}

size_t vrk_driver_allocs(const vrk_costs *costs)
{
    return costs->calls.segments_allocated + costs->calls.pages_created;
}

size_t vrk_driver_frees(const vrk_costs *costs)
{
    return costs->calls.segments_freed + costs->calls.pages_released;
}

size_t vrk_driver_calls(const vrk_costs *costs)
{
    return vrk_driver_allocs(costs) + vrk_driver_frees(costs) + costs->calls.pages_aliased +
           costs->calls.aliases_unmapped;
}

/* Published latencies, in microseconds. Those of segments are a line through the WinRapids
 * project's medians, on an RTX PRO 6000 under Windows. The rest are the vAttention paper's for
 * 2 MiB pages, as transcribed by others, and are taken to hold for any size. */
double vrk_modelled_driver_seconds(const vrk_costs *costs)
{
    const vrk_sim_calls *calls = &costs->calls;
    const struct {
        size_t count;
        double each;
    } prices[] = {
        {calls->segments_allocated, 50},     {calls->segment_bytes_allocated / VRK_MIB, 1.2},
        {calls->segments_freed, 250},        {calls->segment_bytes_freed / VRK_MIB, 15},
        {calls->pages_created, 29 + 2 + 38}, /* create, map, set access */
        {calls->pages_released, 34 + 23},    /* unmap, release */
        {calls->pages_aliased, 2 + 38 + 34}, /* map, set access, and one day unmap */
        {calls->ranges_reserved, 2},         {calls->ranges_freed, 1},
    };
    double microseconds = 0;
    for (size_t i = 0; i < VRK_COUNT(prices); i++) {
        microseconds += (double)prices[i].count * prices[i].each;
    }
    return microseconds / 1e6;
}
