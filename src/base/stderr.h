/* Printing what the program did not ask for, without harm to it. This is all in the header because
 * the preloaded library needs it too, and sees only our public symbols. */
#ifndef VRK_BASE_STDERR_H
#define VRK_BASE_STDERR_H

#include "base/attributes.h"
#include "base/cancel.h"
#include "base/signals.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

static bool vrk_began_without_stderr;

__attribute__((constructor(101))) static void vrk_look_for_stderr(void)
{
    int error = errno; /* main() starts with 0 */
    vrk_began_without_stderr = fcntl(STDERR_FILENO, F_GETFD) < 0;
    errno = error;
}

/* Where standard error was closed, the next file that the program opens takes its number. A real
 * standard error is there from the start, and is not close-on-exec. */
VRK_PRINTF(1, 2) static inline void vrk_print_to_stderr(const char *format, ...)
{
    VRK_NO_CANCEL;
    if (fileno(stderr) == STDERR_FILENO &&
        (vrk_began_without_stderr || fcntl(STDERR_FILENO, F_GETFD) != 0)) {
        return;
    }
    sigset_t before = vrk_block_write_signals();
    va_list arguments;
    va_start(arguments, format);
    int printed = vfprintf(stderr, format, arguments);
    va_end(arguments);
    vrk_unblock_write_signals(&before, printed < 0 ? errno : 0);
}

#endif
