/* What an out-of-memory message means, as far as its figures go. */
#ifndef VRK_TOOLS_EXPLAIN_EXPLANATION_H
#define VRK_TOOLS_EXPLAIN_EXPLANATION_H

#include "diagnose/oom.h"
#include "tools/formats/oom_messages.h"

typedef enum vrk_help {
    VRK_HELP_UNKNOWN,
    VRK_HELP_NO,
    VRK_HELP_MAYBE
} vrk_help;

typedef struct vrk_explanation {
    vrk_oom_message message; /* with the figures that follow from those given */
    bool has_whole_device;   /* its total, and who has each part */
    size_t outside;
    vrk_oom_finding finding; /* the cause is 0 if the figures do not tell */
    vrk_help max_split, expandable;
    char meaning[VRK_MESSAGE_MAX];
    char settings[VRK_MESSAGE_MAX]; /* whether those two can help, and why */
    char next_step[VRK_MESSAGE_MAX];
} vrk_explanation;

void vrk_explain(const vrk_oom_message *message, vrk_explanation *explanation);

const char *vrk_cause_key(vrk_oom_cause cause);
const char *vrk_source_key(vrk_message_source source);
const char *vrk_source_name(vrk_message_source source);

#endif
