#include "tools/formats/rmm_log.h"

#include "config/setting_table.h"
#include "tools/formats/table.h"
#include "tools/recording/builder.h"

#include <errno.h>
#include <string.h>

#define DAY_US UINT64_C(86400000000)

enum {
    TIME,
    ACTION,
    POINTER,
    SIZE,
    STREAM,
    COLUMN_COUNT
};

static const char *const column_names[] = {"Time", "Action", "Pointer", "Size", "Stream"};

typedef struct rmm_reader {
    vrk_table_reader table;
    size_t columns[COLUMN_COUNT];
    vrk_builder builder;
    uint64_t time_us;
} rmm_reader;

bool vrk_is_rmm_log(const char *head)
{
    return vrk_head_has_header(head, column_names[ACTION], column_names[POINTER]);
}

static const char *field(const rmm_reader *r, int column)
{
    return vrk_table_field(&r->table, r->columns[column]);
}

static vrk_status refuse_field(const rmm_reader *r, int column, const char *allowed)
{
    return vrk_refuse("%s is \"%s\", and must be %s", column_names[column],
                      vrk_show(field(r, column), strlen(field(r, column))).text, allowed);
}

static vrk_status read_handle(const rmm_reader *r, int column, uint64_t *handle)
{
    const char *text = vrk_is_one_of(field(r, column), "(nil) nullptr") ? "" : field(r, column);
    char *end;
    errno = 0;
    *handle = strtoull(text, &end, 16);
    return *end || errno ? refuse_field(r, column, "hexadecimal") : VRK_OK;
}

/* The log has no date, so a time that falls back by half a day is on the next. One that cannot be
 * read costs only the axis of a chart. */
static void read_time(rmm_reader *r)
{
    const char *at = field(r, TIME);
    double seconds = 0;
    for (int part = 0; part < 3; part++) {
        double number;
        if (!vrk_scan_decimal(&at, &number) || number > 60 || (part < 2 && *at++ != ':')) {
            return;
        }
        seconds = seconds * 60 + number;
    }
    uint64_t time_us = r->time_us / DAY_US * DAY_US + (uint64_t)(2e6 * seconds + 1) / 2;
    time_us += *at == ':' ? strtoul(at + 1, NULL, 10) % 1000000 : 0;
    r->time_us =
        vrk_max(r->time_us, time_us + DAY_US / 2 < r->time_us ? time_us + DAY_US : time_us);
}

static vrk_status read_row(rmm_reader *r)
{
    vrk_builder *builder = &r->builder;
    const char *action = field(r, ACTION);
    bool is_failure = !strcasecmp(action, "allocate failure");
    if (!is_failure && !vrk_is_one_of(action, "allocate free")) {
        return refuse_field(r, ACTION, "allocate, free or allocate failure");
    }
    const char *digits = field(r, SIZE);
    double bytes;
    if (!vrk_table_scan_number(&digits, true, &bytes) || *digits ||
        bytes != (double)(size_t)bytes) {
        return refuse_field(r, SIZE, "a whole number of bytes");
    }
    uint64_t pointer;
    uint64_t stream;
    VRK_TRY(read_handle(r, POINTER, &pointer));
    VRK_TRY(read_handle(r, STREAM, &stream));
    read_time(r);
    builder->recording.devices_in_file = 1;
    if (is_failure) {
        vrk_note note = {VRK_NOTE_OOM, .time_us = r->time_us, .size = (size_t)bytes,
                         .device_free = VRK_UNKNOWN_BYTES};
        return vrk_builder_note(builder, note, stream);
    }
    vrk_step_detail detail = {pointer, r->time_us};
    bool is_free = !strcasecmp(action, "free");
    bool is_live = vrk_builder_state_of(builder, pointer) == VRK_ID_LIVE;
    if (bytes == 0) {
        return VRK_OK;
    }
    builder->recording.lacks |= is_free != is_live ? VRK_LACKS_EVENTS : 0;
    VRK_TRY(is_live ? vrk_builder_free(builder, detail) : VRK_OK);
    return is_free ? VRK_OK : vrk_builder_alloc(builder, detail, (size_t)bytes, stream, 0);
}

static vrk_status read_header(rmm_reader *r)
{
    VRK_TRY(vrk_table_split_header(&r->table));
    for (int column = 0; column < COLUMN_COUNT; column++) {
        r->columns[column] = vrk_table_find_column(&r->table, column_names[column]);
        if (r->columns[column] == VRK_NO_COLUMN && column != TIME && column != STREAM) {
            return vrk_refuse("a log of RMM needs the column \"%s\"", column_names[column]);
        }
    }
    return VRK_OK;
}

static vrk_status read_lines(rmm_reader *r)
{
    for (const char *line;;) {
        VRK_TRY(vrk_table_next_line(&r->table, &line));
        if (!line) {
            return VRK_OK;
        }
        if (!vrk_is_digit(*line) && vrk_is_rmm_log(line)) {
            VRK_TRY(read_header(r));
        } else if (r->table.separator && strchr(line, r->table.separator) &&
                   strncmp(line, "# ", 2) != 0) {
            VRK_TRY(vrk_table_split(&r->table));
            /* A program that is killed leaves half a row. */
            bool is_torn = r->table.is_unfinished &&
                           !*field(r, r->columns[STREAM] == VRK_NO_COLUMN ? SIZE : STREAM);
            VRK_TRY(is_torn ? VRK_OK : read_row(r));
        }
    }
}

vrk_status vrk_read_rmm_log(const vrk_input *input, int device, vrk_recording *recording)
{
    (void)device; /* RMM writes a file for each */
    rmm_reader r = {.table.in = input->bytes, .builder.recording.writer = VRK_BY_RMM};
    vrk_status status = read_lines(&r);
    *recording = vrk_builder_finish(&r.builder);
    vrk_table_reader_destroy(&r.table);
    return status == VRK_OK ? VRK_OK
                            : vrk_fail(status, "%s, line %zu: %s", input->name.text,
                                       r.table.line_number, vrk_error_draft());
}
