/* Seeded random calls against simple models, with the full consistency check after each. */
#include "heap/bins.h"
#include "model.h"
#include "modes.h"

#include <string.h>

enum {
    SLOTS = 96,
    DEVICES = 2
};

static void check_placement(size_t max_split, uint64_t seed)
{
    static model m;
    static void *segment_bases[1 << 14];
    void *pointers[4 * SLOTS] = {0};
    m.max_split = max_split;
    for (int step = 0; step < 8000; step++) {
        void **slot = &pointers[random_below(&seed, VRK_COUNT(pointers))];
        if (random_below(&seed, 500) == 0) {
            assert_ok(vrk_empty_cache());
            model_empty_cache(&m);
        } else if (*slot) {
            assert_ok(vrk_free(*slot));
            model_free(&m, slot);
            *slot = NULL;
        } else {
            /* Half are powers of two, so that ties are common. */
            size_t size =
                step % 2 ? random_size(&seed, 27) : (size_t)512 << random_below(&seed, 18);
            *slot = allocate(size, NULL);
            model_piece expected = model_allocate(&m, size, slot);
            vrk_pointer_info info = info_of(*slot);
            void **base = &segment_bases[expected.segment];
            *base = *base ? *base : info.segment_base;
            assert_ptr_equal(*slot, (char *)*base + expected.offset);
            assert_int_equal(info.allocated_bytes, expected.size);
        }
        assert_int_equal(vrk_memory_reserved(0), model_reserved(&m));
        assert_consistent();
    }
}

TEST(placement_is_exact_best_fit)
{
    configure("driver:sim");
    check_placement(SIZE_MAX, 1);
}

TEST(compat_placement_follows_the_split_size)
{
    configure("driver:sim,compat:pytorch,max_split_size_mb:32");
    check_placement(32 * MIB, 2);
}

static vrk_block *first_by_search(vrk_block *blocks, size_t count, const vrk_block *key)
{
    vrk_block *first = NULL;
    for (vrk_block *block = blocks; block < blocks + count; block++) {
        if (block->state == VRK_BLOCK_FREE && vrk_block_precedes(key, block) &&
            (!first || vrk_block_precedes(block, first))) {
            first = block;
        }
    }
    return first;
}

TEST(crowded_size_classes_stay_in_order_as_rings_and_as_trees)
{
    enum {
        BLOCKS = 1200,
        SMALLEST = 1 << 20,
        STEP = 8192
    };
    static vrk_block blocks[BLOCKS];
    static vrk_bins bins;
    vrk_bins_init(&bins, (size_t)1 << 47);
    uint64_t seed = 4;
    size_t count = 0;
    size_t times_a_tree = 0;
    for (size_t i = 0; i < BLOCKS; i++) {
        size_t size = SMALLEST + STEP * (i < BLOCKS / 3 ? 0 : 4 + random_below(&seed, 12));
        blocks[i] = (vrk_block){.size = size, .rank = i + 1, .state = VRK_BLOCK_LIVE};
    }
    /* The tides fill and drain the classes: in order, which keeps them rings, and at random. */
    for (size_t step = 0; step < (size_t)8 * BLOCKS; step++) {
        size_t tide = step / BLOCKS;
        vrk_block *block = &blocks[tide % 4 == 2 ? random_below(&seed, BLOCKS) : step % BLOCKS];
        if (tide % 2 == 0 && block->state != VRK_BLOCK_FREE) {
            block->state = VRK_BLOCK_FREE;
            vrk_bins_insert(&bins, block);
            count++;
        } else if (block->state == VRK_BLOCK_FREE) {
            vrk_bins_remove(&bins, block);
            block->state = VRK_BLOCK_LIVE;
            count--;
        }
        vrk_block key = {.size = SMALLEST + STEP * random_below(&seed, 17)};
        assert_ptr_equal(vrk_bins_best_fit(&bins, key.size), first_by_search(blocks, BLOCKS, &key));
        key.rank = random_below(&seed, BLOCKS);
        assert_ptr_equal(vrk_bins_first_after(&bins, &key), first_by_search(blocks, BLOCKS, &key));
        if (step % 16 == 0) {
            assert_int_equal(vrk_bins_audit(&bins), count);
        }
        times_a_tree += bins.classes[vrk_bin_of(&bins, block->size)].length == VRK_BIN_IS_TREE;
    }
    assert_in_range(times_a_tree, BLOCKS, 7 * BLOCKS);
}

typedef struct held {
    unsigned char *pointer;
    size_t requested;
    size_t allocated;
    int device;
} held;

typedef struct world {
    uint64_t seed;
    vrk_pool pool;
    held slots[SLOTS];
    vrk_stat bytes[DEVICES];
    int64_t ooms[DEVICES];
} world;

static vrk_stream random_stream(world *w)
{
    return (vrk_stream)random_below(&w->seed, 6);
}

/* A request that could wait has failed, so all that could come back has: every freed block, and all
 * the memory around them. */
static void assert_nothing_was_to_be_had(int device)
{
    vrk_stats stats = stats_of(device);
    assert_int_equal(stats.active.all.current, stats.allocation.all.current);
    assert_ok(vrk_empty_device_cache(device));
    assert_int_equal(vrk_memory_reserved(device), stats.reserved_bytes.all.current);
}

