#include "tools/replay/check.h"

#include "base/text.h"

vrk_run_figures vrk_recorded_figures(const vrk_recording *recording)
{
    vrk_run_figures figures = {0};
    size_t reserved = 0;
    for (size_t i = 0; i < recording->notes.count; i++) {
        const vrk_note *note = &recording->notes.items[i];
        reserved = vrk_reserved_after(note, reserved);
        figures.peak_reserved = vrk_max(figures.peak_reserved, reserved);
        figures.failures += note->kind == VRK_NOTE_OOM;
        bool counts = i >= recording->earlier_notes && !vrk_is_kept(recording, note->options);
        figures.growths += counts && note->kind == VRK_NOTE_SEGMENT_ADDED;
        figures.releases += counts && note->kind == VRK_NOTE_SEGMENT_RELEASED;
    }
    return figures;
}

static size_t gap(size_t a, size_t b)
{
    return vrk_max(a, b) - vrk_min(a, b);
}

static size_t failures_off(const vrk_check *check)
{
    return check->new_failures + gap(check->recorded.failures, check->replayed.failures);
}

static size_t peak_off(const vrk_check *check)
{
    return check->has_peak ? gap(check->recorded.peak_reserved, check->replayed.peak_reserved) : 0;
}

static size_t calls_off(const vrk_check *check)
{
    return check->has_calls ? gap(check->recorded.growths, check->replayed.growths) +
                                  gap(check->recorded.releases, check->replayed.releases)
                            : 0;
}

vrk_status vrk_check_replay(const vrk_recording *recording, const vrk_replay_plan *plan,
                            vrk_check *check)
{
    *check = (vrk_check){.has_peak = recording->tells_reserved,
                         .has_calls = recording->is_placed,
                         .recorded = vrk_recorded_figures(recording)};
    if (!check->has_peak && !check->recorded.failures) {
        return VRK_OK;
    }
    vrk_replay_result result;
    VRK_TRY(vrk_replay(recording, plan, &result));
    check->replayed = (vrk_run_figures){result.ooms - result.refused_steps,
                                        (size_t)result.stats.reserved_bytes.all.peak,
                                        result.growths, result.releases};
    check->new_failures = result.refused_steps;
    if (failures_off(check) ||
        peak_off(check) > check->recorded.peak_reserved / 100 * VRK_CLOSE_PERCENT) {
        check->match = VRK_MATCH_POOR;
    } else {
        check->match = peak_off(check) || calls_off(check) ? VRK_MATCH_CLOSE : VRK_MATCH_EXACT;
    }
    return VRK_OK;
}

bool vrk_check_is_nearer(const vrk_check *a, const vrk_check *b)
{
    if (failures_off(a) != failures_off(b)) {
        return failures_off(a) < failures_off(b);
    }
    return peak_off(a) != peak_off(b) ? peak_off(a) < peak_off(b) : calls_off(a) < calls_off(b);
}

#define SAY(...) vrk_append(words->text, sizeof words->text, __VA_ARGS__)

static void say_exact(const vrk_check *check, vrk_check_text *words)
{
    const char *failures = check->recorded.failures == 1 ? "failure" : "failures";
    if (!check->has_peak) {
        SAY("A replay repeats the recorded %s. The file does not say how much was reserved, so "
            "that is not checked.",
            failures);
        return;
    }
    SAY("A replay matches the recording: it has the same peak of reserved memory%s%s%s.",
        check->has_calls ? (check->recorded.failures ? ", driver calls" : " and driver calls") : "",
        check->recorded.failures ? " and " : "", check->recorded.failures ? failures : "");
}

static void say_differences(const vrk_check *check, vrk_check_text *words)
{
    const vrk_run_figures *recorded = &check->recorded;
    const vrk_run_figures *replayed = &check->replayed;
    SAY(check->match == VRK_MATCH_POOR
            ? "A replay does not match the recording, so take its figures as rough."
            : "A replay comes close to the recording.");
    if (replayed->failures != recorded->failures) {
        SAY(" Requests that failed in the run and succeed in the replay: %zu of %zu.",
            recorded->failures - replayed->failures, recorded->failures);
    }
    if (check->new_failures) {
        SAY(" Requests that fail only in the replay: %zu.", check->new_failures);
    }
    if (peak_off(check)) {
        SAY(" It reserves at most %s, and the run reserved %s.",
            vrk_bytes(replayed->peak_reserved).text, vrk_bytes(recorded->peak_reserved).text);
    }
    if (calls_off(check)) {
        SAY(" It makes %zu driver allocations and %zu frees, and the run made %zu and %zu.",
            replayed->growths, replayed->releases, recorded->growths, recorded->releases);
    }
}

vrk_check_text vrk_check_in_words(const vrk_check *check)
{
    vrk_check_text words = {""};
    if (check->match == VRK_MATCH_UNCHECKED) {
        vrk_append(words.text, sizeof words.text,
                   "The file does not say how much was reserved, so a replay cannot be checked "
                   "against it.");
    } else {
        (check->match == VRK_MATCH_EXACT ? say_exact : say_differences)(check, &words);
    }
    return words;
}

static void emit_figures(const vrk_check *check, const char *key, const vrk_run_figures *figures,
                         vrk_emitter *emitter)
{
    vrk_emit_object(emitter, key, NULL);
    vrk_emit_count(emitter, "failures", NULL, (int64_t)figures->failures);
    if (check->has_peak) {
        vrk_emit_bytes(emitter, "peak_reserved_bytes", NULL, figures->peak_reserved);
    }
    if (check->has_calls) {
        vrk_emit_count(emitter, "growths", NULL, (int64_t)figures->growths);
        vrk_emit_count(emitter, "releases", NULL, (int64_t)figures->releases);
    }
    vrk_emit_end(emitter);
}

void vrk_check_emit(const vrk_check *check, vrk_emitter *emitter)
{
    static const char *const matches[] = {"unchecked", "poor", "close", "exact"};
    vrk_emit_object(emitter, "check", NULL);
    vrk_emit_text(emitter, "match", NULL, matches[check->match]);
    vrk_emit_text(emitter, "text", NULL, vrk_check_in_words(check).text);
    emit_figures(check, "recorded", &check->recorded, emitter);
    emit_figures(check, "replayed", &check->replayed, emitter);
    vrk_emit_count(emitter, "new_failures", NULL, (int64_t)check->new_failures);
    vrk_emit_end(emitter);
}
