#include "tools/report/monitor_log.h"

#include "base/size.h"
#include "config/setting_table.h"
#include "tools/formats/log_headers.h"
#include "tools/formats/table.h"
#include "tools/report/log_time.h"

#include <string.h>

#define FORMAT_NAME "vramkeep-top-1"

#define OUR_NAME(constant, ours, theirs) ours,
#define THEIR_NAMES(constant, ours, theirs) theirs,
const char *const vrk_log_column_names[] = {VRK_LOG_NUMBERS(OUR_NAME) VRK_LOG_TEXTS(OUR_NAME)};
static const char *const smi_names[] = {VRK_LOG_NUMBERS(THEIR_NAMES) VRK_LOG_TEXTS(THEIR_NAMES)};

enum {
    MOST_UNNAMED_GPUS = 16
};

typedef struct log_reader {
    vrk_table_reader table;
    vrk_monitor_log *log;
    size_t positions[VRK_LOG_COLUMN_COUNT];
    size_t date_position, free_position; /* of nvidia-smi's alone */
    size_t width;
    size_t rows;
    size_t rows_cut_short;
    vrk_log_clock clock;
    vrk_id_map subjects;
} log_reader;

static const char *field(const log_reader *r, int column)
{
    return vrk_table_field(&r->table, r->positions[column]);
}

static vrk_status split_header(log_reader *r, char *line)
{
    char *hash = vrk_has_dmon_header(line) ? strchr(line, '#') : NULL;
    if (hash) {
        *hash = ' ';
    }
    if (hash && !strpbrk(line, ",;")) {
        r->table.separator = ' ';
        return vrk_table_split(&r->table);
    }
    VRK_TRY(vrk_table_split_header(&r->table));
    for (size_t i = 0; i < r->table.fields.count; i++) {
        char *unit = strstr(r->table.fields.items[i], "_[");
        if (unit) {
            *unit = '\0';
        }
    }
    return VRK_OK;
}

static vrk_status read_header(log_reader *r)
{
    vrk_monitor_log *log = r->log;
    log->is_from_smi = !vrk_has_top_header(r->table.line.items);
    VRK_TRY(split_header(r, r->table.line.items));
    r->width = 0;
    for (int column = 0; column < VRK_LOG_COLUMN_COUNT; column++) {
        size_t position = vrk_table_find_column(
            &r->table, (log->is_from_smi ? smi_names : vrk_log_column_names)[column]);
        r->positions[column] = position;
        r->width = position == VRK_NO_COLUMN ? r->width : vrk_max(r->width, position + 1);
    }
    r->date_position = vrk_table_find_column(&r->table, log->is_from_smi ? "date" : "");
    r->free_position = vrk_table_find_column(&r->table, log->is_from_smi ? "memory.free" : "");
    log->lacks_times = r->positions[VRK_LOG_TIME] == VRK_NO_COLUMN;
    if (!log->is_from_smi && (log->lacks_times || r->positions[VRK_LOG_SCOPE] == VRK_NO_COLUMN)) {
        return vrk_refuse("the header needs the columns \"time\" and \"scope\"");
    }
    return VRK_OK;
}

/* A spreadsheet may have saved it as 8.59E+10, or in groups. nvidia-smi may add a unit, and gives
 * memory in MiB. */
static bool read_number(const log_reader *r, const char *text, int column, int64_t *number)
{
    *number = -1;
    if (!*text || *text == '[' || vrk_is_one_of(text, "NA N/A #N/A nan null -")) {
        return true;
    }
    bool is_whole = column <= VRK_LOG_OOMS;
    double value;
    if (!vrk_table_scan_number(&text, is_whole || (r->table.separator == ',' && strchr(text, ',')),
                               &value)) {
        return false;
    }
    text += strspn(text, " ");
    if (*text && !vrk_is_one_of(text, !is_whole ? "% W C" : r->log->is_from_smi ? "MiB MB" : "")) {
        return false;
    }
    value *= is_whole && r->log->is_from_smi ? VRK_MIB : 1;
    *number = value > 9e15 ? -1 : (int64_t)(2 * value + 1) / 2;
    return !is_whole || r->log->is_from_smi || (double)*number == value;
}

static vrk_status read_time(log_reader *r, int64_t *time)
{
    const char *date = vrk_table_field(&r->table, r->date_position);
    char text[128];
    snprintf(text, sizeof text, "%s%s%s", date, *date ? " " : "", field(r, VRK_LOG_TIME));
    if (!r->log->lacks_times && !vrk_log_clock_read(&r->clock, text, time)) {
        return vrk_refuse("time is \"%s\", and must be like 2026-01-31T23:59:00Z",
                          vrk_show(text, strlen(text)).text);
    }
    return VRK_OK;
}

