/* With no host memory for the record of a use, a call fails and the block stays live. */
#include "cache/cuda/rules/scene.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

static atomic_bool is_starved;
static atomic_long balance;

long host_allocations(void)
{
    return balance;
}

static void *counted(void *memory)
{
    balance += memory != NULL;
    return memory;
}

/* The linker's --wrap sends the library's calls here. */
void *__real_malloc(size_t size);
void *__wrap_malloc(size_t size);
void *__wrap_malloc(size_t size)
{
    return is_starved ? NULL : counted(__real_malloc(size));
}

void *__real_calloc(size_t count, size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_calloc(size_t count, size_t size)
{
    return counted(__real_calloc(count, size));
}

void __real_free(void *memory);
void __wrap_free(void *memory);
void __wrap_free(void *memory)
{
    balance -= memory != NULL;
    __real_free(memory);
}

typedef int thread_maker(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
thread_maker __real_pthread_create, __wrap_pthread_create;
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*function)(void *), void *argument)
{
    return is_starved ? EAGAIN : __real_pthread_create(thread, attributes, function, argument);
}

/* Uses up the spare records of one cache, and refuses it more. */
static void starve(vrk_memory_kind kind)
{
    void *fillers[600];
    take_kind(KIB, third, kind);
    for (size_t i = 0; i < VRK_COUNT(fillers); i++) {
        fillers[i] = take_kind(KIB, own, kind).pointer;
    }
    is_starved = true;
    vrk_status status = VRK_OK;
    for (size_t i = 0; i < VRK_COUNT(fillers) && status == VRK_OK; i++) {
        status = vrk_record_stream(fillers[i], third);
    }
    assert_status(status, VRK_ERROR_OUT_OF_HOST_MEMORY);
}

static void assert_refused(vrk_status status)
{
    assert_status(status, VRK_ERROR_OUT_OF_HOST_MEMORY);
    assert_true(vrk_owns(subject.pointer));
}

TEST(no_use_by_a_stream_goes_unrecorded)
{
    begin_scene();
    take_marked(WHOLE);
    starve(VRK_MEMORY_DEVICE);
    assert_refused(vrk_record_stream(subject.pointer, third));
    assert_refused(vrk_mark_last_use(subject.pointer, third));
    subject = take(KIB, third);
    assert_refused(vrk_free_on_stream(subject.pointer, other));
}

TEST(nor_a_pinned_blocks_use_by_its_own)
{
    begin_scene();
    subject = take_kind(WHOLE, own, VRK_MEMORY_PINNED);
    starve(VRK_MEMORY_PINNED);
    assert_refused(vrk_free(subject.pointer));
}

TEST(nor_a_use_by_a_graph)
{
    begin_scene();
    subject = take(WHOLE, own);
    open_capture(other);
    CUgraphExec first = end_capture(other);
    starve(VRK_MEMORY_DEVICE);
    begin_capture(other);
    assert_refused(vrk_record_stream(subject.pointer, other));
    assert_refused(vrk_free(subject.pointer));
    subject = take(KIB, third);
    assert_refused(vrk_free(subject.pointer));
    end_capture(other);
    destroy_graph(first);
}

TEST(nor_a_graphs_hold_on_a_pool)
{
    void *pointer;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    begin_scene();
    assert_ok(vrk_pool_open(&options.pool, NULL));
    begin_capture(other);
    assert_ok(vrk_malloc_ex(&pointer, KIB, other, &options));
    end_capture(other);
    starve(VRK_MEMORY_DEVICE);
    begin_capture(other);
    assert_status(vrk_malloc_ex(&pointer, KIB, other, &options), VRK_ERROR_OUT_OF_HOST_MEMORY);
    end_capture(other);
}

TEST(a_deferred_free_with_no_thread_to_ask_takes_a_capture_to_be_open)
{
    begin_scene();
    begin_capture(own);
    buffer scratch = take(KIB, own);
    subject = take(WHOLE, own);
    destroy_graph(end_capture(own));
    touch(subject, own);
    is_starved = true;
    assert_ok(vrk_free_deferred(subject.pointer));
    is_starved = false;
    assert_false(comes_back(subject, other));
    assert_ok(vrk_free(scratch.pointer));

    /* The answer has only 20 ms to come in, so a busy machine may need several tries. */
    bool is_scratch = false;
    begin_capture(own);
    for (int i = 0; i < 100 && !is_scratch; i++) {
        subject = take(KIB, own);
        assert_ok(vrk_free_deferred(subject.pointer));
        is_scratch = comes_back(subject, own);
    }
    assert_true(is_scratch);
    end_capture(own);
}

TEST(a_blocks_ninth_use_is_refused_like_its_first)
{
    begin_scene();
    subject = take(WHOLE, own);
    for (int i = 0; i < 8; i++) {
        assert_ok(vrk_record_stream(subject.pointer, new_stream()));
    }
    starve(VRK_MEMORY_DEVICE);
    assert_refused(vrk_record_stream(subject.pointer, third));
}

TEST(a_block_that_debug_mode_cannot_keep_stays_live)
{
    begin_scene();
    subject = take(WHOLE, own);
    starve(VRK_MEMORY_DEVICE);
    assert_refused(vrk_free(subject.pointer));
}

TEST(a_request_for_any_stream_fails_if_its_context_can_have_no_state)
{
    void *pointer;
    begin_scene();
    churn(KIB, NULL);
    assert_all_returns();
    is_starved = true;
    assert_status(vrk_malloc_sync(&pointer, KIB), VRK_ERROR_OUT_OF_HOST_MEMORY);
}

int run_starved_rules(void)
{
    const struct CMUnitTest tests[] = {
        FIXED(no_use_by_a_stream_goes_unrecorded),
        FIXED(nor_a_pinned_blocks_use_by_its_own),
        FIXED(nor_a_use_by_a_graph),
        FIXED(nor_a_graphs_hold_on_a_pool),
        FIXED(a_deferred_free_with_no_thread_to_ask_takes_a_capture_to_be_open),
        FIXED(a_blocks_ninth_use_is_refused_like_its_first),
        CASE_WITH(a_block_that_debug_mode_cannot_keep_stays_live, "", "debug:True"),
        FIXED(a_request_for_any_stream_fails_if_its_context_can_have_no_state),
    };
    return run_isolated(tests);
}
