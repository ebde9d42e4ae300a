/* Putting a settings string together. */
#ifndef VRK_TOOLS_RECORDING_CONF_H
#define VRK_TOOLS_RECORDING_CONF_H

#include "config/settings.h"

typedef struct vrk_conf {
    char text[VRK_SETTINGS_MAX_LENGTH];
} vrk_conf;

/* Appends pairs, after a comma if one is needed. */
VRK_PRINTF(2, 3) void vrk_conf_add(vrk_conf *conf, const char *format, ...);
void vrk_conf_add_divisions(vrk_conf *conf, const vrk_divisions *divisions);

#endif
