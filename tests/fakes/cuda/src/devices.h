/* Devices and the contexts on them. */
#ifndef FAKE_CUDA_DEVICES_H
#define FAKE_CUDA_DEVICES_H

#include "calls.h"

typedef struct Stream Stream;

enum {
    MULTIPROCESSORS = 132
};

typedef struct Context {
    struct Context *owner; /* of its memory: itself, or for a green context the primary one */
    CUgreenCtx green_handle;
    uint64_t current_in; /* the thread, for a green context */
    CUcontext handle;
    uint64_t id;
    CUdevice device;
    bool primary;
    bool active; /* a primary context keeps its handle while inactive */
    Stream *legacy_stream;
    VECTOR(uint64_t) peer_ids; /* contexts whose cuMemAlloc memory this one can reach */
} Context;

typedef struct {
    int physical_index;
    Context *primary;
    size_t retains;
    size_t other_processes;
    size_t whole_bytes;  /* taken in whole units */
    size_t packed_bytes; /* small allocations, which share units */
} Device;

extern Device devices[FAKE_CUDA_MAX_DEVICES];
extern int device_count;

CUresult discover_devices(void);
CUresult check_device(CUdevice device);

static inline bool is_green(const Context *context)
{
    return context->owner != context;
}

CUresult current_context(Context **context);
/* NULL means the current one. */
CUresult find_context(CUcontext handle, Context **context);
/* Whether `part` is `whole`, or one of its green contexts. */
bool context_covers(const Context *whole, const Context *part);
Context *new_green_context(CUdevice device);
CUresult destroy_green_context(Context *context);
void reset_green_contexts(void);
/* Lets other threads have the green context that is current in this one. */
void leave_current_context(void);
bool context_reaches(const Context *from, const Context *to);
void count_contexts(fake_cuda_live *live);
void reset_contexts(void);

#endif
