#include "record/symbols.h"

#include "base/cancel.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define THIS_PROGRAM "/proc/self/exe"

static bool lies_within(uint64_t start, uint64_t length, size_t size)
{
    return start <= size && length <= size - start;
}

static bool read_section(const char *image, size_t size, const Elf64_Ehdr *header, size_t index,
                         Elf64_Shdr *section)
{
    if (!lies_within(header->e_shoff, (index + 1) * sizeof *section, size)) {
        return false;
    }
    memcpy(section, image + header->e_shoff + index * sizeof *section, sizeof *section);
    return lies_within(section->sh_offset, section->sh_size, size);
}

static const char *search_table(const char *image, const Elf64_Shdr *table, const Elf64_Shdr *names,
                                uint64_t offset)
{
    Elf64_Sym symbol;
    for (size_t at = 0; at + sizeof symbol <= table->sh_size; at += sizeof symbol) {
        memcpy(&symbol, image + table->sh_offset + at, sizeof symbol);
        if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && offset >= symbol.st_value &&
            offset - symbol.st_value < symbol.st_size && symbol.st_name < names->sh_size) {
            const char *name = image + names->sh_offset + symbol.st_name;
            return memchr(name, '\0', names->sh_size - symbol.st_name) ? name : NULL;
        }
    }
    return NULL;
}

/* It has no sections unless the image is a 64-bit ELF file. */
static Elf64_Ehdr header_of(const char *image, size_t size)
{
    Elf64_Ehdr header = {0};
    if (size >= sizeof header && !memcmp(image, ELFMAG, SELFMAG) && image[EI_CLASS] == ELFCLASS64) {
        memcpy(&header, image, sizeof header);
    }
    return header;
}

const char *vrk_elf_function_at(const char *image, size_t size, uint64_t offset)
{
    Elf64_Ehdr header = header_of(image, size);
    for (size_t i = 0; i < header.e_shnum; i++) {
        Elf64_Shdr table;
        Elf64_Shdr names;
        if (read_section(image, size, &header, i, &table) && table.sh_type == SHT_SYMTAB) {
            return read_section(image, size, &header, table.sh_link, &names)
                       ? search_table(image, &table, &names, offset)
                       : NULL;
        }
    }
    return NULL;
}

static vrk_bytes_at section_named(const char *image, size_t size, const char *name)
{
    Elf64_Ehdr header = header_of(image, size);
    Elf64_Shdr names;
    bool has_names =
        header.e_shnum > 0 && read_section(image, size, &header, header.e_shstrndx, &names);
    for (size_t i = 0; has_names && i < header.e_shnum; i++) {
        Elf64_Shdr section;
        if (read_section(image, size, &header, i, &section) && section.sh_type == SHT_PROGBITS &&
            !(section.sh_flags & SHF_COMPRESSED) &&
            lies_within(section.sh_name, strlen(name) + 1, names.sh_size) &&
            !memcmp(image + names.sh_offset + section.sh_name, name, strlen(name) + 1)) {
            return (vrk_bytes_at){image + section.sh_offset, section.sh_size};
        }
    }
    return (vrk_bytes_at){image, 0};
}

vrk_line_tables vrk_elf_line_tables(const char *image, size_t size)
{
    return (vrk_line_tables){section_named(image, size, ".debug_line"),
                             section_named(image, size, ".debug_line_str"),
                             section_named(image, size, ".debug_str")};
}

/* The C++ library can spell out its names, though the program may have it linked in, or loaded for
 * one plug-in alone. */
static void *find_demangler(void)
{
    static const char name[] = "__cxa_demangle";
    static _Atomic(void *) known;
    void *found = known;
    if (!found && !(found = dlsym(RTLD_DEFAULT, name))) {
        void *library = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_LOCAL);
        found = library ? dlsym(library, name) : NULL;
        dlerror(); /* which is not the program's to find */
        known = found;
    }
    return found;
}

static vrk_shown_text demangled(const char *name)
{
    char *(*demangle)(const char *, char *, size_t *, int *);
    void *found = strncmp(name, "_Z", 2) ? NULL : find_demangler();
    memcpy(&demangle, &found, sizeof found);
    char *plain = found ? demangle(name, NULL, NULL, NULL) : NULL;
    vrk_shown_text shown = plain ? vrk_show(plain, strlen(plain)) : vrk_show(name, strlen(name));
    free(plain);
    return shown;
}

typedef struct known_file {
    const struct known_file *next;
    struct stat identity;
    vrk_code_runs runs;
} known_file;

/* They are kept for good. Two threads may both add a file, which wastes only memory. */
static const vrk_code_runs *runs_of(const struct stat *identity, const vrk_line_tables *tables)
{
    static _Atomic(const known_file *) known;
    for (const known_file *file = known; file; file = file->next) {
        if (file->identity.st_dev == identity->st_dev &&
            file->identity.st_ino == identity->st_ino &&
            file->identity.st_mtime == identity->st_mtime) {
            return &file->runs;
        }
    }
    known_file *added = malloc(sizeof *added);
    if (!added) {
        return NULL;
    }
    *added = (known_file){known, *identity, vrk_list_code_runs(tables)};
    while (!atomic_compare_exchange_weak(&known, &added->next, added)) {
    }
    return &added->runs;
}

static void find_source(const struct stat *identity, const char *image, uint64_t offset,
                        vrk_symbol *symbol)
{
    vrk_line_tables tables = vrk_elf_line_tables(image, (size_t)identity->st_size);
    const vrk_code_runs *runs = tables.lines.size ? runs_of(identity, &tables) : NULL;
    if (runs) {
        vrk_source_line found = vrk_source_line_at(&tables, runs, offset);
        char path[PATH_MAX] = "";
        vrk_append(path, sizeof path, "%s%s%s", found.folder, *found.folder ? "/" : "", found.file);
        symbol->source = vrk_show(path, strlen(path));
        symbol->line = found.line;
    }
}

/* The loader knows only exported functions; the file's own tables have the rest. */
static void add_from_file(const char *path, uint64_t offset, bool has_name, vrk_symbol *symbol)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        return;
    }
    struct stat status;
    size_t size = fstat(file, &status) == 0 ? (size_t)status.st_size : 0;
    char *image = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0) : MAP_FAILED;
    close(file);
    if (image != MAP_FAILED) {
        const char *name = has_name ? NULL : vrk_elf_function_at(image, size, offset);
        if (name) {
            symbol->function = demangled(name);
        }
        find_source(&status, image, offset, symbol);
        munmap(image, size);
    }
}

vrk_symbol vrk_symbol_at(uintptr_t address)
{
    VRK_NO_CANCEL;
    vrk_symbol symbol = {.function = {"?"}};
    char place[PATH_MAX + 32] = "";
    Dl_info info;
    void *extra;
    if (dladdr1((void *)address, &info, &extra, RTLD_DL_LINKMAP)) {
        const struct link_map *module = extra;
        const char *path = module->l_name[0] ? module->l_name : THIS_PROGRAM;
        address -= module->l_addr;
        if (info.dli_sname) {
            symbol.function = demangled(info.dli_sname);
        }
        add_from_file(path, address, info.dli_sname != NULL, &symbol);
        if (!realpath(path, place)) {
            snprintf(place, PATH_MAX, "%s", path);
        }
    }
    vrk_append(place, sizeof place, "+%#zx", (size_t)address);
    symbol.place = vrk_show(place, strlen(place));
    return symbol;
}
