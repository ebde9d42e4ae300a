/* The one writer of the text trace, whose lines docs/formats.md describes. */
#ifndef VRK_FORMAT_TRACE_H
#define VRK_FORMAT_TRACE_H

#include "base/attributes.h"
#include "format/events.h"

#define VRK_TRACE_VERSION_LINE "# vramkeep-trace "
#define VRK_TRACE_OPTIONS_WORD "with"

enum {
    VRK_TRACE_VERSION = 2,
    VRK_TRACE_MAX_LINE = 4096,
    VRK_TRACE_MOST_NUMBERS = 4,
    VRK_TRACE_BUFFER_SIZE = 1 << 17
};

/* The letter that starts a line. */
/* clang-format off */
typedef enum vrk_trace_kind {
    VRK_TRACE_ALLOC = 'a', VRK_TRACE_FREE = 'f', VRK_TRACE_PENDING = 'p', VRK_TRACE_EMPTIED = 'e',
    VRK_TRACE_OOM = 'o', VRK_TRACE_TIME = 't', VRK_TRACE_DEVICE = 'd', VRK_TRACE_CAPACITY = 'c',
    VRK_TRACE_SETTINGS = 'g', VRK_TRACE_MARKER = 'm', VRK_TRACE_SITE = 's', VRK_TRACE_FRAME = 'k',
    VRK_TRACE_WRITER = 'w', VRK_TRACE_ADDED = 'n', VRK_TRACE_RELEASED = 'r', VRK_TRACE_HISTORY = 'h'
} vrk_trace_kind;
/* clang-format on */

typedef enum vrk_trace_style {
    VRK_TRACE_PLAIN,   /* numbers are decimal */
    VRK_TRACE_PLACED,  /* but IDs are addresses, and so hexadecimal */
    VRK_TRACE_STREAMED /* so are sizes and streams: decimal would cost more than the calls did */
} vrk_trace_style;

typedef struct vrk_trace_line {
    vrk_trace_kind kind;
    uint64_t numbers[VRK_TRACE_MOST_NUMBERS];
    const char *text, *file; /* NULL if it has none */
} vrk_trace_line;

typedef void (*vrk_trace_sender)(void *sink, const char *bytes, size_t size);

typedef struct vrk_trace_writer {
    vrk_trace_sender send;
    void *sink;
    vrk_trace_style style;
    uint64_t time_us;
    vrk_request_options options;
    size_t used;
    char buffer[VRK_TRACE_BUFFER_SIZE];
} vrk_trace_writer;

/* Lines wait in the buffer until it is full, or flushed. */
void vrk_trace_start(vrk_trace_writer *writer, vrk_trace_style style, vrk_trace_sender send,
                     void *sink);
void vrk_trace_flush(vrk_trace_writer *writer);

/* Any line but those of vrk_trace_write_block(). */
void vrk_trace_write(vrk_trace_writer *writer, vrk_trace_line line);
#define VRK_TRACE_WRITE(writer, ...) vrk_trace_write(writer, (vrk_trace_line){.kind = __VA_ARGS__})

void vrk_trace_write_named(vrk_trace_writer *writer, vrk_named_event event);
void vrk_trace_write_options(vrk_trace_writer *writer, vrk_request_options options);

/* The rest is inline, since it runs for each call that a program records. */

extern VRK_HIDDEN const char vrk_trace_digit_pairs[];
char *vrk_trace_put_decimal(char *at, uint64_t value);
char *vrk_trace_put_address(char *at, uint64_t value);

VRK_INLINE char *vrk_trace_put(char *at, vrk_trace_style style, uint64_t value)
{
    if (style != VRK_TRACE_STREAMED) {
        return vrk_trace_put_decimal(at, value);
    }
    if (value < 10) {
        at[0] = ' ';
        at[1] = (char)('0' + value);
        return at + 2;
    }
    at = __builtin_mempcpy(at, " 0x", 3);
    if (VRK_LIKELY(value >> 40 && !(value >> 48))) { /* as nearly all addresses are */
#pragma GCC unroll 6
        for (int shift = 40; shift >= 0; shift -= 8) {
            at = __builtin_mempcpy(at, vrk_trace_digit_pairs + 2 * (value >> shift & 0xff), 2);
        }
        return at;
    }
    for (int shift = (63 - __builtin_clzll(value)) & ~7; shift >= 0; shift -= 8) {
        at = __builtin_mempcpy(at, vrk_trace_digit_pairs + 2 * (value >> shift & 0xff), 2);
    }
    return at;
}

VRK_INLINE char *vrk_trace_begin_line(vrk_trace_writer *writer, vrk_trace_kind kind)
{
    if (VRK_UNLIKELY(writer->used > VRK_TRACE_BUFFER_SIZE - 3 * VRK_TRACE_MAX_LINE)) {
        vrk_trace_flush(writer);
    }
    char *at = writer->buffer + writer->used;
    *at = (char)kind;
    return at + 1;
}

VRK_INLINE void vrk_trace_end_line(vrk_trace_writer *writer, char *at)
{
    *at = '\n';
    writer->used = (size_t)(at + 1 - writer->buffer);
}

/* Gives the writer, ready for an event of that time. */
VRK_INLINE vrk_trace_writer *vrk_trace_at(vrk_trace_writer *writer, uint64_t time_us)
{
    if (VRK_UNLIKELY(time_us != writer->time_us)) {
        writer->time_us = time_us;
        VRK_TRACE_WRITE(writer, VRK_TRACE_TIME, {time_us});
    }
    return writer;
}

/* Gives the writer, ready for a request or a segment with those options. */
VRK_INLINE vrk_trace_writer *vrk_trace_with(vrk_trace_writer *writer, vrk_request_options options)
{
    if (VRK_UNLIKELY(vrk_options_differ(options, writer->options))) {
        vrk_trace_write_options(writer, options);
    }
    return writer;
}

/* An allocation or a free. `style` is the writer's own; a constant there spares the tests of it. */
VRK_INLINE void vrk_trace_write_block(vrk_trace_writer *writer, vrk_trace_style style,
                                      vrk_trace_kind kind, uint64_t id, uint64_t size,
                                      uint64_t stream, uint32_t site)
{
    char *at = vrk_trace_begin_line(writer, kind);
    at = style == VRK_TRACE_PLACED ? vrk_trace_put_address(at, id) : vrk_trace_put(at, style, id);
    if (kind == VRK_TRACE_ALLOC) {
        at = vrk_trace_put(vrk_trace_put(at, style, size), style, stream);
        at = site ? vrk_trace_put_decimal(at, site) : at;
    }
    vrk_trace_end_line(writer, at);
}

#endif
