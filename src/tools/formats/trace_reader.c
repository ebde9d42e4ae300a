#include "tools/formats/trace.h"

#include "config/setting_table.h"
#include "tools/recording/builder.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#define BLANKS " \t"

enum {
    MOST_IDLE_LINES = 1000000, /* in a row, with no event */
    FEW_MARKERS = 16
};

typedef struct trace_reader {
    FILE *in;
    size_t line_number;
    size_t idle_lines;
    char line[VRK_TRACE_MAX_LINE + 1];
    bool is_streamed;
    vrk_writer writer;
    vrk_request_options options;
    const char *first_settings;
    bool has_allocated;
    char *settings;
    uint64_t time_us;
    vrk_origins origins;
    vrk_builder *device;
    vrk_builder devices[VRK_MAX_DEVICES];
} trace_reader;

typedef struct event {
    const char *word; /* the first */
    char letter;
    uint64_t numbers[VRK_TRACE_MOST_NUMBERS];
    size_t number_count;
    char *text; /* the rest of the line, or its last word */
} event;

typedef struct event_kind {
    const char *form;
    const char *number_names[VRK_TRACE_MOST_NUMBERS];
    size_t fewest_numbers;
    const char *words; /* one of which may follow the numbers */
    bool has_text;
    vrk_status (*read)(trace_reader *r, const event *e);
} event_kind;

/* A streamed file is made longer in advance, so a killed program leaves NUL bytes at its end. */
static vrk_status read_padding(trace_reader *r)
{
    if (!r->is_streamed) {
        return vrk_refuse("this is not a text trace; if it is UTF-16, save it as UTF-8");
    }
    char rest[4096];
    static const char padding[sizeof rest];
    /* The write that was cut off may have stored its bytes in any order. */
    size_t got = fread(rest, 1, sizeof rest, r->in);
    for (size_t total = 0; got > 0 && total < VRK_GIB; total += got) {
        got = fread(rest, 1, sizeof rest, r->in);
        if (memcmp(rest, padding, got) != 0) {
            return vrk_refuse("the file is damaged: it has NUL bytes in the middle");
        }
    }
    return VRK_OK;
}

/* A line ends with LF, CRLF or CR. `*has_line` is false at the end of the file. */
static vrk_status read_line(trace_reader *r, bool *has_line)
{
    size_t length = 0;
    int c;
    r->line_number++;
    *has_line = false;
    while ((c = getc_unlocked(r->in)) != EOF && c != '\n' && c != '\r') {
        if (c == '\0') {
            return read_padding(r);
        }
        if (length == VRK_TRACE_MAX_LINE) {
            return vrk_refuse("the line is longer than the limit of %d bytes", VRK_TRACE_MAX_LINE);
        }
        r->line[length++] = (char)c;
    }
    if (c == '\r' && (c = getc_unlocked(r->in)) != '\n') {
        ungetc(c, r->in);
        c = '\r';
    }
    while (length > 0 && strchr(BLANKS, r->line[length - 1])) {
        length--;
    }
    r->line[length] = '\0';
    *has_line = c != EOF || (length > 0 && !r->is_streamed);
    return VRK_OK;
}

static vrk_status read_number(const char *text, const char *what, uint64_t *number)
{
    bool is_hex = text[0] == '0' && (text[1] == 'x' || text[1] == 'X');
    char *end;
    errno = 0;
    *number = strtoull(text, &end, is_hex ? 16 : 10);
    if (text[0] < '0' || text[0] > '9' || *end || errno) {
        return vrk_refuse("%s must be a whole number from 0 to 2^64-1, not \"%s\"", what,
                          vrk_show(text, strlen(text)).text);
    }
    return VRK_OK;
}

static vrk_status read_alloc(trace_reader *r, const event *e)
{
    uint32_t origin = 0;
    if (vrk_builder_state_of(r->device, e->numbers[0]) == VRK_ID_LIVE) {
        return vrk_refuse("ID %" PRIu64 " is allocated again before its free", e->numbers[0]);
    }
    if (e->number_count == VRK_TRACE_MOST_NUMBERS) {
        VRK_TRY(vrk_origins_number(&r->origins, e->numbers[3], &origin));
    }
    r->has_allocated = true;
    return vrk_builder_alloc(r->device, (vrk_step_detail){e->numbers[0], r->time_us}, e->numbers[1],
                             e->numbers[2], origin);
}

