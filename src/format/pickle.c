#include "format/pickle.h"

#include "base/error.h"
#include "base/text.h"
#include "format/pickle_opcodes.h"

#include <errno.h>
#include <string.h>

enum {
    LONGEST_BATCH = 1000
};

/* A byte, and then `size` bytes of the operand, lowest first. */
static void put(const vrk_pickle_writer *writer, int first, uint64_t operand, int size)
{
    putc_unlocked(first, writer->out);
    for (; size > 0; size--, operand >>= 8) {
        putc_unlocked((int)(operand & 0xff), writer->out);
    }
}

static void put_text(const vrk_pickle_writer *writer, const char *text)
{
    size_t left = strnlen(text, UINT32_MAX);
    put(writer, OP_BINUNICODE, left, 4);
    for (size_t length; left; text += length, left -= length) {
        length = vrk_printable_length(text, left);
        fwrite_unlocked(length ? text : "?", 1, length + !length, writer->out);
        length += !length;
    }
}

static void put_memo(const vrk_pickle_writer *writer, uint32_t memo)
{
    bool is_short = memo - 1 <= UINT8_MAX;
    put(writer, is_short ? OP_BINGET : OP_LONG_BINGET, memo - 1, is_short ? 1 : 4);
}

static void put_constant(vrk_pickle_writer *writer, const char *constant)
{
    for (uint32_t i = 0; i < writer->key_count; i++) {
        if (writer->keys[i].text == constant) {
            put_memo(writer, writer->keys[i].memo);
            return;
        }
    }
    put_text(writer, constant);
    if (writer->key_count < VRK_PICKLE_KEY_SLOTS) {
        writer->keys[writer->key_count].text = constant;
        writer->keys[writer->key_count++].memo = vrk_pickle_remember(writer);
    }
}

/* The web viewer passes all the items of a batch to one call, and so fails on a long one. */
static void begin_value(vrk_pickle_writer *writer, const char *key)
{
    int *batch = &writer->batch[writer->depth];
    if (*batch == LONGEST_BATCH) {
        put(writer, OP_APPENDS, OP_MARK, 1);
        *batch = 0;
    }
    *batch += *batch >= 0;
    if (key) {
        put_constant(writer, key);
    }
}

vrk_pickle_writer vrk_pickle_start(FILE *out)
{
    vrk_pickle_writer writer = {.out = out};
    put(&writer, OP_PROTO, 2, 1);
    return writer;
}

vrk_status vrk_pickle_finish(vrk_pickle_writer *writer)
{
    put(writer, OP_STOP, 0, 0);
    if (fflush(writer->out) != 0 || ferror(writer->out)) {
        return vrk_fail(VRK_ERROR_IO, "cannot write: %s", strerror(errno));
    }
    return VRK_OK;
}

void vrk_pickle_dict(vrk_pickle_writer *writer, const char *key)
{
    begin_value(writer, key);
    put(writer, OP_EMPTY_DICT, OP_MARK, 1);
    writer->batch[++writer->depth] = -1;
}

void vrk_pickle_list(vrk_pickle_writer *writer, const char *key)
{
    begin_value(writer, key);
    put(writer, OP_EMPTY_LIST, OP_MARK, 1);
    writer->batch[++writer->depth] = 0;
}

void vrk_pickle_end(vrk_pickle_writer *writer)
{
    put(writer, writer->batch[writer->depth--] < 0 ? OP_SETITEMS : OP_APPENDS, 0, 0);
}

void vrk_pickle_bool(vrk_pickle_writer *writer, const char *key, bool value)
{
    begin_value(writer, key);
    put(writer, value ? OP_NEWTRUE : OP_NEWFALSE, 0, 0);
}

static void put_uint(const vrk_pickle_writer *writer, uint64_t value)
{
    if (value <= UINT8_MAX) {
        put(writer, OP_BININT1, value, 1);
    } else if (value <= INT32_MAX) {
        put(writer, OP_BININT, value, 4);
    } else {
        int size = (64 - __builtin_clzll(value)) / 8 + 1; /* with room for a sign */
        put(writer, OP_LONG1, 0, 0);
        put(writer, size, value, size);
    }
}

void vrk_pickle_uint(vrk_pickle_writer *writer, const char *key, uint64_t value)
{
    begin_value(writer, key);
    put_uint(writer, value);
}

void vrk_pickle_int(vrk_pickle_writer *writer, const char *key, int64_t value)
{
    begin_value(writer, key);
    if (value >= 0) {
        put_uint(writer, (uint64_t)value);
    } else if (value >= INT32_MIN) {
        put(writer, OP_BININT, (uint64_t)value, 4);
    } else {
        put(writer, OP_LONG1, 0, 0);
        put(writer, 8, (uint64_t)value, 8);
    }
}

void vrk_pickle_real(vrk_pickle_writer *writer, const char *key, double value)
{
    begin_value(writer, key);
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    put(writer, OP_BINFLOAT, __builtin_bswap64(bits), 8);
}

void vrk_pickle_pair(vrk_pickle_writer *writer, const char *key, uint64_t first, uint64_t second)
{
    begin_value(writer, key);
    put_uint(writer, first);
    put_uint(writer, second);
    put(writer, OP_TUPLE2, 0, 0);
}

void vrk_pickle_text(vrk_pickle_writer *writer, const char *key, const char *text)
{
    begin_value(writer, key);
    put_text(writer, text);
}

void vrk_pickle_constant(vrk_pickle_writer *writer, const char *key, const char *constant)
{
    begin_value(writer, key);
    put_constant(writer, constant);
}

uint32_t vrk_pickle_remember(vrk_pickle_writer *writer)
{
    put(writer, OP_LONG_BINPUT, writer->memo_count, 4);
    return ++writer->memo_count;
}

void vrk_pickle_repeat(vrk_pickle_writer *writer, const char *key, uint32_t memo)
{
    begin_value(writer, key);
    put_memo(writer, memo);
}
