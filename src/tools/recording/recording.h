/* A recording in memory: what a program asked of its allocator on one device, in order. */
#ifndef VRK_TOOLS_RECORDING_RECORDING_H
#define VRK_TOOLS_RECORDING_RECORDING_H

#include "config/settings.h"
#include "format/events.h"
#include "tools/recording/origins.h"

#define VRK_RECORDING_MAX_STEPS ((size_t)1000000000)
#define VRK_UNKNOWN_BYTES SIZE_MAX

enum {
    VRK_RECORDING_MAX_OPTIONS = 1 << 24,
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
    uint32_t kind : 8;
    uint32_t options : 24; /* see vrk_options_at() */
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
    VRK_NOTE_SEGMENT_RELEASED,
    VRK_NOTE_SETTINGS,
    VRK_NOTE_NAMED
} vrk_note_kind;

/* Something that happened between two steps. */
typedef struct vrk_note {
    vrk_note_kind kind;
    uint32_t stream;
    size_t step; /* the one that follows it */
    uint64_t time_us;
    uint64_t address;
    size_t size;        /* of a segment, or of the request that failed */
    size_t device_free; /* at a failure; it may be VRK_UNKNOWN_BYTES */
    const char *text;   /* of a marker, or the settings from here on */
    uint32_t options;
    uint32_t origin;        /* of a failure */
    uint32_t address_order; /* of a new segment: see vrk_find_address_order() */
    bool is_expandable;
    vrk_named_event event;
} vrk_note;

static inline bool vrk_note_is(const vrk_note *note, vrk_event_name name)
{
    return note->kind == VRK_NOTE_NAMED && note->event.name == name;
}

/* The allocator that made a recording. */
typedef enum vrk_writer {
    VRK_BY_VRAMKEEP,
    VRK_BY_PYTORCH,
    VRK_BY_FIXED_PYTORCH, /* 2.0 or earlier, which has no expandable segments */
    VRK_BY_RMM,
    VRK_WRITER_COUNT
} vrk_writer;

extern const char *const vrk_writer_words[VRK_WRITER_COUNT];

/* VRK_WRITER_COUNT if none goes by that word. */
vrk_writer vrk_writer_named(const char *word);

/* Which of equal free blocks is taken: that in the oldest segment, or the lowest in address. Later
 * segments mostly lie higher, or mostly lower. */
typedef enum vrk_ties {
    VRK_TIES_BY_AGE,
    VRK_TIES_RISING,
    VRK_TIES_FALLING
} vrk_ties;

/* What a file lacks, and its reader has had to make up for. */
enum {
    VRK_LACKS_FREES = 1,
    VRK_LACKS_SEGMENTS = 2,  /* in part, so none is kept */
    VRK_LACKS_ADDRESSES = 4, /* so frees are paired with allocations by size */
    VRK_LACKS_EVENTS = 8,    /* as its other events or its totals show */
    VRK_LACKS_ALLOCS = 16
};

typedef VRK_ARRAY(vrk_note) vrk_notes;
typedef VRK_ARRAY(uint64_t) vrk_handles;

static inline size_t vrk_reserved_after(const vrk_note *note, size_t reserved)
{
    if (vrk_note_is(note, VRK_NAMED_RESERVED)) {
        return note->event.numbers[0];
    }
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
    VRK_ARRAY(vrk_request_options) options;
    vrk_origins origins;

    /* The first so many only set out what was there when the history began. */
    size_t earlier_steps;
    size_t earlier_notes;

    int device;
    uint64_t devices_in_file;   /* a bit each */
    size_t total_bytes;         /* of the device; 0 if unknown */
    char *settings;             /* in force at the end; NULL if unknown */
    const char *first_settings; /* NULL unless they changed on the way */
    size_t unknown_events;      /* left out */
    bool is_placed;             /* it has segments, and the address of each block */
    bool tells_reserved;        /* by its segments, or by totals alone */
    bool is_simulated;
    vrk_writer writer;
    unsigned lacks;
    vrk_ties ties; /* under compat:pytorch */
} vrk_recording;

static inline bool vrk_is_from_pytorch(const vrk_recording *recording)
{
    return recording->writer == VRK_BY_PYTORCH || recording->writer == VRK_BY_FIXED_PYTORCH;
}

/* Options are numbered from 1; number 0 is a plain request. */
static inline vrk_request_options vrk_options_at(const vrk_recording *recording, uint32_t number)
{
    return number ? recording->options.items[number - 1] : (vrk_request_options){0};
}

/* Whether a request or a segment is in a pool whose idle memory nothing else can have. PyTorch
 * treats every private pool so. */
static inline bool vrk_is_for_graph(const vrk_recording *recording, uint32_t number)
{
    vrk_request_options options = vrk_options_at(recording, number);
    return options.pool && (vrk_is_from_pytorch(recording) || options.flags & VRK_REQUEST_CAPTURED);
}

static inline bool vrk_is_kept(const vrk_recording *recording, uint32_t number)
{
    return vrk_options_at(recording, number).flags & VRK_REQUEST_KEPT;
}

/* Whether the step is the free with which a resize is written. */
static inline bool vrk_begins_resize(const vrk_recording *recording, size_t index)
{
    const vrk_step *step = &recording->steps[index];
    return step->kind == VRK_STEP_FREE && index + 1 < recording->step_count &&
           step[1].kind == VRK_STEP_ALLOC && vrk_is_kept(recording, step[1].options) &&
           recording->details[index].id == recording->details[index + 1].id;
}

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

/* Whether the note is the last of a run of releases that the program did not ask for. */
bool vrk_is_forced_release(const vrk_recording *recording, size_t index);

size_t vrk_recording_count_failures(const vrk_recording *recording);
const vrk_note *vrk_recording_first_failure(const vrk_recording *recording);
const vrk_note *vrk_recording_last_failure(const vrk_recording *recording);

/* Whether nothing was allocated after the last request that failed. */
bool vrk_recording_ends_at_failure(const vrk_recording *recording);

void vrk_recording_forget_failures(vrk_recording *recording);

/* The defaults, with the recorded settings that decide placement and limits. */
vrk_settings vrk_recording_settings(const vrk_recording *recording, const vrk_warner *warner);

/* The same, of the settings that it had at some other time. */
vrk_settings vrk_recording_settings_from(const vrk_recording *recording, const char *text,
                                         const vrk_warner *warner);

/* Warns of all that makes a replay of it less than faithful. */
void vrk_recording_warn(const vrk_recording *recording, const vrk_warner *warner);

#endif
