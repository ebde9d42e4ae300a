/* Naming the other processes that hold a GPU's memory. */
#ifndef VRK_DIAGNOSE_OTHER_PROCESSES_H
#define VRK_DIAGNOSE_OTHER_PROCESSES_H

#include <stddef.h>

/* Appends a sentence to `text`, if NVML can tell. It may overwrite the error draft. */
void vrk_append_other_processes(char *text, size_t capacity, const char *uuid);

#endif
