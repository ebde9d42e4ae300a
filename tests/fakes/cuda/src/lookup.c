/* cuGetProcAddress: the newest form of a function that is no later than the version asked for. */
#include "calls.h"
#include "variants.h"

typedef void (*Function)(void);

typedef struct {
    const char *name;
    int version;
    Function legacy, per_thread;
    Function trap; /* reports its use; NULL for a form that always works */
} Symbol;

static CUresult look_up_with_status(const char *symbol, void **function, int version,
                                    cuuint64_t flags, CUdriverProcAddressQueryResult *status);

static CUresult report_wrong_abi(const char *name, int version)
{
    CONTROL();
    this_thread.call = name;
    return VIOLATION(WRONG_ABI, CUDA_ERROR_INVALID_VALUE,
                     "the lookup gave the form of version %d, which is not the expected one",
                     version);
}

#define TRAP(trap, name, version)               \
    static CUresult trap(void)                  \
    {                                           \
        return report_wrong_abi(name, version); \
    }
#define PLAIN(name, version, function)
#define TWINNED(name, version, function, suffix)
#define UNPINNED(name, version, function, twin) TRAP(trap_##name##_##version, #name, version)
#define RETIRED(name, version) TRAP(trap_##name##_##version, #name, version)
#include "symbol_list.h"
#undef PLAIN
#undef TWINNED
#undef UNPINNED
#undef RETIRED

#define PLAIN(name, version, function) \
    {#name, version, (Function)function, (Function)function, NULL},
#define TWINNED(name, version, function, suffix) \
    {#name, version, (Function)function, (Function)function##suffix, NULL},
#define UNPINNED(name, version, function, twin) \
    {#name, version, (Function)function, (Function)twin, (Function)trap_##name##_##version},
#define RETIRED(name, version) {#name, version, NULL, NULL, (Function)trap_##name##_##version},

static const Symbol symbols[] = {
#include "symbol_list.h"
};

static Function choose(const Symbol *symbol, cuuint64_t flags)
{
    if (symbol->trap && !(config.any_abi && symbol->legacy)) {
        return symbol->trap;
    }
    return flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM ? symbol->per_thread
                                                                  : symbol->legacy;
}

static CUresult look_up(const char *name, void **function, int version, cuuint64_t flags,
                        CUdriverProcAddressQueryResult *status)
{
    REQUIRE(name && function && flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    *function = NULL;
    if (version > config.driver_version) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    const Symbol *best = NULL;
    *status = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    for (const Symbol *symbol = symbols; symbol < symbols + COUNT_OF(symbols); symbol++) {
        if (symbol->version > config.driver_version || strcmp(symbol->name, name) != 0) {
            continue;
        }
        *status = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
        if (symbol->version <= version && (!best || symbol->version > best->version)) {
            best = symbol;
        }
    }
    /* The per-thread twins came with CUDA 7, however old the function is. */
    bool is_too_early = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM && version < 7000;
    if (best && !(is_too_early && best->per_thread != best->legacy)) {
        Function chosen = choose(best, flags);
        memcpy(function, &chosen, sizeof chosen);
        *status = CU_GET_PROC_ADDRESS_SUCCESS;
    }
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *symbol, void **function, int version, cuuint64_t flags)
{
    ENTER(cuGetProcAddress);
    CUdriverProcAddressQueryResult status;
    return look_up(symbol, function, version, flags, &status);
}

static CUresult look_up_with_status(const char *symbol, void **function, int version,
                                    cuuint64_t flags, CUdriverProcAddressQueryResult *status)
{
    ENTER(cuGetProcAddress);
    if (config.driver_version < 12000) {
        return VIOLATION(WRONG_ABI, CUDA_ERROR_NOT_SUPPORTED,
                         "driver %d has no cuGetProcAddress_v2", config.driver_version);
    }
    CUdriverProcAddressQueryResult unwanted;
    return look_up(symbol, function, version, flags, status ? status : &unwanted);
}

/* The export is an indirect function, so that dlsym gives NULL for it when the driver is old. Its
 * resolver can run before constructors do, the sanitizers' included. */
#ifdef __clang__
#define UNINSTRUMENTED \
    __attribute__((used, disable_sanitizer_instrumentation, no_sanitize("address", "undefined")))
#else
#define UNINSTRUMENTED __attribute__((used, no_sanitize("address", "thread", "undefined")))
#endif

static bool hide_v2;

void reset_lookup(void)
{
    hide_v2 = config.driver_version < 12000;
}

UNINSTRUMENTED static __typeof__(look_up_with_status) *resolve_v2(void)
{
    return hide_v2 ? NULL : look_up_with_status;
}

// NOLINTNEXTLINE(readability-redundant-declaration): this is the definition
__typeof__(look_up_with_status) cuGetProcAddress_v2 __attribute__((ifunc("resolve_v2")));
