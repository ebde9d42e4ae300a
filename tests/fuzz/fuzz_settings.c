/* Any string either applies, within the allowed ranges, or changes nothing and says why. */
#include "config/settings.h"
#include "fuzz.h"

#include <string.h>

static char *describe(const vrk_settings *settings)
{
    char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    vrk_emitter emitter = vrk_emit_start(out, VRK_FORMAT_JSON);
    vrk_settings_emit(settings, &emitter);
    REQUIRE(vrk_emit_finish(&emitter) == VRK_OK);
    fclose(out);
    return text;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    vrk_settings settings = vrk_settings_default();
    char *before = describe(&settings);
    vrk_status status = vrk_settings_apply(&settings, text, "INPUT", NULL);
    char *after = describe(&settings);
    if (status == VRK_OK) {
        REQUIRE(settings.large_segment_size > 10 * VRK_MIB);
        REQUIRE(settings.large_segment_size % 512 == 0);
        REQUIRE(settings.max_split_size >= settings.large_segment_size);
        REQUIRE(settings.gc_threshold >= 0 && settings.gc_threshold < 1);
        REQUIRE(settings.memory_fraction >= 0 && settings.memory_fraction <= 1);
    } else {
        REQUIRE(!strcmp(before, after));
        REQUIRE(!strncmp(vrk_error_draft(), "INPUT is ", strlen("INPUT is ")));
        REQUIRE(!strpbrk(vrk_error_draft(), "\x1b\n\r"));
    }
    free(text);
    free(before);
    free(after);
    return 0;
}
