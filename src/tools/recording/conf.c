#include "tools/recording/conf.h"

#include "base/text.h"

#include <stdarg.h>
#include <string.h>

void vrk_conf_add(vrk_conf *conf, const char *format, ...)
{
    vrk_conf pairs;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(pairs.text, sizeof pairs.text, format, arguments);
    va_end(arguments);
    vrk_append(conf->text, sizeof conf->text, "%s%s", *conf->text && *pairs.text ? "," : "",
               pairs.text);
}

void vrk_conf_add_divisions(vrk_conf *conf, const vrk_divisions *divisions)
{
    const uint32_t *slots = divisions->slots;
    if (!memcmp(slots, slots + 1, sizeof *divisions - sizeof *slots)) {
        if (slots[0]) {
            vrk_conf_add(conf, "roundup_power2_divisions:%u", slots[0]);
        }
        return;
    }
    vrk_conf_add(conf, "roundup_power2_divisions:[1:%u", slots[0]);
    for (unsigned i = 1; i < VRK_DIVISION_SLOTS; i++) {
        vrk_conf_add(conf, "%u:%u", 1U << i, slots[i]);
    }
    vrk_append(conf->text, sizeof conf->text, "]");
}
