#include "analysis/output.h"

#include "analysis/input.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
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
    if (stat(path, &a) == 0 && stat(source, &b) == 0 && S_ISREG(a.st_mode) &&
        a.st_dev == b.st_dev && a.st_ino == b.st_ino) {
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
#endif

static FILE *open_stream(const char *file, bool zips)
{
#if VRK_WITH_ZLIB
    if (zips) {
        gzFile zipped = gzopen(file, "wb");
        cookie_io_functions_t functions = {.write = write_zipped, .close = close_zipped};
        return zipped ? fopencookie(zipped, "w", functions) : NULL;
    }
#endif
    (void)zips;
    return fopen(file, "wb");
}

static vrk_status fail_to_write(const char *path)
{
    const char *reason = strerror(errno);
    return vrk_fail(VRK_ERROR_IO, "cannot write %s: %s", vrk_show(path, strlen(path)).text, reason);
}

static vrk_status write_and_close(FILE *out, const char *path, vrk_output_writer write,
                                  const void *subject)
{
    if (!out) {
        return fail_to_write(path);
    }
    vrk_status status = write(subject, out);
    bool has_failed = ferror(out);
    has_failed |= (out == stdout ? fflush(out) : fclose(out)) != 0;
    return has_failed ? fail_to_write(path) : status;
}

vrk_status vrk_output_write(const char *path, vrk_output_writer write, const void *subject)
{
    if (is_zipped(path) && !VRK_WITH_ZLIB) {
        return vrk_fail(VRK_ERROR_NOT_SUPPORTED, "this build lacks zlib, and cannot write .gz");
    }
    if (!strcmp(path, "-")) {
        return write_and_close(stdout, "standard output", write, subject);
    }
    struct stat facts;
    if (lstat(path, &facts) == 0 && !S_ISREG(facts.st_mode)) {
        /* A link, a pipe or a device is written through, not replaced. */
        return write_and_close(open_stream(path, is_zipped(path)), path, write, subject);
    }
    char draft[PATH_MAX + 32];
    snprintf(draft, sizeof draft, "%s.%d.part", path, (int)getpid());
    vrk_status status = write_and_close(open_stream(draft, is_zipped(path)), path, write, subject);
    if (status == VRK_OK && rename(draft, path) != 0) {
        status = fail_to_write(path);
    }
    if (status != VRK_OK) {
        unlink(draft);
    }
    return status;
}