/* A block that waits for another stream holds its memory until the `f` that follows. */
static vrk_status read_free(trace_reader *r, const event *e)
{
    vrk_id_state state = vrk_builder_state_of(r->device, e->numbers[0]);
    if (state != VRK_ID_LIVE) {
        return vrk_refuse("ID %" PRIu64 " is freed, but %s", e->numbers[0],
                          state == VRK_ID_FREED ? "was freed already" : "was never allocated");
    }
    return e->letter == VRK_TRACE_PENDING
               ? VRK_OK
               : vrk_builder_free(r->device, (vrk_step_detail){e->numbers[0], r->time_us});
}

static vrk_status read_time(trace_reader *r, const event *e)
{
    r->time_us = e->numbers[0];
    return VRK_OK;
}

static vrk_status read_device(trace_reader *r, const event *e)
{
    if (e->numbers[0] >= VRK_MAX_DEVICES) {
        return vrk_refuse("DEVICE must be below %d", VRK_MAX_DEVICES);
    }
    r->device = &r->devices[e->numbers[0]];
    return vrk_builder_use_options(r->device, r->options);
}

static vrk_status read_capacity(trace_reader *r, const event *e)
{
    r->device->recording.total_bytes = e->numbers[0];
    r->device->recording.is_simulated = *e->text;
    return VRK_OK;
}

/* It belongs to the program, so each device in use has it, and any other has the first few. */
static vrk_status note_everywhere(trace_reader *r, vrk_note_kind kind, const char *text)
{
    vrk_note note = {.kind = kind, .time_us = r->time_us};
    VRK_TRY(vrk_origins_keep_text(&r->origins, text, &note.text));
    for (vrk_builder *device = r->devices; device < r->devices + VRK_MAX_DEVICES; device++) {
        if (device == r->device || device->recording.step_count ||
            device->recording.notes.count < FEW_MARKERS) {
            VRK_TRY(vrk_builder_note(device, note, 0));
        }
    }
    return VRK_OK;
}

static vrk_status read_settings(trace_reader *r, const event *e)
{
    const char *before = r->settings ? r->settings : "";
    if (r->has_allocated && strcmp(before, e->text) != 0) {
        if (!r->first_settings) {
            VRK_TRY(vrk_origins_keep_text(&r->origins, before, &r->first_settings));
        }
        VRK_TRY(note_everywhere(r, VRK_NOTE_SETTINGS, e->text));
    }
    free(r->settings);
    r->settings = strdup(e->text);
    return r->settings ? VRK_OK : vrk_fail_host_memory();
}

static vrk_status read_writer(trace_reader *r, const event *e)
{
    r->writer = *e->text ? vrk_writer_named(e->text) : VRK_BY_VRAMKEEP;
    return VRK_OK;
}

static vrk_status read_empty(trace_reader *r, const event *e)
{
    (void)e;
    vrk_note note = {.kind = VRK_NOTE_EMPTY_CACHE, .time_us = r->time_us};
    return vrk_builder_note(r->device, note, 0);
}

static vrk_status read_oom(trace_reader *r, const event *e)
{
    vrk_note note = {.kind = VRK_NOTE_OOM,
                     .time_us = r->time_us,
                     .size = e->numbers[0],
                     .device_free = e->numbers[2]};
    if (e->number_count == VRK_TRACE_MOST_NUMBERS) {
        VRK_TRY(vrk_origins_number(&r->origins, e->numbers[3], &note.origin));
    }
    return vrk_builder_note(r->device, note, e->numbers[1]);
}

static vrk_status read_marker(trace_reader *r, const event *e)
{
    return note_everywhere(r, VRK_NOTE_MARKER, e->text);
}

static vrk_status read_site(trace_reader *r, const event *e)
{
    uint32_t number;
    VRK_TRY(vrk_origins_number(&r->origins, e->numbers[0], &number));
    vrk_origin *origin = &r->origins.list.items[number - 1];
    origin->frames.count = 0;
    return vrk_origins_keep_text(&r->origins, e->text, &origin->tag);
}

static vrk_status read_frame(trace_reader *r, const event *e)
{
    char *file = e->text;
    const char *function = strsep(&file, "\t");
    uint32_t number;
    VRK_TRY(vrk_origins_number(&r->origins, e->numbers[0], &number));
    vrk_origin_frame frame = {function, file ? file : "", (uint32_t)e->numbers[1]};
    return vrk_origins_add_frame(&r->origins, number, frame);
}

static vrk_status read_segment(trace_reader *r, const event *e)
{
    vrk_note note = {.kind = e->letter == VRK_TRACE_ADDED ? VRK_NOTE_SEGMENT_ADDED
                                                          : VRK_NOTE_SEGMENT_RELEASED,
                     .time_us = r->time_us,
                     .address = e->numbers[0],
                     .size = e->numbers[1],
                     .is_expandable = *e->text};
    return vrk_builder_note(r->device, note, e->numbers[2]);
}

