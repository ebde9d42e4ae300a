/* Memory that is claimed before it is idle goes back only if a proof comes. */
#include "cache/cuda/inside/inside.h"
#include "cache/supply/supply.h"

/* A record's contents are left over, so they may look like a stamp that was proven long ago. */
static void age_spare_records(const vrk_slab *records)
{
    for (vrk_block *spare = records->spare; spare; memcpy(&spare, spare, sizeof(void *))) {
        spare->freed_at = 0;
    }
}

TEST(what_cannot_be_proven_stays_and_is_not_counted_as_released)
{
    begin_scene();
    configure("context_sync:False");
    take(3 * MIB, own); /* so the pages are cut from the middle of a free block */
    subject = take(4 * WHOLE, own);
    free_subject();
    size_t reserved = vrk_memory_reserved(0);
    vrk_cache *cache = device_cache();
    vrk_search search = {.cache = cache};
    vrk_cache_lock(cache);
    vrk_cache_begin_growth(cache);
    age_spare_records(&cache->block_records);
    size_t released = vrk_reclaim(cache, (vrk_reclaim_rule){.claimant = &search});
    vrk_cache_end_growth(cache);
    vrk_cache_unlock(cache);
    assert_int_equal(released, 0);
    assert_int_equal(vrk_memory_reserved(0), reserved);
    assert_true(comes_back(subject, own));
}

int run_claim_tests(void)
{
    const struct CMUnitTest tests[] = {
        BOTH_MODES(what_cannot_be_proven_stays_and_is_not_counted_as_released),
    };
    return run_isolated(tests);
}
