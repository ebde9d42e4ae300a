#include "config/setting_table.h"

#include "base/text.h"

#include <string.h>

const vrk_setting vrk_setting_table[VRK_SETTING_COUNT] = {
#define DESCRIBE(value_type, field, name, ...) \
    {.key = name,                              \
     .type = &vrk_##value_type##_type,         \
     .offset = offsetof(vrk_settings, field),  \
     .size = sizeof(vrk_##value_type##_value), \
     __VA_ARGS__},
    VRK_SETTINGS(DESCRIBE)
#undef DESCRIBE
};

_Static_assert(VRK_SETTING_COUNT <= 64, "vrk_settings.given has one bit for each setting");

vrk_settings vrk_settings_default(void)
{
    vrk_settings settings = {0};
    for (size_t i = 0; i < VRK_SETTING_COUNT; i++) {
        const vrk_setting *setting = &vrk_setting_table[i];
        setting->type->read(setting, setting->initial, (char *)&settings + setting->offset);
    }
    return settings;
}

void vrk_settings_warn_idle(const vrk_settings *settings, const vrk_warner *warner)
{
    bool splits_freely = settings->max_split_size == VRK_UNLIMITED;
    bool has_limit = settings->memory_fraction < 1 || settings->memory_limit != VRK_UNLIMITED;
    const struct {
        bool applies;
        const char *message;
    } cases[] = {
        {settings->expandable && !splits_freely,
         "max_split_size_mb has no effect on expandable segments"},
        {settings->expandable && VRK_SETTING_IS_GIVEN(settings, large_segment_size),
         "large_segment_size_mb has no effect on expandable segments; page_size_mb sizes their "
         "pages"},
        {!settings->expandable && VRK_SETTING_IS_GIVEN(settings, page_size),
         "page_size_mb has no effect without expandable_segments:True"},
        {!settings->expandable && settings->exportable_pages,
         "exportable_pages has no effect on fixed segments: set expandable_segments:True"},
        {settings->compat == VRK_COMPAT_PYTORCH && settings->max_reserved_ratio > 0,
         "max_reserved_ratio has no effect with compat:pytorch, as PyTorch has no such setting"},
        {splits_freely && VRK_SETTING_IS_GIVEN(settings, max_non_split_rounding),
         "max_non_split_rounding_mb has no effect without max_split_size_mb"},
        {settings->compat == VRK_COMPAT_PYTORCH && settings->gc_threshold > 0 && !has_limit,
         "with compat:pytorch, garbage_collection_threshold has no effect unless "
         "per_process_memory_fraction is below 1"},
        {!settings->debug && VRK_SETTING_IS_GIVEN(settings, quarantine),
         "quarantine_mb has no effect without debug:True"},
        {settings->debug && !settings->context_sync,
         "debug:True can check and poison nothing with context_sync:False"},
        {settings->driver != VRK_DRIVER_SIM && (VRK_SETTING_IS_GIVEN(settings, sim_capacity) ||
                                                VRK_SETTING_IS_GIVEN(settings, sim_outside) ||
                                                VRK_SETTING_IS_GIVEN(settings, sim_devices)),
         "the sim_ settings have no effect without driver:sim"},
    };
    for (size_t i = 0; i < VRK_COUNT(cases); i++) {
        if (cases[i].applies) {
            vrk_warn(warner, "%s", cases[i].message);
        }
    }
}

vrk_status vrk_settings_check_change(const vrk_settings *now, const vrk_settings *next)
{
    for (size_t i = 0; i < VRK_SETTING_COUNT; i++) {
        const vrk_setting *setting = &vrk_setting_table[i];
        if (setting->at_start && memcmp((const char *)now + setting->offset,
                                        (const char *)next + setting->offset, setting->size) != 0) {
            return vrk_fail(VRK_ERROR_INVALID_CONFIG,
                            "%s cannot change once the allocator has started: set it in %s, or "
                            "call vrk_configure before any other call",
                            setting->key, VRK_SETTINGS_VARIABLE);
        }
    }
    return VRK_OK;
}

void vrk_settings_emit(const vrk_settings *settings, vrk_emitter *emitter)
{
    for (size_t i = 0; i < VRK_SETTING_COUNT; i++) {
        const vrk_setting *setting = &vrk_setting_table[i];
        setting->type->emit(setting, (const char *)settings + setting->offset, emitter);
    }
}

vrk_status vrk_settings_spell(const vrk_settings *settings, char text[VRK_SETTINGS_MAX_LENGTH])
{
    text[0] = '\0';
    for (size_t i = 0; i < VRK_SETTING_COUNT; i++) {
        const vrk_setting *setting = &vrk_setting_table[i];
        if (!(settings->given >> i & 1) || setting->type == &vrk_path_type) {
            continue;
        }
        /* A line of the table is the key, spaces, and a value that the parser takes. */
        char line[512] = "";
        FILE *out = fmemopen(line, sizeof line - 1, "w");
        if (!out) {
            return vrk_fail_host_memory();
        }
        vrk_emitter emitter = vrk_emit_start(out, VRK_FORMAT_TABLE);
        setting->type->emit(setting, (const char *)settings + setting->offset, &emitter);
        fclose(out);
        const char *value = line + strlen(setting->key);
        value += strspn(value, " ");
        vrk_append(text, VRK_SETTINGS_MAX_LENGTH, "%s%s:%.*s", text[0] ? "," : "", setting->key,
                   (int)strcspn(value, "\n"), value);
    }
    return VRK_OK;
}
