/* Writes one description either as JSON or as a table for people.
 *
 * Each value has a `key` for JSON and a `label` for the table. A NULL label leaves the value out
 * of the table. Inside a list the key is ignored; inside a row the label is. */
#ifndef VRK_BASE_EMITTER_H
#define VRK_BASE_EMITTER_H

#include "base/attributes.h"

#include <stdio.h>
#include <vramkeep/types.h>

enum {
    VRK_EMITTER_MAX_DEPTH = 16
};

typedef struct vrk_emitter {
    FILE *out;
    vrk_format format;
    int depth;
    int indent; /* of the table, where a group with no label adds none */
    struct vrk_emitter_level {
        enum {
            VRK_EMIT_OBJECT,
            VRK_EMIT_LIST,
            VRK_EMIT_ROW
        } shape;
        bool has_members;
        bool indents;
    } levels[VRK_EMITTER_MAX_DEPTH];
} vrk_emitter;

/* Open and close the outermost object. Finishing reports any failure to write. */
vrk_emitter vrk_emit_start(FILE *out, vrk_format format);
vrk_status vrk_emit_finish(vrk_emitter *emitter);

/* A row is an object that the table shows on one line, a value to a column. */
void vrk_emit_object(vrk_emitter *emitter, const char *key, const char *label);
void vrk_emit_list(vrk_emitter *emitter, const char *key, const char *label);
void vrk_emit_row(vrk_emitter *emitter, const char *key, const char *label);
void vrk_emit_end(vrk_emitter *emitter);

void vrk_emit_count(vrk_emitter *emitter, const char *key, const char *label, int64_t value);
void vrk_emit_bytes(vrk_emitter *emitter, const char *key, const char *label, size_t value);
void vrk_emit_real(vrk_emitter *emitter, const char *key, const char *label, double value,
                   int decimals);
void vrk_emit_bool(vrk_emitter *emitter, const char *key, const char *label, bool value);
void vrk_emit_text(vrk_emitter *emitter, const char *key, const char *label, const char *value);

/* JSON's null, which the table shows as `word`. */
void vrk_emit_null(vrk_emitter *emitter, const char *key, const char *label, const char *word);

/* For the table alone: a line of prose, and the titles (ending in NULL) above some rows. */
VRK_PRINTF(2, 3) void vrk_emit_note(vrk_emitter *emitter, const char *format, ...);
void vrk_emit_columns(vrk_emitter *emitter, const char *label, const char *const *titles);

#endif
