#include "diagnose/other_processes.h"

#include "base/cancel.h"
#include "base/size.h"
#include "base/text.h"
#include "driver/nvml/nvml.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MOST_NAMED = 5
};

static void append_command(char *text, size_t capacity, int pid)
{
    char path[32];
    char name[32];
    snprintf(path, sizeof path, "/proc/%d/comm", pid);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        return;
    }
    ssize_t length = read(file, name, sizeof name);
    close(file);
    if (length > 1) {
        vrk_append(text, capacity, " (%s)", vrk_show(name, (size_t)length - 1).text);
    }
}

static void append_list(char *text, size_t capacity, const vrk_nvml_process *processes,
                        size_t count)
{
    /* We have a context there, so if our pid is missing, NVML's are those of another namespace. */
    int own_pid = getpid();
    bool pids_are_ours = false;
    for (size_t i = 0; i < count; i++) {
        pids_are_ours |= processes[i].pid == own_pid;
    }
    if (count == (size_t)pids_are_ours) {
        vrk_append(text, capacity, "%s",
                   pids_are_ours ? " NVML lists no other process on the device." : "");
        return;
    }
    vrk_append(text, capacity, " %s:",
               pids_are_ours
                   ? "Other processes on the device"
                   : "Processes on the device, perhaps with this one among them under its "
                     "pid outside the container");
    size_t named = 0;
    for (size_t i = 0; i < count && named < MOST_NAMED; i++) {
        if (processes[i].pid == own_pid) {
            continue;
        }
        vrk_append(text, capacity, "%s pid %d", named++ ? "," : "", processes[i].pid);
        if (pids_are_ours) {
            append_command(text, capacity, processes[i].pid);
        }
        if (!isnan(processes[i].used_bytes)) {
            vrk_append(text, capacity, " holds %s",
                       vrk_bytes((size_t)processes[i].used_bytes).text);
        }
    }
    size_t unnamed = count - pids_are_ours - named;
    if (unnamed) {
        vrk_append(text, capacity, ", and %zu more", unnamed);
    }
    vrk_append(text, capacity, ".");
}

void vrk_append_other_processes(char *text, size_t capacity, const char *uuid)
{
    VRK_NO_CANCEL;
    vrk_nvml *nvml;
    vrk_nvml_handle handle;
    vrk_nvml_process *processes;
    size_t count;
    if (vrk_nvml_open(&nvml) == VRK_OK && vrk_nvml_find(nvml, uuid, &handle) == VRK_OK &&
        vrk_nvml_list_processes(nvml, handle, &processes, &count) == VRK_OK) {
        append_list(text, capacity, processes, count);
        free(processes);
    }
    vrk_nvml_close(nvml);
}
