/* The way in for LD_PRELOAD, and the warnings for programs that it cannot reach. */
#include "adapters/cudart/runtime.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <string.h>
#include <sys/auxv.h>

/* Every static runtime holds this message, stripped or not. */
#define STATIC_RUNTIME_SIGNATURE "CUDA driver version is insufficient for CUDA runtime version"

#define RELINK_ADVICE "Build it with `nvcc -cudart shared`, or link it to vramkeep::wrap"

typedef struct runtimes {
    int count;
    const char *first;
} runtimes;

static int note_if_runtime(struct dl_phdr_info *object, size_t size, void *data)
{
    (void)size;
    runtimes *found = data;
    const char *slash = strrchr(object->dlpi_name, '/');
    if (!strncmp(slash ? slash + 1 : object->dlpi_name, "libcudart", strlen("libcudart")) &&
        found->count++ == 0) {
        found->first = object->dlpi_name;
    }
    return 0;
}

static runtimes find_runtimes(void)
{
    runtimes found = {0};
    dl_iterate_phdr(note_if_runtime, &found);
    if (found.count > 1) {
        VRK_WARN_ONCE("this process has %d CUDA runtimes, and calls go to one of them, so "
                      "cudaGetLastError can miss the others' errors",
                      found.count);
    }
    return found;
}

/* RTLD_NEXT misses a runtime that came in privately, as with a plug-in or a Python module. */
static void *find_real(const char *name)
{
    void *address = dlsym(RTLD_NEXT, name);
    const char *path = find_runtimes().first;
    void *runtime = path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL; /* and so it stays */
    return !address && runtime ? dlsym(runtime, name) : address;
}

#define FORWARD(name, parameters, arguments) VRK_FORWARD(name, parameters, arguments, find_real)
VRK_RUNTIME_CALLS(FORWARD)
VRK_USED_RUNTIME_CALLS(FORWARD)

#define INTERPOSE(name, parameters, arguments) \
    VRK_EXPORTED int name parameters;          \
    int name parameters                        \
    {                                          \
        return vrk_serve_##name arguments;     \
    }
VRK_RUNTIME_CALLS(INTERPOSE)

static const void *in_program(void)
{
    return (const void *)getauxval(AT_ENTRY);
}

/* glibc's start-up code in each library calls this hook for profilers, after the library has been
 * relocated and before its constructors. That shows us libraries that are loaded later, with no
 * stand-in for dlopen, whose search depends on who calls it. */
VRK_EXPORTED void __gmon_start__(void);
void __gmon_start__(void)
{
    Dl_info caller;
    Dl_info program;
    const void *from = __builtin_return_address(0);
    if (dladdr(from, &caller) && dladdr(in_program(), &program) &&
        caller.dli_fbase != program.dli_fbase) {
        vrk_redirect_driver_calls(from);
    }
}

/* Looks in the constants of the first object, which is the program. */
static int find_in_program(struct dl_phdr_info *object, size_t size, void *text)
{
    (void)size;
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *part = &object->dlpi_phdr[i];
        if (part->p_type == PT_LOAD && (part->p_flags & (PF_R | PF_W)) == PF_R &&
            memmem((const void *)(object->dlpi_addr + part->p_vaddr), part->p_filesz, text,
                   strlen(text))) {
            return 1;
        }
    }
    return -1;
}

static bool program_holds(const char *text)
{
    return dl_iterate_phdr(find_in_program, (void *)text) > 0;
}

static bool has_static_runtime;

__attribute__((constructor)) static void look_at_program(void)
{
    bool is_wrapped = program_holds(VRK_WRAP_SIGNATURE);
    if (!is_wrapped) {
        vrk_redirect_driver_calls(in_program());
    }
    has_static_runtime = program_holds(STATIC_RUNTIME_SIGNATURE);
    if (has_static_runtime && !is_wrapped) {
        vrk_runtime_warn("%s has a static CUDA runtime (nvcc's default), so its cudaMalloc calls "
                         "are NOT served by vramkeep. " RELINK_ADVICE,
                         program_invocation_short_name);
    }
}

/* The static runtime may instead be inside a library. */
__attribute__((destructor)) static void report_if_bypassed(void)
{
    if (find_runtimes().count == 0 && !has_static_runtime && !vrk_runtime_has_served() &&
        dlopen(VRK_DRIVER_LIBRARY, RTLD_LAZY | RTLD_NOLOAD)) {
        vrk_runtime_warn("%s loaded the CUDA driver but no shared runtime, so no cudaMalloc was "
                         "served by vramkeep. If it has a static runtime: " RELINK_ADVICE,
                         program_invocation_short_name);
    }
}
