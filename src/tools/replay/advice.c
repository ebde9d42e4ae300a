/* A tuning in words, for the terminal and the page alike. */
#include "base/text.h"
#include "tools/replay/tune.h"

#include <string.h>

#define PLAIN_IN_A_SHELL "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_:,."

#define SAY(advice, ...) vrk_append((advice)->verdict, sizeof(advice)->verdict, __VA_ARGS__)

static bool has_device(const vrk_tuning *tuning)
{
    return tuning->capacity != VRK_ROOMY_CAPACITY;
}

static void explain_unexplained(const vrk_tuning *tuning, vrk_advice *advice)
{
    const vrk_failure *failure = &tuning->plan.conditions->failure;
    SAY(advice, "The run failed to get %s, but a replay gets it, so no setting can be advised.",
        vrk_bytes(failure->requested).text);
    if (failure->device_free != VRK_UNKNOWN_BYTES &&
        vrk_oom_has_room(failure->device_free, failure->needed)) {
        SAY(advice,
            " It was refused though the device had %s free. Look for a limit on address space "
            "(ulimit -v), "
            "on the host's memory, or on this process's share of the GPU.",
            vrk_bytes(failure->device_free).text);
    } else {
        SAY(advice,
            " It had %s allocated and %s reserved. Freed memory may still have been in use by "
            "other streams "
            "or by graphs. Give the error message to vramkeep explain.",
            vrk_bytes(failure->allocated).text, vrk_bytes(failure->reserved).text);
    }
}

/* Gives whether the run would fit but for them. */
static bool explain_neighbours(const vrk_tuning *tuning, vrk_advice *advice)
{
    const vrk_settings *device = &tuning->plan.recorded;
    size_t others = vrk_oom_beyond_context(device->sim_outside, device->sim_capacity);
    if (!others || tuning->capacity < vrk_room(device)) {
        return false;
    }
    size_t needed = tuning->as_recorded->smallest.bytes;
    bool would_fit = !tuning->as_recorded->fits && needed && needed <= tuning->capacity + others;
    SAY(advice, "Other processes, or other libraries in this one, held %s of the device's %s. ",
        vrk_bytes(device->sim_outside).text, vrk_bytes(device->sim_capacity).text);
    if (would_fit) {
        SAY(advice,
            "It would fit as recorded if they held %s less: find them with vramkeep top, or choose "
            "another "
            "GPU with vramkeep pick. ",
            vrk_bytes(vrk_max(vrk_excess(needed, tuning->capacity), 2 * VRK_MIB)).text);
    }
    return would_fit;
}

/* Gives whether the run would fit but for it. */
static bool explain_cap(const vrk_tuning *tuning, vrk_advice *advice)
{
    const vrk_settings *device = &tuning->plan.recorded;
    size_t room = vrk_room(device);
    size_t needed = vrk_max(tuning->as_recorded->smallest.bytes,
                            tuning->as_recorded->smallest.larger_failure + 1);
    if (tuning->capacity >= room || tuning->as_recorded->fits ||
        !tuning->as_recorded->smallest.bytes) {
        return false;
    }
    bool is_limit = tuning->capacity == device->memory_limit;
    bool is_headroom =
        !is_limit && device->headroom && tuning->capacity == vrk_excess(room, device->headroom);
    bool is_unnamed = tuning->plan.conditions->has_unnamed_cap && !tuning->plan.is_other_device;
    const char *cap = is_limit      ? "memory_limit_mb"
                      : is_headroom ? "headroom_mb"
                      : is_unnamed  ? "A memory fraction (set_per_process_memory_fraction)"
                                    : "The memory fraction";
    SAY(advice, "%s capped it at %s%s", cap, vrk_bytes(tuning->capacity).text,
        is_unnamed ? " or more" : "");
    if (device->sim_capacity != VRK_ROOMY_CAPACITY) {
        SAY(advice, ", while the device had room for %s", vrk_bytes(room).text);
    }
    if (needed > room) {
        SAY(advice, ". Raising the cap would not be enough as recorded. ");
        return false;
    }
    size_t mebibytes = (needed + VRK_MIB - 1) / VRK_MIB;
    SAY(advice, ". Raise the cap to %s or more, which is ", vrk_bytes(needed).text);
    if (is_limit || is_headroom) {
        SAY(advice, "%s:%zu. ", cap, is_limit ? mebibytes : (room - needed) / VRK_MIB);
    } else {
        size_t percent = (100 * needed + device->sim_capacity - 1) / device->sim_capacity;
        SAY(advice, "a fraction of %s. ", vrk_decimal((double)percent / 100, 2).text);
    }
    return true;
}

