/* Failure messages, kept for each thread.
 *
 * Inner layers write a draft with vrk_fail(). Some failures are then recovered from, so a draft
 * becomes the thread's last error only when a public call returns it through vrk_set_last_error().
 */
#ifndef VRK_BASE_ERROR_H
#define VRK_BASE_ERROR_H

#include "base/attributes.h"

#include <vramkeep/types.h>

enum {
    VRK_MESSAGE_MAX = 2048
};

/* The arguments may include vrk_error_draft(). */
VRK_COLD VRK_PRINTF(1, 2) void vrk_error_write(const char *format, ...);
const char *vrk_error_draft(void);

/* Writes the draft, and gives `status`. */
#define vrk_fail(status, ...) (vrk_error_write(__VA_ARGS__), (vrk_status)(status))

#define vrk_refuse(...) vrk_fail(VRK_ERROR_INVALID_ARGUMENT, __VA_ARGS__)
#define vrk_fail_host_memory() \
    vrk_fail(VRK_ERROR_OUT_OF_HOST_MEMORY, "the host has no memory for vramkeep's own records")

/* Returns from the calling function if `call` fails. */
#define VRK_TRY(call)              \
    do {                           \
        vrk_status tried = (call); \
        if (tried != VRK_OK) {     \
            return tried;          \
        }                          \
    } while (0)

VRK_COLD void vrk_error_commit(void);
const char *vrk_error_last(void);

static inline vrk_status vrk_set_last_error(vrk_status status)
{
    if (VRK_UNLIKELY(status != VRK_OK)) {
        vrk_error_commit();
    }
    return status;
}

/* Where a layer sends its warnings. A zeroed one drops them. */
typedef struct vrk_warner {
    void (*deliver)(const char *message, void *user_data);
    void *user_data;
} vrk_warner;

VRK_COLD VRK_PRINTF(2, 3) void vrk_warn(const vrk_warner *warner, const char *format, ...);

#endif
