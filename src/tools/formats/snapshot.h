/* PyTorch's memory snapshots, which are ours too. docs/formats.md describes them. */
#ifndef VRK_TOOLS_FORMATS_SNAPSHOT_H
#define VRK_TOOLS_FORMATS_SNAPSHOT_H

#include "tools/recording/recording.h"

enum {
    VRK_SNAPSHOT_FORMAT_VERSION = 1
};

/* For vrk_recording_read(). */
vrk_status vrk_snapshot_read(const vrk_input *input, int device, vrk_recording *recording);

/* The recording must be placed. */
vrk_status vrk_snapshot_write_pickle(const vrk_recording *recording, FILE *out);
vrk_status vrk_snapshot_write_json(const vrk_recording *recording, FILE *out);

#endif
