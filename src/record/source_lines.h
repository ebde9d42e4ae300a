/* The file and line of a code address, from DWARF's line tables of versions 2 to 5. Any bytes are
 * safe to give. */
#ifndef VRK_RECORD_SOURCE_LINES_H
#define VRK_RECORD_SOURCE_LINES_H

#include "base/array.h"

typedef struct vrk_bytes_at {
    const char *start;
    size_t size;
} vrk_bytes_at;

/* The sections .debug_line, .debug_line_str and .debug_str. */
typedef struct vrk_line_tables {
    vrk_bytes_at lines, line_texts, texts;
} vrk_line_tables;

/* A run of code, and where the table that describes it begins. */
typedef struct vrk_code_run {
    uint64_t start, end;
    size_t table;
} vrk_code_run;

typedef VRK_ARRAY(vrk_code_run) vrk_code_runs;

/* The texts lie in the tables. */
typedef struct vrk_source_line {
    const char *folder; /* "" if the file needs none */
    const char *file;
    uint32_t line; /* 0 if unknown */
} vrk_source_line;

/* Reads all the tables once, so that each address then needs only one. */
vrk_code_runs vrk_list_code_runs(const vrk_line_tables *tables);

vrk_source_line vrk_source_line_at(const vrk_line_tables *tables, const vrk_code_runs *runs,
                                   uint64_t address);

#endif
