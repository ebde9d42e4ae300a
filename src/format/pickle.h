/* Writes plain data as a Python pickle, with only the opcodes that PyTorch's viewer knows.
 *
 * Each value takes a `key`, which is a constant of the program, or NULL in a list. A failure to
 * write is left in the stream's error flag, and vrk_pickle_finish() reports it. */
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
    int batch[VRK_PICKLE_MAX_DEPTH + 1]; /* values since the last OP_MARK; -1 in a dictionary */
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

void vrk_pickle_dict(vrk_pickle_writer *writer, const char *key);
void vrk_pickle_list(vrk_pickle_writer *writer, const char *key);
void vrk_pickle_end(vrk_pickle_writer *writer);

void vrk_pickle_bool(vrk_pickle_writer *writer, const char *key, bool value);
void vrk_pickle_int(vrk_pickle_writer *writer, const char *key, int64_t value);
void vrk_pickle_uint(vrk_pickle_writer *writer, const char *key, uint64_t value);
void vrk_pickle_real(vrk_pickle_writer *writer, const char *key, double value);
void vrk_pickle_pair(vrk_pickle_writer *writer, const char *key, uint64_t first, uint64_t second);

/* Controls and bytes that are not UTF-8 become "?". A constant is stored once, as keys are. */
void vrk_pickle_text(vrk_pickle_writer *writer, const char *key, const char *text);
void vrk_pickle_constant(vrk_pickle_writer *writer, const char *key, const char *constant);

/* Gives a number, never 0, by which the value just finished can be written again. */
uint32_t vrk_pickle_remember(vrk_pickle_writer *writer);
void vrk_pickle_repeat(vrk_pickle_writer *writer, const char *key, uint32_t memo);

#endif
