/* Recordings from and to PyTorch's memory snapshots, which are ours too. */
#ifndef VRK_TOOLS_FORMATS_SNAPSHOT_H
#define VRK_TOOLS_FORMATS_SNAPSHOT_H

#include "format/snapshot.h"
#include "tools/formats/input.h"
#include "tools/recording/recording.h"

/* These also read the traces of its profiler. */
vrk_status vrk_read_pickle(const vrk_input *input, int device, vrk_recording *recording);
vrk_status vrk_read_json(const vrk_input *input, int device, vrk_recording *recording);

bool vrk_is_viewer_page(const char *head);
vrk_status vrk_read_viewer_page(const vrk_input *input, int device, vrk_recording *recording);

/* The recording must be placed. */
vrk_status vrk_write_as_pickle(const vrk_recording *recording, FILE *out);
vrk_status vrk_write_as_json(const vrk_recording *recording, FILE *out);

#endif
