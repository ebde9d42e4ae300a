/* The live view's frame, its keys, and its loop. */
#include "tools/top/live/live.h"

#include "tools/top/live/panels.h"

#include <curses.h>
#include <locale.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    ESCAPE = 27,
    DELETE = 127,
    CONTROL_L = 12,
    CONTROL_U = 21,
    LONGEST_WAIT_MS = 250,
    ROOMY_LINES = 24,
    FAR = 1 << 24 /* rows: to either end of the table */
};

typedef struct view {
    vrk_sample *sample;
    vrk_selection *selection;
    double interval;
    vrk_table_cursor cursor;
    bool is_paused;
    bool is_done;
    bool is_typing;
    vrk_filter typed_filter;
    char typed[200];
    char complaint[200];
} view;

static void draw_heading(vrk_box box, const view *v)
{
    char host[64] = "";
    char clock[16] = "";
    struct tm parts;
    gethostname(host, sizeof host - 1);
    strftime(clock, sizeof clock, "%T", localtime_r(&v->sample->time.tv_sec, &parts));
    vrk_pen pen = vrk_pen_in(box, 0);
    vrk_put(&pen, VRK_TONE_TITLE, "vramkeep top  ");
    vrk_put(&pen, VRK_TONE_WARNING, "%s", v->is_paused ? "paused  " : "");
    for (vrk_filter filter = 0; filter < VRK_FILTER_COUNT; filter++) {
        if (*v->selection->filters[filter]) {
            vrk_put(&pen, VRK_TONE_WARNING, "%s=%s  ", vrk_filter_names[filter],
                    v->selection->filters[filter]);
        }
    }
    vrk_put(&pen, VRK_TONE_FAINT, "%s  %s  every %g s", host, clock, v->interval);
    if (v->sample->has_nvml && pen.x + (int)strlen(v->sample->driver_version) + 9 <= pen.end) {
        vrk_put(&pen, VRK_TONE_FAINT, "  driver %s", v->sample->driver_version);
    }

    static const struct {
        vrk_tone tone;
        const char *name;
    } legend[] = {{VRK_TONE_ALLOCATED, "allocated"},
                  {VRK_TONE_CACHED, "cached"},
                  {VRK_TONE_OTHER, "other"},
                  {VRK_TONE_LOAD, "util"}};
    int start = pen.end;
    for (size_t i = 0; i < VRK_COUNT(legend); i++) {
        start -= (int)strlen(legend[i].name) + 4;
    }
    if (start < pen.x) {
        pen.y++;
    }
    pen.x = start > 0 ? start : pen.end;
    for (size_t i = 0; i < VRK_COUNT(legend); i++) {
        vrk_put(&pen, legend[i].tone, "  %s %s", vrk_swatch(legend[i].tone), legend[i].name);
    }
}

static void draw_footing(vrk_pen pen, const view *v)
{
    static const char *const keys[][2] = {{"q", "quit"},  {"< >", "sort"},   {"r", "reverse"},
                                          {"g", "gpu"},   {"u", "user"},     {"p", "pid"},
                                          {"esc", "all"}, {"space", "pause"}};
    if (v->is_typing) {
        vrk_put(&pen, VRK_TONE_WARNING, "Show only %s: ", vrk_filter_names[v->typed_filter]);
        vrk_put(&pen, VRK_TONE_TITLE, "%s_", v->typed);
        vrk_put(&pen, VRK_TONE_FAINT, "   (a list, or nothing for all; then enter)");
    } else if (*v->complaint) {
        vrk_put(&pen, VRK_TONE_ALARM, "%s", v->complaint);
    }
    for (size_t i = 0; i < VRK_COUNT(keys) && !v->is_typing && !*v->complaint; i++) {
        vrk_put(&pen, VRK_TONE_TITLE, "%s", keys[i][0]);
        vrk_put(&pen, VRK_TONE_FAINT, " %s  ", keys[i][1]);
    }
}

/* Wraps the notes at spaces, and gives the lines taken. With no pen, it only counts them. */
static int lay_out_notes(const vrk_sample *sample, int width, int most_lines, const vrk_pen *first)
{
    int lines = 0;
    for (size_t i = 0; i < sample->note_count && width > 0; i++) {
        for (const char *rest = sample->notes[i]; *rest && lines < most_lines; lines++) {
            size_t length = strlen(rest);
            if (length > (size_t)width) {
                const char *space = memrchr(rest, ' ', (size_t)width + 1);
                length = space ? (size_t)(space - rest) : (size_t)width;
            }
            if (first) {
                vrk_pen pen = {first->y + lines, first->x, first->end, false};
                vrk_put(&pen, VRK_TONE_FAINT, "%.*s", (int)length, rest);
            }
            rest += length + (rest[length] == ' ');
        }
    }
    return lines;
}

