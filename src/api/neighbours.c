/* wait_for_room_ms: sitting out a neighbour's spike. */
#include "api/process.h"
#include "base/cancel.h"
#include "diagnose/oom.h"

#include <time.h>

enum {
    LOOK_INTERVAL_NS = 20000000
};

bool vrk_wait_for_room(const vrk_shortage *shortage, const vrk_oom_info *info,
                       vrk_patience *patience)
{
    VRK_NO_CANCEL;
    vrk_settings settings = vrk_read_settings(shortage->cache);
    /* The neighbour may have let go between the failure and its diagnosis. */
    if (settings.room_wait_ms == 0 || !(vrk_oom_blames_others(shortage, info) ||
                                        (info->cause == VRK_OOM_REFUSED && patience->round < 2))) {
        return false;
    }
    vrk_warn(&vrk_process_warner,
             "others hold too much of device %d, so an allocation waits up to %zu ms for room, as "
             "wait_for_room_ms allows",
             info->device, settings.room_wait_ms);
    patience->microseconds = (int64_t)settings.room_wait_ms * 1000;
    vrk_driver *driver = vrk_allocator_driver(shortage->allocator);
    uint64_t clock = vrk_read_activity(shortage->cache).clock;
    while (vrk_patience_pause(patience)) {
        size_t free_bytes;
        nanosleep(&(struct timespec){.tv_nsec = LOOK_INTERVAL_NS}, NULL);
        /* Another thread's free may have made room too. */
        if (driver->ops.free_bytes(driver, shortage->context, &free_bytes) != VRK_OK ||
            vrk_excess(free_bytes, settings.headroom) >= shortage->needed ||
            vrk_read_activity(shortage->cache).clock != clock) {
            return true;
        }
    }
    return false;
}
