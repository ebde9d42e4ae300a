/* How well a replay reproduces its recording. */
#ifndef VRK_TOOLS_REPLAY_CHECK_H
#define VRK_TOOLS_REPLAY_CHECK_H

#include "tools/replay/replay.h"

typedef enum vrk_match {
    VRK_MATCH_UNCHECKED, /* the recording has no failures, and does not say what was reserved */
    VRK_MATCH_POOR,
    VRK_MATCH_CLOSE, /* the same failures, and a peak within VRK_CLOSE_PERCENT */
    VRK_MATCH_EXACT
} vrk_match;

enum {
    VRK_CLOSE_PERCENT = 2
};

typedef struct vrk_run_figures {
    size_t failures; /* in a replay, the recorded ones that it repeats */
    size_t peak_reserved;
    size_t growths, releases;
} vrk_run_figures;

typedef struct vrk_check {
    vrk_match match;
    bool has_peak, has_calls;
    vrk_run_figures recorded, replayed;
    size_t new_failures;
} vrk_check;

vrk_run_figures vrk_recorded_figures(const vrk_recording *recording);
vrk_status vrk_check_replay(const vrk_recording *recording, const vrk_replay_plan *plan,
                            vrk_check *check);
bool vrk_check_is_nearer(const vrk_check *a, const vrk_check *b);

typedef struct vrk_check_text {
    char text[VRK_MESSAGE_MAX];
} vrk_check_text;

vrk_check_text vrk_check_in_words(const vrk_check *check);

/* The member "check". It is for JSON alone. */
void vrk_check_emit(const vrk_check *check, vrk_emitter *emitter);

#endif
