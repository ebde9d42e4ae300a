/* The table of settings at run time, and the types of value that it holds. */
#ifndef VRK_CONFIG_SETTING_TABLE_H
#define VRK_CONFIG_SETTING_TABLE_H

#include "config/settings.h"

typedef struct vrk_setting vrk_setting;

/* What to tell someone whose value was refused. */
typedef struct vrk_value_advice {
    char allowed[192];
    char example[32]; /* a value that would be accepted */
} vrk_value_advice;

typedef struct vrk_value_type {
    bool (*read)(const vrk_setting *setting, const char *text, void *value);
    void (*advise)(const vrk_setting *setting, const char *text, vrk_value_advice *advice);
    void (*emit)(const vrk_setting *setting, const void *value, vrk_emitter *emitter);
} vrk_value_type;

extern const vrk_value_type vrk_mebibytes_type, vrk_count_type, vrk_fraction_type, vrk_ratio_type,
    vrk_boolean_type, vrk_choice_type, vrk_divisions_type, vrk_path_type;

struct vrk_setting {
    const char *key;
    const vrk_value_type *type;
    size_t offset;
    size_t size;
    const char *initial;
    size_t lowest;  /* in the setting's own unit */
    size_t highest; /* of a count */
    bool may_be_unlimited;
    bool below_one;
    bool at_start;          /* cannot change once the driver is open */
    bool affects_placement; /* or what fails, so a replay takes it from the recording */
    const char *choices[4];
};

enum {
#define VRK_NUMBER_SETTING(type, field, ...) VRK_SETTING_##field,
    VRK_SETTINGS(VRK_NUMBER_SETTING)
#undef VRK_NUMBER_SETTING
    VRK_SETTING_COUNT
};

extern const vrk_setting vrk_setting_table[VRK_SETTING_COUNT];

#define VRK_SETTING_IS_GIVEN(settings, field) (((settings)->given >> VRK_SETTING_##field) & 1)

/* Whether `text` is one of the space-separated `words`, ignoring case. */
bool vrk_is_one_of(const char *text, const char *words);

#endif
