/* A driver and a runtime that hand out addresses, count calls and do nothing else. Both are this
 * one library, so that a call costs every contestant the same. */
#ifndef BENCH_STANDIN_STANDIN_H
#define BENCH_STANDIN_STANDIN_H

#include "base/attributes.h"

#include <stdbool.h>
#include <stdint.h>

typedef struct standin_usage {
    size_t peak_bytes;
    size_t allocations; /* segments and physical handles */
} standin_usage;

/* What the harness finds as the symbol `standin`. */
typedef struct standin_controls {
    /* Unless it keeps accounts, a device is never full, and allocating is one atomic addition.
     * If it does, it serves one thread. */
    void (*configure)(size_t capacity, bool keeps_accounts);
    size_t (*calls)(void); /* made by this thread */
    standin_usage (*usage)(void);
} standin_controls;

/* The rest is shared by the library's own files. Results are as in both of CUDA's enums. */
enum {
    STANDIN_OUT_OF_MEMORY = 2,
    STANDIN_NOT_SUPPORTED = 801,
    STANDIN_DEVICES = 2,
    STANDIN_VERSION = 13000
};

extern VRK_THREAD_LOCAL size_t standin_calls;
extern VRK_THREAD_LOCAL int standin_device;

#define STANDIN_EXPORT __attribute__((visibility("default")))

/* The body of a call that answers through one pointer. */
#define STANDIN_ANSWER(pointer, value) (standin_calls++, *(pointer) = (value), 0)

int standin_allocate(uintptr_t *address, size_t size);
int standin_free(uintptr_t address);
uintptr_t standin_reserve(size_t size);
int standin_memory_info(size_t *free_bytes, size_t *total_bytes);
uintptr_t standin_new_handle(void);
void *standin_find(const char *name);

#endif
