/* A tuning in words, for the terminal and the page alike. */
#include "base/text.h"
#include "tools/replay/tune.h"

#define SAY(advice, ...) vrk_append((advice)->verdict, sizeof(advice)->verdict, __VA_ARGS__)

static void explain_shortfall(const vrk_tuning *tuning, vrk_advice *advice)
{
    const vrk_candidate *best = tuning->advised;
    if (!best->smallest.bytes) {
        SAY(advice, "No setting can help: the program asks for more than any device has. Look for "
                    "a negative or overflowed size.");
    } else if (best->smallest.peak_requested > tuning->capacity) {
        SAY(advice,
            "No setting can help: the program asks for %s at once, and there is room for %s. With "
            "%s, %s is missing. Hold less at once, look for a leak, or use a larger device.",
            vrk_bytes(best->smallest.peak_requested).text, vrk_bytes(tuning->capacity).text,
            vrk_conf_name(best->conf), vrk_bytes(tuning->missing).text);
    } else {
        SAY(advice,
            "No setting that was tried fits %s. The nearest is %s, with %s missing. Hold a little "
            "less at once, or use a larger device.",
            vrk_bytes(tuning->capacity).text, vrk_conf_name(best->conf),
            vrk_bytes(tuning->missing).text);
    }
}

static void explain_fit(const vrk_tuning *tuning, vrk_advice *advice)
{
    const vrk_candidate *best = tuning->advised;
    const vrk_candidate *kept = tuning->as_recorded;
    if (tuning->capacity == VRK_ROOMY_CAPACITY) {
        SAY(advice, "As recorded it needs a device of %s", vrk_bytes(kept->smallest.bytes).text);
        if (best == kept) {
            SAY(advice, ", and no other setting does noticeably better.");
        } else {
            SAY(advice, ". With %s it needs %s.", vrk_conf_name(best->conf),
                vrk_bytes(best->smallest.bytes).text);
        }
        return;
    }
    SAY(advice, "It fits %s %s%s, with %s to spare.", vrk_bytes(tuning->capacity).text,
        best == kept ? "as recorded" : "with ", best == kept ? "" : vrk_conf_name(best->conf),
        vrk_bytes(vrk_excess(tuning->capacity, best->smallest.bytes)).text);
    if (best == kept) {
        SAY(advice, " There is nothing to change.");
    } else if (kept->fits) {
        SAY(advice, " As recorded it has %s to spare.",
            vrk_bytes(vrk_excess(tuning->capacity, kept->smallest.bytes)).text);
    } else if (kept->smallest.bytes > tuning->capacity) {
        SAY(advice, " As recorded it needs %s.", vrk_bytes(kept->smallest.bytes).text);
    } else {
        SAY(advice, " As recorded it runs out of memory.");
    }
}

vrk_advice vrk_advise(const vrk_tuning *tuning)
{
    vrk_advice advice = {0};
    (tuning->advised->fits ? explain_fit : explain_shortfall)(tuning, &advice);
    if (tuning->advised->fits && tuning->advised != tuning->as_recorded) {
        vrk_append(advice.line, sizeof advice.line, "export %s=%s",
                   tuning->is_for_pytorch ? "PYTORCH_CUDA_ALLOC_CONF" : VRK_SETTINGS_VARIABLE,
                   tuning->conf);
    }
    return advice;
}

