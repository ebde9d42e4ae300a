/* JSON, parsed by Jansson, as a document. */
#include "tools/formats/document.h"

#if VRK_WITH_JANSSON
#include <jansson.h>
#include <string.h>

typedef struct feed {
    FILE *in;
    size_t total;
} feed;

static size_t read_more(void *buffer, size_t size, void *user_data)
{
    feed *f = user_data;
    size_t got = f->total > VRK_JSON_MAX_BYTES ? 0 : fread(buffer, 1, size, f->in);
    f->total += got;
    return got;
}

static vrk_status add_text(vrk_document *document, const char *text, vrk_value *value)
{
    char *room;
    size_t length = strlen(text);
    VRK_TRY(vrk_document_add_text(document, length, &room, value));
    memcpy(room, text, length + 1);
    return VRK_OK;
}

/* JSON has one kind of number, and some tools write 512 as 512.0. */
static vrk_node node_for_real(double real)
{
    bool is_whole = real > -9e15 && real < 9e15 && (double)(int64_t)real == real;
    return is_whole ? (vrk_node){.type = VRK_NODE_INTEGER, .integer = (int64_t)real}
                    : (vrk_node){.type = VRK_NODE_REAL, .real = real};
}

/* Jansson bounds the recursion, and the document then refuses what is too deep for it. */
static vrk_status add(vrk_document *document, json_t *json, vrk_value *value)
{
    vrk_value pair[2];
    switch (json_typeof(json)) {
    case JSON_OBJECT:
        VRK_TRY(vrk_document_add(document, (vrk_node){.type = VRK_NODE_DICT}, value));
        for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at)) {
            VRK_TRY(add_text(document, json_object_iter_key(at), &pair[0]));
            VRK_TRY(add(document, json_object_iter_value(at), &pair[1]));
            VRK_TRY(vrk_document_extend(document, *value, pair, 2));
        }
        return VRK_OK;
    case JSON_ARRAY:
        VRK_TRY(vrk_document_add(document, (vrk_node){.type = VRK_NODE_LIST}, value));
        for (size_t i = 0; i < json_array_size(json); i++) {
            VRK_TRY(add(document, json_array_get(json, i), pair));
            VRK_TRY(vrk_document_extend(document, *value, pair, 1));
            json_array_set_new(json, i, json_null()); /* so that two copies are never held */
        }
        return VRK_OK;
    case JSON_STRING:
        return add_text(document, json_string_value(json), value);
    case JSON_REAL:
        return vrk_document_add(document, node_for_real(json_real_value(json)), value);
    case JSON_NULL:
        *value = VRK_NO_VALUE;
        return VRK_OK;
    default:
        return vrk_document_add(
            document,
            (vrk_node){.type = VRK_NODE_INTEGER,
                       .integer = json_is_true(json) ? 1 : json_integer_value(json)},
            value);
    }
}

vrk_status vrk_document_read_json(const vrk_input *input, vrk_document *document)
{
    feed f = {input->bytes, input->least_size > VRK_JSON_MAX_BYTES ? input->least_size : 0};
    json_error_t error;
    json_t *json = json_load_callback(read_more, &f, JSON_ALLOW_NUL, &error);
    vrk_status status;
    if (f.total > VRK_JSON_MAX_BYTES) {
        status = vrk_refuse("it is larger than the limit of %s for JSON; a pickle may be larger",
                            vrk_bytes(VRK_JSON_MAX_BYTES).text);
    } else if (json) {
        status = add(document, json, &document->root);
    } else if (json_error_code(&error) == json_error_stack_overflow) {
        status = vrk_refuse("it is nested deeper than the limit of %d", VRK_DOCUMENT_MAX_DEPTH);
    } else {
        status =
            vrk_refuse("at line %d, column %d, the JSON is %s: %s", error.line, error.column,
                       json_error_code(&error) == json_error_premature_end_of_input ? "cut short"
                                                                                    : "malformed",
                       vrk_show(error.text, strlen(error.text)).text);
    }
    json_decref(json);
    return status;
}
#else
vrk_status vrk_document_read_json(const vrk_input *input, vrk_document *document)
{
    (void)input, (void)document;
    return vrk_fail(VRK_ERROR_NOT_SUPPORTED,
                    "it is JSON, and this build lacks Jansson; a pickle needs no library");
}
#endif
