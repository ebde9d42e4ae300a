#include "tools/top/process_list.h"

#include "base/array.h"
#include "base/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    REFRESHES_PER_SEARCH = 16
};

vrk_status vrk_process_list_open(vrk_process_list *list, const char *proc_path)
{
    *list = (vrk_process_list){.proc = open(proc_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
    if (list->proc < 0 || faccessat(list->proc, "uptime", F_OK, 0) != 0) {
        const char *why = list->proc < 0 ? strerror(errno) : "it is not a proc file system";
        return vrk_fail(VRK_ERROR_IO, "cannot look for processes in %s: %s",
                        vrk_show(proc_path, strlen(proc_path)).text, why);
    }
    list->is_of_host = vrk_proc_is_of_host(list->proc);
    return VRK_OK;
}

void vrk_process_list_close(vrk_process_list *list)
{
    if (list->proc >= 0) {
        close(list->proc);
    }
    free(list->residents);
}

static int compare_pids(const void *a, const void *b)
{
    return ((const vrk_resident *)a)->pid - ((const vrk_resident *)b)->pid;
}

const vrk_resident *vrk_process_list_find(const vrk_process_list *list, int pid)
{
    vrk_resident wanted = {.pid = pid};
    return list->count ? bsearch(&wanted, list->residents, list->count, sizeof wanted, compare_pids)
                       : NULL;
}

static bool visit(const vrk_process_list *list, int pid, double now, double uptime,
                  vrk_resident *resident)
{
    *resident = (vrk_resident){.pid = pid};
    const vrk_proc_stat *stat = &resident->stat;
    if (!vrk_proc_read_stat(list->proc, pid, &resident->stat) || stat->is_kernel_thread) {
        return false;
    }
    const vrk_resident *before = vrk_process_list_find(list, pid);
    if (before && before->stat.start_ticks != stat->start_ticks) {
        before = NULL; /* the pid has passed to another process */
    }
    double tick = 1 / (double)sysconf(_SC_CLK_TCK);
    double age = uptime - (double)stat->start_ticks * tick;
    double period = before ? now - list->refreshed_at : age;
    double ticks = (double)stat->cpu_ticks - (before ? (double)before->stat.cpu_ticks : 0);
    resident->running_seconds = age < 0 ? 0 : age;
    resident->cpu_percent = period >= tick && ticks >= 0 ? 100 * ticks * tick / period : NAN;

    /* Searching descriptors is most of the cost. Mapping its statistics changes a process's size,
     * so others are searched only now and then, and not all at once. */
    bool is_unchanged = before && before->stat.virtual_bytes == stat->virtual_bytes &&
                        (list->refreshes + (unsigned)pid) % REFRESHES_PER_SEARCH != 0;
    resident->files = is_unchanged ? before->files : vrk_proc_search_files(list->proc, pid);
    return true;
}

vrk_status vrk_process_list_refresh(vrk_process_list *list, double now)
{
    int folder = openat(list->proc, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = folder < 0 ? NULL : fdopendir(folder);
    if (!listing) {
        return vrk_fail(VRK_ERROR_IO, "cannot list the processes: %s", strerror(errno));
    }
    double uptime = vrk_proc_read_uptime(list->proc);
    vrk_resident *residents = NULL;
    size_t count = 0;
    size_t capacity = 0;
    bool has_room = true;
    for (const struct dirent *entry; has_room && (entry = readdir(listing));) {
        char *end;
        long pid = strtol(entry->d_name, &end, 10);
        has_room = vrk_array_reserve(&residents, &capacity, count + 1, sizeof *residents) == VRK_OK;
        if (has_room && !*end && pid > 0 && pid <= INT_MAX) {
            count += visit(list, (int)pid, now, uptime, &residents[count]);
        }
    }
    closedir(listing);
    if (count > 1) {
        qsort(residents, count, sizeof *residents, compare_pids);
    }
    free(list->residents);
    list->residents = residents;
    list->count = count;
    list->refreshed_at = now;
    list->refreshes++;
    return has_room ? VRK_OK : vrk_fail_host_memory();
}
