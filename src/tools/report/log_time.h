/* The times in a log, as its writer or a spreadsheet spelled them. */
#ifndef VRK_TOOLS_REPORT_LOG_TIME_H
#define VRK_TOOLS_REPORT_LOG_TIME_H

#include "base/error.h"

/* Whether 01/02/2026 is in January shows only from other rows. Start it zeroed. */
typedef struct vrk_log_clock {
    bool has_month_first, has_day_first;
    bool has_doubt; /* a date that reads both ways */
    int last_date[2];
    int64_t last_time; /* of rows that have no date */
    bool lacks_dates;
} vrk_log_clock;

/* Gives a number for vrk_log_clock_settle(), or false. */
bool vrk_log_clock_read(vrk_log_clock *clock, const char *text, int64_t *time);

/* Once every row has been read. The first fails if they leave the order of day and month open. */
vrk_status vrk_log_clock_check(const vrk_log_clock *clock);
int64_t vrk_log_clock_settle(const vrk_log_clock *clock,
                             int64_t time); /* milliseconds since 1970 */

#endif
