/* Finds the largest batch that fits, and shrinks it when the watermark fires. With no GPU, run it
 * with VRAMKEEP_ALLOC_CONF=driver:sim,sim_capacity_mb:8192 */
#include <stdio.h>
#include <stdlib.h>
#include <vramkeep/vramkeep.h>

#define MIB ((size_t)1 << 20)

enum {
    LAYERS = 4,
    STEPS = 60
};

static const size_t layer_bytes_per_sample[LAYERS] = {16 * MIB, 12 * MIB, 8 * MIB, 4 * MIB};

static void check(vrk_status status)
{
    if (status != VRK_OK) {
        fprintf(stderr, "%s\n", vrk_last_error());
        exit(1);
    }
}

/* Gives false if the batch does not fit. A failed allocation leaves all else as it was. */
static bool run_step(size_t batch)
{
    void *activations[LAYERS] = {0};
    vrk_status status = VRK_OK;
    for (int layer = 0; layer < LAYERS && status == VRK_OK; layer++) {
        status = vrk_malloc(&activations[layer], batch * layer_bytes_per_sample[layer], 0);
        /* Queue the layer's kernels on stream 0 here. */
    }
    for (int layer = 0; layer < LAYERS; layer++) {
        check(vrk_free(activations[layer]));
    }
    check(status == VRK_ERROR_OUT_OF_MEMORY ? VRK_OK : status);
    return status == VRK_OK;
}

static size_t find_largest_batch(void)
{
    /* No batch can fit if its widest layer does not. */
    size_t largest_block;
    check(vrk_get_largest_allocation(0, &largest_block));
    size_t fits = 0;
    size_t too_large = largest_block / layer_bytes_per_sample[0] + 1;
    while (too_large - fits > 1) {
        size_t batch = fits + (too_large - fits) / 2;
        if (run_step(batch)) {
            fits = batch;
        } else {
            too_large = batch;
        }
        check(vrk_empty_cache()); /* so that one trial's segments do not shape the next */
    }
    return fits;
}

static void note_pressure(const vrk_watermark_info *info, void *peak)
{
    *(size_t *)peak = info->allocated_bytes;
}

int main(void)
{
    void *weights;
    vrk_device_memory memory = {.struct_size = sizeof memory};
    check(vrk_malloc(&weights, 200 * MIB, 0));
    size_t batch = find_largest_batch();
    check(vrk_get_device_memory(0, &memory));
    printf("With %zu MiB of room, the largest batch that fits is %zu\n", memory.room_bytes / MIB,
           batch);

    size_t pressure = 0;
    size_t budget = memory.allocated_bytes + memory.room_bytes;
    check(vrk_set_watermark(0, budget / 10 * 9, note_pressure, &pressure));
    void *history[STEPS] = {0};
    int failures = 0;
    for (int step = 0; step < STEPS && batch > 0; step++) {
        bool has_run = run_step(batch);
        failures += !has_run;
        if (pressure || !has_run) {
            batch = batch * 7 / 8;
            printf("Step %d: %zu MiB allocated, so the batch shrinks to %zu\n", step,
                   pressure / MIB, batch);
            pressure = 0;
            check(vrk_empty_cache());
        }
        /* Something that grows as the run goes on, such as a replay buffer. */
        check(vrk_malloc(&history[step], budget / 200, 0));
    }
    printf("Finished with a batch of %zu, %d failures\n", batch, failures);

    for (int step = 0; step < STEPS; step++) {
        check(vrk_free(history[step]));
    }
    check(vrk_free(weights));
    return batch == 0;
}
