/* Records that are given back, and records that have run out when the host has no more memory. */
#include "cache/cuda/inside/inside.h"

#define RATIO "max_reserved_ratio:1.01,expandable_segments:True"

static atomic_bool is_starved, refuses_calloc;

/* The linker's --wrap sends the library's calls here. */
void *__real_malloc(size_t size);
void *__wrap_malloc(size_t size);
void *__wrap_malloc(size_t size)
{
    return is_starved ? NULL : __real_malloc(size);
}

void *__real_calloc(size_t count, size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_calloc(size_t count, size_t size)
{
    return refuses_calloc ? NULL : __real_calloc(count, size);
}

/* The slab still frees its spare records at its end. */
static void starve(vrk_slab *slab)
{
    for (; slab->spare; slab->capacity--) {
        vrk_slab_take(slab);
    }
    is_starved = true;
}

/* Leaves two holes of 4 * WHOLE, with `subject` after them. */
static vrk_cache *begin_with_holes(void)
{
    void *holes[2];
    begin_scene_on(machine(80 * GIB));
    for (size_t i = 0; i < VRK_COUNT(holes); i++) {
        holes[i] = take(4 * WHOLE, own).pointer;
        subject = take(WHOLE, own);
    }
    for (size_t i = 0; i < VRK_COUNT(holes); i++) {
        assert_ok(vrk_free(holes[i]));
    }
    return cache_for(VRK_MEMORY_DEVICE);
}

TEST(with_no_record_for_a_segment_the_range_grows_and_no_alias_is_used)
{
    vrk_cache *cache = begin_with_holes();
    churn(8 * WHOLE, own);
    starve(&cache->segment_records);
    assert_ptr_equal(take(8 * WHOLE, own).pointer, (char *)subject.pointer + WHOLE);
}

TEST(with_none_for_a_block_the_request_fails_and_the_alias_stays_good)
{
    void *pointer;
    vrk_cache *cache = begin_with_holes();
    churn(8 * WHOLE, own);
    starve(&cache->block_records);
    assert_status(vrk_malloc(&pointer, 8 * WHOLE, own), VRK_ERROR_OUT_OF_HOST_MEMORY);
    is_starved = false;
    take(8 * WHOLE, own);
    assert_int_equal(vrk_memory_reserved(0), 10 * WHOLE);
}

TEST(pages_that_cannot_be_cut_from_their_block_stay)
{
    begin_scene();
    take(3 * MIB, own);
    assert_ok(vrk_free_sync(take(4 * WHOLE, own).pointer));
    size_t reserved = vrk_memory_reserved(0);
    starve(&cache_for(VRK_MEMORY_DEVICE)->block_records);
    assert_ok(vrk_empty_cache());
    assert_int_equal(vrk_memory_reserved(0), reserved);
    is_starved = false;
    assert_ok(vrk_empty_cache());
    assert_in_range(vrk_memory_reserved(0), 3 * MIB, WHOLE);
}

TEST(a_synchronous_free_needs_no_record_of_a_use)
{
    begin_scene();
    subject = take_kind(WHOLE, own, VRK_MEMORY_PINNED);
    share(subject, own, other);
    starve(&cache_for(VRK_MEMORY_PINNED)->use_records);
    assert_ok(vrk_free_sync(subject.pointer));
}

TEST(an_alias_that_has_no_record_is_not_said_to_have_been_made)
{
    vrk_holes holes;
    vrk_cache *cache = begin_with_holes();
    vrk_cache_lock(cache);
    vrk_cache_begin_growth(cache);
    vrk_heap *heap = vrk_find_live(cache, subject.pointer)->heap;
    vrk_search search = {.cache = cache, .arena = heap->owner, .heap = heap, .size = 8 * WHOLE};
    vrk_find_holes(heap, WHOLE, &holes);
    refuses_calloc = true;
    assert_false(vrk_alias_make(&search, &holes));
    refuses_calloc = false;
    assert_true(vrk_alias_make(&search, &holes));
    vrk_cache_end_growth(cache);
    vrk_cache_unlock(cache);
}

TEST(a_mark_that_has_ended_leaves_its_record_in_no_list)
{
    begin_scene();
    take_marked(WHOLE);
    const vrk_arena *arena =
        vrk_find_live(cache_for(VRK_MEMORY_DEVICE), subject.pointer)->heap->owner;
    assert_ok(vrk_free(subject.pointer));
    assert_false(vrk_list_is_empty(&arena->marks));
    fake_cuda_finish_all();
    assert_true(comes_back(subject, own));
    assert_true(vrk_list_is_empty(&arena->marks));
}

TEST(a_free_that_cannot_note_a_suspected_capture_fails)
{
    begin_scene();
    keep_company();
    take_shared();
    begin_capture(other);
    starve(&cache_for(VRK_MEMORY_DEVICE)->use_records);
    assert_status(vrk_free(subject.pointer), VRK_ERROR_OUT_OF_HOST_MEMORY);
    assert_true(vrk_owns(subject.pointer));
}

TEST(the_table_of_live_blocks_grows_with_their_records)
{
    begin_scene();
    for (int i = 0; i < 2000; i++) {
        allocate(KIB, own);
    }
    assert_true((size_t)1 << (64 - cache_for(VRK_MEMORY_DEVICE)->live.shift) >= 2000);
}

#define assert_audit_sees_one_more(count, flaw)     \
    do {                                            \
        (count)++;                                  \
        const char *found = vrk_cache_audit(cache); \
        (count)--;                                  \
        assert_contains(found ? found : "", flaw);  \
    } while (0)

TEST(the_audit_sees_a_record_or_a_reference_that_has_leaked)
{
    begin_scene();
    take_marked(WHOLE);
    vrk_cache *cache = cache_for(VRK_MEMORY_DEVICE);
    const vrk_block *block = vrk_find_live(cache, subject.pointer);
    vrk_stream_state *user = block->uses->stream;
    assert_audit_sees_one_more(cache->segment_records.capacity, "segments' records");
    assert_audit_sees_one_more(cache->block_records.capacity, "blocks' records");
    assert_audit_sees_one_more(cache->use_records.capacity, "uses' records");
    assert_audit_sees_one_more(cache->fence_records.capacity, "fences' records");
    assert_audit_sees_one_more(user->references, "references to streams");
    assert_audit_sees_one_more(block->uses->mark->references, "references to fences");
    assert_audit_sees_one_more(user->unfenced_bytes, "unfenced bytes");
    assert_audit_sees_one_more(user->handle_users, "not let go");
    assert_audit_sees_one_more(block->heap->owner->references, "not let go");
    assert_audit_sees_one_more(cache->calls_in_hand, "in hand");
    assert_audit_sees_one_more(cache->stream_count, "count of streams");
    assert_audit_sees_one_more(cache->counters->pending_blocks, "pending blocks");
}

int run_slab_tests(void)
{
    const struct CMUnitTest tests[] = {
        CASE_WITH(with_no_record_for_a_segment_the_range_grows_and_no_alias_is_used, "", RATIO),
        CASE_WITH(with_none_for_a_block_the_request_fails_and_the_alias_stays_good, "", RATIO),
        EXPANDABLE(pages_that_cannot_be_cut_from_their_block_stay),
        FIXED(a_synchronous_free_needs_no_record_of_a_use),
        CASE_WITH(an_alias_that_has_no_record_is_not_said_to_have_been_made, "", RATIO),
        FIXED(a_mark_that_has_ended_leaves_its_record_in_no_list),
        FIXED(a_free_that_cannot_note_a_suspected_capture_fails),
        FIXED(the_table_of_live_blocks_grows_with_their_records),
        FIXED(the_audit_sees_a_record_or_a_reference_that_has_leaked),
    };
    return run_isolated(tests);
}
