/* A recording in memory: what a program asked of its allocator on one device, in order. */
#ifndef VRK_TOOLS_RECORDING_RECORDING_H
#define VRK_TOOLS_RECORDING_RECORDING_H

#include "config/settings.h"
#include "tools/recording/origins.h"

#define VRK_RECORDING_MAX_STEPS ((size_t)200000000)

enum {
    VRK_RECORDING_MAX_STREAMS = 4096,
    /* Asks a reader for the device that ran out of memory, or else for the busiest. */
    VRK_ANY_DEVICE = -1
};

typedef enum vrk_step_kind {
    VRK_STEP_ALLOC,
    VRK_STEP_FREE
} vrk_step_kind;

/* A free repeats what its allocation said. */
typedef struct vrk_step {
    size_t size;     /* as requested */
    uint32_t slot;   /* names the allocation; it may be used again after the free */
    uint32_t stream; /* numbered from 0, which is the default stream */
    vrk_step_kind kind;
    uint32_t origin;
} vrk_step;

/* What a replay has no use for, and is quicker without. */
typedef struct vrk_step_detail {
    uint64_t id;      /* the address, if the recording is placed */
    uint64_t time_us; /* since 1970; 0 if unknown */
} vrk_step_detail;

typedef enum vrk_note_kind {
    VRK_NOTE_MARKER,
    VRK_NOTE_EMPTY_CACHE,
    VRK_NOTE_OOM,
    VRK_NOTE_SEGMENT_ADDED,
    VRK_NOTE_SEGMENT_RELEASED
} vrk_note_kind;

/* Something that happened between two steps. */
typedef struct vrk_note {
    vrk_note_kind kind;
    uint32_t stream;
    size_t step; /* the one that follows it */
    uint64_t time_us;
    uint64_t address;
    size_t size;        /* of a segment, or of the request that failed */
    size_t device_free; /* at a failure */
    const char *text;   /* of a marker */
    bool is_expandable;
} vrk_note;

typedef VRK_ARRAY(vrk_note) vrk_notes;
typedef VRK_ARRAY(uint64_t) vrk_handles;

static inline size_t vrk_reserved_after(const vrk_note *note, size_t reserved)
{
    if (note->kind == VRK_NOTE_SEGMENT_RELEASED) {
        return vrk_excess(reserved, note->size);
    }
    return reserved + (note->kind == VRK_NOTE_SEGMENT_ADDED ? note->size : 0);
}

/* Start it zeroed. A reader makes sure that each free has a live allocation. */
typedef struct vrk_recording {
    vrk_step *steps;
    vrk_step_detail *details; /* one for each step */
    size_t step_count;
    size_t step_capacity;
    uint32_t slot_count;
    uint32_t stream_count;
    vrk_handles stream_handles;
    vrk_notes notes;
    vrk_origins origins;

    /* The first so many only set out what was there when the history began. */
    size_t earlier_steps;
    size_t earlier_notes;

    int device;
    uint64_t devices_in_file; /* a bit each */
    size_t total_bytes;       /* of the device; 0 if unknown */
    char *settings;           /* in force at the end; NULL if unknown */
    size_t unknown_events;    /* left out */
    bool is_placed;           /* it has segments, and the address of each block */
    bool is_from_pytorch;
    bool is_simulated;
    bool has_private_pools;
    bool has_changing_settings;
} vrk_recording;

/* These set `details` and `step` themselves. */
vrk_status vrk_recording_append(vrk_recording *recording, vrk_step step);
vrk_status vrk_recording_note(vrk_recording *recording, vrk_note note);

/* Each keeps its own origins, and what it knows of its device and settings. */
void vrk_recording_swap_events(vrk_recording *a, vrk_recording *b);

void vrk_recording_destroy(vrk_recording *recording);

static inline uint64_t vrk_recording_handle(const vrk_recording *recording, uint32_t stream)
{
    return stream < recording->stream_handles.count ? recording->stream_handles.items[stream]
                                                    : stream;
}

/* A place among the steps and notes. Start it zeroed. */
typedef struct vrk_cursor {
    size_t steps; /* passed so far, the current one included */
    size_t notes;
    const vrk_note *note; /* NULL at a step */
} vrk_cursor;

static inline bool vrk_cursor_next(vrk_cursor *at, const vrk_recording *recording)
{
    const vrk_notes *notes = &recording->notes;
    if (at->notes < notes->count && notes->items[at->notes].step == at->steps) {
        at->note = &notes->items[at->notes++];
        return true;
    }
    at->note = NULL;
    return at->steps < recording->step_count && ++at->steps;
}

static inline bool vrk_cursor_is_earlier(const vrk_cursor *at, const vrk_recording *recording)
{
    return at->steps <= recording->earlier_steps && at->notes <= recording->earlier_notes;
}

size_t vrk_recording_count_failures(const vrk_recording *recording);
const vrk_note *vrk_recording_first_failure(const vrk_recording *recording);
const vrk_note *vrk_recording_last_failure(const vrk_recording *recording);

/* Whether nothing was allocated after the last request that failed. */
bool vrk_recording_ends_at_failure(const vrk_recording *recording);

void vrk_recording_forget_failures(vrk_recording *recording);

/* The defaults, with the recorded settings that decide placement and limits. */
vrk_settings vrk_recording_settings(const vrk_recording *recording, const vrk_warner *warner);

/* Warns of all that makes a replay of it less than faithful. */
void vrk_recording_warn(const vrk_recording *recording, const vrk_warner *warner);

#endif
