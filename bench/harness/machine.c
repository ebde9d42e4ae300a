#include "harness/machine.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

double bench_now(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static double second_number_in(const char *path)
{
    char line[128] = "";
    FILE *in = fopen(path, "r");
    if (!in) {
        return 0;
    }
    const char *second = fgets(line, sizeof line, in) ? strchr(line, ' ') : NULL;
    fclose(in);
    return second ? strtod(second, NULL) : 0;
}

double bench_resident_bytes(void)
{
    return second_number_in("/proc/self/statm") * (double)sysconf(_SC_PAGESIZE);
}

double bench_queued_ns(void)
{
    return second_number_in("/proc/thread-self/schedstat");
}

void bench_pin_thread(int index)
{
    cpu_set_t allowed;
    if (sched_getaffinity(getpid(), sizeof allowed, &allowed) || CPU_COUNT(&allowed) < 2) {
        return;
    }
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &allowed) && index-- == 0) {
            CPU_ZERO(&allowed);
            CPU_SET(cpu, &allowed);
            pthread_setaffinity_np(pthread_self(), sizeof allowed, &allowed);
            return;
        }
    }
}
