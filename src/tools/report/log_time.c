#include "tools/report/log_time.h"

#include "base/size.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#define DAY_MS INT64_C(86400000)
/* A time below this holds its year, its two other numbers and its time of day, still unread. */
#define UNSETTLED (-(INT64_C(1) << 60))

enum {
    DATE_BASE = 32
};

/* Gives the number of digits. */
static size_t scan_digits(const char **text, size_t most, int *number)
{
    size_t length = 0;
    for (*number = 0; length < most && vrk_is_digit(**text); length++) {
        *number = *number * 10 + *(*text)++ - '0';
    }
    return length;
}

/* A colon and two digits. */
static bool scan_part(const char **text, int *number)
{
    if (**text != ':' || !vrk_is_digit((*text)[1]) || !vrk_is_digit((*text)[2])) {
        return false;
    }
    ++*text;
    return scan_digits(text, 2, number);
}

static bool scan_time_of_day(const char **text, int64_t *milliseconds)
{
    int hour;
    int minute;
    int second = 0;
    if (!scan_digits(text, 2, &hour) || !scan_part(text, &minute)) {
        return false;
    }
    bool has_seconds = scan_part(text, &second);
    *milliseconds = 0;
    if (has_seconds && (**text == '.' || **text == ',')) {
        for (int worth = 100; vrk_is_digit(*++*text); worth /= 10) {
            *milliseconds += (int64_t)(**text - '0') * worth;
        }
    }
    const char *word = *text + (strncmp(*text, "\u202f", strlen("\u202f")) ? strspn(*text, " ")
                                                                           : strlen("\u202f"));
    if (!strncasecmp(word, "AM", 2) || !strncasecmp(word, "PM", 2)) {
        hour = hour > 12 ? 24 : hour % 12 + (strncasecmp(word, "PM", 2) ? 0 : 12);
        *text = word + 2;
    }
    *milliseconds += ((hour * INT64_C(60) + minute) * 60 + second) * 1000;
    return hour < 24 && minute < 60 && second <= 60;
}

static int64_t midnight(int year, int month, int day)
{
    return (int64_t)timegm(
               &(struct tm){.tm_year = year - 1900, .tm_mon = month - 1, .tm_mday = day}) *
           1000;
}

static bool is_date(int month, int day)
{
    return month >= 1 && month <= 12 && day >= 1 && day <= 31;
}

/* A number above 12 is a day, and so is the one that goes up by one from row to row. */
static int64_t unsettled_date(vrk_log_clock *clock, int year, int first, int second)
{
    const int *last = clock->last_date;
    clock->has_day_first |= first > 12 || (last[0] && first == last[0] + 1 && second == last[1]);
    clock->has_month_first |= second > 12 || (last[0] && first == last[0] && second == last[1] + 1);
    clock->has_doubt |= first != second;
    clock->last_date[0] = first;
    clock->last_date[1] = second;
    return 2 * UNSETTLED + ((year * (int64_t)DATE_BASE + first) * DATE_BASE + second) * DAY_MS;
}

static bool scan_date(vrk_log_clock *clock, const char **text, int64_t *time)
{
    int numbers[3];
    size_t first_length = scan_digits(text, 4, &numbers[0]);
    char mark = **text;
    bool has_marks = mark == '-' || mark == '/' || mark == '.';
    *text += has_marks;
    if (!scan_digits(text, 2, &numbers[1]) || (has_marks && **text != mark)) {
        return false;
    }
    *text += has_marks;
    size_t last_length = scan_digits(text, first_length == 4 ? 2 : 4, &numbers[2]);
    if (first_length == 4) {
        *time = midnight(numbers[0], numbers[1], numbers[2]);
        return is_date(numbers[1], numbers[2]);
    }
    int year = numbers[2] + (last_length == 2 ? 2000 : 0);
    bool may_be_day_first = is_date(numbers[1], numbers[0]);
    if (!has_marks || year < 1970 ||
        !(may_be_day_first || (mark != '.' && is_date(numbers[0], numbers[1])))) {
        return false;
    }
    *time = mark == '.' ? midnight(year, numbers[1], numbers[0])
                        : unsettled_date(clock, year, numbers[0], numbers[1]);
    return true;
}

bool vrk_log_clock_read(vrk_log_clock *clock, const char *text, int64_t *time)
{
    int64_t of_day;
    if (text[strspn(text, "0123456789")] == ':') {
        if (!scan_time_of_day(&text, &of_day)) {
            return false;
        }
        *time = clock->last_time / DAY_MS * DAY_MS + of_day;
        *time += *time + DAY_MS / 2 < clock->last_time ? DAY_MS : 0;
        clock->last_time = *time;
        clock->lacks_dates = true;
        return !*text;
    }
    if (!scan_date(clock, &text, time)) {
        return false;
    }
    text += strspn(text, "T ,");
    if (!scan_time_of_day(&text, &of_day)) {
        return false;
    }
    struct tm zone = {0};
    text = *text && strcmp(text, " UTC") != 0 ? strptime(text, "%z", &zone) : "";
    if (*time < UNSETTLED && zone.tm_gmtoff) {
        return false;
    }
    *time += of_day - zone.tm_gmtoff * 1000;
    return text && !*text;
}

vrk_status vrk_log_clock_check(const vrk_log_clock *clock)
{
    if (clock->has_doubt && clock->has_day_first == clock->has_month_first) {
        return vrk_refuse("its dates, such as %02d/%02d, do not show whether the day or the month "
                          "comes first; save "
                          "them like 2026-01-31 23:59:00",
                          clock->last_date[0], clock->last_date[1]);
    }
    return VRK_OK;
}

int64_t vrk_log_clock_settle(const vrk_log_clock *clock, int64_t time)
{
    if (time >= UNSETTLED) {
        return time;
    }
    time -= 2 * UNSETTLED;
    int date = (int)(time / DAY_MS);
    int numbers[] = {date / DATE_BASE % DATE_BASE, date % DATE_BASE};
    return midnight(date / DATE_BASE / DATE_BASE, numbers[clock->has_day_first],
                    numbers[!clock->has_day_first]) +
           time % DAY_MS;
}
