#include "analysis/formats/output.h"

#include "analysis/formats/input.h"
#include "observe/output.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#if VRK_WITH_ZLIB
#include <zlib.h>
#endif

static bool ends_with(const char *text, size_t length, const char *end)
{
    return length >= strlen(end) && !strncasecmp(text + length - strlen(end), end, strlen(end));
}

static bool is_zipped(const char *path)
{
    return ends_with(path, strlen(path), ".gz");
}

bool vrk_has_extension(const char *path, const char *extension)
{
    return ends_with(path, strlen(path) - (is_zipped(path) ? strlen(".gz") : 0), extension);
}

vrk_status vrk_output_spare(const char *path, const char *source)
{
    struct stat a;
    struct stat b;
    int found = strcmp(source, "-") ? stat(source, &b) : fstat(STDIN_FILENO, &b);
    if (found == 0 && stat(path, &a) == 0 && S_ISREG(a.st_mode) && a.st_dev == b.st_dev &&
        a.st_ino == b.st_ino) {
        return vrk_refuse("%s is the input; choose another name for the output",
                          vrk_show(path, strlen(path)).text);
    }
    return VRK_OK;
}

#if VRK_WITH_ZLIB
static ssize_t write_zipped(void *cookie, const char *bytes, size_t size)
{
    return (ssize_t)gzfwrite(bytes, 1, size, cookie);
}

static int close_zipped(void *cookie)
{
    return gzclose(cookie) == Z_OK ? 0 : EOF;
}

static vrk_status write_through_gzip(vrk_output *output, vrk_output_writer write,
                                     const void *subject)
{
    int copy = dup(output->file);
    gzFile zipped = copy < 0 ? NULL : gzdopen(copy, "wb");
    cookie_io_functions_t functions = {.write = write_zipped, .close = close_zipped};
    FILE *out = zipped ? fopencookie(zipped, "w", functions) : NULL;
    if (!out) {
        vrk_status status = vrk_fail_to_write(output->path);
        if (zipped) {
            gzclose(zipped);
        } else if (copy >= 0) {
            close(copy);
        }
        return status;
    }
    vrk_status status = write(subject, out);
    bool has_failed = ferror(out);
    has_failed |= fclose(out) != 0;
    return has_failed ? vrk_fail_to_write(output->path) : status;
}
#endif

vrk_status vrk_output_write(const char *path, vrk_output_writer write, const void *subject)
{
    if (is_zipped(path) && !VRK_WITH_ZLIB) {
        return vrk_fail(VRK_ERROR_NOT_SUPPORTED, "this build lacks zlib, and cannot write .gz");
    }
    if (!strcmp(path, "-")) {
        VRK_TRY(write(subject, stdout));
        return vrk_flush(stdout, path);
    }
    vrk_output output;
    VRK_TRY(vrk_output_open_waiting(&output, path));
#if VRK_WITH_ZLIB
    if (is_zipped(path)) {
        return vrk_output_close(&output, write_through_gzip(&output, write, subject));
    }
#endif
    return vrk_output_close(&output, write(subject, output.stream));
}
