/* What /proc says of a process. `proc` is that folder, opened. A process may end at any moment,
 * so every read can fail. */
#ifndef VRK_TOOLS_TOP_PROCFS_H
#define VRK_TOOLS_TOP_PROCFS_H

#include <stdbool.h>
#include <stddef.h>

typedef struct vrk_proc_stat {
    char program[64];
    char state;
    bool is_kernel_thread;
    unsigned long long cpu_ticks, start_ticks, virtual_bytes, resident_pages;
} vrk_proc_stat;

bool vrk_proc_parse_stat(const char *text, vrk_proc_stat *stat);
bool vrk_proc_read_stat(int proc, int pid, vrk_proc_stat *stat);

/* The arguments with spaces between them, cut to fit; or "". */
void vrk_proc_read_command(int proc, int pid, char *command, size_t capacity);

typedef struct vrk_proc_identity {
    long long uid; /* -1 if unknown */
    int inner_pid; /* the one that it has in its own container */
} vrk_proc_identity;

vrk_proc_identity vrk_proc_parse_status(const char *text, int pid);
vrk_proc_identity vrk_proc_read_identity(int proc, int pid);

enum {
    VRK_MOST_STATS_FILES = 4 /* a program can have several copies of the library */
};

typedef struct vrk_proc_files {
    int stats_files[VRK_MOST_STATS_FILES];
    size_t stats_file_count;
    bool has_gpu_open;
    bool is_denied;
} vrk_proc_files;

vrk_proc_files vrk_proc_search_files(int proc, int pid);

/* Opens one of those descriptors for reading, if it is still a memfd; or gives -1. */
int vrk_proc_open_stats(int proc, int pid, int number);

/* `used` leaves out what the kernel can take back, such as the page cache. NAN if unknown. */
typedef struct vrk_proc_memory {
    double total_bytes, used_bytes;
} vrk_proc_memory;

vrk_proc_memory vrk_proc_parse_meminfo(const char *text);
vrk_proc_memory vrk_proc_read_memory(int proc);

/* Seconds since boot, or NAN. */
double vrk_proc_read_uptime(int proc);

/* Whether its pids are the host's, rather than a container's. */
bool vrk_proc_is_of_host(int proc);

#endif
