/* Writes plain data as a Python pickle, with only the opcodes that PyTorch's viewer knows.
 *
 * In a dictionary, write a key and then its value. A failure to write is left in the stream's
 * error flag, and vrk_pickle_finish() reports it. */
#ifndef VRK_FORMAT_PICKLE_H
#define VRK_FORMAT_PICKLE_H

#include <stdio.h>
#include <vramkeep/types.h>

enum {
    VRK_PICKLE_KEY_SLOTS = 64,
    VRK_PICKLE_MAX_DEPTH = 16
};

typedef struct vrk_pickle_writer {
    FILE *out;
    int depth;
    int batch[VRK_PICKLE_MAX_DEPTH + 1]; /* values since the last mark; -1 in a dictionary */
    uint32_t memo_count;
    uint32_t key_count;
    struct {
        const char *text;
        uint32_t memo;
    } keys[VRK_PICKLE_KEY_SLOTS];
} vrk_pickle_writer;

/* Exactly one value goes between these. */
vrk_pickle_writer vrk_pickle_start(FILE *out);
vrk_status vrk_pickle_finish(vrk_pickle_writer *writer);

void vrk_pickle_dict(vrk_pickle_writer *writer);
void vrk_pickle_end_dict(vrk_pickle_writer *writer);
void vrk_pickle_list(vrk_pickle_writer *writer);
void vrk_pickle_end_list(vrk_pickle_writer *writer);

void vrk_pickle_none(vrk_pickle_writer *writer);
void vrk_pickle_bool(vrk_pickle_writer *writer, bool value);
void vrk_pickle_int(vrk_pickle_writer *writer, int64_t value);
void vrk_pickle_uint(vrk_pickle_writer *writer, uint64_t value);
void vrk_pickle_real(vrk_pickle_writer *writer, double value);
void vrk_pickle_pair(vrk_pickle_writer *writer, uint64_t first, uint64_t second); /* a tuple */

/* Controls and bytes that are not UTF-8 become "?". */
void vrk_pickle_text(vrk_pickle_writer *writer, const char *text);

/* Text that is a constant of the program, such as a key. It is stored once, however often used. */
void vrk_pickle_key(vrk_pickle_writer *writer, const char *constant);

/* A key and its value. */
void vrk_pickle_uint_field(vrk_pickle_writer *writer, const char *key, uint64_t value);
void vrk_pickle_text_field(vrk_pickle_writer *writer, const char *key, const char *value);

/* Gives a number, never 0, by which the value just finished can be written again. */
uint32_t vrk_pickle_remember(vrk_pickle_writer *writer);
void vrk_pickle_repeat(vrk_pickle_writer *writer, uint32_t memo);

#endif