void vrk_tuning_warn(const vrk_tuning *tuning, const vrk_recording *recording,
                     const vrk_warner *warner)
{
    const vrk_candidate *best = tuning->advised;
    bool ends_at_failure = vrk_recording_ends_at_failure(recording);
    size_t survived = vrk_recording_count_failures(recording) - ends_at_failure;
    if (best->is_marginal) {
        vrk_warn(warner,
                 "the fit is marginal: a device within %d%% of this one fails, and so may a run "
                 "that differs a little",
                 VRK_TUNE_MARGIN_PERCENT);
    }
    if (ends_at_failure) {
        vrk_warn(warner, "the recording ends at the failure, so the rest of the run may need more; "
                         "record again with the new settings");
    }
    if (survived > 0) {
        vrk_warn(warner,
                 "the program went on after %zu failed request%s, counted here as needed; "
                 "--skip-failures leaves failed requests out",
                 survived, survived == 1 ? "" : "s");
    }
    if (best->is_estimate && best->fits) {
        vrk_warn(warner, "the figures for PyTorch's expandable segments are an estimate, made with "
                         "vramkeep's");
    }
    if (recording->earlier_steps > 0 && best->settings.expandable &&
        !tuning->as_recorded->settings.expandable) {
        vrk_warn(warner, "with expandable segments the earlier blocks are taken as tightly packed, "
                         "which a real run may not achieve");
    }
}

static void emit_size_or_null(vrk_emitter *emitter, const char *key, size_t bytes, bool is_known)
{
    if (is_known) {
        vrk_emit_bytes(emitter, key, NULL, bytes);
    } else {
        vrk_emit_null(emitter, key, NULL, "");
    }
}

static void emit_candidate(const vrk_candidate *candidate, vrk_emitter *emitter)
{
    const vrk_min_capacity *smallest = &candidate->smallest;
    vrk_emit_row(emitter, NULL, NULL);
    vrk_emit_text(emitter, "conf", NULL, candidate->conf);
    vrk_emit_bool(emitter, "fits", NULL, candidate->fits);
    vrk_emit_bool(emitter, "marginal", NULL, candidate->is_marginal);
    vrk_emit_bool(emitter, "estimate", NULL, candidate->is_estimate);
    vrk_emit_bool(emitter, "as_recorded", NULL, candidate->is_as_recorded);
    emit_size_or_null(emitter, "min_capacity_bytes", smallest->bytes, smallest->bytes);
    vrk_emit_bytes(emitter, "peak_reserved_bytes", NULL, candidate->peak_reserved);
    vrk_emit_count(emitter, "driver_allocs", NULL, (int64_t)vrk_driver_allocs(&candidate->calls));
    vrk_emit_count(emitter, "driver_frees", NULL, (int64_t)vrk_driver_frees(&candidate->calls));
    vrk_emit_real(emitter, "modelled_driver_ms", NULL,
                  vrk_modelled_driver_seconds(&candidate->calls) * 1e3, 1);
    vrk_emit_end(emitter);
}

void vrk_tuning_emit(const vrk_tuning *tuning, vrk_emitter *emitter)
{
    const vrk_candidate *best = tuning->advised;
    vrk_advice advice = vrk_advise(tuning);
    vrk_emit_bool(emitter, "simulated", NULL, true);
    vrk_emit_text(emitter, "for", NULL, tuning->is_for_pytorch ? "pytorch" : "vramkeep");
    emit_size_or_null(emitter, "capacity_bytes", tuning->capacity,
                      tuning->capacity != VRK_ROOMY_CAPACITY);
    vrk_emit_bool(emitter, "fits", NULL, best->fits);
    vrk_emit_text(emitter, "conf", NULL, tuning->conf);
    vrk_emit_bool(emitter, "marginal", NULL, best->is_marginal);
    vrk_emit_bool(emitter, "estimate", NULL, best->is_estimate);
    emit_size_or_null(emitter, "min_capacity_bytes", best->smallest.bytes, best->smallest.bytes);
    emit_size_or_null(emitter, "missing_bytes", tuning->missing, best->smallest.bytes);
    vrk_emit_text(emitter, "verdict", NULL, advice.verdict);
    vrk_emit_text(emitter, "line", NULL, advice.line);
    vrk_emit_count(emitter, "candidates_tried", NULL, (int64_t)tuning->tried);
    vrk_emit_list(emitter, "ranking", NULL);
    for (size_t i = 0; i < tuning->count; i++) {
        emit_candidate(&tuning->ranking[i], emitter);
    }
    vrk_emit_end(emitter);
}
