/* Pickle protocols 2 to 5, as far as plain data goes. */
#include "format/pickle_opcodes.h"
#include "tools/formats/document.h"

#include <string.h>

/* Python's names for the opcodes. */
enum {
    LATEST_PROTOCOL = 5,
    MOST_MEMO_GAP = 1024 /* writers number their memos in order */
};

/* The bytes of the number that follows an opcode. */
static const uint8_t argument_sizes[256] = {
    [OP_BINFLOAT] = 8,    [OP_BININT] = 4,         [OP_BININT1] = 1,
    [OP_BININT2] = 2,     [OP_BINSTRING] = 4,      [OP_SHORT_BINSTRING] = 1,
    [OP_BINUNICODE] = 4,  [OP_BINUNICODE8] = 8,    [OP_SHORT_BINUNICODE] = 1,
    [OP_BINBYTES] = 4,    [OP_SHORT_BINBYTES] = 1, [OP_BINGET] = 1,
    [OP_LONG_BINGET] = 4, [OP_BINPUT] = 1,         [OP_LONG_BINPUT] = 4,
    [OP_PROTO] = 1,       [OP_LONG1] = 1,          [OP_FRAME] = 8,
};

typedef struct machine {
    FILE *in;
    size_t position;
    vrk_document *document;
    VRK_ARRAY(vrk_value) stack;
    VRK_ARRAY(vrk_value) memo;
    size_t batch_starts[VRK_DOCUMENT_MAX_DEPTH];
    size_t offered[VRK_DOCUMENT_MAX_DEPTH]; /* how much of the stack, in each batch */
    size_t open_batches;
} machine;

#define refuse_as_cut() vrk_refuse("the pickle is cut short")
#define refuse_as_damaged() vrk_refuse("the pickle is damaged")
#define refuse_as_large() \
    vrk_refuse("it is larger than the limit of %s", vrk_bytes(VRK_DOCUMENT_MAX_BYTES).text)

static vrk_status read_little_endian(machine *m, size_t size, uint64_t *number)
{
    *number = 0;
    for (size_t i = 0; i < size; i++, m->position++) {
        int byte = getc_unlocked(m->in);
        if (byte == EOF) {
            return refuse_as_cut();
        }
        *number |= i < sizeof *number ? (uint64_t)byte << (8 * i) : 0;
    }
    return VRK_OK;
}

static vrk_status push(machine *m, vrk_value value)
{
    if (m->stack.count == VRK_DOCUMENT_MAX_VALUES) {
        return vrk_refuse("a list has more than the limit of %d items", VRK_DOCUMENT_MAX_VALUES);
    }
    return VRK_PUSH(m->stack, value);
}

static vrk_status push_new(machine *m, vrk_node node)
{
    vrk_value value;
    VRK_TRY(vrk_document_add(m->document, node, &value));
    return push(m, value);
}

static vrk_status push_integer(machine *m, int64_t integer)
{
    return push_new(m, (vrk_node){.type = VRK_NODE_INTEGER, .integer = integer});
}

/* A ninth byte only keeps a 64-bit handle positive. Longer numbers mean nothing in a snapshot. */
static vrk_status push_long(machine *m, size_t size)
{
    uint64_t bits;
    VRK_TRY(read_little_endian(m, size, &bits));
    if (size > 0 && size < sizeof bits && bits >> (8 * size - 1)) {
        bits |= UINT64_MAX << (8 * size);
    }
    return size > sizeof bits + 1 ? push(m, VRK_NO_VALUE) : push_integer(m, (int64_t)bits);
}

static vrk_status push_real(machine *m, uint64_t reversed_bits)
{
    uint64_t bits = __builtin_bswap64(reversed_bits);
    vrk_node node = {.type = VRK_NODE_REAL};
    memcpy(&node.real, &bits, sizeof bits);
    return push_new(m, node);
}

static vrk_status push_text(machine *m, size_t length)
{
    char *room;
    vrk_value value;
    VRK_TRY(vrk_document_add_text(m->document, length, &room, &value));
    m->position += length;
    return fread(room, 1, length, m->in) == length ? push(m, value) : refuse_as_cut();
}

/* The values above the latest OP_MARK. */
static size_t within_reach(const machine *m)
{
    return m->stack.count - (m->open_batches ? m->batch_starts[m->open_batches - 1] : 0);
}

/* An item of a list is whole once the next one begins, or the list takes it. */
static vrk_status offer_batch(machine *m)
{
    size_t start = m->open_batches ? m->batch_starts[m->open_batches - 1] : 0;
    if (start == 0 || vrk_node_of(m->document, m->stack.items[start - 1])->type != VRK_NODE_LIST ||
        vrk_node_of(m->document, m->stack.items[m->stack.count - 1])->type != VRK_NODE_DICT) {
        return VRK_OK;
    }
    for (size_t *next = &m->offered[m->open_batches - 1]; *next < m->stack.count; ++*next) {
        VRK_TRY(
            vrk_document_offer(m->document, &m->stack.items[*next], *next + 1 == m->stack.count));
    }
    return VRK_OK;
}

/* Moves the top `count` values into the container below them. */
static vrk_status fill(machine *m, vrk_node_type type, size_t count)
{
    if (count >= within_reach(m) || (type == VRK_NODE_DICT && count % 2)) {
        return refuse_as_damaged();
    }
    m->stack.count -= count;
    const vrk_value *items = &m->stack.items[m->stack.count];
    if (vrk_node_of(m->document, items[-1])->type != type) {
        return refuse_as_damaged();
    }
    if (items[-1] <= m->document->last_shared) {
        m->document->last_shared = (vrk_value)m->document->nodes.count;
    }
    return vrk_document_extend(m->document, items[-1], items, count);
}

