/* Hints to the compiler, and two small macros that C lacks. */
#ifndef VRK_BASE_ATTRIBUTES_H
#define VRK_BASE_ATTRIBUTES_H

#include <stddef.h>

#define VRK_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define VRK_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define VRK_INLINE static inline __attribute__((always_inline))
#define VRK_NOINLINE __attribute__((noinline))
#define VRK_COLD __attribute__((cold, noinline))
#define VRK_HIDDEN __attribute__((visibility("hidden"))) /* spares an extern variable a load */
#define VRK_PRINTF(format_index, first) __attribute__((format(printf, format_index, first)))

/* Makes the compiler keep a pointer in a register, where it would work it out again at each use. */
#define VRK_KEEP(pointer) __asm__("" : "+r"(pointer))

/* The initial-exec model spares the fast path a call into the loader. A library loaded with
 * dlopen gets only about 1.6 KiB of such storage, so keep these variables small. */
#define VRK_THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

#define VRK_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define VRK_CONTAINER(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

#endif
