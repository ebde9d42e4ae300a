/* The value of roundup_power2_divisions: one count, or a list such as [256:1,512:2,>:4]. */
#include "base/text.h"
#include "config/setting_table.h"

#include <string.h>

enum {
    MOST_DIVISIONS = 1 << 20
};

static void fill(vrk_divisions *divisions, size_t first, size_t end, size_t count)
{
    for (size_t slot = first; slot < end; slot++) {
        divisions->slots[slot] = (uint32_t)count;
    }
}

static bool read_count(const char *text, size_t *count)
{
    return vrk_parse_size(text, 1, count) && *count <= MOST_DIVISIONS &&
           (*count == 0 || vrk_is_power_of_two(*count));
}

/* Copies the next word of a list. Any separator will do, as the words alternate. */
static bool next_word(const char **text, char *word, size_t capacity)
{
    static const char separators[] = " \t\r\n,;:=";
    *text += strspn(*text, separators);
    size_t length = vrk_min(strcspn(*text, separators), strcspn(*text, "]"));
    if (length == 0 || length >= capacity) {
        return false;
    }
    memcpy(word, *text, length);
    word[length] = '\0';
    *text += length;
    return true;
}

static bool read_list(const char *text, vrk_divisions *divisions)
{
    size_t last_slot = 0;
    bool has_boundary = false;
    char boundary[24];
    char count_text[24];
    while (next_word(&text, boundary, sizeof boundary)) {
        size_t count;
        size_t bytes;
        if (!next_word(&text, count_text, sizeof count_text) || !read_count(count_text, &count)) {
            return false;
        }
        if (!strcmp(boundary, ">")) {
            fill(divisions, last_slot + 1, VRK_DIVISION_SLOTS, count);
            continue;
        }
        if (!vrk_parse_size(boundary, VRK_MIB, &bytes) || bytes < VRK_MIB ||
            !vrk_is_power_of_two(bytes)) {
            return false;
        }
        last_slot = vrk_min((size_t)__builtin_ctzl(bytes / VRK_MIB), VRK_DIVISION_SLOTS - 1);
        fill(divisions, has_boundary ? last_slot : 0, last_slot + 1, count);
        has_boundary = true;
    }
    return !strcmp(text, "]");
}

static bool read_divisions(const vrk_setting *setting, const char *text, void *value)
{
    (void)setting;
    vrk_divisions *divisions = value;
    *divisions = (vrk_divisions){0};
    if (text[0] == '[') {
        return read_list(text + 1, divisions);
    }
    size_t count = 0;
    if (!vrk_is_one_of(text, "off none") && !read_count(text, &count)) {
        return false;
    }
    fill(divisions, 0, VRK_DIVISION_SLOTS, count);
    return true;
}

static void advise_divisions(const vrk_setting *setting, const char *text, vrk_value_advice *advice)
{
    (void)setting;
    vrk_append(advice->allowed, sizeof advice->allowed,
               "0 (off), a power of two, or a list of MiB:count in which both are powers of two");
    vrk_append(advice->example, sizeof advice->example, "%s",
               text[0] == '[' ? "[256:2,512:4,>:8]" : "4");
}

static void emit_divisions(const vrk_setting *setting, const void *value, vrk_emitter *emitter)
{
    const uint32_t *slots = ((const vrk_divisions *)value)->slots;
    size_t first = 0;
    while (first + 1 < VRK_DIVISION_SLOTS && slots[first + 1] == slots[0]) {
        first++;
    }
    if (first + 1 == VRK_DIVISION_SLOTS) {
        vrk_emit_count(emitter, setting->key, setting->key, slots[0]);
        return;
    }
    size_t end = VRK_DIVISION_SLOTS - 1;
    while (slots[end - 1] == slots[VRK_DIVISION_SLOTS - 1]) {
        end--;
    }
    char text[320] = "[";
    for (size_t slot = first; slot < end; slot++) {
        vrk_append(text, sizeof text, "%u:%u,", 1U << slot, slots[slot]);
    }
    vrk_append(text, sizeof text, ">:%u]", slots[end]);
    vrk_emit_text(emitter, setting->key, setting->key, text);
}

const vrk_value_type vrk_divisions_type = {read_divisions, advise_divisions, emit_divisions};
