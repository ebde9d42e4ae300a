/* Seeded random calls that move memory about under live blocks. The model is the simplest there is:
 * every block keeps what was written to it, through whichever address its pages are reached. */
#include "support/check.h"

#include <string.h>
#include <sys/mman.h>

enum {
    SLOTS = 14,
    STRIDE = 1 << 20
};

typedef struct held {
    char *pointer;
    size_t size;
    uint64_t mark;
} held;

static size_t place_of(const held *block, size_t index)
{
    return vrk_min(index * STRIDE, block->size - sizeof block->mark);
}

static void write_marks(held *block, uint64_t mark)
{
    block->mark = mark;
    for (size_t i = 0; i <= block->size / STRIDE + 1; i++) {
        memcpy(block->pointer + place_of(block, i), &mark, sizeof mark);
    }
}

static void check_marks(const held *block, size_t up_to)
{
    for (size_t i = 0; block->pointer && i <= block->size / STRIDE + 1; i++) {
        if (place_of(block, i) + sizeof block->mark <= up_to) {
            assert_memory_equal(block->pointer + place_of(block, i), &block->mark,
                                sizeof block->mark);
        }
    }
}

static size_t any_size(uint64_t *seed)
{
    return sizeof(uint64_t) *
           (random_below(seed, 4) ? 1 + random_below(seed, 20 * MIB) : random_size(seed, 20));
}

static void replace(held *block, vrk_pool pool, uint64_t *seed)
{
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    size_t choice = random_below(seed, 12);
    options.pool = choice < 2 ? pool : VRK_POOL_DEFAULT;
    options.max_size = choice == 1 || choice == 2 ? GIB : 0;
    options.alignment = choice == 3 ? 4 * MIB : 0;
    assert_ok(vrk_free(block->pointer));
    *block = (held){.size = any_size(seed)};
    vrk_status status = vrk_malloc_ex((void **)&block->pointer, block->size, NULL, &options);
    assert_ok(status == VRK_ERROR_OUT_OF_MEMORY ? VRK_OK : status);
}

static void resize(held *block, size_t size)
{
    vrk_status status = vrk_resize(block->pointer, size);
    assert_ok(status == VRK_ERROR_OUT_OF_MEMORY || status == VRK_ERROR_NOT_SUPPORTED ? VRK_OK
                                                                                     : status);
    check_marks(block, status == VRK_OK ? size : SIZE_MAX);
    block->size = status == VRK_OK ? size : block->size;
}

static void check_bytes(uint64_t seed, bool can_pause)
{
    held blocks[SLOTS] = {{0}};
    vrk_pool pool;
    assert_ok(vrk_pool_open(&pool, "model"));
    for (int step = 0; step < 500; step++) {
        held *block = &blocks[random_below(&seed, SLOTS)];
        size_t choice = random_below(&seed, 100);
        if (choice < 2) {
            assert_ok(vrk_trim(0, choice * 600 * MIB));
        } else if (choice == 2) {
            assert_ok(can_pause ? vrk_pool_pause(pool, 0) : VRK_OK);
            assert_consistent();
            assert_ok(vrk_pool_resume(pool));
        } else if (choice < 20 && block->pointer) {
            resize(block, any_size(&seed));
        } else {
            replace(block, pool, &seed);
        }
        if (choice > 2 && block->pointer) {
            write_marks(block, random_next(&seed));
        }
        size_t requested = 0;
        for (const held *each = blocks; each < blocks + SLOTS; each++) {
            check_marks(each, SIZE_MAX);
            requested += each->pointer ? each->size : 0;
        }
        assert_int_equal(stats_of(0).requested_bytes.all.current, requested);
        assert_consistent();
    }
}

TEST(blocks_keep_their_bytes_in_fixed_segments)
{
    configure("driver:sim,sim_capacity_mb:1200,max_reserved_ratio:1.1");
    check_bytes(1, false);
}

TEST(and_on_pages_with_aliases)
{
    configure("driver:sim,sim_capacity_mb:1200,max_reserved_ratio:1.01,expandable_segments:True");
    check_bytes(2, true);
}

/* An emulator such as qemu-user cannot. */
static bool host_maps_twice(void)
{
    char *both = mmap(NULL, 2 * MIB, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(both != MAP_FAILED);
    bool does = mremap(both, 0, MIB, MREMAP_MAYMOVE | MREMAP_FIXED, both + MIB) != MAP_FAILED;
    munmap(both, 2 * MIB);
    return does;
}

/* The freed bytes are still there, at the new address. */
TEST(two_addresses_of_a_simulated_page_are_the_same_bytes)
{
    if (!host_maps_twice()) {
        skip();
    }
    configure("driver:sim,max_reserved_ratio:1.01,expandable_segments:True");
    char *holes[2];
    for (int i = 0; i < 2; i++) {
        holes[i] = allocate(64 * MIB, NULL);
        holes[i][0] = 'x';
        allocate(16 * MIB, NULL);
    }
    assert_ok(vrk_free(holes[0]));
    assert_ok(vrk_free(holes[1]));
    char *both = allocate(128 * MIB, NULL);
    assert_int_equal(vrk_memory_reserved(0), 160 * MIB);
    assert_int_equal(both[0] + both[64 * MIB], 2 * 'x');
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_keep_their_bytes_in_fixed_segments),
        cmocka_unit_test(and_on_pages_with_aliases),
        cmocka_unit_test(two_addresses_of_a_simulated_page_are_the_same_bytes),
    };
    return run_isolated(tests);
}
