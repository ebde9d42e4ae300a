/* What the parts of the snapshot reader share. */
#ifndef VRK_TOOLS_FORMATS_SNAPSHOT_READER_H
#define VRK_TOOLS_FORMATS_SNAPSHOT_READER_H

#include "tools/formats/document.h"
#include "tools/recording/builder.h"

typedef enum vrk_item_kind {
    VRK_ITEM_ALLOC,
    VRK_ITEM_FREE,
    VRK_ITEM_FREE_REQUESTED,
    VRK_ITEM_ADDED,
    VRK_ITEM_RELEASED,
    VRK_ITEM_OOM,
    VRK_ITEM_EMPTIED,
    VRK_ITEM_NAMED,
    VRK_ITEM_IGNORED,
    VRK_ITEM_UNKNOWN,
    VRK_ITEM_LIVE_BLOCK,
    VRK_ITEM_FREE_BLOCK,
    VRK_ITEM_FLAWED,
    VRK_ITEM_KIND_COUNT
} vrk_item_kind;

/* All that is kept of an entry of a history, or of a block of a segment. */
typedef struct vrk_item {
    union {
        uint64_t address;
        size_t device_free; /* of a failure */
        size_t requested;   /* of a block; 0 if unknown */
        size_t named;       /* its place in the reader's list */
        const char *flaw;
    };
    size_t size;
    uint64_t stream;
    uint64_t time_us;
    uint32_t origin;
    uint32_t options;
    uint8_t kind;
    bool is_expandable;
    bool has_pool; /* the file says which, if any */
} vrk_item;

/* Start it zeroed but for the document. */
typedef struct vrk_snapshot_reader {
    const vrk_document *document;
    vrk_builder builder;
    VRK_ARRAY(vrk_item) items;
    VRK_ARRAY(vrk_named_event) named;
    VRK_ARRAY(vrk_origin_frame) frames;
    vrk_id_map frame_hashes;
    vrk_id_map shared_frames;           /* by their values in the document */
    VRK_ARRAY(vrk_value) shared_tokens; /* of each of those */
    bool has_completed_frees;
    bool has_block_histories;

    int device;
    vrk_value segments; /* of all devices, as they were at the end */
    vrk_value history;  /* of this one */
    bool tells_all;     /* so neither pools nor emptied caches have to be worked out */
} vrk_snapshot_reader;

/* snapshot_items.c: a vrk_digester's work, and the way back from its tokens. */
vrk_status vrk_snapshot_digest(vrk_snapshot_reader *reader, vrk_value *dict);
vrk_status vrk_snapshot_entry(vrk_snapshot_reader *reader, vrk_value value, vrk_item *item);
vrk_status vrk_snapshot_block(vrk_snapshot_reader *reader, vrk_value value, vrk_item *item);
vrk_status vrk_snapshot_options(vrk_snapshot_reader *reader, vrk_value dict, const char *pool_key,
                                uint32_t *options);

/* snapshot_events.c: gives the builder what was there before the history, then the history. */
vrk_status vrk_snapshot_read_events(vrk_snapshot_reader *reader);

/* snapshot_reader.c: once the document is whole. */
vrk_status vrk_snapshot_interpret(vrk_snapshot_reader *reader, int device,
                                  vrk_recording *recording);
void vrk_snapshot_reader_destroy(vrk_snapshot_reader *reader);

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

/* False if there is no whole number under the key. */
static inline bool vrk_whole_field(const vrk_snapshot_reader *reader, vrk_value dict,
                                   const char *key, uint64_t *number)
{
    vrk_value value = vrk_field(reader, dict, key);
    *number = (uint64_t)vrk_integer_of(reader->document, value);
    return vrk_node_of(reader->document, value)->type == VRK_NODE_INTEGER;
}

#endif
