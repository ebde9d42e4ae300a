/* The live view. */
#ifndef VRK_TOOLS_TOP_LIVE_LIVE_H
#define VRK_TOOLS_TOP_LIVE_LIVE_H

#include "tools/top/monitor.h"
#include "tools/top/selection.h"

#include <signal.h>

/* Takes over the terminal until the user quits or `*is_stopping` is set. */
vrk_status vrk_live_run(vrk_monitor *monitor, vrk_selection *selection, double interval,
                        const volatile sig_atomic_t *is_stopping);

#endif
