/* Recordings from the traces of PyTorch's profiler. */
#ifndef VRK_TOOLS_FORMATS_PROFILE_H
#define VRK_TOOLS_FORMATS_PROFILE_H

#include "tools/formats/document.h"
#include "tools/recording/builder.h"

typedef struct vrk_profile_event {
    double time_us;
    uint64_t address;
    int64_t bytes;              /* negative for a free */
    size_t allocated, reserved; /* the allocator's totals after it; or VRK_UNKNOWN_BYTES */
    uint32_t thread;
    uint32_t order;
    uint32_t origin;
    uint8_t device;
    bool is_failure;
} vrk_profile_event;

/* An operator, a Python function or an annotation, while it ran. */
typedef struct vrk_profile_span {
    double start_us, end_us;
    const char *name;
    uint32_t thread;
    uint8_t kind;
} vrk_profile_span;

enum {
    VRK_SPAN_OPERATOR,
    VRK_SPAN_PYTHON,
    VRK_SPAN_ANNOTATION
};

typedef VRK_ARRAY(vrk_profile_event) vrk_profile_events;
typedef VRK_ARRAY(vrk_profile_span) vrk_profile_spans;

/* Start it zeroed but for the document. */
typedef struct vrk_profile_reader {
    const vrk_document *document;
    vrk_builder builder;
    vrk_profile_events events;
    vrk_profile_spans spans;
    bool has_events; /* of any kind */
} vrk_profile_reader;

/* A vrk_digester's work, for a dictionary that has the key "ph" or "args". */
vrk_status vrk_profile_digest(vrk_profile_reader *reader, vrk_value *dict);

/* Once the document is whole. */
vrk_status vrk_profile_interpret(vrk_profile_reader *reader, int device, vrk_recording *recording);
void vrk_profile_reader_destroy(vrk_profile_reader *reader);

/* profile_holders.c: gives each allocation the spans around it as its origin. It sorts both lists.
 */
vrk_status vrk_profile_find_holders(vrk_profile_events *events, vrk_profile_spans *spans,
                                    vrk_origins *origins);

#endif
