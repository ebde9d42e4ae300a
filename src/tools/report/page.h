/* One self-contained HTML page: a fixed template around one JSON object. */
#ifndef VRK_TOOLS_REPORT_PAGE_H
#define VRK_TOOLS_REPORT_PAGE_H

#include "tools/recording/warnings.h"
#include "tools/replay/tune.h"
#include "tools/report/monitor_log.h"

/* More points than this are thinned, peaks kept. */
enum {
    VRK_PAGE_MOST_POINTS = 1200000
};

typedef struct vrk_report_page {
    const char *file_name;
    const vrk_warnings *warnings;

    /* Either a log, or a placed recording and the rest. */
    vrk_monitor_log *log;
    const vrk_recording *recording;
    const vrk_settings *conditions; /* its device and limits */
    const vrk_check *check;         /* may be NULL */
    const char *settings;           /* that placed it; may be NULL */
    bool is_replayed;               /* its segments are a replay's */
    size_t event_count;
    const vrk_note *failure;  /* the one to explain; may be NULL */
    const vrk_tuning *tuning; /* may be NULL */
    vrk_notes totals;         /* of reserved memory, to be drawn in place of a replay's; or none */

    const struct vrk_report_page *second; /* a recording to compare; may be NULL */
} vrk_report_page;

/* A vrk_output_writer, of a vrk_report_page. */
vrk_status vrk_page_write(const void *subject, FILE *out);

vrk_status vrk_page_emit_recording(const vrk_report_page *page, vrk_emitter *emitter);
vrk_status vrk_page_emit_log(const vrk_report_page *page, vrk_emitter *emitter);

/* The private pools, as they were at that note, or with NULL at the end. */
vrk_status vrk_page_emit_pools(const vrk_recording *recording, const vrk_note *end,
                               vrk_emitter *emitter);

/* A recording may be too long for that, and then the page has only its key moments. */
vrk_status vrk_page_emit_history(const vrk_recording *recording, vrk_emitter *emitter,
                                 bool *has_history);

#endif
