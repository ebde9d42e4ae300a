#include "harness/loads.h"

#include "base/size.h"
#include "base/text.h"
#include "tools/formats/formats.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    HOT_SIZE = 4096,
    REPEATS = 256,          /* of a short pattern, to a loop */
    FEWEST_DRAWS = 1 << 16, /* more than a branch predictor learns */
    MOST_BLOCKS = 100000000,
    SLOTS_APART = 32, /* keeps two threads' slots off one cache line */
    KERNEL_BUFFERS = 4
};

typedef struct author {
    bench_load *load;
    uint16_t stream;
    uint64_t random;
    bool has_failed;
} author;

static void add(author *a, bench_script *script, bench_action action, size_t slot, size_t size)
{
    if (script->count == script->capacity) {
        size_t capacity = vrk_max(2 * script->capacity, 1024);
        bench_step *steps = realloc(script->steps, capacity * sizeof *steps);
        if (!steps) {
            a->has_failed = true;
            return;
        }
        *script = (bench_script){steps, script->count, capacity};
    }
    script->steps[script->count++] =
        (bench_step){size, (uint32_t)slot, a->stream, (uint16_t)action};
    a->load->slot_count = (uint32_t)vrk_max(a->load->slot_count, slot + 1);
    a->load->stream_count = (uint32_t)vrk_max(a->load->stream_count, a->stream + 1U);
}

/* In [0, 1), from a linear congruential generator's high bits. */
static double draw(author *a)
{
    a->random = a->random * 6364136223846793005U + 1442695040888963407U;
    return (double)(a->random >> 11) * 0x1p-53;
}

static size_t draw_below(author *a, size_t limit)
{
    return (size_t)(draw(a) * (double)limit);
}

static size_t draw_size(author *a)
{
    return (size_t)exp2(9 + 17 * draw(a));
}

static void write_repeats(author *a, int thread, size_t size)
{
    for (int i = 0; i < REPEATS; i++) {
        add(a, &a->load->loops[thread], BENCH_ALLOCATE, (size_t)thread * SLOTS_APART, size);
        add(a, &a->load->loops[thread], BENCH_FREE, (size_t)thread * SLOTS_APART, size);
    }
    a->load->period = 2;
}

/* The fill has the sizes that the loop ends with, so every pass frees what the last one made. */
static void write_random(author *a, size_t live)
{
    bench_script *loop = &a->load->loops[0];
    size_t *sizes = calloc(live, sizeof *sizes);
    a->has_failed = !sizes;
    for (size_t i = 0; !a->has_failed && i < live; i++) {
        sizes[i] = draw_size(a);
    }
    for (size_t i = 0; !a->has_failed && i < vrk_max(live, FEWEST_DRAWS); i++) {
        size_t slot = draw_below(a, live);
        sizes[slot] = draw_size(a);
        add(a, loop, BENCH_FREE, slot, 0);
        add(a, loop, BENCH_ALLOCATE, slot, sizes[slot]);
    }
    for (size_t i = 0; !a->has_failed && i < live; i++) {
        add(a, &a->load->fill, BENCH_ALLOCATE, i, sizes[i]);
    }
    for (size_t i = 0; !a->has_failed && i < loop->count; i += 2) {
        loop->steps[i].size = sizes[loop->steps[i].slot];
        sizes[loop->steps[i].slot] = loop->steps[i + 1].size;
    }
    free(sizes);
    a->load->period = 2;
    a->load->blocks = live;
}

