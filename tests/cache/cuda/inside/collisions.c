/* Records whose hashes are equal are still told apart. */
#include "cache/cuda/inside/inside.h"

TEST(a_stream_is_not_found_by_another_name_with_its_hash)
{
    begin_scene();
    subject = take(KIB, own);
    const vrk_cache *cache = cache_for(VRK_MEMORY_DEVICE);
    const vrk_stream_state *stream = vrk_find_live(cache, subject.pointer)->heap->owner->stream;
    vrk_stream_name name = {stream->key, 0}, alike = {stream->key - ((uint64_t)1 << 32), 1};
    assert_int_equal(vrk_name_hash(alike), vrk_name_hash(name));
    assert_ptr_equal(vrk_stream_find(cache, name), stream);
    assert_null(vrk_stream_find(cache, alike));
}

TEST(a_use_is_not_taken_for_that_of_another_block_or_stream_or_graph)
{
    static vrk_block stranger;
    static vrk_capture graph;
    begin_scene();
    subject = take(KIB, own);
    for (int i = 0; i < 9; i++) {
        assert_ok(vrk_record_stream(subject.pointer, new_stream()));
    }
    vrk_cache *cache = cache_for(VRK_MEMORY_DEVICE);
    vrk_cache_lock(cache);
    vrk_block *block = vrk_find_live(cache, subject.pointer);
    vrk_use *far = block->uses;
    while (!far->is_far) {
        far = far->next;
    }
    vrk_use decoys[] = {{.block = &stranger, .stream = far->stream},
                        {.block = block, .stream = block->uses->stream},
                        {.block = block, .stream = far->stream, .graph = &graph}};
    for (size_t i = 0; i < VRK_COUNT(decoys); i++) {
        vrk_hash_add(&cache->uses_by_user, &decoys[i].by_user, far->by_user.key);
        assert_ptr_equal(vrk_use_add(block, far->stream, NULL), far);
        vrk_hash_remove(&cache->uses_by_user, &decoys[i].by_user);
    }
    vrk_cache_unlock(cache);
}

int run_collision_tests(void)
{
    const struct CMUnitTest tests[] = {
        FIXED(a_stream_is_not_found_by_another_name_with_its_hash),
        FIXED(a_use_is_not_taken_for_that_of_another_block_or_stream_or_graph),
    };
    return run_isolated(tests);
}
