#include "tools/recording/warnings.h"

static void keep(const char *message, void *user_data)
{
    vrk_warnings *warnings = user_data;
    if (warnings->count < VRK_COUNT(warnings->texts)) {
        snprintf(warnings->texts[warnings->count++], VRK_MESSAGE_MAX, "%s", message);
    }
}

vrk_warner vrk_warnings_warner(vrk_warnings *warnings)
{
    return (vrk_warner){keep, warnings};
}

void vrk_warnings_emit(const vrk_warnings *warnings, vrk_emitter *emitter)
{
    vrk_emit_list(emitter, "warnings", NULL);
    for (size_t i = 0; i < warnings->count; i++) {
        vrk_emit_text(emitter, NULL, NULL, warnings->texts[i]);
        vrk_emit_note(emitter, "%sWarning: %s.", i ? "" : "\n", warnings->texts[i]);
    }
    vrk_emit_end(emitter);
}
