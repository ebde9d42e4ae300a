#include "tools/formats/table.h"

#include "base/size.h"
#include "config/setting_table.h"
#include "tools/formats/input.h"

#include <string.h>

#define SEPARATORS ",;\t|"

static vrk_status read_line(vrk_table_reader *t)
{
    int c;
    t->line.count = 0;
    while ((c = getc_unlocked(t->in)) != EOF && c != '\n' && c != '\r') {
        if (t->line.count == VRK_TABLE_MAX_LINE) {
            return vrk_refuse("the line is longer than the limit of %d bytes", VRK_TABLE_MAX_LINE);
        }
        VRK_TRY(VRK_PUSH(t->line, (char)c));
    }
    if (c == '\r' && (c = getc_unlocked(t->in)) != '\n') {
        ungetc(c, t->in);
        c = '\r';
    }
    t->is_unfinished = c == EOF;
    return VRK_PUSH(t->line, '\0');
}

vrk_status vrk_table_next_line(vrk_table_reader *t, const char **line)
{
    *line = NULL;
    for (size_t empty = 0; !*line && !t->is_unfinished; empty++) {
        if (++t->line_number > VRK_TABLE_MAX_LINES) {
            return vrk_refuse("it has more than the limit of %d lines", VRK_TABLE_MAX_LINES);
        }
        if (empty > VRK_TABLE_MOST_EMPTY_LINES) {
            return vrk_refuse("more than %d lines in a row are empty", VRK_TABLE_MOST_EMPTY_LINES);
        }
        VRK_TRY(read_line(t));
        *line = t->line.items[strspn(t->line.items, SEPARATORS " \"")] ? t->line.items : NULL;
    }
    return VRK_OK;
}

static bool is_separator(const vrk_table_reader *t, char c)
{
    return c == t->separator || (t->separator == ' ' && c == '\t');
}

vrk_status vrk_table_split(vrk_table_reader *t)
{
    t->fields.count = 0;
    char *from = t->line.items;
    from += strncmp(from, VRK_BOM, strlen(VRK_BOM)) ? 0 : strlen(VRK_BOM);
    for (char end = ' '; end;) {
        from += strspn(from, t->separator == '\t' ? " " : " \t");
        char *start = from;
        char *to = from;
        for (bool is_quoted = false; *from && (is_quoted || !is_separator(t, *from)); from++) {
            bool is_doubled = is_quoted && from[0] == '"' && from[1] == '"';
            if (*from == '"' && !is_doubled) {
                is_quoted = !is_quoted;
            } else {
                *to++ = *from;
                from += is_doubled;
            }
        }
        end = *from++;
        start += strspn(start, " ") < (size_t)(to - start) ? strspn(start, " ") : 0;
        while (to > start && (to[-1] == ' ' || to[-1] == '\t')) {
            to--;
        }
        *to = '\0';
        /* The monitor puts a quote before text that a spreadsheet would take for a formula. */
        VRK_TRY(VRK_PUSH(t->fields, start + (start[0] == '\'' && strspn(start + 1, "=+-@"))));
    }
    return VRK_OK;
}

vrk_status vrk_table_split_header(vrk_table_reader *t)
{
    const char *separator = strpbrk(t->line.items, SEPARATORS);
    t->separator = (char)(separator ? *separator : ',');
    VRK_TRY(vrk_table_split(t));
    for (size_t i = 0; i < t->fields.count; i++) {
        for (char *blank = t->fields.items[i]; (blank = strchr(blank, ' '));) {
            *blank = '_';
        }
    }
    return VRK_OK;
}

size_t vrk_table_find_column(const vrk_table_reader *t, const char *names)
{
    for (size_t i = 0; i < t->fields.count; i++) {
        if (*t->fields.items[i] && vrk_is_one_of(t->fields.items[i], names)) {
            return i;
        }
    }
    return VRK_NO_COLUMN;
}

const char *vrk_table_field(const vrk_table_reader *t, size_t column)
{
    return column < t->fields.count ? t->fields.items[column] : "";
}

bool vrk_table_scan_number(const char **text, bool is_whole, double *number)
{
    char plain[64];
    const char *end = *text + vrk_ungroup_digits(*text, is_whole, plain, sizeof plain);
    const char *at = plain;
    if (!vrk_scan_decimal(&at, number) || *number > 9e15) {
        return false;
    }
    *text = end - strlen(at);
    return true;
}

void vrk_table_reader_destroy(vrk_table_reader *t)
{
    free(t->line.items);
    free(t->fields.items);
}

static bool has_word(const char *line, size_t length, const char *word)
{
    size_t word_length = strlen(word);
    for (size_t i = 0; i + word_length <= length; i++) {
        if (!strncasecmp(line + i, word, word_length)) {
            return true;
        }
    }
    return false;
}

bool vrk_head_has_header(const char *head, const char *word, const char *other)
{
    for (const char *line = head; *(line += strspn(line, " \t\r\n"));) {
        size_t length = strcspn(line, "\r\n");
        if (line[0] != '#' && line[1] != ' ' && has_word(line, length, word) &&
            has_word(line, length, other)) {
            return true;
        }
        line += length;
    }
    return false;
}
