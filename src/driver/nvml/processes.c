/* NVML's lists of processes, which may grow between asking for their length and reading them. */
#include "base/size.h"
#include "driver/nvml/loader.h"

#include <limits.h>
#include <stdlib.h>
#include <time.h>

enum {
    FIRST_CAPACITY = 128,
    MOST_ITEMS = 1 << 16,
    /* Some drivers write longer entries than they declare. */
    ENTRY_ROOM = 2 * sizeof(vrk_nvml_entry)
};

typedef vrk_nvml_result (*lister)(vrk_nvml_handle, unsigned *, vrk_nvml_entry *);

typedef struct query {
    const vrk_nvml *nvml;
    vrk_nvml_handle handle;
    lister list;                 /* NULL asks for loads instead */
    unsigned long long since_us; /* for loads */
} query;

/* The caller frees `*items`, even after a failure. */
static vrk_nvml_result fetch(query q, void **items, unsigned *count)
{
    vrk_nvml_result result = VRK_NVML_ERROR_INSUFFICIENT_SIZE;
    *items = NULL;
    for (size_t capacity = FIRST_CAPACITY;
         result == VRK_NVML_ERROR_INSUFFICIENT_SIZE && capacity <= MOST_ITEMS;
         capacity = 2 * vrk_max(capacity, *count)) {
        free(*items);
        *items = calloc(capacity, vrk_max(ENTRY_ROOM, sizeof(vrk_nvml_load)));
        *count = (unsigned)capacity;
        if (!*items) {
            result = VRK_NVML_ERROR_MEMORY;
        } else if (q.list) {
            result = q.list(q.handle, count, *items);
        } else {
            result = VRK_NVML_CALL(q.nvml, DeviceGetProcessUtilization, q.handle, *items, count,
                                   q.since_us);
        }
        if (result == VRK_NVML_SUCCESS) {
            *count = (unsigned)vrk_min(*count, capacity);
            return result;
        }
    }
    *count = 0;
    return result;
}

/* A process that computes and draws is in two lists, with its whole figure in each. */
static void merge(vrk_nvml_process *processes, size_t *count, const vrk_nvml_entry *entry)
{
    double bytes = entry->bytes == ULLONG_MAX ? (double)NAN : (double)entry->bytes;
    for (size_t i = 0; i < *count; i++) {
        if (processes[i].pid == (int)entry->pid) {
            if (isnan(processes[i].used_bytes) || bytes > processes[i].used_bytes) {
                processes[i].used_bytes = bytes;
            }
            return;
        }
    }
    if (entry->pid > 0 && entry->pid <= INT_MAX) {
        processes[(*count)++] = (vrk_nvml_process){(int)entry->pid, bytes, NAN};
    }
}

static vrk_nvml_result add_list(query q, vrk_nvml_process **processes, size_t *count)
{
    if (!q.list) {
        return VRK_NVML_ERROR_FUNCTION_NOT_FOUND;
    }
    void *entries;
    unsigned more;
    vrk_nvml_result result = fetch(q, &entries, &more);
    vrk_nvml_process *grown = more ? realloc(*processes, (*count + more) * sizeof *grown) : NULL;
    if (grown) {
        *processes = grown;
        for (unsigned i = 0; i < more; i++) {
            merge(grown, count, (const vrk_nvml_entry *)entries + i);
        }
    }
    free(entries);
    return more && !grown ? VRK_NVML_ERROR_MEMORY : result;
}

static int compare_sizes(const void *first, const void *second)
{
    const vrk_nvml_process *a = first;
    const vrk_nvml_process *b = second;
    double a_bytes = isnan(a->used_bytes) ? -1 : a->used_bytes;
    double b_bytes = isnan(b->used_bytes) ? -1 : b->used_bytes;
    return a_bytes != b_bytes ? (a_bytes < b_bytes ? 1 : -1) : a->pid - b->pid;
}

vrk_status vrk_nvml_list_processes(const vrk_nvml *nvml, vrk_nvml_handle handle,
                                   vrk_nvml_process **processes, size_t *count)
{
    *processes = NULL;
    *count = 0;
    query q = {nvml, handle, nvml->DeviceGetComputeRunningProcesses_v2, 0};
    VRK_TRY(vrk_nvml_check(nvml, "list the processes", add_list(q, processes, count)));
    q.list = nvml->DeviceGetGraphicsRunningProcesses_v2;
    add_list(q, processes, count);
    q.list = nvml->DeviceGetMPSComputeRunningProcesses_v2;
    add_list(q, processes, count);
    if (*count > 1) {
        qsort(*processes, *count, sizeof **processes, compare_sizes);
    }
    return VRK_OK;
}

void vrk_nvml_read_loads(const vrk_nvml *nvml, vrk_nvml_handle handle, double seconds,
                         vrk_nvml_process *processes, size_t count)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double since = (double)now.tv_sec + (double)now.tv_nsec / 1e9 - seconds;
    query q = {nvml, handle, NULL, since > 0 ? (unsigned long long)(since * 1e6) : 0};
    void *items;
    unsigned load_count;
    vrk_nvml_result result = fetch(q, &items, &load_count);
    const vrk_nvml_load *loads = items;
    /* Only busy processes have samples, so finding none means that all were idle. */
    bool can_tell = result == VRK_NVML_SUCCESS || result == VRK_NVML_ERROR_NOT_FOUND;
    for (size_t i = 0; i < count && can_tell; i++) {
        double sum = 0;
        unsigned samples = 0;
        for (unsigned j = 0; j < load_count; j++) {
            if ((int)loads[j].pid == processes[i].pid && loads[j].cores <= 100) {
                sum += loads[j].cores;
                samples++;
            }
        }
        processes[i].utilization_percent = samples ? sum / samples : 0;
    }
    free(items);
}
