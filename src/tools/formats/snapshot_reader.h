/* What the parts of the snapshot reader share. */
#ifndef VRK_TOOLS_FORMATS_SNAPSHOT_READER_H
#define VRK_TOOLS_FORMATS_SNAPSHOT_READER_H

#include "tools/formats/document.h"
#include "tools/recording/builder.h"

typedef struct vrk_snapshot_reader {
    const vrk_document *document;
    int device;
    vrk_value segments; /* of all devices, as they were at the end */
    vrk_value history;  /* of this one */
    bool frees_by_flush_alone;
    uint64_t *hashes; /* of frames and of stacks, by value; 0 until needed */
    vrk_builder builder;
} vrk_snapshot_reader;

/* Gives the builder what was there before the history, then the history. */
vrk_status vrk_snapshot_read_events(vrk_snapshot_reader *reader);

/* Numbers the origin of a block or of an entry in the history. */
vrk_status vrk_snapshot_origin(vrk_snapshot_reader *reader, vrk_value holder, uint32_t *origin);

static inline vrk_value vrk_field(const vrk_snapshot_reader *reader, vrk_value dict,
                                  const char *key)
{
    return vrk_member(reader->document, dict, key);
}

static inline uint64_t vrk_number_field(const vrk_snapshot_reader *reader, vrk_value dict,
                                        const char *key)
{
    return (uint64_t)vrk_integer_of(reader->document, vrk_field(reader, dict, key));
}

static inline const char *vrk_text_field(const vrk_snapshot_reader *reader, vrk_value dict,
                                         const char *key)
{
    return vrk_text_of(reader->document, vrk_field(reader, dict, key));
}

#endif
