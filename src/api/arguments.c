#include "api/arguments.h"

#include "base/cancel.h"
#include "base/size.h"

#include <stdlib.h>
#include <string.h>

/* No struct will come near this, so a larger figure is an unset field. */
enum {
    LARGEST_STRUCT = 1 << 16
};

static vrk_status size_of_struct(const void *callers, size_t *size)
{
    if (!callers) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "the pointer to the struct is NULL");
    }
    memcpy(size, callers, sizeof *size);
    if (*size <= sizeof *size || *size > LARGEST_STRUCT) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT,
                        "struct_size is %zu: set it to the size of the struct before the call",
                        *size);
    }
    return VRK_OK;
}

vrk_status vrk_write_struct(void *callers, const void *ours, size_t our_size)
{
    size_t size;
    VRK_TRY(size_of_struct(callers, &size));
    memset(callers, 0, size);
    memcpy(callers, ours, vrk_min(size, our_size));
    memcpy(callers, &size, sizeof size);
    return VRK_OK;
}

vrk_status vrk_read_struct(void *ours, size_t our_size, const void *callers)
{
    size_t size;
    VRK_TRY(size_of_struct(callers, &size));
    for (size_t i = our_size; i < size; i++) {
        if (((const char *)callers)[i]) {
            return vrk_fail(VRK_ERROR_NOT_SUPPORTED,
                            "the struct sets a field that this release of vramkeep does not have");
        }
    }
    memcpy(ours, callers, vrk_min(size, our_size));
    return VRK_OK;
}

vrk_status vrk_describe_to_file(FILE *out, vrk_format format, vrk_describer describe,
                                const void *subject)
{
    VRK_NO_CANCEL;
    if (!out) {
        return vrk_fail_as_null("out");
    }
    char *text;
    VRK_TRY(vrk_describe_to_text(&text, format, describe, subject));
    bool is_written = fputs(text, out) >= 0 && fflush(out) == 0;
    free(text);
    return is_written ? VRK_OK : vrk_fail(VRK_ERROR_IO, "cannot write to the stream given");
}

vrk_status vrk_describe_to_text(char **text, vrk_format format, vrk_describer describe,
                                const void *subject)
{
    if (!text) {
        return vrk_fail_as_null("text");
    }
    *text = NULL;
    if (format != VRK_FORMAT_TABLE && format != VRK_FORMAT_JSON) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "there is no format %d", (int)format);
    }
    size_t length;
    FILE *out = open_memstream(text, &length);
    if (!out) {
        return vrk_fail_host_memory();
    }
    vrk_emitter emitter = vrk_emit_start(out, format);
    vrk_status status = describe(&emitter, subject);
    if (status == VRK_OK) {
        status = vrk_emit_finish(&emitter);
    }
    fclose(out);
    if (status != VRK_OK) {
        free(*text);
        *text = NULL;
    }
    return status;
}