static void explain_shortfall(const vrk_tuning *tuning, bool has_other_cure, vrk_advice *advice)
{
    const vrk_candidate *best = tuning->advised;
    if (!best->smallest.bytes) {
        SAY(advice, "No setting can help: the program asks for more than any device has. Look for "
                    "a negative or overflowed size.");
    } else if (has_other_cure) {
        SAY(advice, "No setting that was tried fits the %s that it had: the nearest needs %s.",
            vrk_bytes(tuning->capacity).text, vrk_bytes(tuning->capacity + tuning->missing).text);
    } else if (best->smallest.peak_requested > tuning->capacity) {
        SAY(advice,
            "No setting can help: the program asks for %s at once, and there is room for %s. With "
            "%s, %s is missing. Hold less at once, look for a leak, or use a larger device.",
            vrk_bytes(best->smallest.peak_requested).text, vrk_bytes(tuning->capacity).text,
            vrk_conf_name(&best->conf), vrk_bytes(tuning->missing).text);
    } else {
        SAY(advice,
            "No setting that was tried fits. With %s it needs %s, and there is room for %s.%s",
            vrk_conf_name(&best->conf), vrk_bytes(tuning->capacity + tuning->missing).text,
            vrk_bytes(tuning->capacity).text,
            tuning->graph_bytes ? "" : " Hold a little less at once, or use a larger device.");
    }
}

static void explain_graphs(const vrk_tuning *tuning, vrk_advice *advice)
{
    size_t saving = tuning->with_one_pool
                        ? vrk_excess(tuning->as_recorded->smallest.bytes, tuning->with_one_pool)
                        : 0;
    if (!tuning->graph_bytes || (has_device(tuning) && tuning->as_recorded->fits &&
                                 tuning->advised == tuning->as_recorded)) {
        return;
    }
    SAY(advice,
        " Of that memory, %s is held by CUDA graphs or private pools, and nothing else can use it "
        "even while it is idle.",
        vrk_bytes(tuning->graph_bytes).text);
    if (saving > tuning->as_recorded->smallest.bytes / 100) {
        SAY(advice,
            " If the %zu pools were one, it would need %s as recorded%s. Graphs that never run at "
            "the same time "
            "can share a pool: %s.",
            tuning->graph_pools, vrk_bytes(tuning->with_one_pool).text,
            has_device(tuning) && tuning->with_one_pool <= tuning->capacity ? ", which fits" : "",
            tuning->plan.is_for_pytorch
                ? "give each torch.cuda.graph the same pool=torch.cuda.graph_pool_handle()"
                : "capture each with the same pool in vrk_pool_use()");
    } else if (!tuning->fits) {
        SAY(advice, " Destroy graphs that are not needed, or capture smaller ones.");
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
            SAY(advice, ". With %s it needs %s.", vrk_conf_name(&best->conf),
                vrk_bytes(best->smallest.bytes).text);
        }
        return;
    }
    SAY(advice, "It fits %s %s%s, with %s to spare.", vrk_bytes(tuning->capacity).text,
        best == kept ? "as recorded" : "with ", best == kept ? "" : vrk_conf_name(&best->conf),
        vrk_bytes(vrk_excess(tuning->capacity, best->smallest.bytes)).text);
    if (best == kept) {
        SAY(advice, kept->is_marginal || kept->fails_later || tuning->plan.conditions->was_full
                        ? " No other setting does noticeably better."
                        : " There is nothing to change.");
    } else if (kept->fails_later) {
        SAY(advice, " As recorded it fits once, and runs out of memory the second time.");
    } else if (kept->fits && tuning->plan.conditions->was_full && kept->costs.host_waits) {
        SAY(advice,
            " As recorded it fits only by flushing its cache, which makes the host wait for the "
            "GPU (waits: %zu, against %zu).",
            kept->costs.host_waits, best->costs.host_waits);
    } else if (kept->fits) {
        SAY(advice, " As recorded it has %s to spare.",
            vrk_bytes(vrk_excess(tuning->capacity, kept->smallest.bytes)).text);
    } else if (kept->smallest.bytes > tuning->capacity) {
        SAY(advice, " As recorded it needs %s.", vrk_bytes(kept->smallest.bytes).text);
    } else {
        SAY(advice, " As recorded it runs out of memory.");
    }
}

