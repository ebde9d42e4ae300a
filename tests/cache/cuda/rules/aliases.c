/* When an alias may be made, used and unmapped, and that the audit sees a slip. */
#include "cache/supply/aliases.h"
#include "api/process.h"
#include "cache/cuda/rules/scene.h"

#define ALIASES(test) CASE_WITH(test, "", "max_reserved_ratio:1.01,expandable_segments:True")
#define HOLE (128 * MIB)

static buffer kept[3];

/* Leaves three holes, whose work is pending, between three live blocks. */
static void make_holes(void)
{
    void *holes[VRK_COUNT(kept)];
    for (size_t i = 0; i < VRK_COUNT(kept); i++) {
        holes[i] = take(HOLE, own).pointer;
        kept[i] = take(WHOLE, own);
    }
    for (size_t i = 0; i < VRK_COUNT(kept); i++) {
        assert_ok(vrk_free(holes[i]));
    }
}

static void begin_with_holes(void)
{
    begin_scene_on(machine(80 * GIB));
    make_holes();
}

TEST(a_piece_whose_pages_were_released_is_not_used_again)
{
    begin_with_holes();
    churn(3 * HOLE, own);
    buffer staying = take(HOLE, own);
    assert_ok(vrk_empty_cache());
    buffer refills[] = {take(HOLE, own), take(HOLE, own)};
    assert_ok(vrk_free(refills[0].pointer));
    assert_ok(vrk_free(refills[1].pointer));
    assert_ok(vrk_free(staying.pointer));
    take(3 * HOLE, own);
}

TEST(releasing_other_pages_leaves_an_alias_usable)
{
    begin_with_holes();
    subject = take(3 * HOLE, own);
    churn(WHOLE, own);
    assert_ok(vrk_empty_cache());
    assert_ok(vrk_free(subject.pointer));
    fake_cuda_clear_calls();
    assert_true(comes_back(subject, own));
    assert_int_equal(fake_cuda_calls("cuMemMap"), 0);
    assert_ok(vrk_suspend_sync()); /* which would wait for ever if a lockout were miscounted */
}

TEST(a_range_with_aliases_stays_with_its_arena)
{
    begin_with_holes();
    churn(3 * HOLE, own);
    for (size_t i = 0; i < VRK_COUNT(kept); i++) {
        assert_ok(vrk_free(kept[i].pointer));
    }
    assert_ok(vrk_release_stream(own));
    fake_cuda_finish_all();
    churn(WHOLE, other);
    assert_all_returns();
}

TEST(an_alias_is_not_unmapped_under_pending_work_and_their_number_has_a_limit)
{
    void *live[24] = {0};
    uint64_t seed = 1;
    size_t most = 0;
    begin_scene_on(machine(80 * GIB));
    for (int i = 0; i < 2500; i++) {
        void **slot = &live[random_below(&seed, VRK_COUNT(live))];
        assert_ok(vrk_free(*slot));
        *slot = take((1 + random_below(&seed, 400)) * MIB, own).pointer;
        most = vrk_max(most, fake_cuda_count_live().reservations);
    }
    assert_in_range(most, 128, 128 + VRK_COUNT(live) + 2);
    assert_in_range(fake_cuda_calls("cuEventRecord"), 1, 2);
}

static void check_failure(const char *function, CUresult error, bool has_aliased)
{
    warning_log warnings;
    begin_with_holes();
    gather_warnings(&warnings);
    if (has_aliased) {
        take(3 * HOLE, own);
        make_holes();
    }
    fake_cuda_fail(function, 1, false, error);
    take(3 * HOLE, own);
    assert_int_equal(fake_cuda_faults_fired(), 1);
    assert_int_equal(warnings.count, 0);
}

TEST(an_alias_that_finds_no_addresses_does_not_end_aliasing)
{
    check_failure("cuMemAddressReserve", CUDA_ERROR_OUT_OF_MEMORY, false);
}

TEST(nor_does_any_failure_once_one_has_been_made)
{
    check_failure("cuMemAddressReserve", PASSING_ERROR, true);
}

TEST(an_alias_is_made_of_the_largest_holes_and_the_smallest_that_has_the_rest)
{
    const size_t sizes[] = {96 * MIB, 256 * MIB, 64 * MIB, 32 * MIB, 128 * MIB};
    buffer holes[VRK_COUNT(sizes)];
    begin_scene_on(machine(80 * GIB));
    for (size_t i = 0; i < VRK_COUNT(sizes); i++) {
        holes[i] = take(sizes[i], own);
        take(WHOLE, own);
    }
    for (size_t i = 0; i < VRK_COUNT(sizes); i++) {
        assert_ok(vrk_free(holes[i].pointer));
    }
    take(320 * MIB, own);
    assert_true(comes_back(holes[4], own));
    assert_true(comes_back(holes[0], own));
    assert_true(comes_back(holes[3], own));
}

