#include "tools/formats/output.h"

#include "base/file.h"
#include "tools/formats/input.h"

#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#if VRK_WITH_ZLIB
#define ZLIB_CONST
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
typedef struct zipper {
    z_stream state;
    FILE *out;
} zipper;

/* A failure to write stays with the output, which reports it when closed. */
static void zip(zipper *z, const char *bytes, size_t size, int flush)
{
    z->state.next_in = (const Bytef *)bytes;
    z->state.avail_in = (uInt)size;
    do {
        Bytef zipped[16384];
        z->state.next_out = zipped;
        z->state.avail_out = sizeof zipped;
        deflate(&z->state, flush);
        fwrite(zipped, 1, sizeof zipped - z->state.avail_out, z->out);
    } while (z->state.avail_out == 0);
}

static ssize_t write_zipped(void *cookie, const char *bytes, size_t size)
{
    zip(cookie, bytes, size, Z_NO_FLUSH);
    return (ssize_t)size;
}

static vrk_status write_through_gzip(FILE *out, vrk_output_writer write, const void *subject)
{
    enum {
        GZIP_WINDOW_BITS = MAX_WBITS + 16,
        MEMORY_LEVEL = 8
    };
    zipper z = {.out = out};
    if (deflateInit2(&z.state, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW_BITS, MEMORY_LEVEL,
                     Z_DEFAULT_STRATEGY) != Z_OK) {
        return vrk_fail_host_memory();
    }
    FILE *plain = fopencookie(&z, "w", (cookie_io_functions_t){.write = write_zipped});
    vrk_status status = plain ? write(subject, plain) : vrk_fail_host_memory();
    if (plain) {
        fclose(plain);
        zip(&z, NULL, 0, Z_FINISH);
    }
    deflateEnd(&z.state);
    return status;
}
#endif

static const int endings[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
static vrk_output output;

static void remove_draft(int number)
{
    unlink(output.draft);
    signal(number, SIG_DFL);
    raise(number);
}

static vrk_status write_file(const char *path, vrk_output_writer write, const void *subject)
{
    VRK_TRY(vrk_output_open(&output, path, true));
#if VRK_WITH_ZLIB
    if (is_zipped(path)) {
        return vrk_output_close(&output, write_through_gzip(output.stream, write, subject));
    }
#endif
    return vrk_output_close(&output, write(subject, output.stream));
}

vrk_status vrk_output_write(const char *path, vrk_output_writer write, const void *subject)
{
    if (is_zipped(path) && !VRK_WITH_ZLIB) {
        return vrk_fail(VRK_ERROR_NOT_SUPPORTED, "this build lacks zlib, and cannot write .gz");
    }
    if (!strcmp(path, "-")) {
        VRK_TRY(write(subject, stdout));
        return vrk_flush(stdout, path);
    }
    struct sigaction before[VRK_COUNT(endings)];
    for (size_t i = 0; i < VRK_COUNT(endings); i++) {
        sigaction(endings[i], NULL, &before[i]);
        if (before[i].sa_handler == SIG_DFL) {
            signal(endings[i], remove_draft);
        }
    }
    vrk_status status = write_file(path, write, subject);
    for (size_t i = 0; i < VRK_COUNT(endings); i++) {
        sigaction(endings[i], &before[i], NULL);
    }
    return status;
}
