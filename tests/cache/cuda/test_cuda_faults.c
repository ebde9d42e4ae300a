/* Fails each driver call and each host allocation of a broad scenario in turn, once and then
 * persistently. Each run has an allocator of its own, so that every leak shows when it closes. */
#include "cache/cuda/rig.h"
#include "cache/types.h"

#include <unistd.h>

/* ---- The host's allocator, as the library sees it through the linker's --wrap ---- */

static struct {
    size_t calls;
    size_t first_to_fail; /* 0 for none */
    bool is_persistent;
    long live;
} host;

void *__real_calloc(size_t count, size_t size);
void *__real_aligned_alloc(size_t alignment, size_t size);
void *__real_malloc(size_t size);
void __real_free(void *memory);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_aligned_alloc(size_t alignment, size_t size);
void *__wrap_malloc(size_t size);
void __wrap_free(void *memory);

static bool host_gives(void)
{
    host.calls++;
    bool fails = host.first_to_fail && (host.is_persistent ? host.calls >= host.first_to_fail
                                                           : host.calls == host.first_to_fail);
    host.live += !fails;
    return !fails;
}

void *__wrap_calloc(size_t count, size_t size)
{
    return host_gives() ? __real_calloc(count, size) : NULL;
}

void *__wrap_aligned_alloc(size_t alignment, size_t size)
{
    return host_gives() ? __real_aligned_alloc(alignment, size) : NULL;
}

void *__wrap_malloc(size_t size)
{
    return host_gives() ? __real_malloc(size) : NULL;
}

void __wrap_free(void *memory)
{
    host.live -= memory != NULL;
    __real_free(memory);
}

/* ---- A program that checks every status, and carries on ---- */

static struct program {
    vrk_allocator *allocator;
    vrk_caller caller;
    CUcontext context;
    bool may_lose_thread_state;
    size_t failures;
    void *unfreed[128];
    size_t unfreed_count;
    vrk_pool paused;
    buffer kept; /* in that pool */
    void *imported;
} run;

/* Only the library's own driver calls are counted and failed. */
#define SUCCEEDS(call) (fake_cuda_exempt_thread(false), after_call(call))