static vrk_block *record_of(buffer live)
{
    vrk_block *found = vrk_find_live(vrk_process_allocator()->caches, live.pointer);
    assert_non_null(found);
    return found;
}

#define assert_audit_sees(arena, field, wrong)     \
    do {                                           \
        __typeof__(field) right = (field);         \
        (field) = (wrong);                         \
        assert_non_null(vrk_aliases_audit(arena)); \
        (field) = right;                           \
        assert_null(vrk_aliases_audit(arena));     \
    } while (0)

TEST(the_audit_sees_each_kind_of_slip)
{
    begin_with_holes();
    subject = take(3 * HOLE, own);
    vrk_cache *cache = vrk_process_allocator()->caches;
    vrk_block *aliased = record_of(subject);
    vrk_block *neighbour = record_of(kept[0]);
    const vrk_arena *arena = aliased->heap->owner;
    vrk_alias *alias = aliased->segment->alias;
    vrk_block *lent = VRK_CONTAINER(aliased->segment->lent.next, vrk_block, link);
    size_t last = 3 * HOLE / cache->granule - 1;
    assert_audit_sees(arena, lent->address, lent->address + MIB);
    assert_audit_sees(arena, alias->pieces[2].home.size, HOLE - MIB);
    assert_audit_sees(arena, alias->piece_count, 2);
    assert_audit_sees(arena, alias->range.granules[0].state, VRK_PAGE_NONE);
    assert_audit_sees(arena, alias->range.granules[last].state, VRK_PAGE_NONE);
    assert_audit_sees(arena, aliased->state, VRK_BLOCK_FREE);
    assert_audit_sees(arena, aliased->prev, neighbour);
    assert_audit_sees(arena, neighbour->state, VRK_BLOCK_LENT);
    assert_audit_sees(arena, alias->blocks, 0);

    /* The lent bytes still add up, but they are the wrong ones. */
    vrk_block *spare = record_of(take(HOLE, own));
    lent->state = VRK_BLOCK_FREE;
    spare->state = VRK_BLOCK_LENT;
    assert_non_null(vrk_aliases_audit(arena));
    lent->state = VRK_BLOCK_LENT;
    spare->state = VRK_BLOCK_LIVE;
}

static void suspend(void)
{
    assert_ok(vrk_suspend_sync());
}

TEST(no_alias_is_made_if_a_capture_is_announced_during_the_request)
{
    begin_with_holes();
    assert_ok(vrk_register_stream(other));
    buffer ballast = take(WHOLE, other);
    assert_ok(vrk_free(ballast.pointer));
    fake_cuda_clear_calls();
    before_call("cuEventSynchronize", 1, suspend);
    take(3 * HOLE, own);
    assert_int_equal(fake_cuda_calls("cuMemAddressReserve"), 0);
    suspend(); /* which would wait for ever if a lockout were miscounted */
}

TEST(of_equal_holes_it_takes_the_lowest)
{
    begin_with_holes();
    take(2 * HOLE, own);
    assert_ptr_equal(take(HOLE, own).pointer, (char *)kept[2].pointer - HOLE);
}

TEST(only_the_largest_128_holes_are_looked_at)
{
    void *holes[VRK_MOST_HOLES + 8];
    begin_scene_on(machine(80 * GIB));
    for (size_t i = 0; i < VRK_COUNT(holes); i++) {
        holes[i] = take(i < 8 ? WHOLE : 2 * WHOLE, own).pointer;
        take(WHOLE, own);
    }
    for (size_t i = 0; i < VRK_COUNT(holes); i++) {
        assert_ok(vrk_free(holes[i]));
    }
    size_t reserved = vrk_memory_reserved(0);
    take(2 * WHOLE * VRK_MOST_HOLES, own);
    assert_int_equal(vrk_memory_reserved(0), reserved);
    assert_ptr_equal(take(WHOLE, own).pointer, holes[0]);
}

TEST(a_hole_that_ends_where_a_piece_begins_does_not_hide_the_rest_of_it)
{
    begin_scene_on(machine(80 * GIB));
    buffer before = take(WHOLE, own);
    make_holes();
    char *aliased = churn(3 * HOLE, own);
    assert_ptr_equal(take(WHOLE, own).pointer, (char *)before.pointer + WHOLE);
    assert_ok(vrk_free(before.pointer));
    assert_ptr_equal(take(3 * HOLE - WHOLE, own).pointer, aliased + WHOLE);
}

