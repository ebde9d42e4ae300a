/* A driver and a runtime that hand out addresses, keep a bill and do nothing else. Both are this
 * one library, so that a call costs every contestant the same. */
#ifndef BENCH_STANDIN_STANDIN_H
#define BENCH_STANDIN_STANDIN_H

#include "base/attributes.h"
#include "standin/prices.h"

#include <stdbool.h>
#include <stdint.h>

typedef struct standin_usage {
    size_t peak_bytes;
    size_t allocations; /* segments and physical handles */
} standin_usage;

typedef struct standin_bill {
    size_t calls;
    double ns; /* at the prices of prices.h */
    size_t copied_bytes;
} standin_bill;

/* What the harness finds as the symbol `standin`. */
typedef struct standin_controls {
    /* Unless it keeps accounts, a device is never full, and allocating is one atomic addition.
     * If it does, it serves one thread. */
    void (*configure)(size_t capacity, bool keeps_accounts);
    void (*stall)(bool is_stalled); /* while it is, no event finishes */
    standin_bill (*bill)(void);     /* of this thread */
    standin_usage (*usage)(void);
} standin_controls;

/* The rest is shared by the library's own files. Results are as in both of CUDA's enums. */
enum {
    STANDIN_OUT_OF_MEMORY = 2,
    STANDIN_NOT_READY = 600,
    STANDIN_NOT_SUPPORTED = 801,
    STANDIN_DEVICES = 2,
    STANDIN_VERSION = 13000
};

extern VRK_THREAD_LOCAL size_t standin_calls[STANDIN_CALL_KINDS];
extern VRK_THREAD_LOCAL int standin_device;

#define STANDIN_EXPORT __attribute__((visibility("default")))

/* The bodies of a call that only succeeds, and of one that answers through one pointer. */
#define STANDIN_CHARGE(kind) (standin_calls[STANDIN_##kind]++, 0)
#define STANDIN_ANSWER_AS(kind, pointer, value) (*(pointer) = (value), STANDIN_CHARGE(kind))
#define STANDIN_ANSWER(pointer, value) STANDIN_ANSWER_AS(CHEAP_QUERY, pointer, value)

int standin_allocate(standin_call kind, uintptr_t *address, size_t size);
int standin_free(standin_call kind, uintptr_t address);
int standin_query_event(void);
int standin_copy(uintptr_t to, uintptr_t from, size_t size);
uintptr_t standin_reserve(size_t size);
int standin_memory_info(size_t *free_bytes, size_t *total_bytes);
uintptr_t standin_new_handle(void);
void *standin_find(const char *name);

#endif
