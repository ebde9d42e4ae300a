#include "format/trace.h"

#include <stdio.h>
#include <string.h>

#define ROW(high)                                                                                  \
    high "0" high "1" high "2" high "3" high "4" high "5" high "6" high "7" high "8" high "9" high \
         "a" high "b" high "c" high "d" high "e" high "f"
const char vrk_trace_digit_pairs[] = ROW("0") ROW("1") ROW("2") ROW("3") ROW("4") ROW("5") ROW("6")
    ROW("7") ROW("8") ROW("9") ROW("a") ROW("b") ROW("c") ROW("d") ROW("e") ROW("f");

void vrk_trace_start(vrk_trace_writer *writer, vrk_trace_style style, vrk_trace_sender send,
                     void *sink)
{
    writer->send = send;
    writer->sink = sink;
    writer->style = style;
    writer->time_us = 0;
    writer->options = (vrk_request_options){0};
    writer->used =
        (size_t)snprintf(writer->buffer, sizeof writer->buffer, VRK_TRACE_VERSION_LINE "%d%s\n",
                         VRK_TRACE_VERSION, style == VRK_TRACE_STREAMED ? " streamed" : "");
}

void vrk_trace_flush(vrk_trace_writer *writer)
{
    writer->send(writer->sink, writer->buffer, writer->used);
    writer->used = 0;
}

char *vrk_trace_put_decimal(char *at, uint64_t value)
{
    char *end = at + 2;
    for (uint64_t rest = value; rest >= 10; rest /= 10) {
        end++;
    }
    *at = ' ';
    for (char *digit = end - 1; digit > at; digit--, value /= 10) {
        *digit = (char)('0' + value % 10);
    }
    return end;
}

char *vrk_trace_put_address(char *at, uint64_t value)
{
    return at + snprintf(at, sizeof " 0x" + 16, " %#llx", (unsigned long long)value);
}

/* A text must not end its line, or its field, early. */
static char *put_text(char *at, char before, const char *text)
{
    *at++ = before;
    for (size_t room = VRK_TRACE_MAX_LINE - 2; *text && room > 0; text++, room--) {
        *at++ = (char)((unsigned char)*text < ' ' ? ' ' : *text);
    }
    return at;
}

void vrk_trace_write(vrk_trace_writer *writer, vrk_trace_line line)
{
    /* A letter for each number of the line: a decimal, an address, a stream, or an optional
     * decimal. */
    static const char shapes['z'][VRK_TRACE_MOST_NUMBERS + 1] = {
        [VRK_TRACE_OOM] = "dsdo",   [VRK_TRACE_TIME] = "d",      [VRK_TRACE_DEVICE] = "d",
        [VRK_TRACE_CAPACITY] = "d", [VRK_TRACE_SITE] = "d",      [VRK_TRACE_FRAME] = "dd",
        [VRK_TRACE_ADDED] = "ads",  [VRK_TRACE_RELEASED] = "ads"};
    char *at = vrk_trace_begin_line(writer, line.kind);
    const uint64_t *number = line.numbers;
    for (const char *shape = shapes[line.kind]; *shape && (*shape != 'o' || *number);
         shape++, number++) {
        at = *shape == 'a'
                 ? vrk_trace_put_address(at, *number)
                 : vrk_trace_put(at, *shape == 's' ? writer->style : VRK_TRACE_PLAIN, *number);
    }
    at = line.text ? put_text(at, ' ', line.text) : at;
    vrk_trace_end_line(writer, line.file ? put_text(at, '\t', line.file) : at);
}

static void write_words(vrk_trace_writer *writer, const char *word, const uint64_t *numbers,
                        size_t count)
{
    char *at = stpcpy(vrk_trace_begin_line(writer, (vrk_trace_kind)word[0]), word + 1);
    for (size_t i = 0; i < count; i++) {
        at = vrk_trace_put(at, writer->style, numbers[i]);
    }
    vrk_trace_end_line(writer, at);
}

void vrk_trace_write_named(vrk_trace_writer *writer, vrk_named_event event)
{
    const vrk_named_form *form = &vrk_named_forms[event.name];
    size_t count = 0;
    while (form->number_names[count]) {
        count++;
    }
    write_words(writer, form->word, event.numbers, count);
}

void vrk_trace_write_options(vrk_trace_writer *writer, vrk_request_options options)
{
    uint64_t numbers[] = {options.pool, options.alignment, options.flags};
    writer->options = options;
    write_words(writer, VRK_TRACE_OPTIONS_WORD, numbers, VRK_COUNT(numbers));
}
