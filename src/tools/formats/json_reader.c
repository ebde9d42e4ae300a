/* JSON, parsed as a stream by yajl, as a document. */
#include "tools/formats/document.h"

#if VRK_WITH_YAJL
#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <yajl/yajl_parse.h>

enum {
    CHUNK_SIZE = 1 << 20,
    FIRST_CHUNK_SIZE = 1 << 12 /* so that what is no JSON can still be read again from its start */
};

typedef struct json_reader {
    vrk_document *document;
    vrk_status status;
    size_t depth;
    struct json_level {
        vrk_value container;
        vrk_value key; /* of the value to come, in a dictionary */
    } levels[VRK_DOCUMENT_MAX_DEPTH];
    size_t idle_bytes; /* since the last value, to within a chunk */
    size_t line;
    enum {
        BETWEEN_TEXTS,
        IN_TEXT,
        AFTER_BACKSLASH,
        IN_BARE_WORD
    } place;
} json_reader;

static vrk_status attach(json_reader *r, vrk_value value)
{
    if (r->depth == 0) {
        r->document->root = value;
        return VRK_OK;
    }
    const struct json_level *level = &r->levels[r->depth - 1];
    if (level->key) {
        return vrk_document_extend(r->document, level->container, (vrk_value[]){level->key, value},
                                   2);
    }
    VRK_TRY(vrk_document_offer(r->document, &value, true));
    return vrk_document_extend(r->document, level->container, &value, 1);
}

static vrk_status add_plain(json_reader *r, vrk_node node)
{
    vrk_value value;
    VRK_TRY(vrk_document_add(r->document, node, &value));
    return attach(r, value);
}

static vrk_status add_text(json_reader *r, const unsigned char *text, size_t length, bool is_key)
{
    char *room;
    vrk_value value;
    VRK_TRY(vrk_document_add_text(r->document, length, &room, &value));
    memcpy(room, text, length);
    if (is_key) {
        r->levels[r->depth - 1].key = value;
    }
    return is_key ? VRK_OK : attach(r, value);
}

static vrk_status open_container(json_reader *r, vrk_node_type type)
{
    if (r->depth == VRK_DOCUMENT_MAX_DEPTH) {
        return vrk_refuse("it is nested deeper than the limit of %d", VRK_DOCUMENT_MAX_DEPTH);
    }
    struct json_level *level = &r->levels[r->depth++];
    level->key = VRK_NO_VALUE;
    return vrk_document_add(r->document, (vrk_node){.type = (uint8_t)type}, &level->container);
}

/* JSON has one kind of number, and some tools write 512 as 512.0. */
static vrk_node node_for_number(const char *digits, size_t length)
{
    char text[64] = "";
    if (length >= sizeof text) {
        return (vrk_node){0};
    }
    memcpy(text, digits, length);
    char *end;
    errno = 0;
    uint64_t whole = strtoull(text, &end, 10);
    if (!*end && !errno) {
        return (vrk_node){.type = VRK_NODE_INTEGER, .integer = (int64_t)whole};
    }
    double real = strtod(text, NULL);
    bool is_whole = real > -9e15 && real < 9e15 && (double)(int64_t)real == real;
    return is_whole ? (vrk_node){.type = VRK_NODE_INTEGER, .integer = (int64_t)real}
                    : (vrk_node){.type = VRK_NODE_REAL, .real = real};
}

static int goes_on(json_reader *r, vrk_status status)
{
    r->idle_bytes = 0;
    r->status = status;
    return status == VRK_OK;
}

static int on_null(void *r)
{
    return goes_on(r, attach(r, VRK_NO_VALUE));
}

static int on_boolean(void *r, int value)
{
    return goes_on(r, add_plain(r, (vrk_node){.type = VRK_NODE_INTEGER, .integer = value != 0}));
}

static int on_number(void *r, const char *digits, size_t length)
{
    return goes_on(r, add_plain(r, node_for_number(digits, length)));
}

static int on_text(void *r, const unsigned char *text, size_t length)
{
    return goes_on(r, add_text(r, text, length, false));
}

static int on_key(void *r, const unsigned char *text, size_t length)
{
    return goes_on(r, add_text(r, text, length, true));
}

static int on_dict(void *r)
{
    return goes_on(r, open_container(r, VRK_NODE_DICT));
}

static int on_list(void *r)
{
    return goes_on(r, open_container(r, VRK_NODE_LIST));
}

static int on_end(void *reader)
{
    json_reader *r = reader;
    return goes_on(r, attach(r, r->levels[--r->depth].container));
}

