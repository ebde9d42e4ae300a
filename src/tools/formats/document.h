/* Plain data, from a pickle or from JSON. Values are named by number, and may be shared. */
#ifndef VRK_TOOLS_FORMATS_DOCUMENT_H
#define VRK_TOOLS_FORMATS_DOCUMENT_H

#include "base/array.h"
#include "base/size.h"
#include "tools/formats/input.h"

#define VRK_DOCUMENT_MAX_BYTES (64 * VRK_GIB)

enum {
    VRK_DOCUMENT_MAX_DEPTH = 32,
    VRK_DOCUMENT_MAX_VALUES = 1000000000,
    VRK_DOCUMENT_MAX_TEXT = 16 << 20,
    VRK_DOCUMENT_KEYS_SEARCHED = 64
};

typedef uint32_t vrk_value;
#define VRK_NO_VALUE ((vrk_value)0)
#define VRK_TOKEN ((vrk_value)1 << 31) /* plus a number of the digester's own */

typedef enum vrk_node_type {
    VRK_NODE_NONE,
    VRK_NODE_INTEGER, /* booleans too */
    VRK_NODE_REAL,
    VRK_NODE_TEXT,
    VRK_NODE_LIST, /* tuples too */
    VRK_NODE_DICT  /* its items are keys and values in turn */
} vrk_node_type;

typedef struct vrk_node {
    uint8_t type;
    uint8_t depth;
    uint32_t count; /* of items */
    union {
        int64_t integer;
        double real;
        size_t text; /* an offset in `texts` */
        vrk_value *items;
    };
} vrk_node;

/* Is shown each dictionary in a list, as soon as it is whole. If it puts a token in the
 * dictionary's place, the document forgets the dictionary, and so a huge file needs little memory.
 */
typedef vrk_status (*vrk_digester)(void *user_data, vrk_value *dict);

/* Start it zeroed but for the digester, which may be NULL. Destroy it even if reading fails. */
typedef struct vrk_document {
    VRK_ARRAY(vrk_node) nodes;
    VRK_ARRAY(char) texts;
    vrk_value root;
    vrk_value last_shared; /* a pickle may name any up to here again, so they are never forgotten */
    vrk_digester digest;
    void *user_data;
} vrk_document;

/* The pickle reader knows only the opcodes for plain data, and so can execute nothing. */
vrk_status vrk_document_read_pickle(const vrk_input *input, vrk_document *document);
vrk_status vrk_document_read_json(const vrk_input *input, vrk_document *document);
void vrk_document_destroy(vrk_document *document);

vrk_status vrk_document_add(vrk_document *document, vrk_node node, vrk_value *value);
/* Gives room for the text, to be filled before the next call. */
vrk_status vrk_document_add_text(vrk_document *document, size_t length, char **room,
                                 vrk_value *value);
vrk_status vrk_document_extend(vrk_document *document, vrk_value container, const vrk_value *items,
                               size_t count);

/* Shows a list's next item to the digester. With `is_latest`, all later values are parts of it. */
vrk_status vrk_document_offer(vrk_document *document, vrk_value *item, bool is_latest);

/* These take any value. What is missing, or of another type, reads as empty. */
const vrk_node *vrk_node_of(const vrk_document *document, vrk_value value);
vrk_value vrk_member(const vrk_document *document, vrk_value dict, const char *key);
size_t vrk_list_length(const vrk_document *document, vrk_value list);
vrk_value vrk_list_at(const vrk_document *document, vrk_value list, size_t index);
const char *vrk_text_of(const vrk_document *document, vrk_value value);
int64_t vrk_integer_of(const vrk_document *document, vrk_value value);
double vrk_real_of(const vrk_document *document, vrk_value value);

#endif
