/* The public calls that ask how much memory could be had. */
#include "diagnose/room.h"

#include "api/arguments.h"
#include "api/process.h"

static vrk_status get_device_memory(int device, vrk_device_memory *memory)
{
    vrk_allocator *allocator;
    vrk_device_memory read;
    VRK_TRY(vrk_process_start_on(device, &allocator));
    VRK_TRY(vrk_read_device_memory(allocator, device, &read));
    return vrk_write_struct(memory, &read, sizeof read);
}

vrk_status vrk_get_device_memory(int device, vrk_device_memory *memory)
{
    return vrk_set_last_error(get_device_memory(device, memory));
}

static vrk_status pick_device(int *picked)
{
    vrk_allocator *allocator;
    VRK_TRY(vrk_process_start_on(0, &allocator));
    vrk_status status = VRK_OK;
    int best = -1;
    size_t most_room = 0;
    for (int device = 0; device < vrk_allocator_driver(allocator)->device_count; device++) {
        vrk_device_memory memory;
        status = vrk_read_device_memory(allocator, device, &memory);
        if (status == VRK_OK && (best < 0 || memory.room_bytes > most_room)) {
            best = device;
            most_room = memory.room_bytes;
        }
    }
    if (best < 0) {
        return status;
    }
    *picked = best;
    return VRK_OK;
}

vrk_status vrk_pick_device(int *device)
{
    return vrk_set_last_error(device ? pick_device(device) : vrk_fail_as_null("device"));
}

static vrk_status get_largest_allocation(vrk_stream stream, size_t *bytes)
{
    vrk_allocator *allocator;
    *bytes = 0;
    VRK_TRY(vrk_process_start(&allocator));
    return vrk_read_largest_request(allocator, &vrk_this_thread, stream, bytes);
}

vrk_status vrk_get_largest_allocation(vrk_stream stream, size_t *bytes)
{
    return vrk_set_last_error(bytes ? get_largest_allocation(stream, bytes)
                                    : vrk_fail_as_null("bytes"));
}
