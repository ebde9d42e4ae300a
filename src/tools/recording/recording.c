#include "tools/recording/recording.h"

#include "base/text.h"
#include "config/pairs.h"
#include "config/setting_table.h"

#include <string.h>

const char *const vrk_writer_words[] = {"vramkeep", "pytorch", "pytorch-2.0", "rmm"};

vrk_writer vrk_writer_named(const char *word)
{
    vrk_writer writer = 0;
    while (writer < VRK_WRITER_COUNT && strcasecmp(word, vrk_writer_words[writer]) != 0) {
        writer++;
    }
    return writer;
}

static vrk_status check_length(const vrk_recording *recording)
{
    if (recording->step_count + recording->notes.count >= VRK_RECORDING_MAX_STEPS) {
        return vrk_refuse("a recording may have at most %zu events", VRK_RECORDING_MAX_STEPS);
    }
    return VRK_OK;
}

vrk_status vrk_recording_append(vrk_recording *recording, vrk_step step)
{
    size_t index = recording->step_count;
    VRK_TRY(check_length(recording));
    if (index == recording->step_capacity) {
        size_t same_capacity = index;
        VRK_TRY(vrk_array_reserve(&recording->details, &same_capacity, index + 1,
                                  sizeof *recording->details));
        VRK_TRY(vrk_array_reserve(&recording->steps, &recording->step_capacity, index + 1,
                                  sizeof step));
    }
    recording->steps[index] = step;
    recording->details[index] = (vrk_step_detail){.id = step.slot};
    recording->step_count++;
    if (step.slot >= recording->slot_count) {
        recording->slot_count = step.slot + 1;
    }
    if (step.stream >= recording->stream_count) {
        recording->stream_count = step.stream + 1;
    }
    return VRK_OK;
}

vrk_status vrk_recording_note(vrk_recording *recording, vrk_note note)
{
    VRK_TRY(check_length(recording));
    note.step = recording->step_count;
    recording->is_placed |= note.kind == VRK_NOTE_SEGMENT_ADDED;
    recording->tells_reserved |= recording->is_placed || vrk_note_is(&note, VRK_NAMED_RESERVED);
    return VRK_PUSH(recording->notes, note);
}

static void copy_events(vrk_recording *to, const vrk_recording *from)
{
    to->steps = from->steps;
    to->details = from->details;
    to->step_count = from->step_count;
    to->step_capacity = from->step_capacity;
    to->slot_count = from->slot_count;
    to->stream_count = from->stream_count;
    to->stream_handles = from->stream_handles;
    to->notes = from->notes;
    to->earlier_steps = from->earlier_steps;
    to->earlier_notes = from->earlier_notes;
    to->options = from->options;
    to->is_placed = from->is_placed;
    to->ties = from->ties;
    to->tells_reserved = from->tells_reserved;
}

void vrk_recording_swap_events(vrk_recording *a, vrk_recording *b)
{
    vrk_recording held = *a;
    copy_events(a, b);
    copy_events(b, &held);
}

void vrk_recording_destroy(vrk_recording *recording)
{
    free(recording->steps);
    free(recording->details);
    free(recording->stream_handles.items);
    free(recording->notes.items);
    free(recording->options.items);
    free(recording->settings);
    vrk_origins_destroy(&recording->origins);
    *recording = (vrk_recording){0};
}

static bool is_beside(const vrk_notes *notes, size_t index, size_t step, vrk_note_kind kind)
{
    return index < notes->count && notes->items[index].step == step &&
           notes->items[index].kind == kind;
}

static bool is_trim_beside(const vrk_notes *notes, size_t index, size_t step)
{
    return is_beside(notes, index, step, VRK_NOTE_EMPTY_CACHE) ||
           (is_beside(notes, index, step, VRK_NOTE_NAMED) &&
            (notes->items[index].event.name == VRK_NAMED_TRIM ||
             notes->items[index].event.name == VRK_NAMED_PAUSE));
}

bool vrk_is_forced_release(const vrk_recording *recording, size_t index)
{
    const vrk_notes *notes = &recording->notes;
    size_t step = notes->items[index].step;
    if (notes->items[index].kind != VRK_NOTE_SEGMENT_RELEASED ||
        vrk_is_kept(recording, notes->items[index].options) ||
        is_beside(notes, index + 1, step, VRK_NOTE_SEGMENT_RELEASED) ||
        is_trim_beside(notes, index + 1, step)) {
        return false;
    }
    while (is_beside(notes, index, step, VRK_NOTE_SEGMENT_RELEASED)) {
        index--;
    }
    return !is_trim_beside(notes, index, step);
}

size_t vrk_recording_count_failures(const vrk_recording *recording)
{
    size_t count = 0;
    for (size_t i = 0; i < recording->notes.count; i++) {
        count += recording->notes.items[i].kind == VRK_NOTE_OOM;
    }
    return count;
}

const vrk_note *vrk_recording_first_failure(const vrk_recording *recording)
{
    for (size_t i = 0; i < recording->notes.count; i++) {
        if (recording->notes.items[i].kind == VRK_NOTE_OOM) {
            return &recording->notes.items[i];
        }
    }
    return NULL;
}

