/* The file is copied and never mapped, so that no file can fault the monitor. */
#include "tools/top/shared_stats_reader.h"

#include <limits.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

enum {
    LARGEST_SLOT = 16384,
    MOST_COPIES = 8
};

/* Far beyond any device, and low enough that sums stay exact in a double. */
#define LARGEST_FIGURE ((int64_t)1 << 48)

typedef struct raw_figures {
    int64_t at[VRK_SHARED_STATS_FIGURE_COUNT];
} raw_figures;

static bool is_sound(const vrk_shared_stats_header *header)
{
    if (header->version != VRK_SHARED_STATS_VERSION || header->pid > INT_MAX ||
        header->figure_count < VRK_SHARED_STATS_FIGURE_COUNT ||
        header->slot_size < sizeof(vrk_shared_stats_label) || header->slot_size > LARGEST_SLOT) {
        return false;
    }
    for (size_t i = 0; i < VRK_SHARED_STATS_FIGURE_COUNT; i++) {
        if (header->figure_offsets[i] > header->slot_size - sizeof(int64_t)) {
            return false;
        }
    }
    return true;
}

/* The writer updates a figure in several stores, and several figures in a row, so a copy can
 * catch it halfway. Most such copies contradict themselves. */
static bool interpret(const raw_figures *raw, vrk_shared_stats_entry *entry)
{
    const int64_t *at = raw->at;
    for (size_t i = 0; i < VRK_SHARED_STATS_FIGURE_COUNT; i++) {
        if (at[i] < 0 || at[i] > LARGEST_FIGURE) {
            return false;
        }
    }
    int64_t allocated = at[VRK_SHARED_STATS_ALLOCATED_PEAK] - at[VRK_SHARED_STATS_ALLOCATED_BELOW];
    int64_t reserved = at[VRK_SHARED_STATS_RESERVED_PEAK] - at[VRK_SHARED_STATS_RESERVED_BELOW];
    int64_t fragmented =
        at[VRK_SHARED_STATS_FRAGMENTED_PEAK] - at[VRK_SHARED_STATS_FRAGMENTED_BELOW];
    if (allocated < 0 || fragmented < 0 || allocated + fragmented > reserved) {
        return false;
    }
    entry->is_coherent = true;
    entry->allocated = allocated;
    entry->reserved = reserved;
    entry->fragmented = fragmented;
    entry->peak_allocated = at[VRK_SHARED_STATS_ALLOCATED_PEAK];
    entry->ooms = at[VRK_SHARED_STATS_OOMS];
    return true;
}

/* A distance below a peak means something only beside the peak that it was measured from. Between
 * resets a peak only rises, so one that is the same before and after a copy stood still for it. */
static bool peaks_stood_still(const raw_figures *before, const raw_figures *copy,
                              const raw_figures *after)
{
    static const int gauges[][2] = {
        {VRK_SHARED_STATS_ALLOCATED_PEAK, VRK_SHARED_STATS_ALLOCATED_BELOW},
        {VRK_SHARED_STATS_RESERVED_PEAK, VRK_SHARED_STATS_RESERVED_BELOW},
        {VRK_SHARED_STATS_FRAGMENTED_PEAK, VRK_SHARED_STATS_FRAGMENTED_BELOW}};
    for (size_t i = 0; i < VRK_COUNT(gauges); i++) {
        int peak = gauges[i][0];
        bool is_at_peak = copy->at[gauges[i][1]] == 0; /* and every peak was once true */
        if (!is_at_peak &&
            (before->at[peak] != copy->at[peak] || copy->at[peak] != after->at[peak])) {
            return false;
        }
    }
    return before->at[VRK_SHARED_STATS_PEAK_RESETS] == after->at[VRK_SHARED_STATS_PEAK_RESETS];
}

/* A system call is no fence on ARM. */
static void keep_copies_in_order(void)
{
#if !defined(__SANITIZE_THREAD__) /* under which gcc refuses a fence */
    atomic_thread_fence(memory_order_acquire);
#endif
}

static bool is_figure(int64_t figure)
{
    return figure >= 0 && figure <= LARGEST_FIGURE;
}

