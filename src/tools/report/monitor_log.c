#include "tools/report/monitor_log.h"

#include "base/size.h"

#include <ctype.h>
#include <string.h>
#include <time.h>

#define FORMAT_NAME "vramkeep-top-1"
#define NO_FIELD SIZE_MAX

#define NAME_OF(constant, column) column,
const char *const vrk_log_column_names[] = {VRK_LOG_NUMBERS(NAME_OF) VRK_LOG_TEXTS(NAME_OF)};

typedef struct log_reader {
    FILE *in;
    vrk_monitor_log *log;
    size_t line_number;
    VRK_ARRAY(char) line;
    VRK_ARRAY(char *) fields;
    char separator; /* 0 until the header has been read */
    size_t positions[VRK_LOG_COLUMN_COUNT];
    size_t width;
    size_t rows_cut_short;
    vrk_id_map subjects;
} log_reader;

/* The monitor never writes a line break within a field, so a torn row spoils no other. */
static vrk_status read_line(log_reader *r, bool *has_line)
{
    int c;
    r->line.count = 0;
    while ((c = getc_unlocked(r->in)) != EOF && c != '\n' && c != '\r') {
        if (r->line.count == VRK_LOG_MAX_LINE) {
            return vrk_refuse("the line is longer than the limit of %d bytes", VRK_LOG_MAX_LINE);
        }
        VRK_TRY(VRK_PUSH(r->line, (char)c));
    }
    if (c == '\r' && (c = getc_unlocked(r->in)) != '\n') {
        ungetc(c, r->in);
        c = '\r';
    }
    *has_line = c != EOF || r->line.count > 0;
    return VRK_PUSH(r->line, '\0');
}

static vrk_status split_line(log_reader *r, char separator)
{
    r->fields.count = 0;
    for (char *from = r->line.items, end = separator; end;) {
        from += strspn(from, " ");
        char *start = from;
        char *to = from;
        for (bool is_quoted = false; *from && (is_quoted || *from != separator); from++) {
            bool is_doubled = is_quoted && from[0] == '"' && from[1] == '"';
            if (*from == '"' && !is_doubled) {
                is_quoted = !is_quoted;
            } else {
                *to++ = *from;
                from += is_doubled;
            }
        }
        end = *from++;
        while (to > start && to[-1] == ' ') {
            to--;
        }
        *to = '\0';
        /* The monitor puts a quote before text that a spreadsheet would take for a formula. */
        VRK_TRY(VRK_PUSH(r->fields, start + (start[0] == '\'' && strspn(start + 1, "=+-@"))));
    }
    return VRK_OK;
}

static const char *field(const log_reader *r, int column)
{
    return r->positions[column] == NO_FIELD ? "" : r->fields.items[r->positions[column]];
}

static vrk_status read_header(log_reader *r)
{
    r->separator = r->line.items[strcspn(r->line.items, ",;\t|")];
    VRK_TRY(split_line(r, r->separator));
    r->width = 0;
    for (int column = 0; column < VRK_LOG_COLUMN_COUNT; column++) {
        r->positions[column] = NO_FIELD;
        for (size_t i = r->fields.count; i-- > 0;) {
            char *name = r->fields.items[i];
            for (char *blank = name; (blank = strchr(blank, ' '));) {
                *blank = '_';
            }
            name += strncmp(name, VRK_BOM, strlen(VRK_BOM)) ? 0 : strlen(VRK_BOM);
            if (!strcasecmp(name, vrk_log_column_names[column])) {
                r->positions[column] = i;
                r->width = vrk_max(r->width, i + 1);
            }
        }
    }
    if (r->positions[VRK_LOG_TIME] == NO_FIELD || r->positions[VRK_LOG_SCOPE] == NO_FIELD) {
        return vrk_refuse("the header needs the columns \"time\" and \"scope\"");
    }
    return VRK_OK;
}