static void allocate_slot(world *w, held *slot)
{
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    size_t size = random_size(&w->seed, 25);
    size_t choice = random_below(&w->seed, 16);
    int device = (int)random_below(&w->seed, DEVICES);
    options.alignment = choice == 0 ? (size_t)1 << random_below(&w->seed, 22) : 0;
    options.flags = choice == 1 ? VRK_ALLOC_SHAREABLE : choice == 2 ? VRK_ALLOC_NO_WAIT : 0;
    options.pool = choice == 3 ? w->pool : VRK_POOL_DEFAULT;
    assert_ok(vrk_sim_set_device(device));
    void *pointer;
    vrk_status status = choice < 5 ? vrk_malloc_ex(&pointer, size, random_stream(w), &options)
                                   : vrk_malloc(&pointer, size, random_stream(w));
    if (status != VRK_OK) {
        assert_status(status, VRK_ERROR_OUT_OF_MEMORY);
        w->ooms[device]++;
        if (choice >= 5) {
            assert_nothing_was_to_be_had(device);
        }
        return;
    }
    for (const held *other = w->slots; other < w->slots + SLOTS; other++) {
        assert_true(!other->pointer ||
                    (uintptr_t)other->pointer + other->requested <= (uintptr_t)pointer ||
                    (uintptr_t)pointer + size <= (uintptr_t)other->pointer);
    }
    assert_int_equal((uintptr_t)pointer % vrk_max(options.alignment, 256), 0);
    *slot = (held){pointer, size, info_of(pointer).allocated_bytes, device};
    slot->pointer[0] = slot->pointer[size - 1] = (unsigned char)(slot - w->slots + 1);

    vrk_stat *bytes = &w->bytes[device];
    bytes->current += (int64_t)slot->allocated;
    bytes->allocated += (int64_t)slot->allocated;
    bytes->peak = bytes->current > bytes->peak ? bytes->current : bytes->peak;
}

static void free_slot(world *w, held *slot)
{
    assert_int_equal(slot->pointer[0], slot - w->slots + 1);
    assert_int_equal(slot->pointer[slot->requested - 1], slot - w->slots + 1);
    size_t choice = random_below(&w->seed, 12);
    if (choice < 2) {
        assert_ok(
            (choice ? vrk_record_stream : vrk_mark_last_use)(slot->pointer, random_stream(w)));
    }
    choice = random_below(&w->seed, 12);
    assert_ok(choice == 0   ? vrk_free_on_stream(slot->pointer, random_stream(w))
              : choice == 1 ? vrk_free_sync(slot->pointer)
              : choice == 2 ? vrk_free_deferred(slot->pointer)
                            : vrk_free(slot->pointer));
    assert_status(vrk_free(slot->pointer), VRK_ERROR_INVALID_POINTER);
    w->bytes[slot->device].current -= (int64_t)slot->allocated;
    w->bytes[slot->device].freed += (int64_t)slot->allocated;
    *slot = (held){0};
}

static void do_something_rare(world *w)
{
    static const char *const changes[] = {
        "max_split_size_mb:24",
        "max_split_size_mb:unlimited",
        "expandable_segments:True",
        "expandable_segments:False",
        "page_size_mb:6",
        "compat:pytorch",
        "compat:none",
        "compat:none,caching:True",
        "caching:False",
        "caching:True",
        "roundup_power2_divisions:4",
        "roundup_power2_divisions:0",
        "garbage_collection_threshold:0.5",
        "garbage_collection_threshold:0",
        "memory_limit_mb:100",
        "memory_limit_mb:unlimited",
    };
    int device = (int)random_below(&w->seed, DEVICES);
    switch (random_below(&w->seed, 6)) {
    case 0:
        assert_ok(vrk_empty_device_cache(device));
        break;
    case 1:
        assert_ok(vrk_trim(device, random_size(&w->seed, 27)));
        break;
    case 2:
        assert_ok(vrk_reset_peak_stats(device));
        w->bytes[device].peak = w->bytes[device].current;
        break;
    case 3:
        assert_ok(vrk_release_stream(random_stream(w)));
        break;
    default:
        configure("%s", changes[random_below(&w->seed, VRK_COUNT(changes))]);
    }
}

TEST(any_calls_keep_blocks_apart_and_statistics_exact)
{
    static world w = {.seed = 3};
    static warning_log quiet;
    gather_warnings(&quiet);
    configure("driver:sim,sim_devices:%d,sim_capacity_mb:160", DEVICES);
    assert_ok(vrk_pool_open(&w.pool, "side"));
    for (int step = 0; step < 10000; step++) {
        held *slot = &w.slots[random_below(&w.seed, SLOTS)];
        if (random_below(&w.seed, 40) == 0) {
            do_something_rare(&w);
        } else {
            (slot->pointer ? free_slot : allocate_slot)(&w, slot);
        }
        for (int device = 0; device < DEVICES; device++) {
            vrk_stats stats = stats_of(device);
            assert_memory_equal(&stats.allocated_bytes.all, &w.bytes[device], sizeof(vrk_stat));
            assert_int_equal(stats.num_ooms, w.ooms[device]);
        }
        assert_consistent();
    }
    assert_true(w.ooms[0] > 0);
    for (held *slot = w.slots; slot < w.slots + SLOTS; slot++) {
        if (slot->pointer) {
            free_slot(&w, slot);
        }
    }
    assert_ok(vrk_empty_cache());
    assert_int_equal(vrk_memory_reserved(0) + vrk_memory_reserved(1), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(placement_is_exact_best_fit),
        cmocka_unit_test(compat_placement_follows_the_split_size),
        cmocka_unit_test(crowded_size_classes_stay_in_order_as_rings_and_as_trees),
        IN_BOTH_MODES(any_calls_keep_blocks_apart_and_statistics_exact),
    };
    return run_isolated(tests);
}
