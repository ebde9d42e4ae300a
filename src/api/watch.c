/* Letting monitors watch memory from outside the process, and watermarks inside it. */
#include "api/process.h"
#include "base/cancel.h"
#include "diagnose/shared_stats.h"

#include <time.h>
#include <vramkeep/watch.h>

typedef struct watermark {
    vrk_watermark_callback callback;
    void *user_data;
    size_t bytes;
    /* As of the last look: */
    bool was_above;
    int64_t had_risen; /* the sum of all allocations */
    uint64_t clock;
} watermark;

static vrk_shared_stats shared_stats;

static struct {
    atomic_bool is_in_use;
    vrk_mutex mutex; /* guards the rest, and is taken before the allocator's */
    bool sees_every_call;
    watermark devices[VRK_MAX_DEVICES];
} watermarks = {.mutex = VRK_MUTEX(VRK_RANK_WATERMARKS)};

static VRK_THREAD_LOCAL bool is_in_callback;

/* Pools' figures are copies, and cost more the more pools there are. So each copy is paid for with
 * so many times its duration, out of savings. Half of those are kept for calls that change pools
 * for certain. */
enum {
    PRICE_OF_COPY = 20,
    MOST_SAVINGS_NS = 400000000
};

static struct {
    atomic_bool is_in_use;
    _Atomic int64_t paid_until_ns;
    atomic_size_t reserved[VRK_MAX_DEVICES]; /* at the last copy */
    vrk_mutex mutex;
} pool_copies = {.mutex = VRK_MUTEX(VRK_RANK_WATERMARKS)};

static vrk_counters *house_counters(const vrk_cache *cache)
{
    return vrk_shared_stats_house(&shared_stats, cache);
}

void vrk_watch_start(vrk_allocator *allocator, const vrk_settings *settings)
{
    if (!settings->publishes) {
        return;
    }
    if (vrk_shared_stats_open(&shared_stats, vrk_allocator_driver(allocator)->is_simulated) ==
        VRK_OK) {
        vrk_allocator_store_counters(allocator, house_counters);
    } else {
        vrk_warn(&vrk_process_warner,
                 "`vramkeep top` will not see this process, which cannot publish its statistics "
                 "(%s); publish_stats:False ends this warning",
                 vrk_error_draft());
    }
}

void vrk_watch_in_child(void)
{
    vrk_shared_stats_disown(&shared_stats);
    watermarks.is_in_use = false;
    pool_copies.is_in_use = false;
}

static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static void copy_pools(vrk_cache *cache, bool has_changed)
{
    if (!cache || vrk_cache_kind(cache) != VRK_MEMORY_DEVICE) {
        return;
    }
    size_t reserved = vrk_read_activity(cache).usage.reserved;
    has_changed |= reserved != pool_copies.reserved[vrk_cache_device(cache)];
    if (now_ns() - pool_copies.paid_until_ns < (has_changed ? 0 : MOST_SAVINGS_NS / 2)) {
        return;
    }
    vrk_mutex_lock(&pool_copies.mutex);
    int64_t start = now_ns();
    int64_t paid = pool_copies.paid_until_ns;
    pool_copies.reserved[vrk_cache_device(cache)] = reserved;
    vrk_shared_stats_copy_pools(&shared_stats, cache);
    paid = paid > start - MOST_SAVINGS_NS ? paid : start - MOST_SAVINGS_NS;
    pool_copies.paid_until_ns = paid + PRICE_OF_COPY * (now_ns() - start);
    vrk_mutex_unlock(&pool_copies.mutex);
}

void vrk_watch_new_pool(void)
{
    pool_copies.is_in_use = shared_stats.image != NULL;
}

void vrk_watch_pools(vrk_allocator *allocator)
{
    for (vrk_cache *cache = NULL;
         pool_copies.is_in_use && (cache = vrk_next_cache(allocator, cache));) {
        copy_pools(cache, true);
    }
}

void vrk_watch_after_call(void)
{
    if (pool_copies.is_in_use) {
        copy_pools(vrk_this_thread.last_cache, false);
    }
}

/* Allocated bytes cannot pass a watermark until reserved bytes have, and growth always comes this
 * way, so until then the fast path stays open. */
static void review_slow_path(vrk_allocator *allocator)
{
    bool is_needed = false;
    VRK_EACH_CACHE (cache, allocator) {
        const watermark *level = &watermarks.devices[vrk_cache_device(cache)];
        if (vrk_cache_kind(cache) == VRK_MEMORY_DEVICE && level->callback) {
            is_needed |= vrk_read_activity(cache).usage.reserved > level->bytes;
        }
    }
    if (is_needed != watermarks.sees_every_call) {
        watermarks.sees_every_call = is_needed;
        vrk_allocator_force_slow_path(allocator, VRK_SLOW_FOR_WATERMARK, is_needed);
    }
}

/* Frees do not come this way. How low they took the figure is found by taking away all that has
 * been allocated since the last look, which with several threads may be more than this block. */
static bool has_crossed(watermark *level, const vrk_block_view *view, vrk_watermark_info *info)
{
    vrk_activity now = vrk_read_activity(view->cache);
    size_t allocated = now.usage.allocated;
    int64_t risen = now.ever_allocated;
    /* The sums may have been reset since, which makes them start again from 0. */
    size_t rise = vrk_max((size_t)(risen >= level->had_risen ? risen - level->had_risen : risen),
                          view->block.size);
    bool has_dipped = now.clock != level->clock && vrk_excess(allocated, rise) <= level->bytes;
    bool was_below = !level->was_above || has_dipped;
    level->clock = now.clock;
    level->was_above = allocated > level->bytes;
    level->had_risen = risen;
    *info = (vrk_watermark_info){sizeof *info, view->context->device, level->bytes, allocated,
                                 now.usage.reserved};
    return was_below && level->was_above;
}

void vrk_watch_after_allocation(vrk_allocator *allocator, const void *pointer)
{
    vrk_watch_after_call();
    if (!watermarks.is_in_use || !pointer) {
        return;
    }
    watermark due = {0};
    vrk_watermark_info info;
    vrk_mutex_lock(&watermarks.mutex);
    review_slow_path(allocator);
    vrk_block_view view = vrk_view_live(allocator, &vrk_this_thread, pointer);
    if (view.cache && vrk_cache_kind(view.cache) == VRK_MEMORY_DEVICE) {
        watermark *level = &watermarks.devices[view.context->device];
        due = level->callback && has_crossed(level, &view, &info) ? *level : due;
    }
    vrk_mutex_unlock(&watermarks.mutex);
    if (due.callback && !is_in_callback) {
        VRK_NO_CANCEL;
        is_in_callback = true;
        due.callback(&info, due.user_data);
        is_in_callback = false;
    }
}

vrk_status vrk_set_watermark(int device, size_t bytes, vrk_watermark_callback callback,
                             void *user_data)
{
    vrk_allocator *allocator;
    vrk_status status = vrk_process_start_on(device, &allocator);
    if (status != VRK_OK) {
        return vrk_set_last_error(status);
    }
    vrk_mutex_lock(&watermarks.mutex);
    watermarks.devices[device] =
        (watermark){.callback = callback, .user_data = user_data, .bytes = bytes};
    bool is_in_use = false;
    for (int i = 0; i < VRK_MAX_DEVICES; i++) {
        is_in_use |= watermarks.devices[i].callback != NULL;
    }
    watermarks.is_in_use = is_in_use;
    review_slow_path(allocator);
    vrk_mutex_unlock(&watermarks.mutex);
    return VRK_OK;
}
