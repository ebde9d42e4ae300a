/* Pages that come and go under addresses that graphs use. */
#include "tools/doctor/checks.h"

/* On a GPU, the graph has a memset, a memcpy and a kernel node. They fill `result` with `value`,
 * or its second half from `source` if there is one. */
static vrk_status capture_fill(vrk_probe_env *env, void *result, const void *source,
                               size_t scratch_size, unsigned char value, CUgraphExec *executable)
{
    void *scratch;
    CUgraph graph;
    DRIVER(StreamBeginCapture(env->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    VRK_TRY(vrk_doctor_allocate(env, &scratch, scratch_size, value));
    DRIVER(MemcpyDtoDAsync(at(result), at(scratch), BLOCK / 2, env->stream));
    VRK_TRY(vrk_doctor_copy(env, at(result) + BLOCK / 2,
                            source ? at(source) : at(scratch) + scratch_size - BLOCK / 2,
                            BLOCK / 2));
    LIBRARY(vrk_free(scratch));
    DRIVER(StreamEndCapture(env->stream, &graph));
    DRIVER(GraphInstantiateWithFlags(executable, graph, 0));
    DRIVER(GraphDestroy(graph));
    return VRK_OK;
}

static vrk_status launch_and_verify(vrk_probe_env *env, CUgraphExec executable, void *result,
                                    unsigned char value, const char *what)
{
    DRIVER(MemsetD8Async(at(result), 0, BLOCK, env->stream));
    DRIVER(GraphLaunch(executable, env->stream));
    return vrk_doctor_verify(env, result, BLOCK, value, what);
}

static void load_kernels(vrk_probe_env *env)
{
    vrk_doctor_note(env, "With kernels", "%s", vrk_yes_or_no(vrk_doctor_load_kernels(env)));
}

static vrk_status check_graph_pages(vrk_probe_env *env)
{
    NEED_PAGES(vrk_page_size(env));
    const size_t step = 24 * VRK_MIB;
    CUgraphExec graphs[4];
    void *result;
    vrk_pool pool;
    load_kernels(env);
    VRK_TRY(vrk_doctor_allocate(env, &result, BLOCK, 0));
    size_t before = vrk_memory_reserved(env->device);
    LIBRARY(vrk_pool_open(&pool, "graphs"));
    LIBRARY(vrk_pool_use(pool));
    for (size_t i = 0; i < VRK_COUNT(graphs); i++) {
        VRK_TRY(
            capture_fill(env, result, NULL, (i + 1) * step, (unsigned char)(0x90 + i), &graphs[i]));
    }
    size_t taken = vrk_memory_reserved(env->device) - before;
    LIBRARY(vrk_empty_cache());
    for (size_t i = 0; i < VRK_COUNT(graphs); i++) {
        VRK_TRY(launch_and_verify(env, graphs[i], result, (unsigned char)(0x90 + i),
                                  "a graph's result"));
        DRIVER(GraphExecDestroy(graphs[i]));
    }
    if (taken >= (VRK_COUNT(graphs) + 1) * step) {
        return vrk_doctor_end(env, VRK_WARNED,
                              "the graphs fell back to fixed segments, and took %s",
                              vrk_bytes(taken).text);
    }
    LIBRARY(vrk_free(result));
    LIBRARY(vrk_pool_release(pool));
    return vrk_doctor_expect_released(env);
}

static vrk_status check_resize(vrk_probe_env *env)
{
    NEED_PAGES(vrk_page_size(env));
    const size_t grown = 128 * VRK_MIB;
    CUgraphExec graph;
    void *block;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.max_size = VRK_GIB;
    load_kernels(env);
    LIBRARY(vrk_malloc_ex(&block, BLOCK, env->stream, &options));
    char *end = (char *)block + BLOCK;
    VRK_TRY(capture_fill(env, block, NULL, BLOCK, 0x98, &graph));
    VRK_TRY(vrk_doctor_delay(env, env->stream));
    DRIVER(GraphLaunch(graph, env->stream));
    LIBRARY(vrk_resize(block, grown));
    DRIVER(MemsetD8Async(at(end), 0x99, grown - BLOCK, env->stream));
    VRK_TRY(vrk_doctor_verify(env, block, BLOCK, 0x98, "a block that grew under a running graph"));
    VRK_TRY(vrk_doctor_verify(env, end, grown - BLOCK, 0x99, "the end of a block that grew"));

    size_t reserved = vrk_memory_reserved(env->device);
    VRK_TRY(vrk_doctor_delay(env, env->stream));
    VRK_TRY(vrk_doctor_copy(env, at(block), at(block) + grown - BLOCK, BLOCK));
    LIBRARY(vrk_resize(block, BLOCK));
    LIBRARY(vrk_empty_cache());
    EXPECT(vrk_memory_reserved(env->device) + grown / 2 <= reserved,
           "a block shrank, and its pages were not returned");
    VRK_TRY(vrk_doctor_verify(env, block, BLOCK, 0x99, "a late copy of the end of a block"));
    VRK_TRY(launch_and_verify(env, graph, block, 0x98, "a graph's result in a block that shrank"));
    DRIVER(GraphExecDestroy(graph));
    LIBRARY(vrk_free(block));
    return vrk_doctor_expect_released(env);
}

/* Another block takes the pool's place meanwhile, so that the old pages cannot just come back. */
static vrk_status pause_and_resume(vrk_probe_env *env, vrk_pool pool, uint64_t flags)
{
    void *stand_in;
    LIBRARY(vrk_pool_pause(pool, flags));
    EXPECT(vrk_memory_reserved(env->device) == 0, "%s is still reserved during a pause",
           vrk_bytes(vrk_memory_reserved(env->device)).text);
    VRK_TRY(vrk_doctor_allocate(env, &stand_in, 64 * VRK_MIB, 0xAF));
    LIBRARY(vrk_pool_resume(pool));
    VRK_TRY(vrk_doctor_verify(env, stand_in, 64 * VRK_MIB, 0xAF, "a block made during a pause"));
    LIBRARY(vrk_free(stand_in));
    LIBRARY(vrk_empty_cache());
    return VRK_OK;
}

static vrk_status check_pause(vrk_probe_env *env)
{
    NEED_PAGES(vrk_page_size(env));
    const size_t size = 48 * VRK_MIB;
    CUgraphExec graph;
    void *weights, *result;
    vrk_pool pool;
    load_kernels(env);
    LIBRARY(vrk_pool_open(&pool, "model"));
    LIBRARY(vrk_pool_use(pool));
    VRK_TRY(vrk_doctor_allocate(env, &weights, size, 0));
    VRK_TRY(vrk_doctor_allocate(env, &result, BLOCK, 0));
    VRK_TRY(capture_fill(env, result, weights, BLOCK, 0xA0, &graph));
    LIBRARY(vrk_pool_use(VRK_POOL_DEFAULT));
    DRIVER(GraphLaunch(graph, env->stream));

    VRK_TRY(vrk_doctor_delay(env, env->stream));
    DRIVER(MemsetD8Async(at(weights), 0xA0, size, env->stream));
    VRK_TRY(pause_and_resume(env, pool, 0));
    VRK_TRY(vrk_doctor_verify(env, weights, size, 0xA0, "a block that was kept on the host"));
    VRK_TRY(launch_and_verify(env, graph, result, 0xA0, "a graph's result after a pause"));

    VRK_TRY(pause_and_resume(env, pool, VRK_PAUSE_DISCARD));
    DRIVER(MemsetD8Async(at(weights), 0xA0, size, env->stream));
    VRK_TRY(launch_and_verify(env, graph, result, 0xA0, "a graph's result after a discard"));
    DRIVER(GraphExecDestroy(graph));
    LIBRARY(vrk_free(weights));
    LIBRARY(vrk_free(result));
    LIBRARY(vrk_pool_release(pool));
    return vrk_doctor_expect_released(env);
}

/* The second address is mapped while work on the first is still queued, as max_reserved_ratio does
 * it. */
static vrk_status check_aliases(vrk_probe_env *env)
{
    vrk_trial_page first = {.size = vrk_page_size(env)};
    NEED_PAGES(first.size);
    void *in, *out;
    load_kernels(env);
    VRK_TRY(vrk_doctor_allocate(env, &in, first.size, 0xC0));
    VRK_TRY(vrk_doctor_allocate(env, &out, first.size, 0));
    VRK_TRY(vrk_page_advance(env, &first, 0, VRK_PAGE_Unmap));
    VRK_TRY(vrk_doctor_copy(env, first.address, at(out), first.size));
    DRIVER(cu.CtxSynchronize());

    vrk_trial_page second = {.size = first.size, .handle = first.handle};
    VRK_TRY(vrk_page_advance(env, &second, 0, VRK_PAGE_Create));
    VRK_TRY(vrk_doctor_delay(env, env->stream));
    VRK_TRY(vrk_doctor_copy(env, first.address, at(in), first.size));
    double start = vrk_doctor_seconds();
    VRK_TRY(vrk_page_advance(env, &second, VRK_PAGE_Map, VRK_PAGE_Unmap));
    double ms = (vrk_doctor_seconds() - start) * 1e3;
    vrk_doctor_note(env, "Mapping it behind work", "%.3f ms, with %d ms of work", ms, VRK_DELAY_MS);
    VRK_TRY(vrk_doctor_copy(env, at(out), second.address, first.size));
    VRK_TRY(vrk_doctor_verify(env, out, first.size, 0xC0, "a page read at its second address"));

    /* The first address has been in use, so a cache that goes by address would be stale now. */
    VRK_TRY(vrk_doctor_copy(env, at(in), first.address, first.size));
    DRIVER(MemsetD8Async(at(in), 0xC1, first.size, env->stream));
    VRK_TRY(vrk_doctor_copy(env, second.address, at(in), first.size));
    VRK_TRY(vrk_doctor_copy(env, at(out), first.address, first.size));
    VRK_TRY(vrk_doctor_verify(env, out, first.size, 0xC1, "a page read at its first address"));
    return 2 * ms > VRK_DELAY_MS
               ? vrk_doctor_end(env, VRK_WARNED,
                                "mapping waits for queued work, so growing will too")
               : VRK_OK;
}

/* Every other block is freed behind slow work, and one request then needs all of those pages. */
static vrk_status check_ratio(vrk_probe_env *env)
{
    NEED_PAGES(vrk_page_size(env));
    const size_t size = 20 * VRK_MIB;
    void *blocks[8], *joined;
    load_kernels(env);
    for (size_t i = 0; i < VRK_COUNT(blocks); i++) {
        VRK_TRY(vrk_doctor_allocate(env, &blocks[i], size, (unsigned char)(0xD0 + i)));
    }
    size_t reserved = vrk_memory_reserved(env->device);
    VRK_TRY(vrk_doctor_delay(env, env->stream));
    for (size_t i = 0; i < VRK_COUNT(blocks); i += 2) {
        VRK_TRY(vrk_doctor_copy(env, at(blocks[i + 1]), at(blocks[i]), size));
        LIBRARY(vrk_free(blocks[i]));
    }
    VRK_TRY(vrk_doctor_allocate(env, &joined, 4 * size, 0xDF));
    VRK_TRY(vrk_doctor_verify(env, joined, 4 * size, 0xDF, "a block at a second address"));
    for (size_t i = 0; i < VRK_COUNT(blocks); i += 2) {
        VRK_TRY(vrk_doctor_verify(env, blocks[i + 1], size, (unsigned char)(0xD0 + i),
                                  "a late copy of pages that got a second address"));
        LIBRARY(vrk_free(blocks[i + 1]));
    }
    bool has_grown = vrk_memory_reserved(env->device) > reserved;
    LIBRARY(vrk_free(joined));
    VRK_TRY(vrk_doctor_expect_released(env));
    return has_grown ? vrk_doctor_end(env, VRK_WARNED, "the library took new pages instead")
                     : VRK_OK;
}

const vrk_probe vrk_serving_checks[] = {
    {"graph_pages", "Graphs in one pool share pages, smallest first", check_graph_pages,
     EXPANDABLE},
    {"resize", "A block grows and shrinks under a live graph", check_resize, NULL},
    {"pause", "A pool pauses, and its graph runs after it resumes", check_pause, EXPANDABLE},
    {"aliases", "Two addresses of one page hold the same bytes", check_aliases, NULL},
    {"ratio", "Free pages that lie apart serve one request", check_ratio,
     EXPANDABLE ",max_reserved_ratio:1.01"},
    {0},
};
