/* Naming the other processes that hold a GPU's memory. */
#ifndef VRK_OBSERVE_NEIGHBOURS_H
#define VRK_OBSERVE_NEIGHBOURS_H

#include <stddef.h>

/* Appends a sentence to `text`, if NVML can tell. It may overwrite the error draft. */
void vrk_append_neighbours(char *text, size_t capacity, const char *uuid);

#endif
