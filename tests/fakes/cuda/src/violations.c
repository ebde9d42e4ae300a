/* Reports of broken rules. */
#include "calls.h"

#include <stdarg.h>
#include <stdio.h>

static const char *const titles[] = {
    [FAKE_CUDA_BAD_ARGUMENT] = "bad argument",
    [FAKE_CUDA_CAPTURE_RULE] = "capture rule broken",
    [FAKE_CUDA_DEAD_HANDLE] = "dead handle",
    [FAKE_CUDA_WRONG_ABI] = "wrong ABI",
    [FAKE_CUDA_CALL_IN_CALLBACK] = "call in a callback",
    [FAKE_CUDA_BAD_ACCESS] = "bad access",
    [FAKE_CUDA_RACE] = "race",
    [FAKE_CUDA_FREED_IN_USE] = "freed in use",
    [FAKE_CUDA_STALE_GRAPH] = "stale graph",
};

static bool collecting;
static fake_cuda_violations collected;

void report(fake_cuda_violation kind, const char *format, ...)
{
    bool refusal = kind == FAKE_CUDA_BAD_ARGUMENT || kind == FAKE_CUDA_CAPTURE_RULE;
    if ((refusal && !config.report_refusals) || collected.count++) {
        return;
    }
    char detail[240];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    collected.kind = kind;
    snprintf(collected.message, sizeof collected.message, "%s in %s: %s", titles[kind],
             this_thread.call, detail);
    if (!collecting) {
        die("%s", collected.message);
    }
}

void fake_cuda_collect_violations(bool collect)
{
    CONTROL();
    collecting = collect;
}

fake_cuda_violations fake_cuda_take_violations(void)
{
    CONTROL();
    fake_cuda_violations taken = collected;
    collected = (fake_cuda_violations){0};
    return taken;
}

void reset_violations(void)
{
    collecting = false;
    collected = (fake_cuda_violations){0};
}
