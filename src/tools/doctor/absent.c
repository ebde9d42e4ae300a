/* The doctor of a build that has no CUDA toolkit. */
#include "tools/doctor/doctor.h"

vrk_status vrk_doctor_run(const vrk_doctor_plan *plan, FILE *out, vrk_format format,
                          bool *is_healthy)
{
    (void)plan;
    static const char reason[] = "this build has only the simulated device: to check a GPU, build "
                                 "vramkeep with the CUDA toolkit (12.0 or later) installed";
    vrk_emitter emitter = vrk_emit_start(out, format);
    vrk_emit_bool(&emitter, "healthy", NULL, *is_healthy = false);
    vrk_emit_text(&emitter, "summary", NULL, reason);
    vrk_emit_note(&emitter, "Nothing was checked: %s.", reason);
    return vrk_emit_finish(&emitter);
}