/* The even blocks stay live, so the odd ones never merge. They are freed in random order. */
static void write_holes(author *a, size_t blocks)
{
    bench_script *loop = &a->load->loops[0];
    size_t holes = blocks / 2;
    for (size_t slot = 0; slot < blocks; slot++) {
        add(a, &a->load->fill, BENCH_ALLOCATE, slot, HOT_SIZE);
    }
    for (size_t i = 0; !a->has_failed && i < vrk_max(holes, FEWEST_DRAWS); i += holes) {
        size_t first = loop->count;
        for (size_t hole = 0; hole < 2 * holes; hole++) {
            add(a, loop, hole < holes ? BENCH_FREE : BENCH_ALLOCATE, hole % holes * 2 + 1,
                HOT_SIZE);
        }
        for (size_t left = holes; !a->has_failed && left > 1; left--) {
            bench_step *chosen = &loop->steps[first + draw_below(a, left)];
            bench_step last = loop->steps[first + left - 1];
            loop->steps[first + left - 1] = *chosen;
            *chosen = last;
        }
    }
    a->load->period = 2 * holes;
    a->load->blocks = blocks;
}

static void write_kernels(author *a)
{
    bench_script *loop = &a->load->loops[0];
    for (int i = 0; i < REPEATS / KERNEL_BUFFERS; i++) {
        size_t sizes[KERNEL_BUFFERS];
        for (size_t slot = 0; slot < KERNEL_BUFFERS; slot++) {
            sizes[slot] = draw_size(a);
            add(a, loop, BENCH_ALLOCATE, slot, sizes[slot]);
            add(a, loop, BENCH_LAUNCH, slot, sizes[slot]);
        }
        for (size_t slot = 0; slot < KERNEL_BUFFERS; slot++) {
            add(a, loop, BENCH_FREE, slot, sizes[slot]);
        }
    }
    a->load->period = loop->count;
}

static void write_two_threads(author *a)
{
    a->load->threads = 2;
    for (int thread = 0; thread < 2; thread++) {
        a->stream = (uint16_t)(thread + 1);
        write_repeats(a, thread, HOT_SIZE);
    }
}

static void write_alternation(author *a)
{
    a->load->spans_devices = true;
    for (int i = 0; i < REPEATS; i++) {
        a->stream = (uint16_t)(i % 2 + 1);
        add(a, &a->load->loops[0], BENCH_ALLOCATE, 0, HOT_SIZE);
        add(a, &a->load->loops[0], BENCH_FREE, 0, HOT_SIZE);
    }
    a->load->period = 4;
}

static void write_handoff(author *a)
{
    a->load->threads = 2;
    for (size_t thread = 0; thread < 2; thread++) {
        bench_script *loop = &a->load->loops[thread];
        for (size_t side = 0; side < 2; side++) {
            size_t owner = thread ^ side;
            a->stream = (uint16_t)(owner + 1);
            for (size_t i = 0; i < REPEATS; i++) {
                add(a, loop, side ? BENCH_FREE : BENCH_ALLOCATE, owner * REPEATS + i, HOT_SIZE);
            }
            add(a, loop, BENCH_MEET, 0, 0);
        }
        a->load->period = loop->count;
    }
}

static void free_if_live(author *a, vrk_step *allocation)
{
    if (allocation->size) {
        a->stream = (uint16_t)allocation->stream;
        add(a, &a->load->loops[0], BENCH_FREE, allocation->slot, allocation->size);
        allocation->size = 0;
    }
}

/* Requests for no bytes are left out, and what the recording leaves live is freed at its end. */
static vrk_status write_trace(author *a, const char *path)
{
    vrk_recording recording;
    VRK_TRY(vrk_recording_load(path, &recording));
    if (recording.stream_count > UINT16_MAX) {
        vrk_recording_destroy(&recording);
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "a load may have %d streams", UINT16_MAX);
    }
    vrk_step *live = calloc(recording.slot_count + 1U, sizeof *live);
    a->has_failed = !live;
    for (size_t i = 0; live && i < recording.step_count; i++) {
        vrk_step step = recording.steps[i];
        if (step.kind == VRK_STEP_ALLOC && step.size) {
            live[step.slot] = step;
            a->stream = (uint16_t)step.stream;
            add(a, &a->load->loops[0], BENCH_ALLOCATE, step.slot, step.size);
        } else if (step.kind == VRK_STEP_FREE) {
            free_if_live(a, &live[step.slot]);
        }
    }
    for (size_t slot = 0; live && slot < recording.slot_count; slot++) {
        free_if_live(a, &live[slot]);
    }
    free(live);
    vrk_recording_destroy(&recording);
    a->load->period = a->load->loops[0].count;
    return VRK_OK;
}

