#include "record/symbols.h"

#include "base/cancel.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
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

const char *vrk_elf_function_at(const char *image, size_t size, uint64_t offset)
{
    Elf64_Ehdr header;
    if (size < sizeof header || memcmp(image, ELFMAG, SELFMAG) != 0 ||
        image[EI_CLASS] != ELFCLASS64) {
        return NULL;
    }
    memcpy(&header, image, sizeof header);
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

/* A program with C++ names has the C++ library, which can spell them out. */
static vrk_shown_text demangled(const char *name)
{
    char *(*demangle)(const char *, char *, size_t *, int *);
    void *found = strncmp(name, "_Z", 2) ? NULL : dlsym(RTLD_DEFAULT, "__cxa_demangle");
    memcpy(&demangle, &found, sizeof found);
    char *plain = found ? demangle(name, NULL, NULL, NULL) : NULL;
    vrk_shown_text shown = plain ? vrk_show(plain, strlen(plain)) : vrk_show(name, strlen(name));
    free(plain);
    return shown;
}

/* The loader knows only exported functions; the file's own table has the rest. */
static void name_from_file(const char *path, uint64_t offset, vrk_shown_text *function)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        return;
    }
    struct stat status;
    size_t size = fstat(file, &status) == 0 ? (size_t)status.st_size : 0;
    char *image = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    if (image != MAP_FAILED) {
        const char *name = vrk_elf_function_at(image, size, offset);
        if (name) {
            *function = demangled(name);
        }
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
        } else {
            name_from_file(path, address, &symbol.function);
        }
        if (!realpath(path, place)) {
            snprintf(place, PATH_MAX, "%s", path);
        }
    }
    vrk_append(place, sizeof place, "+%#zx", (size_t)address);
    symbol.place = vrk_show(place, strlen(place));
    return symbol;
}
