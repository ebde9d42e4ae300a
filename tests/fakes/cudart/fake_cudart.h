/* Controls for the fake runtime. */
#ifndef FAKE_CUDART_H
#define FAKE_CUDART_H

#include <stdbool.h>
#include <stddef.h>

/* cudaSetDevice leaves the context to be started by a later call, as it did before CUDA 12. */
extern bool fake_cudart_is_lazy;

/* How many calls of cudaStreamAttachMemAsync have reached the runtime. */
extern size_t fake_cudart_attachments;

#endif
