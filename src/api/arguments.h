/* Checking what programs pass in, and handing results back in the shape they were built for. */
#ifndef VRK_API_ARGUMENTS_H
#define VRK_API_ARGUMENTS_H

#include "base/emitter.h"
#include "base/error.h"

#define vrk_fail_as_null(name) vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "`%s` is NULL", name)

/* Each of these structs starts with its size. A caller built for an older release gets the
 * fields that it knows, and one built for a newer release gets zero in those that we lack. */
vrk_status vrk_write_struct(void *callers, const void *ours, size_t our_size);

/* Fields that the caller lacks keep their values. Those that we lack must be zero. */
vrk_status vrk_read_struct(void *ours, size_t our_size, const void *callers);

/* Runs `describe` on an emitter, to a stream or into new text for the caller to free. */
typedef vrk_status (*vrk_describer)(vrk_emitter *emitter, const void *subject);
vrk_status vrk_describe_to_file(FILE *out, vrk_format format, vrk_describer describe,
                                const void *subject);
vrk_status vrk_describe_to_text(char **text, vrk_format format, vrk_describer describe,
                                const void *subject);

#endif
