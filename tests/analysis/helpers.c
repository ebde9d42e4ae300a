#include "suite.h"

#include <zlib.h>

const char *scratch_text(const char *name, const char *text)
{
    return scratch_file(name, text, strlen(text));
}

const char *scratch_gzip(const char *name, const void *contents, size_t size)
{
    gzFile file = gzopen(scratch_path(name), "wb1");
    assert_non_null(file);
    assert_int_equal(gzfwrite(contents, 1, size, file), size);
    assert_int_equal(gzclose(file), Z_OK);
    return scratch_path(name);
}

char *contents_of(const char *path, size_t *size)
{
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    fseek(file, 0, SEEK_END);
    size_t length = (size_t)ftell(file);
    rewind(file);
    char *contents = calloc(length + 1, 1);
    assert_int_equal(fread(contents, 1, length, file), length);
    fclose(file);
    if (size) {
        *size = length;
    }
    return contents;
}

const char *case_with(const char *name, const char *old, const char *new)
{
    char path[4096];
    snprintf(path, sizeof path, "%s%s", CASE(""), name);
    char *text = contents_of(path, NULL);
    assert_contains(text, old);
    size_t before = (size_t)(strstr(text, old) - text);
    FILE *file = fopen(scratch_path(name), "w");
    fprintf(file, "%.*s%s%s", (int)before, text, new, text + before + strlen(old));
    fclose(file);
    free(text);
    return scratch_path(name);
}

const char *json_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    if (!text) {
        fail_msg("the JSON has no text under \"%s\"", key);
    }
    return text ? text : "";
}

bool json_flag(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    assert_true(json_is_boolean(value));
    return json_is_true(value);
}

const command_result *check_exit(const command_result *run, int status)
{
    if (run->exit_status != status) {
        fail_msg("exit status %d, not %d:\n%s%s", run->exit_status, status, run->out, run->err);
    }
    return run;
}

const char *random_trace(uint64_t seed, int events, unsigned size_bits)
{
    bool is_live[40] = {0};
    FILE *file = fopen(scratch_path("random.trace"), "w");
    assert_non_null(file);
    for (int i = 0; i < events; i++) {
        size_t id = random_below(&seed, VRK_COUNT(is_live));
        if (is_live[id]) {
            fprintf(file, "f %zu\n", id);
        } else {
            size_t size = random_size(&seed, 12) << random_below(&seed, 2) * (size_bits - 12);
            fprintf(file, "a %zu %zu %zu\n", id, size, random_below(&seed, 16) / 7);
        }
        is_live[id] = !is_live[id];
    }
    fclose(file);
    return scratch_path("random.trace");
}

const json_t *data_of_page(const char *path)
{
    static const char opening[] = "id=\"data\">";
    static json_t *data;
    char *page = contents_of(path, NULL);
    const char *start = strstr(page, opening) + strlen(opening);
    json_decref(data);
    data = json_loadb(start, strcspn(start, "<"), JSON_REJECT_DUPLICATES, NULL);
    free(page);
    assert_non_null(data);
    return data;
}
