/* Checks the library against this machine's driver. */
#ifndef VRK_TOOLS_DOCTOR_DOCTOR_H
#define VRK_TOOLS_DOCTOR_DOCTOR_H

#include "base/emitter.h"
#include "base/error.h"

typedef struct vrk_doctor_plan {
    int device;
    const char *only; /* the key of one probe, or NULL for all */
} vrk_doctor_plan;

/* Each probe runs in a child, so the caller must not have started CUDA. Having no driver is a
 * failed check; only a bad plan is an error, and then nothing is started on `out`. */
vrk_status vrk_doctor_run(const vrk_doctor_plan *plan, FILE *out, vrk_format format,
                          bool *is_healthy);

#endif
