/* The live view, driven in a tmux server of the test's own. */
#include "base/text.h"
#include "top/support.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define tmux(...)                                                                               \
    run_program((const char *[]){"tmux", "-u", "-f", "/dev/null", "-S", scratch_path("socket"), \
                                 __VA_ARGS__, NULL})

static void stop_server(void)
{
    tmux("kill-server");
}

static void start_view(const char *environment)
{
    if (!VRK_HAVE_CURSES ||
        run_program((const char *[]){"sh", "-c", "command -v tmux", NULL})->exit_status) {
        print_message("skipped, as tmux or ncurses is missing\n");
        skip();
    }
    char script[2048];
    snprintf(script, sizeof script,
             "top() { env TERM=xterm-256color LC_ALL=C.UTF-8 NO_COLOR= %s '%s' top --proc '%s' "
             "\"$@\"; };"
             "top -i 50ms; echo \"ended with $?\"; top --once; exec sleep 60",
             environment, VRK_COMMAND, made_up_proc());
    assert_int_equal(
        tmux("new-session", "-d", "-x", "140", "-y", "30", "sh", "-c", script)->exit_status, 0);
    atexit(stop_server);
}

/* Waits for a screen with `first`, then `second` somewhere after it, and no `absent`. */
static void await(const char *first, const char *second, const char *absent)
{
    const char *screen = "";
    for (int i = 0; i < 1000; i++) {
        screen = tmux("capture-pane", "-p")->out;
        const char *found = strstr(screen, first);
        if (found && strstr(found, second) && !(absent && strstr(screen, absent))) {
            return;
        }
        usleep(10000);
    }
    fail_msg("expected \"%s\", then \"%s\", on:\n%s", first, second, screen);
}

void the_live_view_sorts_filters_and_quits(void **state)
{
    (void)state;
    make_up_process(10, "small", 'S', 0);
    make_up_process(11, "large\033[2J", 'S', 0);
    describe_machine("gpu name=First, total=10G, util=50, temp=90; process pid=10, bytes=1G;"
                     "process pid=11, bytes=8G; gpu name=Second, total=10G");
    start_view("");
    await("First   full   hot ", "9.0G / 10.0G", NULL);
    await("large\\x1b[2J --fast", "small --fast", NULL);
    await("■■■■", "████", NULL);
    tmux("send-keys", ">");
    await("PID▲", "── 10 small", NULL);
    tmux("send-keys", "r");
    await("PID▼", "── 11 large", NULL);
    tmux("send-keys", "j");
    await("PID▼", "── 10 small", NULL);
    tmux("send-keys", "p", "1", "2", "BSpace", "1", "Enter");
    await("pid=11", "large", "small");
    tmux("send-keys", "g", "x", "Enter");
    await("First", "\"x\" is not a GPU", NULL);
    tmux("send-keys", "g", "1", "Enter");
    await("Second", "No process matches", "First");
    tmux("send-keys", "Escape");
    await("First", "small", "pid=");
    tmux("send-keys", "u", "nobody", "Enter");
    await("user=nobody", "No process matches", NULL);
    describe_machine("gpu name=First, total=10G; gpu handle=15");
    await("lost", "GPU 1 is lost", NULL);
    tmux("send-keys", "q");
    await("ended with 0", "0 First | 0 / 10.0G", "q quit");
    assert_contains(tmux("capture-pane", "-p", "-e")->out, "\033[31mlost");
}

void the_live_view_fits_any_terminal(void **state)
{
    (void)state;
    char machine[8192] = "";
    for (int pid = 100; pid < 164; pid++) {
        vrk_append(machine, sizeof machine, "%sprocess pid=%d, bytes=1G;",
                   pid % 4 ? "" : "gpu total=8G;", pid);
    }
    describe_machine("%s", machine);
    start_view("LC_ALL=C NO_COLOR=1");
    await("++++", "PEAK", "■");
    assert_lacks(tmux("capture-pane", "-p", "-e")->out, "[38;5");
    static const char *const sizes[][3] = {{"2", "1", ""},
                                           {"12", "5", "vramkeep"},
                                           {"40", "12", "8.0G     -"},
                                           {"300", "90", "15    Fake GPU"},
                                           {"80", "24", "more: press g"}};
    for (size_t i = 0; i < VRK_COUNT(sizes); i++) {
        tmux("resize-window", "-x", sizes[i][0], "-y", sizes[i][1]);
        await(sizes[i][2], "", "ended with");
    }
    tmux("send-keys", "-N", "63", "j");
    await("DRIVER", " 163 ", " 100 ");
    tmux("send-keys", "q");
    await("15 Fake GPU", "", NULL);
    assert_lacks(tmux("capture-pane", "-p", "-e")->out, "\033[1m");
}
