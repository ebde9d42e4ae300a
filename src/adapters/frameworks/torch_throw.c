/* Throws PyTorch's exceptions from C, by the Itanium C++ ABI.
 *
 * Every piece is borrowed from the libraries that PyTorch has loaded, so that one build of ours
 * serves any release of it, and needs neither its headers nor a C++ runtime. */
#include "adapters/frameworks/hosts.h"

#include <dlfcn.h>
#include <string.h>

#define STD_STRING "St7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE"

/* Several times the size of the objects, whose layouts are not ours to know. */
enum {
    ERROR_ROOM = 2048,
    STRING_ROOM = 128
};

typedef struct source_location {
    const char *function;
    const char *file;
    uint32_t line;
} source_location;

typedef void (*destructor)(void *self);

/* libstdc++ has two kinds of std::string. PyTorch's wheels before 2.7 mostly use the second. */
typedef struct string_kind {
    const char *make_string;
    const char *drop_string;
    const char *make_error;
} string_kind;

static const string_kind string_kinds[] = {
    {"_ZN" STD_STRING "C1EPKcRKS3_", "_ZN" STD_STRING "D1Ev",
     "_ZN3c105ErrorC1ENS_14SourceLocationEN" STD_STRING "E"},
    {"_ZNSsC1EPKcRKSaIcE", "_ZNSsD1Ev", "_ZN3c105ErrorC1ENS_14SourceLocationESs"}};

static bool find(void *library, const char *name, void *pointer)
{
    void *address = dlsym(library, name);
    memcpy(pointer, &address, sizeof address);
    return address != NULL;
}

/* c10::OutOfMemoryError adds nothing to c10::Error but its type. */
static void throw_out_of_memory(void *torch, const string_kind *kind, const char *message)
{
    void *(*allocate_exception)(size_t);
    void (*throw_exception)(void *, void *type, destructor);
    void (*make_string)(void *self, const char *, const void *allocator);
    void (*make_error)(void *self, source_location, void *string);
    destructor drop_string;
    void *type;
    if (!find(torch, "__cxa_allocate_exception", &allocate_exception) ||
        !find(torch, "__cxa_throw", &throw_exception) ||
        !find(torch, kind->make_string, &make_string) ||
        !find(torch, kind->drop_string, &drop_string) ||
        !find(torch, kind->make_error, &make_error) ||
        !find(torch, "_ZTIN3c1016OutOfMemoryErrorE", &type)) {
        return;
    }
    _Alignas(max_align_t) char string[STRING_ROOM];
    const char stateless_allocator = 0;
    void *error = allocate_exception(ERROR_ROOM);
    make_string(string, message, &stateless_allocator);
    make_error(error, (source_location){"vrk_torch_malloc", "vramkeep", 0}, string);
    drop_string(string);
    const destructor *virtual_functions = *(const destructor **)error;
    throw_exception(error, type, virtual_functions[0]);
}

void vrk_throw_into_torch(bool is_out_of_memory, const char *message)
{
    void *torch = dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    void (*throw_runtime_error)(const char *);
    for (size_t i = 0; torch && is_out_of_memory && i < VRK_COUNT(string_kinds); i++) {
        throw_out_of_memory(torch, &string_kinds[i], message);
    }
    if (torch && find(torch, "_ZSt21__throw_runtime_errorPKc", &throw_runtime_error)) {
        throw_runtime_error(message);
    }
}
