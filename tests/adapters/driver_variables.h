/* The driver's functions in variables of the same names, as cuew keeps them. */
#ifndef DRIVER_VARIABLES_H
#define DRIVER_VARIABLES_H

#include <stddef.h>

extern int (*cuMemAlloc_v2)(unsigned long long *address, size_t size);
extern int (*cuMemFree_v2)(unsigned long long address);
extern int (*cuStreamIsCapturing)(void *stream, int *status);

void fill_driver_variables(void);

#endif
