#include "diagnose/room.h"

#include "base/cancel.h"
#include "driver/nvml/nvml.h"

static vrk_status ask_nvml(const char *uuid, size_t *free_bytes)
{
    VRK_NO_CANCEL;
    vrk_nvml *nvml;
    vrk_nvml_handle handle;
    vrk_nvml_memory memory = {0};
    VRK_TRY(vrk_nvml_open(&nvml));
    vrk_status status = vrk_nvml_find(nvml, uuid, &handle);
    if (status == VRK_OK) {
        status = vrk_nvml_read_memory(nvml, handle, &memory);
    }
    vrk_nvml_close(nvml);
    *free_bytes = memory.free;
    return status;
}

static vrk_status read_free_bytes(vrk_driver *driver, vrk_cache *cache, size_t *free_bytes)
{
    vrk_context *context = vrk_cache_context(cache);
    vrk_status status =
        context ? driver->ops.free_bytes(driver, context, free_bytes) : VRK_ERROR_CONTEXT_LOST;
    if (status != VRK_ERROR_CONTEXT_LOST) {
        return status;
    }
    status = ask_nvml(vrk_cache_facts(cache)->uuid, free_bytes);
    if (status == VRK_OK || status == VRK_ERROR_DEVICE_FAULT) {
        /* A lost GPU is no fault of this process, which can still use the others. */
        return status == VRK_OK ? VRK_OK : VRK_ERROR_DRIVER;
    }
    vrk_stream_facts facts;
    VRK_TRY(driver->ops.resolve(driver, VRK_STREAM_LEGACY, vrk_cache_device(cache), &facts));
    return driver->ops.free_bytes(driver, facts.context, free_bytes);
}

vrk_status vrk_read_device_memory(vrk_allocator *allocator, int device, vrk_device_memory *memory)
{
    vrk_cache *cache;
    size_t free_bytes;
    VRK_TRY(vrk_allocator_cache(allocator, device, VRK_MEMORY_DEVICE, &cache));
    vrk_status status = read_free_bytes(vrk_allocator_driver(allocator), cache, &free_bytes);
    if (status == VRK_ERROR_OUT_OF_MEMORY) {
        free_bytes = 0; /* too little even for a context */
    } else {
        VRK_TRY(status);
    }
    *memory = vrk_read_room(cache, free_bytes);
    return VRK_OK;
}
