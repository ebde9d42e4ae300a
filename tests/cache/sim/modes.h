/* Running a case once with fixed segments and once with expandable ones. */
#ifndef VRK_TESTS_ALLOCATOR_MODES_H
#define VRK_TESTS_ALLOCATOR_MODES_H

#include "support/check.h"

static inline int expand_segments(void **state)
{
    (void)state;
    return vrk_configure("expandable_segments:True") != VRK_OK;
}

/* clang-format off */
#define IN_BOTH_MODES(test)                                                                        \
    cmocka_unit_test(test), {#test "_expandable", test, expand_segments, NULL, NULL}
/* clang-format on */

#endif