static void explain_thrift(const vrk_tuning *tuning, vrk_advice *advice)
{
    if (tuning->thrift.ratio <= 0) {
        return;
    }
    const vrk_pass *passes = tuning->thrift.passes;
    SAY(advice,
        " To leave more of the device to others, add max_reserved_ratio:%s. It then reserves %s "
        "instead of %s",
        vrk_decimal(tuning->thrift.ratio, 2).text, vrk_bytes(passes[1].peak_reserved).text,
        vrk_bytes(tuning->thrift.peak_without).text);
    if (passes[0].costs.host_waits + passes[1].costs.host_waits == 0) {
        SAY(advice, ", and the host never waits for the GPU.");
    } else {
        SAY(advice,
            ", but the host waits for the GPU %zu time%s in the first pass and %zu in the second.",
            passes[0].costs.host_waits, passes[0].costs.host_waits == 1 ? "" : "s",
            passes[1].costs.host_waits);
    }
}

vrk_advice vrk_advise(const vrk_tuning *tuning)
{
    vrk_advice advice = {0};
    const vrk_check *check = &tuning->plan.conditions->check;
    if (check->match == VRK_MATCH_POOR && !tuning->is_unexplained) {
        SAY(&advice, "A replay does not match the recording, so this is a rough guide. ");
    }
    if (tuning->is_unexplained) {
        explain_unexplained(tuning, &advice);
        return advice;
    }
    bool has_other_cure = explain_neighbours(tuning, &advice) || explain_cap(tuning, &advice);
    if (tuning->fits) {
        explain_fit(tuning, &advice);
    } else {
        explain_shortfall(tuning, has_other_cure, &advice);
    }
    explain_graphs(tuning, &advice);
    explain_thrift(tuning, &advice);
    if (tuning->fits && tuning->advised != tuning->as_recorded) {
        const char *conf = tuning->conf.text;
        const char *quote = conf[strspn(conf, PLAIN_IN_A_SHELL)] ? "'" : "";
        vrk_append(advice.line, sizeof advice.line, "export %s=%s%s%s",
                   tuning->plan.is_for_pytorch ? "PYTORCH_CUDA_ALLOC_CONF" : VRK_SETTINGS_VARIABLE,
                   quote, conf, quote);
    }
    return advice;
}

