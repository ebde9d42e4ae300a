/* A clock that moves only when the library sleeps, so that waits are exact and take no time. */
#include "cache/cuda/rules/scene.h"

#include <time.h>

static _Thread_local struct {
    bool is_stopped;
    struct timespec stopped_at;
    int64_t nanoseconds_asleep;
    void (*action)(void);
} mine;

/* The linker's --wrap sends the library's calls here. */
typedef int clock_reader(clockid_t, struct timespec *);
typedef int sleeper(const struct timespec *, struct timespec *);
clock_reader __real_clock_gettime, __wrap_clock_gettime;
sleeper __real_nanosleep, __wrap_nanosleep;

int __wrap_clock_gettime(clockid_t id, struct timespec *time)
{
    if (!mine.is_stopped || id != CLOCK_MONOTONIC) {
        return __real_clock_gettime(id, time);
    }
    int64_t nanoseconds = mine.stopped_at.tv_nsec + mine.nanoseconds_asleep;
    *time = (struct timespec){mine.stopped_at.tv_sec + nanoseconds / 1000000000,
                              nanoseconds % 1000000000};
    return 0;
}

int __wrap_nanosleep(const struct timespec *length, struct timespec *left)
{
    if (!mine.is_stopped) {
        return __real_nanosleep(length, left);
    }
    void (*action)(void) = mine.action;
    mine.action = NULL;
    mine.nanoseconds_asleep += length->tv_sec * 1000000000 + length->tv_nsec;
    if (action) {
        action();
    }
    return 0;
}

void stop_time(void)
{
    assert_int_equal(clock_gettime(CLOCK_MONOTONIC, &mine.stopped_at), 0);
    mine.nanoseconds_asleep = 0;
    mine.is_stopped = true;
}

int64_t time_asleep(void)
{
    return mine.nanoseconds_asleep / 1000;
}

void at_next_sleep(void (*action)(void))
{
    stop_time();
    mine.action = action;
}
