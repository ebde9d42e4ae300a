/* Cuts a settings string, as people really type one, into keys and values. */
#ifndef VRK_CONFIG_PAIRS_H
#define VRK_CONFIG_PAIRS_H

#include "config/settings.h"

/* Quoting file names can lengthen a string. */
enum {
    VRK_CLEAN_CAPACITY = 2 * VRK_SETTINGS_MAX_LENGTH + 1
};

typedef struct vrk_pair {
    const char *key;
    size_t key_length;
    const char *value;
    size_t value_length; /* 0 if the key stands alone */
} vrk_pair;

/* Copies `text` without its quotes, byte-order mark and any "export NAME=" before it. File
 * names are copied as they are, between double quotes, with any of those inside doubled. `text`
 * is no longer than VRK_SETTINGS_MAX_LENGTH. */
void vrk_pairs_clean(const char *text, char clean[VRK_CLEAN_CAPACITY]);

/* Reads the pair at `*text` in a cleaned string, and moves past it. False at the end. */
bool vrk_pairs_next(const char **text, vrk_pair *pair);

#endif
