#include "tools/formats/input.h"

#include "base/size.h"
#include "tools/formats/unusable.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#if VRK_WITH_ZLIB
#include <zlib.h>
#endif

enum {
    HEAD_SIZE = 65536,
    CHUNK_SIZE = 65536
};

typedef struct vrk_input_source {
    FILE *file;
    const char *problem; /* why the bytes ended early */
    char head[HEAD_SIZE + 1];
    size_t head_size;
    size_t head_used;
    bool is_past_head;
#if VRK_WITH_ZLIB
    bool is_zipped;
    bool is_between_members;
    z_stream zip;
    unsigned char zipped[CHUNK_SIZE];
#endif
} source;

static size_t read_plain(source *s, void *buffer, size_t size)
{
    size_t got = fread(buffer, 1, size, s->file);
    if (ferror(s->file)) {
        s->problem = strerror(errno);
    }
    return got;
}

#if VRK_WITH_ZLIB
static size_t read_zipped(source *s, char *buffer, size_t size)
{
    z_stream *zip = &s->zip;
    size = vrk_min(size, CHUNK_SIZE);
    zip->next_out = (unsigned char *)buffer;
    zip->avail_out = (unsigned)size;
    while (zip->avail_out > 0 && !s->problem) {
        if (zip->avail_in == 0) {
            zip->next_in = s->zipped;
            zip->avail_in = (unsigned)read_plain(s, s->zipped, sizeof s->zipped);
        }
        if (zip->avail_in == 0 && (s->is_between_members || s->problem)) {
            break;
        }
        int result = inflate(zip, Z_NO_FLUSH);
        s->is_between_members = result == Z_STREAM_END;
        if (s->is_between_members) {
            inflateReset(zip);
        } else if (result != Z_OK) {
            s->problem =
                result == Z_BUF_ERROR ? "its gzip data is cut short" : "its gzip data is damaged";
        }
    }
    return size - zip->avail_out;
}

static void start_unzipping(source *s)
{
    s->is_zipped = inflateInit2(&s->zip, MAX_WBITS + 16) == Z_OK;
    if (!s->is_zipped) {
        s->problem = "there is no memory to unzip it";
        return;
    }
    s->zip.next_in = memcpy(s->zipped, s->head, s->head_size);
    s->zip.avail_in = (unsigned)s->head_size;
    s->head_size = read_zipped(s, s->head, HEAD_SIZE);
}
#else
static void start_unzipping(source *s)
{
    s->problem = "it is gzipped, and this build lacks zlib; use gunzip first";
}
#endif

static ssize_t read_source(void *cookie, char *buffer, size_t size)
{
    source *s = cookie;
    if (s->head_used < s->head_size) {
        size = vrk_min(size, s->head_size - s->head_used);
        memcpy(buffer, s->head + s->head_used, size);
        s->head_used += size;
        return (ssize_t)size;
    }
    s->is_past_head |= s->head_size == HEAD_SIZE;
#if VRK_WITH_ZLIB
    if (s->is_zipped) {
        return (ssize_t)read_zipped(s, buffer, size);
    }
#endif
    return (ssize_t)read_plain(s, buffer, size);
}

static bool starts_with(const char *text, const char *start)
{
    return !strncmp(text, start, strlen(start));
}

static FILE *start_reading(source *s)
{
    s->head_used = starts_with(s->head, VRK_BOM) ? strlen(VRK_BOM) : 0;
    return fopencookie(s, "r", (cookie_io_functions_t){.read = read_source});
}

vrk_status vrk_input_adopt(FILE *file, const char *name, vrk_input *input)
{
    source *s = calloc(1, sizeof *s);
    *input = (vrk_input){.name = vrk_show(name, strlen(name)), .source = s};
    if (!s) {
        fclose(file);
        return vrk_fail_host_memory();
    }
    s->file = file;
    struct stat facts;
    if (fstat(fileno(file), &facts) == 0 && S_ISREG(facts.st_mode)) {
        input->least_size = (size_t)facts.st_size;
    }
    s->head_size = read_plain(s, s->head, HEAD_SIZE);
    if (starts_with(s->head, "\x1f\x8b")) {
        start_unzipping(s);
    }
    s->head[s->head_size] = '\0';
    s->problem = s->problem ? s->problem : vrk_unusable_binary(s->head, s->head_size);
    input->bytes = start_reading(s);
    input->head = s->head + s->head_used;
    if (!input->bytes || s->problem) {
        vrk_input_close(input, vrk_fail_host_memory());
        return VRK_ERROR_IO;
    }
    return VRK_OK;
}

vrk_status vrk_input_open(const char *path, vrk_input *input)
{
    if (!strcmp(path, "-")) {
        return vrk_input_adopt(stdin, "standard input", input);
    }
    FILE *file = fopen(path, "rb");
    if (!file) {
        return vrk_fail(VRK_ERROR_IO, "cannot open %s: %s", vrk_show(path, strlen(path)).text,
                        strerror(errno));
    }
    return vrk_input_adopt(file, path, input);
}

bool vrk_input_restart(vrk_input *input)
{
    if (input->source->is_past_head || input->source->problem) {
        return false;
    }
    fclose(input->bytes);
    input->bytes = start_reading(input->source);
    return input->bytes != NULL;
}

vrk_status vrk_input_close(vrk_input *input, vrk_status status)
{
    source *s = input->source;
    if (s->problem) {
        status = vrk_fail(VRK_ERROR_IO, "cannot read %s: %s", input->name.text, s->problem);
    }
    if (input->bytes) {
        fclose(input->bytes);
    }
#if VRK_WITH_ZLIB
    if (s->is_zipped) {
        inflateEnd(&s->zip);
    }
#endif
    if (s->file != stdin) {
        fclose(s->file);
    }
    free(s);
    return status;
}
