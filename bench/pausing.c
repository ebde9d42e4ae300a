/* The driver calls and modelled time of pausing and resuming a pool of 16 GiB, on the stand-in. */
#include "base/emitter.h"
#include "base/size.h"
#include "harness/machine.h"
#include "standin/standin.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <vramkeep/serving.h>
#include <vramkeep/vramkeep.h>

#define POOL_BYTES (16 * VRK_GIB)
#define BLOCK_BYTES (64 * VRK_MIB)

static const standin_controls *driver;

static void check(vrk_status status)
{
    if (status != VRK_OK) {
        fprintf(stderr, "bench_pausing: %s\n", vrk_last_error());
        exit(1);
    }
}

static vrk_pool fill_pool(void)
{
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    check(vrk_pool_open(&options.pool, "model"));
    for (size_t bytes = 0; bytes < POOL_BYTES; bytes += BLOCK_BYTES) {
        void *ptr;
        check(vrk_malloc_ex(&ptr, BLOCK_BYTES, NULL, &options));
    }
    return options.pool;
}

typedef struct step {
    const char *key, *label;
    bool pauses;
    uint64_t flags;
} step;

static void measure(const step *s, vrk_pool pool, vrk_emitter *out)
{
    standin_bill before = driver->bill();
    double started = bench_now(CLOCK_THREAD_CPUTIME_ID);
    check(s->pauses ? vrk_pool_pause(pool, s->flags) : vrk_pool_resume(pool));
    double own_ns = bench_now(CLOCK_THREAD_CPUTIME_ID) - started;
    standin_bill after = driver->bill();
    size_t copied = after.copied_bytes - before.copied_bytes;
    vrk_emit_row(out, s->key, s->label);
    vrk_emit_count(out, "driver_calls", "", (int64_t)(after.calls - before.calls));
    vrk_emit_real(out, "own_ms", "", own_ns / 1e6, 1);
    vrk_emit_real(out, "driver_ms", "", (after.ns - before.ns) / 1e6, 0);
    vrk_emit_bytes(out, "copied_bytes", "", copied);
    vrk_emit_real(out, "copy_ms", "", (double)copied / STANDIN_COPIED_BYTES_A_NS / 1e6, 0);
    vrk_emit_end(out);
}

int main(void)
{
    static const char *const titles[] = {"Driver calls", "Own, ms",    "Calls, ms",
                                         "Copied",       "Copies, ms", NULL};
    static const step steps[] = {{"pause", "Pause", true, 0},
                                 {"resume", "Resume", false, 0},
                                 {"discard", "Pause, discarding", true, VRK_PAUSE_DISCARD},
                                 {"resume_empty", "Resume after that", false, 0}};
    /* Loaded first, it answers to the driver's name. */
    void *standin = dlopen(BENCH_STANDIN, RTLD_NOW);
    if (!standin || !(driver = dlsym(standin, "standin"))) {
        fprintf(stderr, "bench_pausing: %s\n", dlerror());
        return 2;
    }
    check(vrk_configure("expandable_segments:True"));
    vrk_pool pool = fill_pool();
    vrk_emitter out = vrk_emit_start(stdout, VRK_FORMAT_TABLE);
    vrk_emit_columns(&out, "A pool of 16 GiB, modelled", titles);
    for (size_t i = 0; i < VRK_COUNT(steps); i++) {
        measure(&steps[i], pool, &out);
    }
    return vrk_emit_finish(&out) == VRK_OK ? 0 : 2;
}
