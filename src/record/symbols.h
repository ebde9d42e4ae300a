/* Naming a code address, from the loader's tables and those of the file that holds it. */
#ifndef VRK_RECORD_SYMBOLS_H
#define VRK_RECORD_SYMBOLS_H

#include "base/text.h"
#include "record/source_lines.h"

#include <stdint.h>

typedef struct vrk_symbol {
    vrk_shown_text function; /* "?" if the file is stripped */
    vrk_shown_text place;    /* "file+0xoffset", as addr2line takes them */
    vrk_shown_text source;   /* the file of its source, if it was built with -g */
    uint32_t line;           /* there; or 0 */
} vrk_symbol;

/* It takes the loader's lock and reads a file, so no lock of ours may be held. */
vrk_symbol vrk_symbol_at(uintptr_t address);

/* The function at `offset` in the image of an ELF file, or NULL. Any bytes are safe to give. */
const char *vrk_elf_function_at(const char *image, size_t size, uint64_t offset);

/* Those of its sections that are missing or compressed are empty. */
vrk_line_tables vrk_elf_line_tables(const char *image, size_t size);

#endif