static bool read_time(const char *text, int64_t *milliseconds)
{
    struct tm parts = {0};
    const char *at = strspn(text, "0123456789") == 4 ? strptime(text, "%Y-%m-%d", &parts) : NULL;
    at = at && (*at == 'T' || *at == ' ') ? strptime(at + 1, "%H:%M:%S", &parts) : NULL;
    if (!at) {
        return false;
    }
    *milliseconds = (int64_t)timegm(&parts) * 1000;
    if (*at == '.' || *at == ',') {
        for (int worth = 100; isdigit((unsigned char)*++at); worth /= 10) {
            *milliseconds += (int64_t)(*at - '0') * worth;
        }
    }
    parts.tm_gmtoff = 0;
    at = *at && strcmp(at, " UTC") != 0 ? strptime(at, "%z", &parts) : "";
    *milliseconds -= parts.tm_gmtoff * 1000;
    return at && !*at;
}

/* A spreadsheet may have saved it as 8.59E+10, or, beside semicolons, with a decimal comma. */
static bool read_number(const log_reader *r, const char *text, bool is_whole, int64_t *number)
{
    *number = -1;
    if (!*text || !strcasecmp(text, "NA") || !strcasecmp(text, "N/A") || !strcasecmp(text, "nan") ||
        !strcasecmp(text, "null")) {
        return true;
    }
    char copy[64];
    snprintf(copy, sizeof copy, "%s", text);
    char *comma = r->separator == ',' ? NULL : strchr(copy, ',');
    if (comma) {
        *comma = '.';
    }
    const char *at = copy;
    double value;
    if (!vrk_scan_decimal(&at, &value) || *at || value > 9e15) {
        return false;
    }
    *number = (int64_t)(2 * value + 1) / 2;
    return !is_whole || (double)*number == value; /* 1.024 bytes may mean 1024 */
}

static vrk_status read_numbers(const log_reader *r, int64_t *numbers)
{
    for (int column = 0; column < VRK_LOG_NUMBER_COUNT; column++) {
        const char *text = field(r, column);
        if (column == VRK_LOG_TIME
                ? !read_time(text, &numbers[column])
                : !read_number(r, text, column <= VRK_LOG_OOMS, &numbers[column])) {
            return vrk_refuse("%s is \"%s\", and must be %s", vrk_log_column_names[column],
                              vrk_show(text, strlen(text)).text,
                              column == VRK_LOG_TIME ? "like 2026-01-31T23:59:00Z"
                                                     : "a plain number, or empty");
        }
    }
    return VRK_OK;
}

/* pandas writes a column that has empty cells as floats, and so pid 42 as 42.0. */
static void drop_zero_fraction(const log_reader *r, int column)
{
    char *point = strchr(field(r, column), '.');
    if (point && !point[1 + strspn(point + 1, "0")]) {
        *point = '\0';
    }
}

static vrk_status keep_row(log_reader *r, bool is_process, const int64_t *numbers)
{
    vrk_monitor_log *log = r->log;
    uint64_t key = vrk_hash_text(is_process, field(r, VRK_LOG_UUID));
    key = vrk_hash_text(vrk_hash_text(key, field(r, VRK_LOG_DEVICE)), field(r, VRK_LOG_PID));
    uint32_t number;
    VRK_TRY(vrk_id_map_number(&r->subjects, key, &number));
    if (number == log->subjects.count) {
        VRK_TRY(VRK_PUSH(log->subjects, (vrk_log_subject){.is_process = is_process,
                                                          .numbers.width = VRK_LOG_NUMBER_COUNT}));
    }
    vrk_log_subject *subject = &log->subjects.items[number];
    for (int column = VRK_LOG_NUMBER_COUNT; column < VRK_LOG_COLUMN_COUNT; column++) {
        if (!subject->texts[column] || strcmp(subject->texts[column], field(r, column)) != 0) {
            VRK_TRY(vrk_origins_keep_text(&log->texts, field(r, column), &subject->texts[column]));
        }
    }
    for (int column = VRK_LOG_USED; column <= VRK_LOG_RESERVED; column++) {
        subject->peak_bytes =
            numbers[column] > subject->peak_bytes ? numbers[column] : subject->peak_bytes;
    }
    return vrk_packed_rows_add(&subject->numbers, numbers);
}

