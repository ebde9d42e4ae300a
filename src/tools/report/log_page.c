/* What the page shows of a monitor's log: each GPU, and the processes that held the most. */
#include "tools/report/page.h"

enum {
    MOST_GPUS = 128,
    MOST_PROCESSES = 24
};

/* What the program has allocated is the better witness, where the log has it. */
static double find_rate(const vrk_log_subject *subject)
{
    const vrk_packed_rows *rows = &subject->numbers;
    bool has_allocated =
        vrk_packed_rows_row(rows, vrk_packed_rows_length(rows) - 1)[VRK_LOG_ALLOCATED] >= 0;
    return vrk_rise_rate(
        rows, vrk_packed_rows_rise(rows, has_allocated ? VRK_LOG_ALLOCATED : VRK_LOG_USED),
        VRK_LOG_TIME);
}

/* GPUs first, by number; then processes, the largest first. */
static int compare_subjects(const void *left, const void *right)
{
    const vrk_log_subject *a = left;
    const vrk_log_subject *b = right;
    if (a->is_process || b->is_process) {
        return a->is_process == b->is_process ? VRK_ORDER(b->peak_bytes, a->peak_bytes)
                                              : VRK_ORDER(a->is_process, b->is_process);
    }
    return VRK_ORDER(strtol(a->texts[VRK_LOG_DEVICE], NULL, 10),
                     strtol(b->texts[VRK_LOG_DEVICE], NULL, 10));
}

static vrk_status emit_subject(const vrk_log_subject *subject, double rate, vrk_emitter *emitter)
{
    vrk_emit_object(emitter, NULL, NULL);
    vrk_emit_bool(emitter, "is_process", NULL, subject->is_process);
    vrk_emit_real(emitter, "climb_rate", NULL, rate, 9); /* bytes for each unit of time */
    for (int column = VRK_LOG_DEVICE; column < VRK_LOG_COLUMN_COUNT; column++) {
        vrk_emit_text(emitter, vrk_log_column_names[column], NULL, subject->texts[column]);
    }
    VRK_TRY(vrk_packed_rows_emit(&subject->numbers, "curves", vrk_log_column_names, emitter));
    vrk_emit_end(emitter);
    return VRK_OK;
}

vrk_status vrk_page_emit_log(const vrk_report_page *page, vrk_emitter *emitter)
{
    vrk_monitor_log *log = page->log;
    VRK_SORT(log->subjects, compare_subjects);
    size_t shown = vrk_min(log->subjects.count, MOST_GPUS + MOST_PROCESSES);
    size_t most_points = VRK_PAGE_MOST_POINTS / 2 / vrk_max(shown, 1);
    size_t room[] = {MOST_GPUS, MOST_PROCESSES};
    size_t left_out = 0;
    bool is_thinned = false;
    vrk_emit_text(emitter, "kind", NULL, "log");
    vrk_emit_bool(emitter, "from_smi", NULL, log->is_from_smi);
    vrk_emit_bool(emitter, "lacks_dates", NULL, log->lacks_dates);
    vrk_emit_bool(emitter, "lacks_times", NULL, log->lacks_times);
    vrk_emit_list(emitter, "subjects", NULL);
    for (size_t i = 0; i < log->subjects.count; i++) {
        vrk_log_subject *subject = &log->subjects.items[i];
        if (room[subject->is_process] == 0) {
            left_out++;
            continue;
        }
        room[subject->is_process]--;
        double rate = find_rate(subject);
        is_thinned |= vrk_packed_rows_thin(&subject->numbers, most_points, VRK_LOG_USED);
        VRK_TRY(emit_subject(subject, rate, emitter));
    }
    vrk_emit_end(emitter);
    vrk_emit_count(emitter, "left_out", NULL, (int64_t)left_out);
    vrk_emit_bool(emitter, "thinned", NULL, is_thinned);
    return VRK_OK;
}