const vrk_note *vrk_recording_last_failure(const vrk_recording *recording)
{
    for (size_t i = recording->notes.count; i-- > 0;) {
        if (recording->notes.items[i].kind == VRK_NOTE_OOM) {
            return &recording->notes.items[i];
        }
    }
    return NULL;
}

bool vrk_recording_ends_at_failure(const vrk_recording *recording)
{
    const vrk_note *failure = vrk_recording_last_failure(recording);
    if (!failure) {
        return false;
    }
    size_t step = failure->step;
    while (step < recording->step_count && recording->steps[step].kind == VRK_STEP_FREE) {
        step++;
    }
    return step == recording->step_count;
}

void vrk_recording_forget_failures(vrk_recording *recording)
{
    size_t kept = recording->earlier_notes;
    for (size_t i = kept; i < recording->notes.count; i++) {
        if (recording->notes.items[i].kind != VRK_NOTE_OOM) {
            recording->notes.items[kept++] = recording->notes.items[i];
        }
    }
    recording->notes.count = kept;
}

/* A key that only a later PyTorch knows must not cost the others. */
static void apply_each_alone(vrk_settings *settings, const char *text, const vrk_warner *warner)
{
    char clean[VRK_CLEAN_CAPACITY] = "";
    if (strlen(text) <= VRK_SETTINGS_MAX_LENGTH) {
        vrk_pairs_clean(text, clean);
    }
    vrk_pair pair;
    for (const char *rest = clean; vrk_pairs_next(&rest, &pair);) {
        char one[VRK_CLEAN_CAPACITY] = "";
        vrk_append(one, sizeof one, "%.*s", (int)(rest - pair.key), pair.key);
        if (vrk_settings_apply(settings, one, "", NULL) != VRK_OK) {
            vrk_warn(warner,
                     "the recorded setting \"%s\" is not understood, so a replay ignores it",
                     vrk_show(one, strlen(one)).text);
        }
    }
}

vrk_settings vrk_recording_settings_from(const vrk_recording *recording, const char *text,
                                         const vrk_warner *warner)
{
    vrk_settings settings = vrk_settings_default();
    vrk_settings recorded = settings;
    if (text && vrk_settings_apply(&recorded, text, "", NULL) != VRK_OK) {
        apply_each_alone(&recorded, text, warner);
    }
    for (size_t i = 0; i < VRK_SETTING_COUNT; i++) {
        const vrk_setting *setting = &vrk_setting_table[i];
        if (setting->affects_placement) {
            memcpy((char *)&settings + setting->offset, (char *)&recorded + setting->offset,
                   setting->size);
        }
    }
    if (vrk_is_from_pytorch(recording)) {
        settings.compat = VRK_COMPAT_PYTORCH;
    }
    return settings;
}

vrk_settings vrk_recording_settings(const vrk_recording *recording, const vrk_warner *warner)
{
    return vrk_recording_settings_from(recording, recording->settings, warner);
}

void vrk_recording_warn(const vrk_recording *recording, const vrk_warner *warner)
{
    int device_count = __builtin_popcountll(recording->devices_in_file);
    if (device_count > 1) {
        vrk_warn(warner, "the file has %d devices, and this is device %d; --device picks another",
                 device_count, recording->device);
    }
    if (recording->earlier_steps > 0 && recording->earlier_steps == recording->step_count) {
        vrk_warn(warner, "the snapshot has no history, so this is one instant and not a run; "
                         "switch the history on before the first allocation");
    } else if (recording->earlier_steps > 0 && !recording->is_placed) {
        vrk_warn(warner, "the recording begins mid-run, and does not say where the earlier memory "
                         "lay; a replay takes it as tightly packed");
    } else if (recording->earlier_steps > 0) {
        vrk_warn(warner,
                 "the history begins mid-run, with %zu blocks already live; what came before may "
                 "have needed more",
                 recording->earlier_steps);
    }
    if (recording->unknown_events > 0) {
        vrk_warn(warner, "entries of the history with an unknown action are left out: %zu",
                 recording->unknown_events);
    }
    static const char *const lacking[] = {
        "the history has no frees, so each block counts as held until its place is used again, and "
        "the peak may be too high; record without skip_actions",
        "the history lacks some of its segments, so they come from a replay; record without "
        "skip_actions",
        "the file has no addresses, so each free is paired with the latest allocation of its size",
        "the file's events do not add up, so some of them are missing",
        "the history has no allocations, so each is put as late as it can have been, and the peak "
        "may be too low; record without skip_actions"};
    for (size_t i = 0; i < VRK_COUNT(lacking); i++) {
        if (recording->lacks >> i & 1) {
            vrk_warn(warner, "%s", lacking[i]);
        }
    }
    if (recording->writer == VRK_BY_RMM) {
        vrk_warn(warner, "RMM's log has no pool, so the reserved memory and the settings here are "
                         "what vramkeep would have for the same requests");
    }
    if (recording->first_settings) {
        vrk_warn(warner, "the settings changed during the run; only a replay as recorded follows "
                         "the changes, and any other uses the last throughout");
    }
}