static vrk_status read_row(log_reader *r)
{
    VRK_TRY(split_line(r, r->separator));
    if (r->fields.count < r->width) {
        r->rows_cut_short++;
        return VRK_OK;
    }
    const char *format = field(r, VRK_LOG_FORMAT);
    const char *scope = field(r, VRK_LOG_SCOPE);
    if (!strcasecmp(scope, "scope")) {
        return VRK_OK; /* logs were joined */
    }
    if (*format && strcasecmp(format, FORMAT_NAME) != 0) {
        return vrk_refuse("the format is \"%s\", and this vramkeep reads " FORMAT_NAME,
                          vrk_show(format, strlen(format)).text);
    }
    bool is_process = !strcasecmp(scope, "process");
    if (!is_process && strcasecmp(scope, "gpu") != 0) {
        return vrk_refuse("scope is \"%s\", and must be gpu or process",
                          vrk_show(scope, strlen(scope)).text);
    }
    int64_t numbers[VRK_LOG_NUMBER_COUNT];
    VRK_TRY(read_numbers(r, numbers));
    drop_zero_fraction(r, VRK_LOG_DEVICE);
    drop_zero_fraction(r, VRK_LOG_PID);
    return keep_row(r, is_process, numbers);
}

static vrk_status read_lines(log_reader *r)
{
    while (++r->line_number <= VRK_LOG_MAX_ROWS) {
        bool has_line;
        VRK_TRY(read_line(r, &has_line));
        const char *line = r->line.items;
        if (!has_line) {
            return r->log->subjects.count ? VRK_OK : vrk_refuse("the log has no rows");
        }
        if (line[0] == '#' || !line[strspn(line, " \t,;|\"")]) {
            continue;
        }
        if (r->separator) {
            VRK_TRY(read_row(r));
        } else if (strcasestr(line, "scope") && strcasestr(line, "bytes")) {
            VRK_TRY(read_header(r));
        }
    }
    return vrk_refuse("a log may have at most %d rows", VRK_LOG_MAX_ROWS);
}

static int compare_rows(const void *left, const void *right)
{
    return VRK_ORDER(((const int64_t *)left)[VRK_LOG_TIME], ((const int64_t *)right)[VRK_LOG_TIME]);
}

vrk_status vrk_monitor_log_read(vrk_input *input, const vrk_warner *warner, vrk_monitor_log *log)
{
    *log = (vrk_monitor_log){0};
    log_reader r = {.in = input->bytes, .log = log};
    vrk_status status = read_lines(&r);
    if (status != VRK_OK) {
        vrk_error_write("%s, line %zu: %s", input->name.text, r.line_number, vrk_error_draft());
    }
    if (r.rows_cut_short) {
        vrk_warn(warner, "rows that were cut short are left out: %zu", r.rows_cut_short);
    }
    for (size_t i = 0; status == VRK_OK && i < log->subjects.count; i++) {
        vrk_packed_rows *numbers = &log->subjects.items[i].numbers;
        qsort(numbers->cells.items, vrk_packed_rows_length(numbers),
              numbers->width * sizeof(int64_t), compare_rows);
    }
    free(r.line.items);
    free(r.fields.items);
    vrk_id_map_destroy(&r.subjects);
    return vrk_input_close(input, status);
}

void vrk_monitor_log_destroy(vrk_monitor_log *log)
{
    for (size_t i = 0; i < log->subjects.count; i++) {
        free(log->subjects.items[i].numbers.cells.items);
    }
    free(log->subjects.items);
    vrk_origins_destroy(&log->texts);
}