static void draw(view *v)
{
    vrk_box screen = {0, 1, LINES, COLS - 2};
    vrk_select(v->sample, v->selection);
    erase();
    draw_heading(screen, v);
    int notes = lay_out_notes(v->sample, screen.width, LINES / 6, NULL);
    vrk_box body = {2, screen.left, LINES - 3 - notes - (LINES > ROOMY_LINES), screen.width};
    vrk_box gpus = body;
    gpus.height = body.height * 3 / 5;
    int taken = vrk_draw_gpus(gpus, v->sample);
    vrk_draw_processes((vrk_box){body.top + taken, body.left, body.height - taken, body.width},
                       v->sample, v->selection, &v->cursor);
    vrk_pen pen = vrk_pen_in(screen, LINES - 1 - notes);
    lay_out_notes(v->sample, screen.width, notes, &pen);
    draw_footing(vrk_pen_in(screen, LINES - 1), v);
    refresh();
}

static void type(view *v, int key)
{
    size_t length = strlen(v->typed);
    if (key == '\n' || key == '\r' || key == KEY_ENTER) {
        if (vrk_selection_filter(v->selection, v->typed_filter, v->typed) != VRK_OK) {
            snprintf(v->complaint, sizeof v->complaint, "%s", vrk_error_draft());
        }
        v->is_typing = false;
    } else if (key == ESCAPE) {
        v->is_typing = false;
    } else if (key == KEY_BACKSPACE || key == DELETE || key == '\b') {
        v->typed[length ? length - 1 : 0] = '\0';
    } else if (key == CONTROL_U) {
        *v->typed = '\0';
    } else if (key >= ' ' && key < KEY_MIN) {
        vrk_append(v->typed, sizeof v->typed, "%c", key);
    }
}

static int rows_moved_by(int key)
{
    static const int moves[][2] = {{KEY_UP, -1},     {'k', -1},        {KEY_DOWN, 1},
                                   {'j', 1},         {KEY_PPAGE, -10}, {KEY_NPAGE, 10},
                                   {KEY_HOME, -FAR}, {KEY_END, FAR}};
    for (size_t i = 0; i < VRK_COUNT(moves); i++) {
        if (key == moves[i][0]) {
            return moves[i][1];
        }
    }
    return 0;
}

static void obey(view *v, int key)
{
    vrk_selection *selection = v->selection;
    *v->complaint = '\0';
    for (vrk_filter filter = 0; filter < VRK_FILTER_COUNT; filter++) {
        if (key == *vrk_filter_names[filter]) {
            v->is_typing = true;
            v->typed_filter = filter;
            *v->typed = '\0';
        } else if (key == ESCAPE) {
            *selection->filters[filter] = '\0';
        }
    }
    int turn = (key == '>' || key == KEY_RIGHT) - (key == '<' || key == KEY_LEFT);
    selection->column = (selection->column + turn + VRK_COLUMN_COUNT) % VRK_COLUMN_COUNT;
    selection->is_reversed ^= key == 'r';
    v->cursor.pending_move = turn || key == 'r' ? -FAR : rows_moved_by(key);
    v->is_paused ^= key == ' ';
    v->is_done = key == 'q' || key == 'Q';
    if (key == CONTROL_L) {
        clearok(curscr, TRUE);
    }
}

/* A terminal that has gone gives no key, and does not wait. */
static bool has_hung_up(void)
{
    struct pollfd input = {.fd = STDIN_FILENO};
    return poll(&input, 1, 0) > 0;
}

static vrk_status loop(view *v, vrk_monitor *monitor, const volatile sig_atomic_t *is_stopping)
{
    for (double due = 0; !v->is_done && !*is_stopping;) {
        double now = vrk_monitor_clock();
        if (!v->is_paused && now >= due) {
            VRK_TRY(vrk_monitor_refresh(monitor, now, &v->sample));
            draw(v);
            due = now + v->interval;
        }
        double wait_ms = v->is_paused ? LONGEST_WAIT_MS : (due - vrk_monitor_clock()) * 1000 + 1;
        timeout(wait_ms < 0 ? 0 : wait_ms > LONGEST_WAIT_MS ? LONGEST_WAIT_MS : (int)wait_ms);
        int key = getch();
        if (key == ERR) {
            v->is_done = has_hung_up();
        } else {
            (v->is_typing ? type : obey)(v, key);
            draw(v);
        }
    }
    return VRK_OK;
}

vrk_status vrk_live_run(vrk_monitor *monitor, vrk_selection *selection, double interval,
                        const volatile sig_atomic_t *is_stopping)
{
    setlocale(LC_CTYPE, "");
    SCREEN *screen = newterm(NULL, stdout, stdin);
    if (!screen) {
        const char *name = getenv("TERM");
        return vrk_fail(VRK_ERROR_NOT_SUPPORTED,
                        "the terminal \"%s\" is not known here: set TERM to one such as "
                        "xterm-256color, or use --once",
                        name ? vrk_show(name, strlen(name)).text : "");
    }
    cbreak();
    noecho();
    keypad(stdscr, TRUE);
    curs_set(0);
    set_escdelay(50);
    vrk_canvas_start();
    view v = {.selection = selection, .interval = interval};
    vrk_status status = loop(&v, monitor, is_stopping);
    endwin();
    delscreen(screen);
    return status;
}
