/* Sending an object's calls of the driver to our versions.
 *
 * We define none of the driver's names, since many programs give them to variables that they fill
 * with dlsym. Instead a relocation is rewritten, and only if it binds to the driver's function. */
#include "adapters/cudart/runtime.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct object {
    uintptr_t inside; /* an address by which it is found */
    uintptr_t base;
    const Elf64_Phdr *parts;
    size_t part_count;
} object;

static const Elf64_Phdr *part_around(const object *o, uint32_t type, uintptr_t address)
{
    for (const Elf64_Phdr *part = o->parts; part < o->parts + o->part_count; part++) {
        if (part->p_type == type && address - (o->base + part->p_vaddr) < part->p_memsz) {
            return part;
        }
    }
    return NULL;
}

static int describe_if_around(struct dl_phdr_info *info, size_t size, void *data)
{
    (void)size;
    object *o = data;
    *o = (object){o->inside, info->dlpi_addr, info->dlpi_phdr, info->dlpi_phnum};
    return part_around(o, PT_LOAD, o->inside) != NULL;
}

/* The first entry of the dynamic section that has this tag and comes after `entry`, if given. */
static const Elf64_Dyn *next_entry(const object *o, const Elf64_Dyn *entry, int64_t tag)
{
    entry = entry ? entry + 1 : NULL;
    for (size_t i = 0; i < o->part_count && !entry; i++) {
        if (o->parts[i].p_type == PT_DYNAMIC) {
            entry = (const Elf64_Dyn *)(o->base + o->parts[i].p_vaddr);
        }
    }
    while (entry && entry->d_tag != tag) {
        entry = entry->d_tag == DT_NULL ? NULL : entry + 1;
    }
    return entry;
}

static size_t number_of(const object *o, int64_t tag)
{
    const Elf64_Dyn *entry = next_entry(o, NULL, tag);
    return entry ? entry->d_un.d_val : 0;
}

/* The loader adds the base to these only where it can write to them. */
static const void *table_of(const object *o, int64_t tag)
{
    uintptr_t address = number_of(o, tag);
    return (const void *)(part_around(o, PT_LOAD, address) ? address : o->base + address);
}

static bool needs_driver(const object *o)
{
    const char *names = table_of(o, DT_STRTAB);
    const Elf64_Dyn *entry = NULL;
    do {
        entry = next_entry(o, entry, DT_NEEDED);
    } while (entry && strcmp(names + entry->d_un.d_val, VRK_DRIVER_LIBRARY) != 0);
    return entry != NULL;
}

/* A call that is bound at its first use still points into its own object. The loader will search
 * the global scope, and then the object's own libraries. */
static bool will_bind_to(const object *o, const char *name, const void *function)
{
    const void *global = dlsym(RTLD_DEFAULT, name);
    return global ? global == function : needs_driver(o);
}

static void overwrite(const object *o, void **slot, void *value)
{
    uintptr_t page_size = (uintptr_t)sysconf(_SC_PAGESIZE);
    uintptr_t page = (uintptr_t)slot / page_size * page_size;
    const Elf64_Phdr *part = part_around(o, PT_LOAD, (uintptr_t)slot);
    if (!part || (part->p_flags & (PF_W | PF_X)) != PF_W) {
        return;
    }
    /* The loader seals the pages whose ends lie in this part. */
    bool is_sealed = part_around(o, PT_GNU_RELRO, page + page_size - 1);
    if (!is_sealed || mprotect((void *)page, page_size, PROT_READ | PROT_WRITE) == 0) {
        memcpy(slot, &value, sizeof value);
    }
    if (is_sealed) {
        mprotect((void *)page, page_size, PROT_READ);
    }
}

static void redirect_table(const object *o, int64_t tag, size_t first, size_t bytes)
{
    const Elf64_Rela *relocations = table_of(o, tag);
    const Elf64_Sym *symbols = table_of(o, DT_SYMTAB);
    const char *names = table_of(o, DT_STRTAB);
    for (size_t i = first; i < bytes / sizeof *relocations; i++) {
        const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
        const char *name = names + symbol->st_name;
        void *ours = symbol->st_shndx == SHN_UNDEF ? vrk_driver_stand_in(name) : NULL;
        if (!ours) {
            continue;
        }
        void **slot = (void **)(o->base + relocations[i].r_offset);
        void *real = vrk_driver_function(name, RTLD_NOLOAD);
        void *bound;
        memcpy(&bound, slot, sizeof bound);
        bool is_lazy = tag == DT_JMPREL && part_around(o, PT_LOAD, (uintptr_t)bound);
        if (real && (is_lazy ? will_bind_to(o, name, real) : bound == real)) {
            overwrite(o, slot, ours);
        }
        dlerror(); /* the program must not find our failed searches there */
    }
}

void vrk_redirect_driver_calls(const void *inside)
{
    object o = {.inside = (uintptr_t)inside};
    if (!dl_iterate_phdr(describe_if_around, &o)) {
        return;
    }
    redirect_table(&o, DT_RELA, number_of(&o, DT_RELACOUNT), number_of(&o, DT_RELASZ));
    if (number_of(&o, DT_PLTREL) == DT_RELA) {
        redirect_table(&o, DT_JMPREL, 0, number_of(&o, DT_PLTRELSZ));
    }
}