static vrk_status read_history_start(trace_reader *r, const event *e)
{
    (void)e;
    vrk_builder_begin_history(r->device);
    return VRK_OK;
}

static vrk_status read_options(trace_reader *r, const event *e)
{
    r->options = (vrk_request_options){e->numbers[0], e->numbers[1], e->numbers[2]};
    return vrk_builder_use_options(r->device, r->options);
}

static vrk_status read_named(trace_reader *r, const event *e)
{
    vrk_named_event named = {.name = vrk_event_named(e->word)};
    memcpy(named.numbers, e->numbers, sizeof named.numbers);
    if (named.name == VRK_NAMED_NAME_POOL) {
        uint32_t origin;
        VRK_TRY(vrk_origins_number(&r->origins, named.numbers[1], &origin));
        named.numbers[1] = origin;
    }
    return vrk_builder_named(r->device, r->time_us, named);
}

/* clang-format off */
static const event_kind kinds['z' + 1] = {
    [VRK_TRACE_ALLOC] = {
        "an allocation is \"a ID BYTES STREAM\", and may end with a SITE",
        {"ID", "BYTES", "STREAM", "SITE"}, 2, .read = read_alloc},
    [VRK_TRACE_FREE] = {
        "a free is \"f ID\"", {"ID"}, 1, .read = read_free},
    [VRK_TRACE_PENDING] = {
        "a pending free is \"p ID\"", {"ID"}, 1, .read = read_free},
    [VRK_TRACE_TIME] = {
        "a time is \"t MICROSECONDS\"", {"MICROSECONDS"}, 1, .read = read_time},
    [VRK_TRACE_DEVICE] = {
        "a device is \"d DEVICE\"", {"DEVICE"}, 1, .read = read_device},
    [VRK_TRACE_CAPACITY] = {
        "a capacity is \"c TOTAL_BYTES\", and may end with \"simulated\"",
        {"TOTAL_BYTES"}, 1, "simulated", .read = read_capacity},
    [VRK_TRACE_SETTINGS] = {
        "", .has_text = true, .read = read_settings},
    [VRK_TRACE_WRITER] = {
        "the other writers are \"w pytorch\", \"w pytorch-2.0\" and \"w rmm\"",
        .words = "pytorch pytorch-2.0 rmm", .read = read_writer},
    [VRK_TRACE_EMPTIED] = {
        "an emptied cache is \"e\" alone", .read = read_empty},
    [VRK_TRACE_OOM] = {
        "a failure is \"o BYTES STREAM DEVICE_FREE_BYTES\", and may end with a SITE",
        {"BYTES", "STREAM", "DEVICE_FREE_BYTES", "SITE"}, 3, .read = read_oom},
    [VRK_TRACE_MARKER] = {
        "", .has_text = true, .read = read_marker},
    [VRK_TRACE_SITE] = {
        "a site is \"s SITE TAG\"", {"SITE"}, 1, .has_text = true, .read = read_site},
    [VRK_TRACE_FRAME] = {
        "a frame is \"k SITE LINE FUNCTION\", a tab and its FILE",
        {"SITE", "LINE"}, 2, .has_text = true, .read = read_frame},
    [VRK_TRACE_ADDED] = {
        "a new segment is \"n ADDRESS BYTES STREAM\", and may end with \"expandable\"",
        {"ADDRESS", "BYTES", "STREAM"}, 3, "expandable", .read = read_segment},
    [VRK_TRACE_RELEASED] = {
        "a released segment is \"r ADDRESS BYTES STREAM\", and may end with \"expandable\"",
        {"ADDRESS", "BYTES", "STREAM"}, 3, "expandable", .read = read_segment},
    [VRK_TRACE_HISTORY] = {
        "the start of the history is \"h\" alone", .read = read_history_start},
};
static const event_kind options_kind = {
    "options are \"" VRK_TRACE_OPTIONS_WORD " POOL ALIGNMENT FLAGS\"",
    {"POOL", "ALIGNMENT", "FLAGS"}, 1, .read = read_options};
/* clang-format on */

/* Cuts the next word from `*rest`, with the one blank after it. It is empty at the end. */
static char *next_word(char **rest)
{
    char *word = *rest + strspn(*rest, BLANKS);
    *rest = word + strcspn(word, BLANKS);
    if (**rest) {
        *(*rest)++ = '\0';
    }
    return word;
}

