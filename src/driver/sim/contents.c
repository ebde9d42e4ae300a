/* Filling, reading and copying memory. */
#include "driver/sim/internal.h"

#include <string.h>

static vrk_status check_has_bytes(vrk_driver *driver)
{
    return vrk_sim_of(driver)->has_bytes
               ? VRK_OK
               : vrk_fail(VRK_ERROR_NOT_SUPPORTED, "this simulated memory has no contents");
}

static vrk_status sim_fill(vrk_driver *driver, vrk_context *context, vrk_stream stream,
                           vrk_filling filling)
{
    (void)context, (void)stream;
    VRK_TRY(check_has_bytes(driver));
    memset((void *)filling.address, filling.byte, filling.size);
    return VRK_OK;
}

static vrk_status sim_read(vrk_driver *driver, vrk_context *context, uintptr_t address, size_t size,
                           void *bytes)
{
    (void)context;
    VRK_TRY(check_has_bytes(driver));
    memcpy(bytes, (void *)address, size);
    return VRK_OK;
}

static vrk_status sim_start_copy(vrk_driver *driver, vrk_context *context, vrk_copier **copier,
                                 vrk_copy copy)
{
    (void)context, (void)copier;
    if (vrk_sim_of(driver)->has_bytes) {
        memcpy((void *)(copy.to_host ? copy.host : copy.device),
               (void *)(copy.to_host ? copy.device : copy.host), copy.size);
    }
    return VRK_OK;
}

static vrk_status sim_finish_copies(vrk_driver *driver, vrk_context *context, vrk_copier *copier)
{
    (void)driver, (void)context, (void)copier;
    return VRK_OK;
}

void vrk_sim_add_content_ops(vrk_driver_ops *ops)
{
    ops->fill = sim_fill;
    ops->read = sim_read;
    ops->start_copy = sim_start_copy;
    ops->finish_copies = sim_finish_copies;
}
