#include "format/events.h"

#include <strings.h>

#define FORM_OF(name, word, ...) {word, {__VA_ARGS__}},
const vrk_named_form vrk_named_forms[] = {VRK_NAMED_EVENTS(FORM_OF)};

vrk_event_name vrk_event_named(const char *word)
{
    vrk_event_name name = 0;
    while (name < VRK_NAMED_COUNT && strcasecmp(word, vrk_named_forms[name].word) != 0) {
        name++;
    }
    return name;
}