static vrk_status make_tuple(machine *m, size_t count)
{
    if (count > within_reach(m)) {
        return refuse_as_damaged();
    }
    vrk_value tuple;
    VRK_TRY(vrk_document_add(m->document, (vrk_node){.type = VRK_NODE_LIST}, &tuple));
    if (count > 0) {
        m->stack.count -= count;
        VRK_TRY(vrk_document_extend(m->document, tuple, &m->stack.items[m->stack.count], count));
    }
    return push(m, tuple);
}

static vrk_status open_batch(machine *m)
{
    if (m->open_batches == VRK_COUNT(m->batch_starts)) {
        return vrk_refuse("it is nested deeper than the limit of %d", VRK_DOCUMENT_MAX_DEPTH);
    }
    m->offered[m->open_batches] = m->stack.count;
    m->batch_starts[m->open_batches++] = m->stack.count;
    return VRK_OK;
}

static vrk_status close_batch(machine *m, uint64_t opcode)
{
    if (m->open_batches == 0) {
        return refuse_as_damaged();
    }
    size_t count = within_reach(m);
    VRK_TRY(opcode == OP_APPENDS ? offer_batch(m) : VRK_OK);
    m->open_batches--;
    return opcode == OP_TUPLE
               ? make_tuple(m, count)
               : fill(m, opcode == OP_APPENDS ? VRK_NODE_LIST : VRK_NODE_DICT, count);
}

static vrk_status memoize(machine *m, size_t index)
{
    if (within_reach(m) == 0 || index > m->document->nodes.count + MOST_MEMO_GAP) {
        return refuse_as_damaged();
    }
    while (m->memo.count <= index) {
        VRK_TRY(VRK_PUSH(m->memo, VRK_NO_VALUE));
    }
    m->document->last_shared = (vrk_value)m->document->nodes.count;
    m->memo.items[index] = m->stack.items[m->stack.count - 1];
    return VRK_OK;
}

static vrk_status perform(machine *m, uint64_t opcode, uint64_t argument)
{
    switch (opcode) {
    case OP_PROTO:
        return argument > LATEST_PROTOCOL
                   ? vrk_refuse("pickle protocol %d is unknown", (int)argument)
                   : VRK_OK;
    case OP_FRAME:
        return VRK_OK;
    case OP_NONE:
        return push(m, VRK_NO_VALUE);
    case OP_NEWTRUE:
    case OP_NEWFALSE:
        return push_integer(m, opcode == OP_NEWTRUE);
    case OP_BININT:
    case OP_BININT1:
    case OP_BININT2:
        return push_integer(m, (int32_t)argument);
    case OP_LONG1:
        return push_long(m, argument);
    case OP_BINFLOAT:
        return push_real(m, argument);
    case OP_BINSTRING:
    case OP_SHORT_BINSTRING:
    case OP_BINBYTES:
    case OP_SHORT_BINBYTES:
    case OP_BINUNICODE:
    case OP_BINUNICODE8:
    case OP_SHORT_BINUNICODE:
        return push_text(m, argument);
    case OP_EMPTY_LIST:
    case OP_EMPTY_TUPLE:
        return make_tuple(m, 0);
    case OP_EMPTY_DICT:
        VRK_TRY(offer_batch(m));
        return push_new(m, (vrk_node){.type = VRK_NODE_DICT});
    case OP_TUPLE1:
    case OP_TUPLE2:
    case OP_TUPLE3:
        return make_tuple(m, opcode - OP_TUPLE1 + 1);
    case OP_APPEND:
        if (within_reach(m) > 1) {
            VRK_TRY(vrk_document_offer(m->document, &m->stack.items[m->stack.count - 1], true));
        }
        return fill(m, VRK_NODE_LIST, 1);
    case OP_SETITEM:
        return fill(m, VRK_NODE_DICT, 2);
    case OP_MARK:
        return open_batch(m);
    case OP_TUPLE:
    case OP_APPENDS:
    case OP_SETITEMS:
        return close_batch(m, opcode);
    case OP_MEMOIZE:
        return memoize(m, m->memo.count);
    case OP_BINPUT:
    case OP_LONG_BINPUT:
        return memoize(m, argument);
    case OP_BINGET:
    case OP_LONG_BINGET:
        return argument < m->memo.count ? push(m, m->memo.items[argument]) : refuse_as_damaged();
    default:
        return vrk_refuse("pickle opcode 0x%02x is not plain data: a snapshot holds only "
                          "dictionaries, lists, texts and numbers, and nothing in it is ever run",
                          (unsigned)opcode);
    }
}

static vrk_status run(machine *m)
{
    while (m->position < VRK_DOCUMENT_MAX_BYTES) {
        uint64_t opcode;
        uint64_t argument;
        VRK_TRY(read_little_endian(m, 1, &opcode));
        if (opcode == OP_STOP) {
            if (m->stack.count != 1 || m->open_batches > 0) {
                return refuse_as_damaged();
            }
            m->document->root = m->stack.items[0];
            return VRK_OK;
        }
        VRK_TRY(read_little_endian(m, argument_sizes[opcode], &argument));
        VRK_TRY(perform(m, opcode, argument));
    }
    return refuse_as_large();
}

vrk_status vrk_document_read_pickle(const vrk_input *input, vrk_document *document)
{
    if (input->least_size > VRK_DOCUMENT_MAX_BYTES) {
        return refuse_as_large();
    }
    machine m = {.in = input->bytes, .document = document};
    vrk_status status = run(&m);
    free(m.stack.items);
    free(m.memo.items);
    return status == VRK_OK ? VRK_OK
                            : vrk_fail(status, "at byte %zu, %s", m.position, vrk_error_draft());
}
