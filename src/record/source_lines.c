#include "record/source_lines.h"

#include <string.h>

/* DWARF's own numbers. */
/* clang-format off */
enum { OP_EXTENDED = 0, OP_COPY = 1, OP_ADVANCE_PC = 2, OP_ADVANCE_LINE = 3, OP_SET_FILE = 4,
       OP_CONST_ADD_PC = 8, OP_FIXED_ADVANCE_PC = 9 };
enum { EXTENDED_END_SEQUENCE = 1, EXTENDED_SET_ADDRESS = 2 };
enum { CONTENT_PATH = 1, CONTENT_FOLDER = 2 };
enum { FORM_DATA2 = 0x05, FORM_DATA4 = 0x06, FORM_DATA8 = 0x07, FORM_STRING = 0x08,
       FORM_BLOCK = 0x09, FORM_DATA1 = 0x0b, FORM_STRP = 0x0e, FORM_UDATA = 0x0f,
       FORM_DATA16 = 0x1e, FORM_LINE_STRP = 0x1f };
/* clang-format on */

/* Reading past the end gives zeros, and leaves it empty. */
typedef vrk_bytes_at cursor;

static cursor take(cursor *from, uint64_t size)
{
    cursor part = {from->start, size <= from->size ? size : 0};
    size = size <= from->size ? size : from->size;
    *from = (cursor){size ? from->start + size : from->start, from->size - size};
    return part;
}

static uint64_t take_number(cursor *from, size_t size)
{
    cursor part = take(from, size);
    uint64_t number = 0;
    for (size_t i = part.size; i-- > 0;) {
        number = number << 8 | (unsigned char)part.start[i];
    }
    return number;
}

static uint64_t take_varying(cursor *from, bool is_signed)
{
    uint64_t number = 0;
    uint64_t byte = 0x80;
    unsigned shift = 0;
    for (; byte & 0x80 && shift < 64; shift += 7) {
        byte = take_number(from, 1);
        number |= (byte & 0x7f) << shift;
    }
    return is_signed && byte & 0x40 && shift < 64 ? number | UINT64_MAX << shift : number;
}

static const char *take_text(cursor *from)
{
    const char *end = from->size ? memchr(from->start, '\0', from->size) : NULL;
    const char *text = take(from, end ? (size_t)(end - from->start) + 1 : from->size).start;
    return end ? text : "";
}

static const char *text_at(cursor section, uint64_t offset)
{
    take(&section, offset);
    return take_text(&section);
}

typedef struct line_table {
    unsigned version;
    size_t offset_size;
    uint64_t instruction_size;
    int line_base;
    uint64_t line_range;
    uint64_t first_special;
    cursor argument_counts;
    cursor names;
    cursor program;
} line_table;

/* The table has no program if it is of a kind that this cannot read. */
static line_table take_table(cursor *from)
{
    uint64_t length = take_number(from, 4);
    line_table table = {.offset_size = length == UINT32_MAX ? 8 : 4};
    cursor rest = take(from, length == UINT32_MAX ? take_number(from, 8) : length);
    table.version = (unsigned)take_number(&rest, 2);
    take(&rest, table.version >= 5 ? 2 : 0);
    cursor header = take(&rest, take_number(&rest, table.offset_size));
    table.instruction_size = take_number(&header, 1);
    take(&header, table.version >= 4 ? 2 : 1);
    table.line_base = (int)(take_number(&header, 1) ^ 0x80) - 0x80;
    table.line_range = take_number(&header, 1);
    table.first_special = take_number(&header, 1);
    table.argument_counts = take(&header, table.first_special - 1);
    table.names = header;
    if (table.version >= 2 && table.version <= 5 && table.line_range > 0 &&
        table.argument_counts.size > 0) {
        table.program = rest;
    }
    return table;
}

typedef struct line_row {
    uint64_t address, file, line;
    bool is_end;
} line_row;

static const line_row first_row = {.file = 1, .line = 1};

static void follow_extended(cursor *program, line_row *row)
{
    cursor operation = take(program, take_varying(program, false));
    uint64_t opcode = take_number(&operation, 1);
    row->is_end = opcode == EXTENDED_END_SEQUENCE;
    row->address =
        opcode == EXTENDED_SET_ADDRESS ? take_number(&operation, operation.size) : row->address;
}

static void follow_standard(line_table *table, uint64_t opcode, line_row *row)
{
    cursor *program = &table->program;
    if (opcode == OP_ADVANCE_PC) {
        row->address += take_varying(program, false) * table->instruction_size;
    } else if (opcode == OP_ADVANCE_LINE) {
        row->line += take_varying(program, true);
    } else if (opcode == OP_SET_FILE) {
        row->file = take_varying(program, false);
    } else if (opcode == OP_CONST_ADD_PC) {
        row->address += (255 - table->first_special) / table->line_range * table->instruction_size;
    } else if (opcode == OP_FIXED_ADVANCE_PC) {
        row->address += take_number(program, 2);
    } else {
        for (unsigned count = (unsigned char)table->argument_counts.start[opcode - 1]; count > 0;
             count--) {
            take_varying(program, false);
        }
    }
}

