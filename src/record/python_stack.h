/* The calling thread's Python stack, from the interpreter that the process has loaded. */
#ifndef VRK_RECORD_PYTHON_STACK_H
#define VRK_RECORD_PYTHON_STACK_H

#include "base/error.h"

typedef struct vrk_python_frame {
    const char *function;
    const char *file;
    uint32_t line;
} vrk_python_frame;

/* Fails unless the process holds CPython 3.9 or later. */
vrk_status vrk_python_stack_enable(void);

/* Visits the frames, innermost first, until `visit` gives false. There are none until this is
 * enabled, or on a thread that runs no Python. It takes the GIL, so no lock may be held. */
void vrk_python_stack_walk(bool (*visit)(const vrk_python_frame *frame, void *data), void *data);

#endif