static bool skip_prefix(const char **text, const char *prefix)
{
    bool has_it = !strncmp(*text, prefix, strlen(prefix));
    *text += has_it ? strlen(prefix) : 0;
    return has_it;
}

static bool read_count(const char *text, size_t *count)
{
    double value;
    if (!vrk_scan_decimal(&text, &value) || *text || value < 2 || value > MOST_BLOCKS) {
        return false;
    }
    *count = (size_t)value;
    return true;
}

static vrk_status write_named(author *a, const char *name)
{
    const char *rest = name;
    size_t number;
    if (skip_prefix(&rest, "trace:")) {
        return write_trace(a, rest);
    }
    a->stream = skip_prefix(&rest, "named-");
    a->load->spans_processes = !strcmp(name, "two-processes");
    a->load->spans_devices = a->load->spans_processes || !strcmp(name, "two-devices");
    const char *digits = strchr(rest, '-') ? strchr(rest, '-') + 1 : "";
    if (!strcmp(rest, "hot")) {
        write_repeats(a, 0, HOT_SIZE);
    } else if (!strcmp(rest, "kernels")) {
        write_kernels(a);
    } else if (!strcmp(name, "two-streams") || a->load->spans_devices) {
        write_two_threads(a);
    } else if (!strcmp(name, "alternating")) {
        write_alternation(a);
    } else if (!strcmp(name, "handoff")) {
        write_handoff(a);
    } else if (!strncmp(rest, "size-", 5) && vrk_parse_size(digits, 1, &number) && number) {
        write_repeats(a, 0, number);
    } else if (!strncmp(rest, "random-", 7) && read_count(digits, &number)) {
        write_random(a, number);
    } else if (!strncmp(rest, "holes-", 6) && read_count(digits, &number)) {
        write_holes(a, number);
    } else {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT,
                        "there is no load \"%s\". There are hot, size-SIZE, random-N, holes-N (N "
                        "from 2 to %d) and kernels, each also after named-; two-streams, "
                        "two-devices, two-processes, alternating, handoff and trace:FILE",
                        vrk_show(name, strlen(name)).text, MOST_BLOCKS);
    }
    return VRK_OK;
}

static size_t tally(const bench_script *script, size_t *live_bytes, size_t *peak_bytes)
{
    size_t allocations = 0;
    for (const bench_step *step = script->steps; step < script->steps + script->count; step++) {
        allocations += step->action == BENCH_ALLOCATE;
        *live_bytes += step->action == BENCH_ALLOCATE ? step->size : 0;
        *live_bytes -= step->action == BENCH_FREE ? step->size : 0;
        *peak_bytes = vrk_max(*peak_bytes, *live_bytes);
    }
    return allocations;
}

vrk_status bench_load_make(const char *name, bench_load *load)
{
    *load = (bench_load){.threads = 1};
    author a = {.load = load, .random = 1};
    vrk_status status = write_named(&a, name);
    if (status == VRK_OK && a.has_failed) {
        status = vrk_fail_host_memory();
    } else if (status == VRK_OK && !load->loops[0].count) {
        status = vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "%s allocates nothing",
                          vrk_show(name, strlen(name)).text);
    }
    if (status != VRK_OK) {
        bench_load_destroy(load);
        return status;
    }
    size_t live_bytes = 0;
    if (load->fill.count) {
        tally(&load->fill, &live_bytes, &load->peak_bytes);
    }
    load->loop_pairs = tally(&load->loops[0], &live_bytes, &load->peak_bytes);
    load->peak_bytes *= (size_t)load->threads;
    return VRK_OK;
}

void bench_load_destroy(bench_load *load)
{
    free(load->fill.steps);
    for (int thread = 0; thread < BENCH_MOST_THREADS; thread++) {
        free(load->loops[thread].steps);
    }
    *load = (bench_load){0};
}
