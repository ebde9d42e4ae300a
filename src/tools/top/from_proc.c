#include "tools/top/sources.h"

#include "base/array.h"

#include <pwd.h>
#include <stdio.h>
#include <unistd.h>

/* Names are kept, since finding one can mean asking a directory server. */
static void name_user(vrk_user_names *names, vrk_process_row *row)
{
    for (size_t i = 0; i < names->count; i++) {
        if (names->items[i].uid == row->uid) {
            snprintf(row->user, sizeof row->user, "%s", names->items[i].name);
            return;
        }
    }
    const struct passwd *account = getpwuid((uid_t)row->uid);
    if (account) {
        snprintf(row->user, sizeof row->user, "%s", account->pw_name);
    } else {
        snprintf(row->user, sizeof row->user, "%lld", row->uid);
    }
    if (vrk_array_reserve(&names->items, &names->capacity, names->count + 1,
                          sizeof *names->items) == VRK_OK) {
        struct vrk_user_name *known = &names->items[names->count++];
        known->uid = row->uid;
        snprintf(known->name, sizeof known->name, "%s", row->user);
    }
}

static void describe(vrk_process_row *row, int proc, const vrk_resident *resident,
                     vrk_user_names *names)
{
    const vrk_proc_stat *stat = &resident->stat;
    row->start_ticks = stat->start_ticks;
    row->is_stopped = stat->state == 'T' || stat->state == 't';
    row->flags |= stat->state == 'Z' ? VRK_FLAG(ZOMBIE) : 0;
    row->figures.cpu_percent = resident->cpu_percent;
    row->figures.running_seconds = resident->running_seconds;
    row->figures.host_bytes = (double)stat->resident_pages * (double)sysconf(_SC_PAGESIZE);
    snprintf(row->program, sizeof row->program, "%s", stat->program);
    vrk_proc_read_command(proc, row->pid, row->command, sizeof row->command);
    if (!*row->command) {
        snprintf(row->command, sizeof row->command, "[%s]", stat->program);
    }
    row->uid = vrk_proc_read_identity(proc, row->pid).uid;
    if (row->uid >= 0) {
        name_user(names, row);
    }
}

void vrk_add_from_proc(vrk_sample *sample, const vrk_process_list *process_list,
                       vrk_user_names *names)
{
    unsigned flags = 0;
    bool any_is_denied = false;
    for (size_t i = 0; i < sample->process_count; i++) {
        vrk_process_row *row = &sample->processes[i];
        const vrk_resident *resident = vrk_process_list_find(process_list, row->pid);
        if (!resident) {
            row->flags |= VRK_FLAG(UNSEEN);
        } else {
            describe(row, process_list->proc, resident, names);
            any_is_denied |= resident->files.is_denied;
            if (!process_list->is_of_host && row->cuda_device < 0 &&
                !resident->files.has_gpu_open) {
                row->flags |= VRK_FLAG(UNCONFIRMED);
            }
        }
        flags |= row->flags;
    }
    if (flags & VRK_FLAG(UNSEEN)) {
        vrk_sample_note(sample, "unseen: the driver lists a pid that %s",
                        process_list->is_of_host
                            ? "has ended, or that /proc hides from this user."
                            : "is not in this container. It may be the host's pid for a process "
                              "that is also shown under its pid here.");
    }
    if (flags & VRK_FLAG(UNCONFIRMED)) {
        vrk_sample_note(sample, "unconfirmed: this container's process with that pid is not seen "
                                "to use a GPU, so the driver may mean another, on the host.");
    }
    if (any_is_denied) {
        vrk_sample_note(sample,
                        "vramkeep's figures for other users' processes can be read only by root.");
    }
}

void vrk_add_host_memory(vrk_sample *sample, const vrk_process_list *process_list)
{
    for (size_t i = 0; i < sample->gpu_count; i++) {
        vrk_gpu_row *gpu = &sample->gpus[i];
        if (!gpu->is_integrated) {
            continue;
        }
        vrk_proc_memory memory = vrk_proc_read_memory(process_list->proc);
        gpu->figures.total_bytes = memory.total_bytes;
        gpu->figures.used_bytes = memory.used_bytes;
        vrk_sample_note(sample, "GPU %s shares the host's memory, so NVML gives no totals. %s",
                        gpu->label,
                        isnan(memory.used_bytes)
                            ? "The host's cannot be read from /proc/meminfo."
                            : "Those shown are the host's, with the page cache counted as free.");
    }
}
