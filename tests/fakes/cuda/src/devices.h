/* Devices and the contexts on them. */
#ifndef FAKE_CUDA_DEVICES_H
#define FAKE_CUDA_DEVICES_H

#include "calls.h"

typedef struct Stream Stream;

typedef struct {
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

CUresult current_context(Context **context);
/* NULL means the current one. */
CUresult find_context(CUcontext handle, Context **context);
bool context_reaches(const Context *from, const Context *to);
void count_contexts(fake_cuda_live *live);
void reset_contexts(void);

#endif
