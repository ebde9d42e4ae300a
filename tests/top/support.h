/* Processes to watch, and made-up machines to watch them on. */
#ifndef VRK_TESTS_WATCH_SUPPORT_H
#define VRK_TESTS_WATCH_SUPPORT_H

#include "support/check.h"
#include "support/command.h"
#include "tools/top/monitor.h"

/* Forks a process that applies the settings, runs `work`, and then waits to be killed, which it is
 * when this one ends. The caller must not have used the library. */
int start_program(const char *settings, void (*work)(void));
void kill_program(int pid);

/* The number as text, which lasts for the next few calls. */
const char *text_of(int number);

/* Sets the machine that the fake NVML describes, from now on, in this process and its children. */
VRK_PRINTF(1, 2) void describe_machine(const char *format, ...);

/* A made-up /proc of a container, 1000 s after boot, for --proc. */
const char *made_up_proc(void);
void make_up_process(int pid, const char *program, char state, int cpu_seconds);
void make_up_link(int pid, int descriptor, const char *target);

/* The sample's first row for this pid, or NULL. */
const vrk_process_row *row_of(const vrk_sample *sample, int pid);

/* Members of `vramkeep top --json`. */
const json_t *item_at(const json_t *object, const char *list, size_t index);
size_t length_of(const json_t *object, const char *list);
const char *text_at(const json_t *object, const char *key);
bool is_unknown(const json_t *object, const char *key);
const char *words_of(const json_t *object, const char *list);

/* The file's text, which lasts until the next call. */
const char *contents_of(const char *path);

/* live.c */
void the_live_view_sorts_filters_and_quits(void **state);
void the_live_view_fits_any_terminal(void **state);

#endif
