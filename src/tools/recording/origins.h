/* Where a recording's allocations came from, and the texts that it keeps. */
#ifndef VRK_TOOLS_RECORDING_ORIGINS_H
#define VRK_TOOLS_RECORDING_ORIGINS_H

#include "base/array.h"
#include "tools/recording/id_map.h"

/* Longer texts and deeper stacks are cut. */
enum {
    VRK_ORIGIN_MAX_TEXT = 1024,
    VRK_ORIGIN_MAX_FRAMES = 256
};

typedef struct vrk_origin_frame {
    const char *function;
    const char *file;
    uint32_t line; /* 0 if unknown */
} vrk_origin_frame;

typedef struct vrk_origin {
    const char *tag;                    /* "" if there is none */
    VRK_ARRAY(vrk_origin_frame) frames; /* innermost first */
} vrk_origin;

/* Start it zeroed. Origins are numbered from 1; number 0 is the unknown one. */
typedef struct vrk_origins {
    VRK_ARRAY(vrk_origin) list;
    vrk_id_map keys;
    VRK_ARRAY(char *) texts;
    vrk_id_map text_hashes;
} vrk_origins;

/* Gives a copy that lasts as long as `origins`, and is the same pointer for the same text. */
vrk_status vrk_origins_keep_text(vrk_origins *origins, const char *text, const char **kept);

/* Gives the number of the origin that goes by `key`, which starts out empty. */
vrk_status vrk_origins_number(vrk_origins *origins, uint64_t key, uint32_t *number);

vrk_status vrk_origins_add_frame(vrk_origins *origins, uint32_t number, vrk_origin_frame frame);

const vrk_origin *vrk_origin_at(const vrk_origins *origins, uint32_t number);

bool vrk_frame_is_python(const vrk_origin_frame *frame);

/* The frame to name an origin by: the innermost that is the program's own. NULL if it has none. */
const vrk_origin_frame *vrk_origin_telling_frame(const vrk_origin *origin);

/* Continues a hash, which starts from 0, over a text. */
uint64_t vrk_hash_text(uint64_t hash, const char *text);
uint64_t vrk_hash_number(uint64_t hash, uint64_t number);

void vrk_origins_destroy(vrk_origins *origins);

#endif
