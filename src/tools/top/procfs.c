#include "tools/top/procfs.h"

#include "base/size.h"
#include "format/shared_stats.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define STATS_LINK "/memfd:" VRK_SHARED_STATS_NAME " (deleted)"
#define HOST_NAMESPACE_LINK "pid:[4026531836]" /* fixed by the kernel */

enum {
    KERNEL_THREAD_FLAG = 0x200000,
    MOST_FILES_SEARCHED = 65536
};

/* The fields of /proc/PID/stat, as proc(5) numbers them. */
enum {
    STAT_FIRST_NUMBER = 4,
    STAT_FLAGS = 9,
    STAT_USER_TICKS = 14,
    STAT_SYSTEM_TICKS = 15,
    STAT_START_TICKS = 22,
    STAT_VIRTUAL_BYTES = 23,
    STAT_RESIDENT_PAGES = 24
};

typedef struct path {
    char text[48];
} path;

static path path_of(int pid, const char *name)
{
    path made;
    snprintf(made.text, sizeof made.text, "%d/%s", pid, name);
    return made;
}

/* Gives the length of the text, which is 0 after a failure. */
static size_t read_text(int proc, const char *name, char *text, size_t capacity)
{
    int file = openat(proc, name, O_RDONLY | O_CLOEXEC);
    ssize_t length = file < 0 ? 0 : read(file, text, capacity - 1);
    if (file >= 0) {
        close(file);
    }
    length = length < 0 ? 0 : length;
    text[length] = '\0';
    return (size_t)length;
}

static bool link_starts_with(int folder, const char *name, const char *start)
{
    char target[64] = "";
    return readlinkat(folder, name, target, sizeof target - 1) > 0 &&
           strncmp(target, start, strlen(start)) == 0;
}

bool vrk_proc_parse_stat(const char *text, vrk_proc_stat *stat)
{
    /* The program's name may hold anything, brackets included. */
    const char *opening = strchr(text, '(');
    const char *closing = strrchr(text, ')');
    if (!opening || !closing || closing < opening || closing[1] != ' ' || !closing[2]) {
        return false;
    }
    unsigned long long fields[STAT_RESIDENT_PAGES + 1];
    const char *next = closing + 3;
    for (int i = STAT_FIRST_NUMBER; i <= STAT_RESIDENT_PAGES; i++) {
        char *end;
        fields[i] = strtoull(next, &end, 10);
        if (end == next) {
            return false;
        }
        next = end;
    }
    *stat = (vrk_proc_stat){.state = closing[2],
                            .is_kernel_thread = fields[STAT_FLAGS] & KERNEL_THREAD_FLAG,
                            .cpu_ticks = fields[STAT_USER_TICKS] + fields[STAT_SYSTEM_TICKS],
                            .start_ticks = fields[STAT_START_TICKS],
                            .virtual_bytes = fields[STAT_VIRTUAL_BYTES],
                            .resident_pages = fields[STAT_RESIDENT_PAGES]};
    memcpy(stat->program, opening + 1,
           vrk_min((size_t)(closing - opening) - 1, sizeof stat->program - 1));
    return true;
}

bool vrk_proc_read_stat(int proc, int pid, vrk_proc_stat *stat)
{
    char text[1024];
    return read_text(proc, path_of(pid, "stat").text, text, sizeof text) &&
           vrk_proc_parse_stat(text, stat);
}

void vrk_proc_read_command(int proc, int pid, char *command, size_t capacity)
{
    size_t length = read_text(proc, path_of(pid, "cmdline").text, command, capacity);
    while (length > 0 && command[length - 1] == '\0') {
        length--;
    }
    for (size_t i = 0; i < length; i++) {
        if (command[i] == '\0') {
            command[i] = ' ';
        }
    }
}

/* The first or the last number on the line with this key. */
static long long number_after(const char *text, const char *key, bool wants_last)
{
    const char *next = strstr(text, key);
    long long number = -1;
    for (next = next ? next + strlen(key) : "";
         (*next == '\t' || *next == ' ') && (wants_last || number < 0);) {
        char *end;
        number = strtoll(next + 1, &end, 10);
        next = end;
    }
    return number;
}