/* False if they are not to be believed. */
static bool tidy_pools(vrk_shared_stats_pools *pools)
{
    for (size_t i = 0; i < vrk_min(pools->count, VRK_SHARED_STATS_MOST_POOLS); i++) {
        vrk_shared_stats_pool *pool = &pools->rows[i];
        pool->name[sizeof pool->name - 1] = '\0';
        pool->limit_bytes = is_figure(pool->limit_bytes) ? pool->limit_bytes : -1;
        if (!is_figure(pool->number) || !is_figure(pool->reserved_bytes) ||
            !is_figure(pool->graph_bytes) || !is_figure(pool->paused_bytes)) {
            return false;
        }
    }
    return true;
}

/* A copy counts if no change was under way before it, and none had begun after it. */
static void read_pools(int descriptor, off_t start, vrk_shared_stats_pools *pools)
{
    for (int copy = 0; copy < MOST_COPIES; copy++, sched_yield()) {
        uint32_t before = 1;
        uint32_t after = 0;
        bool is_read = pread(descriptor, &before, sizeof before, start) > 0;
        keep_copies_in_order();
        is_read = is_read && pread(descriptor, pools, sizeof *pools, start) == sizeof *pools;
        keep_copies_in_order();
        is_read = is_read && pread(descriptor, &after, sizeof after, start) > 0;
        if (is_read && before == after && before % 2 == 0 && tidy_pools(pools)) {
            return;
        }
    }
    pools->count = 0;
}

/* Copies the slot until a copy is coherent, and the two around it vouch for its peaks. */
static bool read_slot(int descriptor, const vrk_shared_stats_header *header, size_t index,
                      vrk_shared_stats_entry *entry)
{
    unsigned char slot[LARGEST_SLOT];
    raw_figures before = {{0}};
    raw_figures last = {{0}};
    off_t start = (off_t)header->first_slot + (off_t)(index * header->slot_size);
    *entry = (vrk_shared_stats_entry){0};
    for (int copy = 0; copy < MOST_COPIES; copy++) {
        if (pread(descriptor, slot, header->slot_size, start) != (ssize_t)header->slot_size) {
            return false;
        }
        keep_copies_in_order();
        raw_figures raw;
        for (size_t i = 0; i < VRK_SHARED_STATS_FIGURE_COUNT; i++) {
            memcpy(&raw.at[i], slot + header->figure_offsets[i], sizeof raw.at[i]);
        }
        if (copy >= 2) {
            if (peaks_stood_still(&before, &last, &raw) && interpret(&last, entry)) {
                break;
            }
            sched_yield(); /* the writer may have been preempted on this very core */
        }
        before = last;
        last = raw;
    }
    vrk_shared_stats_label *label = &entry->label;
    if (header->flags & VRK_SHARED_STATS_HAS_POOLS) {
        read_pools(descriptor, start + (off_t)sizeof *label, &entry->pools);
    }
    memcpy(label, slot, sizeof *label);
    label->uuid[sizeof label->uuid - 1] = label->name[sizeof label->name - 1] = '\0';
    return label->uuid[0] && label->device >= 0 && label->device <= INT_MAX &&
           label->total_bytes > 0 && label->total_bytes <= LARGEST_FIGURE;
}

vrk_shared_stats_verdict vrk_shared_stats_read(int descriptor, vrk_shared_stats_reading *reading)
{
    vrk_shared_stats_header header;
    reading->count = 0;
    if (pread(descriptor, &header, sizeof header, 0) != (ssize_t)sizeof header ||
        memcmp(header.magic, VRK_SHARED_STATS_MAGIC, sizeof header.magic) != 0) {
        return VRK_SHARED_STATS_INVALID;
    }
    if (!is_sound(&header)) {
        return header.version > VRK_SHARED_STATS_VERSION ? VRK_SHARED_STATS_TOO_NEW
                                                         : VRK_SHARED_STATS_INVALID;
    }
    reading->pid = (int)header.pid;
    reading->is_simulated = header.flags & VRK_SHARED_STATS_SIMULATED;
    for (size_t i = 0; i < vrk_min(header.slot_count, VRK_MAX_DEVICES); i++) {
        vrk_shared_stats_entry *entry = &reading->entries[reading->count];
        if (!read_slot(descriptor, &header, i, entry)) {
            reading->count = 0;
            return VRK_SHARED_STATS_INVALID;
        }
        reading->count += !entry->is_coherent || entry->reserved || entry->peak_allocated ||
                          entry->ooms || entry->pools.count;
    }
    return VRK_SHARED_STATS_READ;
}
