/* What a load needs besides an allocator: devices, streams and a kernel. */
#ifndef BENCH_HARNESS_PLATFORM_H
#define BENCH_HARNESS_PLATFORM_H

#include "base/error.h"
#include "standin/standin.h"

typedef struct bench_platform {
    vrk_status (*use_device)(int device); /* in this thread */
    vrk_status (*make_stream)(vrk_stream *stream);
    vrk_status (*launch)(void *ptr, size_t size, vrk_stream stream);
    vrk_status (*synchronize)(void);
    standin_bill (*bill)(void); /* of this thread; NULL where nothing keeps one */
} bench_platform;

/* For vramkeep's simulated device, which runs no kernels. */
extern const bench_platform bench_simulated_platform;

typedef struct bench_device {
    char name[128];
    size_t total_bytes;
    int count; /* of all devices */
} bench_device;

/* Opens whichever libcuda.so.1 the loader finds, and describes its first device. */
vrk_status bench_open_driver(bench_platform *platform, bench_device *device);

#endif
