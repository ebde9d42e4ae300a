/* Rows of fields, as programs write them and as spreadsheets save them again. */
#ifndef VRK_TOOLS_FORMATS_TABLE_H
#define VRK_TOOLS_FORMATS_TABLE_H

#include "base/array.h"

#include <stdio.h>

#define VRK_NO_COLUMN SIZE_MAX

enum {
    VRK_TABLE_MAX_LINE = 65536,
    VRK_TABLE_MAX_LINES = 1000000000,
    VRK_TABLE_MOST_EMPTY_LINES = 1000000 /* in a row */
};

/* Start it zeroed but for the file. */
typedef struct vrk_table_reader {
    FILE *in;
    size_t line_number;
    VRK_ARRAY(char) line;
    VRK_ARRAY(char *) fields;
    char separator;     /* a space stands for any run of blanks */
    bool is_unfinished; /* the file ends within this line */
} vrk_table_reader;

/* Goes to the next line that has more than separators. `*line` is NULL at the end. No field holds
 * a line break, so a torn row spoils no other. */
vrk_status vrk_table_next_line(vrk_table_reader *table, const char **line);

/* Cuts the line into fields. A header also decides the separator, and has spaces in its names
 * turned into underscores. */
vrk_status vrk_table_split(vrk_table_reader *table);
vrk_status vrk_table_split_header(vrk_table_reader *table);

/* The first field that is one of the space-separated names, whatever its case; or VRK_NO_COLUMN. */
size_t vrk_table_find_column(const vrk_table_reader *table, const char *names);

/* "" if the row has no such field. */
const char *vrk_table_field(const vrk_table_reader *table, size_t column);

/* Reads a number, and moves `*text` past it. It may have an exponent, a decimal comma, or groups of
 * three digits. Only in a column of whole numbers does 1,024 or 1.024 mean 1024. */
bool vrk_table_scan_number(const char **text, bool is_whole, double *number);

void vrk_table_reader_destroy(vrk_table_reader *table);

/* Whether a line of the head, other than a comment or a trace's text, has both words. */
bool vrk_head_has_header(const char *head, const char *word, const char *other);

#endif
