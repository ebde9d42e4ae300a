/* Stands in for the live view in a build with no ncurses. */
#include "tools/top/live/live.h"

vrk_status vrk_live_run(vrk_monitor *monitor, vrk_selection *selection, double interval,
                        const volatile sig_atomic_t *is_stopping)
{
    (void)monitor, (void)selection, (void)interval, (void)is_stopping;
    return vrk_fail(VRK_ERROR_NOT_SUPPORTED,
                    "this build has no live view, as ncursesw was missing: use --once, or install "
                    "it (libncurses-dev) and build again");
}