void vrk_tuning_warn(const vrk_tuning *tuning, const vrk_recording *recording,
                     const vrk_warner *warner)
{
    const vrk_candidate *best = tuning->advised;
    bool ends_at_failure = vrk_recording_ends_at_failure(recording);
    size_t survived = vrk_recording_count_failures(recording) - ends_at_failure;
    if (tuning->for_two_passes) {
        vrk_warn(warner,
                 "that fits the recording once, but not a second time with the cache as the first "
                 "left it; "
                 "a program that repeats this work needs about %s",
                 vrk_bytes(tuning->for_two_passes).text);
    } else if (best->is_marginal && tuning->fits) {
        vrk_warn(warner,
                 "the fit is marginal: a device within %d%% of this one fails, and so may a run "
                 "that differs a little",
                 VRK_TUNE_MARGIN_PERCENT);
    }
    if (ends_at_failure && tuning->fits) {
        vrk_warn(warner, "the recording ends at the failure, so the rest of the run may need more; "
                         "record again with the new settings");
    }
    if (survived > 0) {
        vrk_warn(warner,
                 "the program went on after %zu failed request%s, which this counts as needed; if "
                 "it can do without, use --skip-failures",
                 survived, survived == 1 ? "" : "s");
    }
    if (best->is_estimate && best->fits) {
        vrk_warn(warner, "the figures for PyTorch's expandable segments are an estimate, made with "
                         "a model of them");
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
    vrk_emit_text(emitter, "conf", NULL, candidate->conf.text);
    vrk_emit_bool(emitter, "fits", NULL, candidate->fits);
    vrk_emit_bool(emitter, "fits_twice", NULL, candidate->fits && candidate->fits_again);
    vrk_emit_bool(emitter, "marginal", NULL, candidate->is_marginal);
    vrk_emit_bool(emitter, "estimate", NULL, candidate->is_estimate);
    vrk_emit_bool(emitter, "as_recorded", NULL, candidate->is_as_recorded);
    emit_size_or_null(emitter, "min_capacity_bytes", smallest->bytes, smallest->bytes);
    vrk_emit_bytes(emitter, "peak_reserved_bytes", NULL, candidate->peak_reserved);
    vrk_emit_count(emitter, "driver_allocs", NULL, (int64_t)vrk_driver_allocs(&candidate->costs));
    vrk_emit_count(emitter, "driver_frees", NULL, (int64_t)vrk_driver_frees(&candidate->costs));
    vrk_emit_count(emitter, "host_waits", NULL, (int64_t)candidate->costs.host_waits);
    vrk_emit_real(emitter, "modelled_driver_ms", NULL,
                  vrk_modelled_driver_seconds(&candidate->costs) * 1e3, 1);
    vrk_emit_end(emitter);
}

void vrk_tuning_emit(const vrk_tuning *tuning, vrk_emitter *emitter)
{
    const vrk_candidate *best = tuning->advised;
    vrk_advice advice = vrk_advise(tuning);
    vrk_emit_bool(emitter, "simulated", NULL, true);
    vrk_emit_text(emitter, "for", NULL, tuning->plan.is_for_pytorch ? "pytorch" : "vramkeep");
    emit_size_or_null(emitter, "capacity_bytes", tuning->capacity,
                      tuning->capacity != VRK_ROOMY_CAPACITY);
    vrk_emit_bool(emitter, "fits", NULL, tuning->fits);
    vrk_emit_bool(emitter, "fits_twice", NULL, tuning->fits && best->fits_again);
    vrk_emit_text(emitter, "conf", NULL, tuning->conf.text);
    vrk_emit_bool(emitter, "marginal", NULL, best->is_marginal);
    vrk_emit_bool(emitter, "estimate", NULL, best->is_estimate);
    emit_size_or_null(emitter, "min_capacity_bytes", best->smallest.bytes, best->smallest.bytes);
    emit_size_or_null(emitter, "missing_bytes", tuning->missing, best->smallest.bytes);
    vrk_emit_bytes(emitter, "outside_bytes", NULL, tuning->plan.recorded.sim_outside);
    vrk_emit_bytes(emitter, "graph_bytes", NULL, tuning->graph_bytes);
    if (tuning->thrift.ratio > 0) {
        vrk_emit_object(emitter, "to_share", NULL);
        vrk_emit_real(emitter, "max_reserved_ratio", NULL, tuning->thrift.ratio, 2);
        vrk_emit_bytes(emitter, "peak_reserved_bytes", NULL,
                       tuning->thrift.passes[1].peak_reserved);
        vrk_emit_count(emitter, "host_waits", NULL,
                       (int64_t)(tuning->thrift.passes[0].costs.host_waits +
                                 tuning->thrift.passes[1].costs.host_waits));
        vrk_emit_end(emitter);
    }
    vrk_check_emit(&tuning->plan.conditions->check, emitter);
    vrk_emit_text(emitter, "verdict", NULL, advice.verdict);
    vrk_emit_text(emitter, "line", NULL, advice.line);
    vrk_emit_count(emitter, "candidates_tried", NULL, (int64_t)tuning->tried);
    vrk_emit_list(emitter, "ranking", NULL);
    for (size_t i = 0; i < tuning->count; i++) {
        emit_candidate(&tuning->ranking[i], emitter);
    }
    vrk_emit_end(emitter);
}