vrk_proc_identity vrk_proc_parse_status(const char *text, int pid)
{
    long long uid = number_after(text, "\nUid:", false);
    long long inner = number_after(text, "\nNSpid:", true);
    return (vrk_proc_identity){uid >= 0 && uid <= UINT_MAX ? uid : -1,
                               inner > 0 && inner <= INT_MAX ? (int)inner : pid};
}

vrk_proc_identity vrk_proc_read_identity(int proc, int pid)
{
    char text[16384]; /* a long list of groups may come before the pids */
    read_text(proc, path_of(pid, "status").text, text, sizeof text);
    return vrk_proc_parse_status(text, pid);
}

vrk_proc_memory vrk_proc_parse_meminfo(const char *text)
{
    long long total = number_after(text, "MemTotal:", false);
    long long available = number_after(text, "\nMemAvailable:", false);
    bool is_sane = available >= 0 && available <= total && total > 0;
    return (vrk_proc_memory){total > 0 ? (double)total * VRK_KIB : NAN,
                             is_sane ? (double)(total - available) * VRK_KIB : NAN};
}

vrk_proc_memory vrk_proc_read_memory(int proc)
{
    char text[1024]; /* both are among its first lines */
    read_text(proc, "meminfo", text, sizeof text);
    return vrk_proc_parse_meminfo(text);
}

vrk_proc_files vrk_proc_search_files(int proc, int pid)
{
    int folder = openat(proc, path_of(pid, "fd").text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    vrk_proc_files files = {.is_denied = folder < 0 && errno == EACCES};
    DIR *listing = folder < 0 ? NULL : fdopendir(folder);
    if (!listing) {
        if (folder >= 0) {
            close(folder);
        }
        return files;
    }
    const struct dirent *entry;
    for (int i = 0; i < MOST_FILES_SEARCHED && !files.is_denied && (entry = readdir(listing));
         i++) {
        char target[64] = "";
        if (*entry->d_name != '.' &&
            readlinkat(folder, entry->d_name, target, sizeof target - 1) < 0) {
            files.is_denied = errno == EACCES;
        }
        files.has_gpu_open |=
            strstr(target, "/dev/nvidia") == target || !strcmp(target, "/dev/dxg");
        if (strcmp(target, STATS_LINK) == 0 && files.stats_file_count < VRK_MOST_STATS_FILES) {
            files.stats_files[files.stats_file_count++] = (int)strtol(entry->d_name, NULL, 10);
        }
    }
    closedir(listing);
    return files;
}

int vrk_proc_open_stats(int proc, int pid, int number)
{
    /* The number may name a device or a pipe by now, and merely opening one can have effects. So
     * the file is held and examined first. Only a memfd takes seals. */
    path name;
    struct stat status;
    snprintf(name.text, sizeof name.text, "%d/fd/%d", pid, number);
    int held = openat(proc, name.text, O_PATH | O_CLOEXEC);
    if (held < 0) {
        return -1;
    }
    snprintf(name.text, sizeof name.text, "/proc/self/fd/%d", held);
    bool is_memfd = link_starts_with(AT_FDCWD, name.text, STATS_LINK) &&
                    fstat(held, &status) == 0 && S_ISREG(status.st_mode);
    int stats_file = is_memfd ? open(name.text, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    close(held);
    if (stats_file >= 0 && fcntl(stats_file, F_GET_SEALS) < 0) {
        close(stats_file);
        return -1;
    }
    return stats_file;
}

double vrk_proc_read_uptime(int proc)
{
    char text[64];
    const char *next = text;
    double seconds;
    read_text(proc, "uptime", text, sizeof text);
    return vrk_scan_decimal(&next, &seconds) ? seconds : NAN;
}

bool vrk_proc_is_of_host(int proc)
{
    /* Only the host sees kernel threads, but hidepid hides them. */
    vrk_proc_stat second;
    return link_starts_with(proc, "self/ns/pid", HOST_NAMESPACE_LINK) ||
           (vrk_proc_read_stat(proc, 2, &second) && second.is_kernel_thread);
}