static bool next_row(line_table *table, line_row *row)
{
    *row = row->is_end ? first_row : *row;
    while (table->program.size > 0) {
        uint64_t opcode = take_number(&table->program, 1);
        if (opcode >= table->first_special) {
            uint64_t special = opcode - table->first_special;
            row->address += special / table->line_range * table->instruction_size;
            row->line += (uint64_t)table->line_base + special % table->line_range;
            return true;
        }
        if (opcode == OP_EXTENDED) {
            follow_extended(&table->program, row);
        } else {
            follow_standard(table, opcode, row);
        }
        if (opcode == OP_COPY || row->is_end) {
            return true;
        }
    }
    return false;
}

/* The linker leaves the code that it dropped at address 0. */
vrk_code_runs vrk_list_code_runs(const vrk_line_tables *tables)
{
    vrk_code_runs runs = {0};
    for (cursor rest = tables->lines; rest.size > 0;) {
        vrk_code_run run = {.table = tables->lines.size - rest.size};
        line_table table = take_table(&rest);
        bool is_first = true;
        for (line_row row = first_row; next_row(&table, &row); is_first = row.is_end) {
            run.start = is_first ? row.address : run.start;
            run.end = row.address;
            if (row.is_end && run.start > 0 && VRK_PUSH(runs, run) != VRK_OK) {
                return runs;
            }
        }
    }
    return runs;
}

typedef struct name_entry {
    const char *path;
    uint64_t folder;
} name_entry;

static uint64_t take_value(const vrk_line_tables *tables, line_table *table, uint64_t form,
                           const char **text)
{
    cursor *names = &table->names;
    switch (form) {
    case FORM_STRING:
        *text = take_text(names);
        return 0;
    case FORM_STRP:
    case FORM_LINE_STRP:
        *text = text_at(form == FORM_STRP ? tables->texts : tables->line_texts,
                        take_number(names, table->offset_size));
        return 0;
    case FORM_UDATA:
        return take_varying(names, false);
    case FORM_DATA1:
        return take_number(names, 1);
    case FORM_DATA2:
        return take_number(names, 2);
    case FORM_DATA4:
        return take_number(names, 4);
    case FORM_DATA8:
        return take_number(names, 8);
    default:
        take(names, form == FORM_DATA16  ? 16
                    : form == FORM_BLOCK ? take_varying(names, false)
                                         : names->size);
        return 0;
    }
}

/* Passes over a list of folders or of files, and gives the entry of that number. Since version 5 a
 * list begins with the form of its entries. */
static name_entry take_described_list(const vrk_line_tables *tables, line_table *table,
                                      uint64_t wanted)
{
    uint64_t part_count = take_number(&table->names, 1);
    cursor parts = table->names;
    for (uint64_t i = 0; i < 2 * part_count; i++) {
        take_varying(&table->names, false);
    }
    name_entry found = {.path = ""};
    uint64_t count = take_varying(&table->names, false);
    for (uint64_t number = 0; number < count && part_count > 0 && table->names.size > 0; number++) {
        cursor part = parts;
        for (uint64_t i = 0; i < part_count; i++) {
            uint64_t content = take_varying(&part, false);
            const char *text = "";
            uint64_t value = take_value(tables, table, take_varying(&part, false), &text);
            found.path = number == wanted && content == CONTENT_PATH ? text : found.path;
            found.folder = number == wanted && content == CONTENT_FOLDER ? value : found.folder;
        }
    }
    return found;
}

static name_entry take_list(const vrk_line_tables *tables, line_table *table, bool has_files,
                            uint64_t wanted)
{
    if (table->version >= 5) {
        return take_described_list(tables, table, wanted);
    }
    name_entry found = {.path = ""};
    name_entry entry = {.path = ""};
    for (uint64_t number = 1; *(entry.path = take_text(&table->names)); number++) {
        if (has_files) {
            entry.folder = take_varying(&table->names, false);
            take_varying(&table->names, false); /* its time and its size */
            take_varying(&table->names, false);
        }
        found = number == wanted ? entry : found;
    }
    return found;
}

static vrk_source_line name_row(const vrk_line_tables *tables, line_table table, line_row row)
{
    line_table again = table;
    take_list(tables, &table, false, 0);
    name_entry file = take_list(tables, &table, true, row.file);
    const char *folder =
        file.path[0] == '/' ? "" : take_list(tables, &again, false, file.folder).path;
    return (vrk_source_line){folder, file.path,
                             *file.path && row.line <= UINT32_MAX ? (uint32_t)row.line : 0};
}

vrk_source_line vrk_source_line_at(const vrk_line_tables *tables, const vrk_code_runs *runs,
                                   uint64_t address)
{
    size_t i = 0;
    while (i < runs->count && (address < runs->items[i].start || address >= runs->items[i].end)) {
        i++;
    }
    cursor rest = tables->lines;
    take(&rest, i < runs->count ? runs->items[i].table : rest.size);
    line_table table = take_table(&rest);
    line_row last = {.is_end = true};
    bool is_in_run = false;
    for (line_row row = first_row; next_row(&table, &row); last = row) {
        is_in_run = last.is_end ? row.address == runs->items[i].start : is_in_run;
        if (is_in_run && !last.is_end && last.address <= address && address < row.address) {
            return name_row(tables, table, last);
        }
    }
    return (vrk_source_line){"", "", 0};
}
