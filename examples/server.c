/* Two models that do not fit together take turns on one card, and a KV cache grows into the rest.
 *
 * It runs on the simulated device, whose memory the host can touch. On a GPU, fill() and holds()
 * would be kernels, and the rest would be the same. */
#include <stdio.h>
#include <stdlib.h>
#include <vramkeep/vramkeep.h>

#define MIB ((size_t)1 << 20)
#define LAYERS 12
#define LAYER_BYTES (25 * MIB)
#define CACHE_STEP (2 * MIB)

typedef struct model {
    const char *name;
    vrk_pool pool;
    void *layers[LAYERS];
} model;

static void check(vrk_status status)
{
    if (status != VRK_OK) {
        fprintf(stderr, "%s\n", vrk_last_error());
        exit(1);
    }
}

/* No two words get the same value, so one that has moved is noticed too. */
static uint64_t value_for(const uint64_t *word)
{
    return ~(uint64_t)(uintptr_t)word;
}

static void fill(void *start, size_t bytes)
{
    for (uint64_t *word = start; bytes > 0; word++, bytes -= sizeof *word) {
        *word = value_for(word);
    }
}

static bool holds(const void *start, size_t bytes)
{
    const uint64_t *word = start;
    for (; bytes > 0 && *word == value_for(word); word++) {
        bytes -= sizeof *word;
    }
    return bytes == 0;
}

static void load(model *m)
{
    check(vrk_pool_open(&m->pool, m->name));
    check(vrk_pool_set_limit(m->pool, 320 * MIB));
    check(vrk_pool_use(m->pool));
    for (int i = 0; i < LAYERS; i++) {
        check(vrk_malloc(&m->layers[i], LAYER_BYTES, 0));
        fill(m->layers[i], LAYER_BYTES);
    }
    check(vrk_pool_use(VRK_POOL_DEFAULT));
}

static bool is_whole(const model *m)
{
    bool is_sound = true;
    for (int i = 0; i < LAYERS; i++) {
        is_sound = is_sound && holds(m->layers[i], LAYER_BYTES);
    }
    return is_sound;
}

static void swap(const model *out, const model *in)
{
    vrk_pool_stats stats = {.struct_size = sizeof stats};
    check(vrk_pool_pause(out->pool, 0));
    check(vrk_pool_resume(in->pool));
    check(vrk_pool_get_stats(out->pool, 0, &stats));
    printf("%s is running, and %zu MiB of %s wait on the host\n", in->name, stats.host_bytes / MIB,
           out->name);
}

/* The cache never moves, so kernels and graphs that have its address stay valid. */
static void *grow_cache(size_t most, size_t *size)
{
    void *cache;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.max_size = most;
    vrk_status status = vrk_malloc_ex(&cache, CACHE_STEP, 0, &options);
    for (*size = 0; status == VRK_OK; status = vrk_resize(cache, *size + CACHE_STEP)) {
        fill((char *)cache + *size, CACHE_STEP);
        *size += CACHE_STEP;
    }
    check(status == VRK_ERROR_OUT_OF_MEMORY && *size > 0 ? VRK_OK : status);
    return cache;
}

int main(void)
{
    model chat = {.name = "chat"};
    model code = {.name = "code"};
    check(vrk_configure("driver:sim,sim_capacity_mb:512,expandable_segments:True"));
    load(&chat);
    check(vrk_pool_pause(chat.pool, 0));
    load(&code);
    bool fit_together = vrk_pool_resume(chat.pool) != VRK_ERROR_OUT_OF_MEMORY;
    printf("Both at once: %s\n", fit_together ? "they fit" : vrk_last_error());

    vrk_device_memory memory = {.struct_size = sizeof memory};
    check(vrk_get_device_memory(0, &memory));
    size_t size;
    void *cache = grow_cache(memory.total_bytes, &size);
    double share = 100.0 * (double)size / (double)memory.free_bytes;
    printf("The KV cache grew to %zu MiB, %.1f%% of the free memory (simulated)\n", size / MIB,
           share);

    swap(&code, &chat);
    bool is_sound = is_whole(&chat);
    swap(&chat, &code);
    is_sound = is_sound && is_whole(&code) && holds(cache, size);
    puts(is_sound ? "Every byte is as it was written" : "Some bytes have changed");
    return !is_sound || fit_together || share < 98;
}