static vrk_status parse_event(trace_reader *r, const event_kind *kind, const char *first,
                              char *rest)
{
    event e = {.word = first, .letter = (char)tolower((unsigned char)*first)};
    if (!kind->has_text) {
        rest[strcspn(rest, "#")] = '\0';
    }
    while (e.number_count < VRK_TRACE_MOST_NUMBERS && kind->number_names[e.number_count]) {
        const char *word = next_word(&rest);
        if (!*word) {
            break;
        }
        VRK_TRY(read_number(word, kind->number_names[e.number_count], &e.numbers[e.number_count]));
        e.number_count++;
    }
    e.text = kind->has_text ? rest : next_word(&rest);
    bool has_excess = !kind->has_text && *e.text &&
                      (!kind->words || !vrk_is_one_of(e.text, kind->words) || *next_word(&rest));
    if (e.number_count < kind->fewest_numbers || has_excess) {
        return vrk_refuse("%s", kind->form);
    }
    return kind->read(r, &e);
}

static vrk_status parse_named(trace_reader *r, const vrk_named_form *named, char *rest)
{
    char form[128] = "";
    event_kind kind = {.form = form, .read = read_named};
    vrk_append(form, sizeof form, "that event is written: %s", named->word);
    for (const char *const *name = named->number_names; *name; name++) {
        kind.number_names[kind.fewest_numbers++] = *name;
        vrk_append(form, sizeof form, " %s", *name);
    }
    return parse_event(r, &kind, named->word, rest);
}

static vrk_status parse_comment(trace_reader *r, const char *line)
{
    if (!strncmp(line, VRK_TRACE_VERSION_LINE, strlen(VRK_TRACE_VERSION_LINE))) {
        if (strtoul(line + strlen(VRK_TRACE_VERSION_LINE), NULL, 10) > VRK_TRACE_VERSION) {
            return vrk_refuse("this trace is of a later version than %d: it needs a newer vramkeep",
                              VRK_TRACE_VERSION);
        }
        r->is_streamed = strstr(line, " streamed") != NULL;
    }
    if (++r->idle_lines > MOST_IDLE_LINES) {
        return vrk_refuse("more than %d lines in a row have no event", MOST_IDLE_LINES);
    }
    return VRK_OK;
}

static vrk_status parse_line(trace_reader *r, char *line)
{
    if (!strncmp(line, VRK_BOM, strlen(VRK_BOM))) {
        line += strlen(VRK_BOM);
    }
    line += strspn(line, BLANKS);
    if (*line == '#' || !*line) {
        return parse_comment(r, line);
    }
    r->idle_lines = 0;
    const char *word = next_word(&line);
    int letter = tolower((unsigned char)word[0]);
    if (!word[1] && letter <= 'z' && kinds[letter].read) {
        return parse_event(r, &kinds[letter], word, line);
    }
    if (!strcasecmp(word, VRK_TRACE_OPTIONS_WORD)) {
        return parse_event(r, &options_kind, word, line);
    }
    if (vrk_event_named(word) < VRK_NAMED_COUNT) {
        return parse_named(r, &vrk_named_forms[vrk_event_named(word)], line);
    }
    return vrk_refuse("\"%s\" is no event: a line is \"a ID BYTES STREAM\", \"f ID\", a # "
                      "comment, or another kind in docs/formats.md",
                      vrk_show(word, vrk_min(strlen(word), 40)).text);
}

static vrk_status read_lines(trace_reader *r)
{
    for (;;) {
        bool has_line;
        VRK_TRY(read_line(r, &has_line));
        if (!has_line) {
            return VRK_OK;
        }
        VRK_TRY(parse_line(r, r->line));
    }
}

static vrk_recording keep_one_device(trace_reader *r, int wanted)
{
    size_t interests[VRK_MAX_DEVICES];
    for (int i = 0; i < VRK_MAX_DEVICES; i++) {
        const vrk_recording *one = &r->devices[i].recording;
        interests[i] =
            vrk_device_interest(one->step_count + one->is_placed, vrk_recording_last_failure(one));
    }
    uint64_t present;
    int chosen = vrk_choose_device(interests, wanted, &present);
    vrk_recording kept = vrk_builder_finish(&r->devices[chosen]);
    for (int i = 0; i < VRK_MAX_DEVICES; i++) {
        vrk_builder_destroy(&r->devices[i]);
    }
    kept.device = chosen;
    kept.devices_in_file = present;
    kept.origins = r->origins;
    kept.settings = r->settings;
    kept.first_settings = r->first_settings;
    kept.writer = r->writer;
    return kept;
}

vrk_status vrk_read_trace(const vrk_input *input, int device, vrk_recording *recording)
{
    trace_reader r = {.in = input->bytes};
    r.device = r.devices;
    vrk_status status = read_lines(&r);
    *recording = keep_one_device(&r, device);
    return status == VRK_OK ? VRK_OK
                            : vrk_fail(status, "%s, line %zu: %s", input->name.text, r.line_number,
                                       vrk_error_draft());
}