static bool is_escape(const unsigned char *after, const unsigned char *end)
{
    for (const unsigned char *digit = after + 1; *after == 'u' && digit < after + 5 && digit < end;
         digit++) {
        if (!isxdigit(*digit)) {
            return false;
        }
    }
    return *after && strchr("\"\\/bfnrtu", *after);
}

/* PyTorch's profiler writes what JSON forbids: bare inf and nan, which become 0, and in texts raw
 * controls and the backslashes of Windows. `end` points at the byte that comes next. */
static void mend(json_reader *r, unsigned char *at, const unsigned char *end)
{
    for (; at < end; at++) {
        if (r->place == IN_TEXT) {
            *at = *at < ' ' ? ' ' : *at == '\\' && !is_escape(at + 1, end) ? '/' : *at;
            r->place = *at == '"' ? BETWEEN_TEXTS : *at == '\\' ? AFTER_BACKSLASH : IN_TEXT;
        } else if (r->place == AFTER_BACKSLASH) {
            r->place = IN_TEXT;
        } else if (r->place == IN_BARE_WORD && *at && strchr("aNnfity", *at)) {
            *at = ' ';
        } else if ((tolower(*at) == 'i' && at[1] == 'n') || (tolower(*at) == 'n' && at[1] == 'a')) {
            *at = '0';
            r->place = IN_BARE_WORD;
        } else {
            r->place = *at == '"' ? IN_TEXT : BETWEEN_TEXTS;
        }
    }
}

static void count_lines(json_reader *r, const unsigned char *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        r->line += bytes[i] == '\n';
    }
}

static vrk_status refuse_as_malformed(const json_reader *r, yajl_handle parser)
{
    char *reason = (char *)yajl_get_error(parser, false, NULL, 0);
    vrk_error_write("at line %zu, the JSON is malformed: %s", r->line,
                    reason ? vrk_show(reason, strcspn(reason, "\n")).text : "");
    yajl_free_error(parser, (unsigned char *)reason);
    return VRK_ERROR_INVALID_ARGUMENT;
}

static vrk_status parse(json_reader *r, yajl_handle parser, const vrk_input *input,
                        unsigned char *chunk)
{
    size_t total = 0;
    for (size_t size;
         (size = fread(chunk, 1, total ? CHUNK_SIZE : FIRST_CHUNK_SIZE, input->bytes)) > 0;) {
        total += size;
        if (vrk_max(total, input->least_size) > VRK_DOCUMENT_MAX_BYTES) {
            return vrk_refuse("it is larger than the limit of %s",
                              vrk_bytes(VRK_DOCUMENT_MAX_BYTES).text);
        }
        if (r->idle_bytes > VRK_DOCUMENT_MAX_TEXT) {
            return vrk_refuse("a text is longer than the limit of %s",
                              vrk_bytes(VRK_DOCUMENT_MAX_TEXT).text);
        }
        r->idle_bytes += size;
        chunk[size] = (unsigned char)ungetc(getc(input->bytes), input->bytes);
        mend(r, chunk, chunk + size);
        yajl_status parsed = yajl_parse(parser, chunk, size);
        count_lines(r, chunk, parsed ? vrk_min(yajl_get_bytes_consumed(parser), size) : size);
        if (parsed != yajl_status_ok) {
            return r->status != VRK_OK ? r->status : refuse_as_malformed(r, parser);
        }
    }
    return yajl_complete_parse(parser) == yajl_status_ok
               ? VRK_OK
               : vrk_refuse("at line %zu, the JSON is cut short", r->line);
}

vrk_status vrk_document_read_json(const vrk_input *input, vrk_document *document)
{
    static const yajl_callbacks callbacks = {.yajl_null = on_null,
                                             .yajl_boolean = on_boolean,
                                             .yajl_number = on_number,
                                             .yajl_string = on_text,
                                             .yajl_start_map = on_dict,
                                             .yajl_map_key = on_key,
                                             .yajl_end_map = on_end,
                                             .yajl_start_array = on_list,
                                             .yajl_end_array = on_end};
    json_reader r = {.document = document, .line = 1};
    unsigned char *chunk = malloc(CHUNK_SIZE + 1);
    yajl_handle parser = chunk ? yajl_alloc(&callbacks, NULL, &r) : NULL;
    if (!parser) {
        free(chunk);
        return vrk_fail_host_memory();
    }
    yajl_config(parser, yajl_dont_validate_strings, true); /* profilers copy names byte for byte */
    vrk_status status = parse(&r, parser, input, chunk);
    yajl_free(parser);
    free(chunk);
    return status;
}
#else
vrk_status vrk_document_read_json(const vrk_input *input, vrk_document *document)
{
    (void)input, (void)document;
    return vrk_fail(VRK_ERROR_NOT_SUPPORTED,
                    "it is JSON, and this build lacks yajl; a pickle needs no library");
}
#endif