TEST(a_driver_that_has_only_run_short_has_not_yet_made_an_alias)
{
    warning_log warnings;
    check_failure("cuMemAddressReserve", CUDA_ERROR_OUT_OF_MEMORY, false);
    gather_warnings(&warnings);
    fake_cuda_fail("cuMemAddressReserve", 1, false, PASSING_ERROR);
    take(3 * HOLE, own);
    assert_contains(warnings.text, "will not map a page twice");
}

static buffer take_on_own(size_t size)
{
    return take(size, own);
}

static buffer take_for_any_stream(size_t size)
{
    return take_unordered(size, own);
}

/* Each request is larger than every hole and every alias so far. */
static size_t most_aliases_of(size_t requests, buffer (*taking)(size_t size),
                              vrk_status (*freeing)(void *pointer))
{
    void *holes[3];
    size_t most = 0;
    begin_scene_on(machine(80 * GIB));
    configure("page_size_mb:2");
    for (size_t i = 0; i < VRK_COUNT(holes); i++) {
        holes[i] = taking(2 * HOLE).pointer;
        taking(WHOLE);
    }
    for (size_t i = 0; i < VRK_COUNT(holes); i++) {
        assert_ok(freeing(holes[i]));
    }
    for (size_t i = 1; i <= requests; i++) {
        assert_ok(freeing(taking(2 * HOLE + i * 2 * MIB).pointer));
        most = vrk_max(most, fake_cuda_count_live().reservations - 1);
    }
    return most;
}

static size_t most_aliases(buffer (*taking)(size_t size), vrk_status (*freeing)(void *pointer))
{
    return most_aliases_of(130, taking, freeing);
}

TEST(up_to_32_aliases_with_no_block_are_kept)
{
    assert_int_equal(most_aliases(take_on_own, vrk_free_sync), 32);
}

TEST(or_128_while_their_work_is_pending)
{
    assert_int_equal(most_aliases(take_on_own, vrk_free), 128);
}

static vrk_status free_on_own_and_finish(void *pointer)
{
    vrk_status status = vrk_free_on_stream(pointer, own);
    fake_cuda_finish_all();
    return status;
}

TEST(those_whose_blocks_came_back_idle_need_no_proof)
{
    assert_int_equal(most_aliases(take_for_any_stream, free_on_own_and_finish), 32);
    assert_int_equal(context_proofs(), 0);
}

TEST(idle_holes_are_kept_for_an_alias_while_other_streams_memory_goes)
{
    begin_with_holes();
    assert_ok(vrk_free_sync(take(WHOLE, other).pointer));
    fake_cuda_clear_calls();
    take(3 * HOLE, own);
    assert_int_equal(fake_cuda_calls("cuMemCreate"), 0);
    assert_int_equal(vrk_memory_reserved(0), vrk_memory_allocated(0));
}

TEST(the_aliases_that_a_request_drops_make_room_for_its_own)
{
    assert_int_equal(most_aliases_of(128, take_on_own, vrk_free), 128);
    assert_ok(vrk_free_sync(take(WHOLE, own).pointer));
    fake_cuda_clear_calls();
    take(5 * HOLE, own);
    assert_int_equal(fake_cuda_calls("cuMemCreate"), 0);
    assert_int_equal(fake_cuda_count_live().reservations - 1, 32);
}

int run_alias_rules(void)
{
    const struct CMUnitTest tests[] = {
        ALIASES(a_piece_whose_pages_were_released_is_not_used_again),
        ALIASES(releasing_other_pages_leaves_an_alias_usable),
        ALIASES(a_range_with_aliases_stays_with_its_arena),
        ALIASES(an_alias_is_not_unmapped_under_pending_work_and_their_number_has_a_limit),
        ALIASES(an_alias_that_finds_no_addresses_does_not_end_aliasing),
        ALIASES(nor_does_any_failure_once_one_has_been_made),
        ALIASES(an_alias_is_made_of_the_largest_holes_and_the_smallest_that_has_the_rest),
        ALIASES(the_audit_sees_each_kind_of_slip),
        ALIASES(no_alias_is_made_if_a_capture_is_announced_during_the_request),
        ALIASES(of_equal_holes_it_takes_the_lowest),
        ALIASES(only_the_largest_128_holes_are_looked_at),
        ALIASES(a_hole_that_ends_where_a_piece_begins_does_not_hide_the_rest_of_it),
        ALIASES(a_driver_that_has_only_run_short_has_not_yet_made_an_alias),
        ALIASES(up_to_32_aliases_with_no_block_are_kept),
        ALIASES(or_128_while_their_work_is_pending),
        ALIASES(those_whose_blocks_came_back_idle_need_no_proof),
        ALIASES(idle_holes_are_kept_for_an_alias_while_other_streams_memory_goes),
        ALIASES(the_aliases_that_a_request_drops_make_room_for_its_own),
    };
    return run_isolated(tests);
}
