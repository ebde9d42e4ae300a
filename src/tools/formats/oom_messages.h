/* Finds the out-of-memory messages in a program's output, and reads their figures. */
#ifndef VRK_TOOLS_FORMATS_OOM_MESSAGES_H
#define VRK_TOOLS_FORMATS_OOM_MESSAGES_H

#include "base/error.h"

#include <stdio.h>

typedef enum vrk_message_source {
    VRK_FROM_PYTORCH,
    VRK_FROM_PYTORCH_ASYNC, /* backend:cudaMallocAsync */
    VRK_FROM_VRAMKEEP,
    VRK_FROM_CUPY,
    VRK_FROM_XLA, /* TensorFlow and JAX share an allocator */
    VRK_FROM_RMM,
    VRK_FROM_GGML,
    VRK_FROM_CUDA, /* the bare error */
    VRK_FROM_HOST, /* it was not the GPU's memory */
    VRK_SOURCE_COUNT
} vrk_message_source;

typedef enum vrk_figure {
    VRK_FIGURE_REQUESTED,
    VRK_FIGURE_TOTAL,
    VRK_FIGURE_FREE,
    VRK_FIGURE_ALLOCATED,
    VRK_FIGURE_RESERVED,
    VRK_FIGURE_CACHED,
    VRK_FIGURE_LIMIT,
    VRK_FIGURE_IN_POOLS,     /* idle in private pools, and counted as allocated */
    VRK_FIGURE_BUSY,         /* freed, and still in use by queued work */
    VRK_FIGURE_THIS_PROCESS, /* as the driver counts it */
    VRK_FIGURE_DEVICE,
    VRK_FIGURE_COUNT
} vrk_figure;

/* What a message tells by its wording. */
enum {
    VRK_SAYS_LIMIT = 1,
    VRK_SAYS_FRAGMENTATION = 2,
    VRK_HAS_MAX_SPLIT = 4, /* that version has the setting */
    VRK_HAS_EXPANDABLE = 8,
    VRK_USES_EXPANDABLE = 16,
    VRK_IS_ONLY_A_WARNING = 32
};

enum {
    VRK_MESSAGE_MOST_PROCESSES = 16,
    VRK_MESSAGES_KEPT = 64
};

typedef struct vrk_oom_message {
    vrk_message_source source;
    size_t line;
    unsigned known; /* a bit for each figure */
    unsigned traits;
    size_t figures[VRK_FIGURE_COUNT];
    size_t process_count;
    struct vrk_named_process {
        size_t pid;
        size_t bytes;
    } processes[VRK_MESSAGE_MOST_PROCESSES];
} vrk_oom_message;

static inline bool vrk_message_has(const vrk_oom_message *message, vrk_figure figure)
{
    return message->known >> figure & 1;
}

typedef struct vrk_oom_messages {
    size_t count;
    vrk_oom_message latest[VRK_MESSAGES_KEPT]; /* message i is at i % VRK_MESSAGES_KEPT */
    vrk_oom_message leading;                   /* the last of those that tell the most */
    bool has_illegal_access;
} vrk_oom_messages;

/* Reads to the end, in constant memory. */
vrk_status vrk_find_oom_messages(FILE *in, vrk_oom_messages *found);

#endif