static bool after_call(vrk_status status)
{
    fake_cuda_exempt_thread(true);
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    assert_cu(cuThreadExchangeStreamCaptureMode(&mode));
    assert_true(run.may_lose_thread_state || mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
    while (current_context() != run.context) {
        assert_true(run.may_lose_thread_state);
        assert_cu(cuCtxPopCurrent(NULL));
    }
    run.failures += status != VRK_OK;
    return status == VRK_OK;
}

static buffer get_as(size_t size, CUstream stream, vrk_alloc_options options)
{
    void *pointer = NULL;
    vrk_shortage shortage;
    bool has_block = SUCCEEDS(
        vrk_allocate(run.allocator, &run.caller, size, stream, &options, &pointer, &shortage));
    buffer got = as_buffer(pointer, size);
    if (has_block && options.kind != VRK_MEMORY_DEVICE) {
        touch_on_host(got);
    }
    if (has_block) {
        touch(got, stream);
    }
    return got;
}

static buffer get_with(size_t size, CUstream stream, vrk_memory_kind kind, vrk_pool pool)
{
    return get_as(size, stream,
                  (vrk_alloc_options){.device = VRK_DEVICE_OF_STREAM, .kind = kind, .pool = pool});
}

static buffer get(size_t size, CUstream stream)
{
    return get_with(size, stream, VRK_MEMORY_DEVICE, VRK_POOL_DEFAULT);
}

static void put_with(buffer got, vrk_free_kind manner, CUstream stream)
{
    if (got.pointer &&
        !SUCCEEDS(vrk_deallocate(run.allocator, &run.caller, got.pointer,
                                 (vrk_free_request){.kind = manner, .stream = stream}))) {
        run.unfreed[run.unfreed_count++] = got.pointer;
    }
}

static void put(buffer got)
{
    put_with(got, VRK_FREE_PLAIN, NULL);
}

static buffer lend(buffer got, CUstream from, CUstream to, bool is_last)
{
    order_after(to, from);
    if (!got.pointer) {
        return got;
    }
    if (is_last) {
        touch(got, to);
    }
    bool is_declared =
        SUCCEEDS(vrk_declare_use(run.allocator, &run.caller, got.pointer, to, is_last));
    if (!is_declared) {
        fake_cuda_finish_stream(to);
    } else if (!is_last) {
        touch(got, to);
    }
    return got;
}

static void empty_all(void)
{
    for (vrk_cache *cache = run.allocator->caches; cache; cache = cache->next) {
        SUCCEEDS(vrk_cache_trim(cache, 0));
    }
}

static void capture_and_launch(CUstream stream, CUstream other)
{
    size_t failures = run.failures;
    buffer input = lend(get(4 * MIB, other), other, stream, false);
    begin_capture(stream);
    if (run.failures == failures) {
        touch(input, stream);
    }
    put(input);
    put(get(12 * MIB, stream));
    buffer output = get(KIB, stream);
    put(get(12 * MIB, other));

    /* A capture in which a call has failed may be spoilt, and no other. */
    CUgraph graph;
    CUgraphExec executable;
    fake_cuda_collect_violations(run.failures > failures);
    CUresult ended = cuStreamEndCapture(stream, &graph);
    fake_cuda_take_violations();
    fake_cuda_collect_violations(false);
    if (ended == CUDA_SUCCESS) {
        assert_cu(cuGraphInstantiate(&executable, graph, 0));
        assert_cu(cuGraphDestroy(graph));
        fake_cuda_finish_all();
        put(get(4 * MIB, other));
        put(get(12 * MIB, other));
        assert_cu(cuGraphLaunch(executable, stream));
        assert_cu(cuGraphExecDestroy(executable));
    }
    put(output);
    fake_cuda_finish_all();
    fake_cuda_run_destructors();
}

static void scenario(CUstream own, CUstream other, CUstream remote)
{
    buffer small[70]; /* more than one slab of records */
    for (size_t i = 0; i < VRK_COUNT(small); i++) {
        small[i] = get(KIB, NULL);
    }
    put(lend(get(32 * MIB, own), own, other, true));
    put(lend(get(32 * MIB, own), own, other, false));
    put_with(get(12 * MIB, own), VRK_FREE_ON_STREAM, other);
    put(get(80 * MIB, other));
    SUCCEEDS(vrk_end_stream(run.allocator, &run.caller, other));
    put_with(get(12 * MIB, remote), VRK_FREE_SYNC, NULL);
    for (int kind = VRK_MEMORY_PINNED; kind <= VRK_MEMORY_MANAGED; kind++) {
        put(get_with(KIB, own, (vrk_memory_kind)kind, VRK_POOL_DEFAULT));
    }
    vrk_cache *cache = vrk_allocator_find_cache(run.allocator, 0, VRK_MEMORY_DEVICE);
    if (cache) {
        SUCCEEDS(vrk_cache_add_peer(cache, 1));
    }
    vrk_pool pool;
    if (SUCCEEDS(vrk_pools_open(run.allocator, "private", &pool))) {
        put_with(get_with(KIB, CU_STREAM_PER_THREAD, VRK_MEMORY_DEVICE, pool), VRK_FREE_DEFERRED,
                 NULL);
        SUCCEEDS(vrk_pools_release(run.allocator, pool));
    }
    for (size_t i = 0; i < VRK_COUNT(small); i++) {
        put(small[i]);
    }
    empty_all();
    capture_and_launch(own, other);
    SUCCEEDS(vrk_end_primary_context(run.allocator, 1));
    put(get(100 * MIB, own));
}

static void resize(buffer *got, size_t size, CUstream stream)
{
    vrk_shortage shortage;
    if (got->pointer &&
        SUCCEEDS(vrk_resize_block(run.allocator, &run.caller, got->pointer, size, &shortage))) {
        got->size = size;
        touch(*got, stream);
    }
}

/* Whatever fails, the pool is whole: running, or paused and able to resume. */
static void pause_and_resume(CUstream own, CUstream other)
{
    vrk_alloc_options options = {.device = VRK_DEVICE_OF_STREAM, .max_size = GIB};
    if (!SUCCEEDS(vrk_pools_open(run.allocator, "model", &options.pool))) {
        return;
    }
    run.kept = lend(get_as(3 * MIB, own, options), own, other, false);
    resize(&run.kept, KIB, own);
    resize(&run.kept, 2 * MIB + KIB, own);
    if (run.kept.pointer) {
        write_word(run.kept.pointer, 7);
    }
    run.paused = options.pool;
    if (SUCCEEDS(vrk_pools_pause(run.allocator, &run.caller, options.pool, true))) {
        SUCCEEDS(vrk_pools_resume(run.allocator, &run.caller, options.pool));
    }
}

static void export_and_import(CUstream stream)
{
    buffer got =
        get_as(3 * MIB, stream,
               (vrk_alloc_options){.device = VRK_DEVICE_OF_STREAM, .flags = VRK_ALLOC_EXPORTABLE});
    int descriptor;
    void *imported;
    if (got.pointer &&
        SUCCEEDS(vrk_export_block(run.allocator, &run.caller, got.pointer, &descriptor))) {
        if (SUCCEEDS(vrk_imports_open(run.allocator, descriptor, got.size, 0, &imported)) &&
            !SUCCEEDS(vrk_imports_close(run.allocator, imported))) {
            run.imported = imported;
        }
        close(descriptor);
    }
    put(got);
}

static void serving_scenario(CUstream own, CUstream other, CUstream remote)
{
    (void)remote;
    if (SUCCEEDS(vrk_add_registration(run.allocator, &run.caller, other))) {
        put(get(8 * MIB, other));
    }
    buffer blocks[4];
    for (size_t i = 0; i < VRK_COUNT(blocks); i++) {
        blocks[i] = get(i % 2 ? 2 * MIB : 32 * MIB, own);
    }
    put(blocks[0]);
    put(blocks[2]);
    put(lend(get(70 * MIB, own), own, other, false));
    put(blocks[1]);
    empty_all();
    put(blocks[3]);
    export_and_import(own);
    pause_and_resume(own, other);
}

static void (*chosen_scenario)(CUstream, CUstream, CUstream) = scenario;

static void audit_all(void)
{
    for (vrk_cache *cache = run.allocator->caches; cache; cache = cache->next) {
        const char *flaw = vrk_cache_audit(cache);
        assert_string_equal(flaw ? flaw : "", "");
    }
}

static void check_recovery(CUstream stream)
{
    audit_all();
    if (run.kept.pointer) {
        assert_ok(vrk_pools_resume(run.allocator, &run.caller, run.paused));
        assert_int_equal(read_word(run.kept.pointer), 7);
        put(run.kept);
    }
    assert_ok(run.imported ? vrk_imports_close(run.allocator, run.imported) : VRK_OK);
    while (run.unfreed_count > 0) {
        /* Releasing device 1 has freed what was there. */
        vrk_status status = vrk_deallocate(run.allocator, &run.caller,
                                           run.unfreed[--run.unfreed_count], (vrk_free_request){0});
        assert_true(status == VRK_OK || status == VRK_ERROR_INVALID_POINTER);
    }
    run.failures = 0;
    put(get(120 * MIB, stream));
    empty_all();
    fake_cuda_run_destructors();
    assert_int_equal(run.failures, 0);
    assert_int_equal(fake_cuda_count_live().device_bytes, 0);
    audit_all();
}

/* ---- The sweep ---- */

typedef struct fault {
    CUresult result; /* CUDA_SUCCESS for a fault in the host's allocator */
    bool is_persistent;
    size_t nth;
} fault;

/* Tells whether the scenario lasted as far as the fault. */
static bool run_with(const vrk_settings *settings, fault planned)
{
    fake_cuda_config config = machine(128 * MIB);
    config.finish_after_queries = 3;
    start_on(config, 1);
    CUstream remote = new_stream();
    run = (struct program){.context = use_device(0),
                           .may_lose_thread_state = planned.is_persistent && planned.result};
    CUstream own = new_stream();
    CUstream other = new_stream();
    fake_cuda_live before = fake_cuda_count_live();
    host.calls = 0;
    host.live = 0;
    host.is_persistent = planned.is_persistent;
    host.first_to_fail = planned.result ? 0 : planned.nth;
    if (planned.result) {
        fake_cuda_fail(NULL, planned.nth, planned.is_persistent, planned.result);
    }

    vrk_driver *driver;
    if (SUCCEEDS(vrk_cuda_open(NULL, &driver)) &&
        SUCCEEDS(vrk_allocator_create(driver, settings, NULL, &run.allocator))) {
        chosen_scenario(own, other, remote);
    }
    bool has_fired = planned.result ? fake_cuda_faults_fired() > 0 : host.calls >= planned.nth;
    assert_true(has_fired || run.failures == 0);
    host.first_to_fail = 0;
    fake_cuda_clear_faults();
    if (run.allocator) {
        check_recovery(own);
        vrk_allocator_destroy(run.allocator);
    }
    fake_cuda_finish_all();
    fake_cuda_live after = fake_cuda_count_live();
    assert_memory_equal(&after, &before, sizeof before);
    assert_int_equal(host.live, 0);
    return has_fired;
}

static fault current;

static void sweep(const char *mode, CUresult result, bool is_persistent)
{
    vrk_settings settings = vrk_settings_default();
    assert_ok(vrk_settings_apply(&settings, mode, "the test", NULL));
    chosen_scenario = settings.max_reserved_ratio > 0 ? serving_scenario : scenario;
    vrk_error_write("the thread's buffer for messages is made now, and is no leak");
    current = (fault){result, is_persistent, 1};
    while (run_with(&settings, current)) {
        current.nth++;
    }
    assert_true(current.nth > 20);
}

static int say_how_far_it_got(void **state)
{
    (void)state;
    print_message("stopped at call %zu\n", current.nth);
    return 0;
}

TEST(each_host_allocation_fails_once)
{
    sweep(*state, CUDA_SUCCESS, false);
}

TEST(each_host_allocation_fails_for_good)
{
    sweep(*state, CUDA_SUCCESS, true);
}

TEST(each_driver_call_fails_once)
{
    sweep(*state, CUDA_ERROR_UNKNOWN, false);
}

TEST(each_driver_call_fails_for_good)
{
    sweep(*state, CUDA_ERROR_OUT_OF_MEMORY, true);
}

#define SWEEP_WITH(test, suffix, settings)                     \
    {                                                          \
#test suffix, test, NULL, say_how_far_it_got, settings \
    }
#define SWEEP(test)                                                  \
    SWEEP_WITH(test, "", "expandable_segments:False"),               \
        SWEEP_WITH(test, "_expandable", "expandable_segments:True"), \
        SWEEP_WITH(test, "_serving", "expandable_segments:True,max_reserved_ratio:1.01")

int main(void)
{
    const struct CMUnitTest tests[] = {
        SWEEP(each_host_allocation_fails_once),
        SWEEP(each_host_allocation_fails_for_good),
        SWEEP(each_driver_call_fails_once),
        SWEEP(each_driver_call_fails_for_good),
    };
    return run_isolated(tests);
}