static vrk_status read_numbers(log_reader *r, int64_t *numbers)
{
    VRK_TRY(read_time(r, &numbers[VRK_LOG_TIME]));
    for (int column = VRK_LOG_TIME + 1; column < VRK_LOG_NUMBER_COUNT; column++) {
        const char *text = field(r, column);
        if (!read_number(r, text, column, &numbers[column])) {
            return vrk_refuse("%s is \"%s\", and must be a plain number, or empty",
                              r->log->is_from_smi && column == VRK_LOG_USED
                                  ? "the memory used"
                                  : vrk_log_column_names[column],
                              vrk_show(text, strlen(text)).text);
        }
    }
    int64_t free_bytes;
    if (read_number(r, vrk_table_field(&r->table, r->free_position), VRK_LOG_USED, &free_bytes) &&
        free_bytes >= 0) {
        if (numbers[VRK_LOG_USED] < 0 && numbers[VRK_LOG_TOTAL] >= free_bytes) {
            numbers[VRK_LOG_USED] = numbers[VRK_LOG_TOTAL] - free_bytes;
        } else if (numbers[VRK_LOG_USED] >= 0 && numbers[VRK_LOG_TOTAL] < 0) {
            numbers[VRK_LOG_TOTAL] = numbers[VRK_LOG_USED] + free_bytes;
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

static vrk_status keep_row(log_reader *r, bool is_process, int64_t *numbers)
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
    if (log->lacks_times) {
        numbers[VRK_LOG_TIME] = (int64_t)vrk_packed_rows_length(&subject->numbers);
    }
    return vrk_packed_rows_add(&subject->numbers, numbers);
}

static vrk_status read_scope(const log_reader *r, bool *is_process)
{
    const char *format = field(r, VRK_LOG_FORMAT);
    const char *scope = field(r, VRK_LOG_SCOPE);
    if (*format && strcasecmp(format, FORMAT_NAME) != 0) {
        return vrk_refuse("the format is \"%s\", and this vramkeep reads " FORMAT_NAME,
                          vrk_show(format, strlen(format)).text);
    }
    *is_process = r->log->is_from_smi ? r->positions[VRK_LOG_PID] != VRK_NO_COLUMN
                                      : !strcasecmp(scope, "process");
    if (!r->log->is_from_smi && !*is_process && strcasecmp(scope, "gpu") != 0) {
        return vrk_refuse("scope is \"%s\", and must be gpu or process",
                          vrk_show(scope, strlen(scope)).text);
    }
    return VRK_OK;
}

static vrk_status read_row(log_reader *r)
{
    VRK_TRY(vrk_table_split(&r->table));
    if (r->table.fields.count < r->width) {
        r->rows_cut_short++;
        return VRK_OK;
    }
    if (++r->rows > VRK_LOG_MAX_ROWS) {
        return vrk_refuse("a log may have at most %d rows", VRK_LOG_MAX_ROWS);
    }
    bool is_process;
    int64_t numbers[VRK_LOG_NUMBER_COUNT];
    VRK_TRY(read_scope(r, &is_process));
    VRK_TRY(read_numbers(r, numbers));
    drop_zero_fraction(r, VRK_LOG_DEVICE);
    drop_zero_fraction(r, VRK_LOG_PID);
    return strcmp(field(r, VRK_LOG_PID), "-") ? keep_row(r, is_process, numbers) : VRK_OK;
}

/* Logs may be joined, and dmon repeats its header. A row has digits, whatever its command says. */
static bool is_header(const log_reader *r, const char *line)
{
    if (r->table.separator && line[strspn(line, " \"")] != '#' && strpbrk(line, "0123456789")) {
        return false;
    }
    return vrk_is_monitor_log(line);
}

static vrk_status read_lines(log_reader *r)
{
    for (const char *line;;) {
        VRK_TRY(vrk_table_next_line(&r->table, &line));
        if (!line) {
            return r->log->subjects.count ? VRK_OK : vrk_refuse("the log has no rows");
        }
        if (is_header(r, line)) {
            VRK_TRY(read_header(r));
        } else if (r->table.separator && line[strspn(line, " \"")] != '#') {
            VRK_TRY(read_row(r));
        }
    }
}

static int64_t time_of(const vrk_packed_rows *rows, size_t index)
{
    return vrk_packed_rows_row(rows, index)[VRK_LOG_TIME];
}

/* nvidia-smi writes a row for each GPU in a moment, and then pauses. */
static bool comes_in_groups(const vrk_packed_rows *rows, size_t group)
{
    size_t length = vrk_min(vrk_packed_rows_length(rows), 50 * group);
    for (size_t start = 0; start + group < length; start += group) {
        int64_t last = time_of(rows, start + group - 1);
        if (2 * (last - time_of(rows, start)) >= time_of(rows, start + group) - last) {
            return false;
        }
    }
    return length > 2 * group;
}

/* For a log with no column that says which GPU a row is of. */
static vrk_status part_unnamed_gpus(vrk_monitor_log *log)
{
    vrk_log_subject all = log->subjects.items[0];
    size_t count = 2;
    while (count <= MOST_UNNAMED_GPUS && !comes_in_groups(&all.numbers, count)) {
        count++;
    }
    if (count > MOST_UNNAMED_GPUS) {
        return VRK_OK;
    }
    VRK_TRY(VRK_RESERVE(log->subjects, count));
    vrk_status status = VRK_OK;
    for (log->subjects.count = 0; log->subjects.count < count && status == VRK_OK;) {
        size_t number = log->subjects.count++;
        vrk_log_subject *gpu = &log->subjects.items[number];
        *gpu = all;
        gpu->numbers = (vrk_packed_rows){.width = VRK_LOG_NUMBER_COUNT};
        status = vrk_origins_keep_text(&log->texts, vrk_decimal((double)number, 0).text,
                                       &gpu->texts[VRK_LOG_DEVICE]);
        for (size_t i = number; i < vrk_packed_rows_length(&all.numbers) && status == VRK_OK;
             i += count) {
            status = vrk_packed_rows_add(&gpu->numbers, vrk_packed_rows_row(&all.numbers, i));
        }
    }
    free(all.numbers.cells.items);
    return status;
}

static int compare_rows(const void *left, const void *right)
{
    return VRK_ORDER(((const int64_t *)left)[VRK_LOG_TIME], ((const int64_t *)right)[VRK_LOG_TIME]);
}

static void find_peak(vrk_log_subject *subject)
{
    for (size_t row = 0; row < vrk_packed_rows_length(&subject->numbers); row++) {
        for (int column = VRK_LOG_USED; column <= VRK_LOG_RESERVED; column++) {
            int64_t bytes = vrk_packed_rows_row(&subject->numbers, row)[column];
            subject->peak_bytes = bytes > subject->peak_bytes ? bytes : subject->peak_bytes;
        }
    }
}

static vrk_status put_in_order(log_reader *r)
{
    vrk_monitor_log *log = r->log;
    VRK_TRY(vrk_log_clock_check(&r->clock));
    log->lacks_dates = r->clock.lacks_dates;
    for (size_t i = 0; i < log->subjects.count; i++) {
        vrk_packed_rows *numbers = &log->subjects.items[i].numbers;
        for (size_t row = 0; row < vrk_packed_rows_length(numbers); row++) {
            vrk_packed_rows_row(numbers, row)[VRK_LOG_TIME] =
                vrk_log_clock_settle(&r->clock, time_of(numbers, row));
        }
        qsort(numbers->cells.items, vrk_packed_rows_length(numbers),
              numbers->width * sizeof(int64_t), compare_rows);
    }
    bool names_gpus = r->positions[VRK_LOG_DEVICE] != VRK_NO_COLUMN ||
                      r->positions[VRK_LOG_UUID] != VRK_NO_COLUMN ||
                      r->positions[VRK_LOG_PID] != VRK_NO_COLUMN;
    VRK_TRY(log->is_from_smi && !names_gpus && log->subjects.count == 1 ? part_unnamed_gpus(log)
                                                                        : VRK_OK);
    for (size_t i = 0; i < log->subjects.count; i++) {
        find_peak(&log->subjects.items[i]);
    }
    return VRK_OK;
}

vrk_status vrk_monitor_log_read(vrk_input *input, const vrk_warner *warner, vrk_monitor_log *log)
{
    *log = (vrk_monitor_log){0};
    log_reader r = {.table.in = input->bytes, .log = log};
    vrk_status status = read_lines(&r);
    if (status != VRK_OK) {
        vrk_error_write("%s, line %zu: %s", input->name.text, r.table.line_number,
                        vrk_error_draft());
    } else if ((status = put_in_order(&r)) != VRK_OK) {
        vrk_error_write("%s: %s", input->name.text, vrk_error_draft());
    }
    if (r.rows_cut_short) {
        vrk_warn(warner, "rows that were cut short are left out: %zu", r.rows_cut_short);
    }
    vrk_table_reader_destroy(&r.table);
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
