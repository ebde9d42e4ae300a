/* The public calls about devices and contexts. */
#include "api/arguments.h"
#include "api/process.h"
#include "driver/sim/sim.h"

vrk_status vrk_device_count(int *count)
{
    if (!count) {
        return vrk_set_last_error(vrk_fail_as_null("count"));
    }
    vrk_allocator *allocator;
    vrk_status status = vrk_process_start(&allocator);
    *count = status == VRK_OK ? vrk_allocator_driver(allocator)->device_count : 0;
    return vrk_set_last_error(status);
}

static vrk_status choose_simulated_device(int device)
{
    vrk_allocator *allocator;
    VRK_TRY(vrk_process_start_on(device, &allocator));
    if (!vrk_allocator_driver(allocator)->is_simulated) {
        return vrk_fail(VRK_ERROR_NOT_SUPPORTED,
                        "vrk_sim_set_device needs driver:sim; on a GPU, call cudaSetDevice");
    }
    return vrk_sim_choose_device(vrk_allocator_driver(allocator), device);
}

vrk_status vrk_sim_set_device(int device)
{
    return vrk_set_last_error(choose_simulated_device(device));
}

static vrk_status enable_peer_access(int device, int peer)
{
    vrk_allocator *allocator;
    vrk_cache *cache;
    VRK_TRY(vrk_process_start_on(device, &allocator));
    VRK_TRY(vrk_allocator_check_device(allocator, peer));
    VRK_TRY(vrk_allocator_cache(allocator, device, VRK_MEMORY_DEVICE, &cache));
    return peer == device ? VRK_OK : vrk_cache_add_peer(cache, peer);
}

vrk_status vrk_enable_peer_access(int device, int peer)
{
    return vrk_set_last_error(enable_peer_access(device, peer));
}

vrk_status vrk_open_pages_to_peers(void)
{
    vrk_allocator *allocator;
    vrk_status status = vrk_process_start(&allocator);
    return vrk_set_last_error(status == VRK_OK ? vrk_allocator_open_pages(allocator) : status);
}

vrk_status vrk_release_device(int device)
{
    vrk_allocator *allocator;
    vrk_status status = vrk_process_start_on(device, &allocator);
    return vrk_set_last_error(status == VRK_OK ? vrk_end_primary_context(allocator, device)
                                               : status);
}

vrk_status vrk_release_context(void)
{
    vrk_allocator *allocator;
    vrk_status status = vrk_process_start(&allocator);
    return vrk_set_last_error(status == VRK_OK ? vrk_end_current_context(allocator) : status);
}
