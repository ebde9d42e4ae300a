/* Assertions. A checked build (VRK_CHECKED) aborts at the first that fails, and any other build
 * compiles them to nothing. No struct's layout depends on which it is. */
#ifndef VRK_BASE_ASSERT_H
#define VRK_BASE_ASSERT_H

#ifdef VRK_CHECKED
_Noreturn void vrk_assert_failed(const char *what, const char *file, int line);
#define VRK_ASSERT(condition) \
    ((condition) ? (void)0 : vrk_assert_failed(#condition, __FILE__, __LINE__))
/* Bookkeeping that only assertions read. */
#define VRK_IF_CHECKED(statement) statement
#else
#define VRK_ASSERT(condition) ((void)sizeof(!(condition)))
#define VRK_IF_CHECKED(statement) ((void)0)
#endif

#endif
