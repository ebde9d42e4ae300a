/* Eight threads on two devices, with streams and threads that come and go, captures, and blocks
 * that pass between threads. The seed fixes each thread's choices, though not how they interleave.
 * The fake sees early reuse. The test sees memory that does not come back, and requests refused
 * wrongly.
 *
 * VRK_STRESS_OPERATIONS is the length of each case, and VRK_STRESS_SEED its seed. */
#include "api/process.h"
#include "cache/cuda/rig.h"
#include "cache/types.h"
#include "support/command.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <vramkeep/debug.h>
#include <vramkeep/history.h>
#include <vramkeep/watch.h>

enum {
    WORKERS = 8,
    NAMED_STREAMS = 2,
    SLOTS = 16,
    MAILBOXES = 8
};

typedef struct item {
    buffer block;
    CUevent ready; /* follows the allocation, as any other stream's first use must */
} item;

typedef struct worker {
    int device;
    uint64_t random;
    size_t operations;
    CUstream streams[NAMED_STREAMS + 2];
    item slots[SLOTS];
    CUgraphExec graph;
    void *graph_output;
    vrk_pool pool; /* which it pauses */
} worker;

static pthread_mutex_t mail_mutex = PTHREAD_MUTEX_INITIALIZER;
static item mailboxes[MAILBOXES];
static vrk_pool shared_pool;
static atomic_size_t allocations, refusals, captures, pauses, crossings;
static bool is_observed;
static bool is_debugged;
static bool crowds_one_stream;
static bool
    is_enough; /* the devices are too small for the cache, and large enough for the program */
static bool has_room; /* then nothing may force memory back */

static size_t pick(worker *w, size_t bound)
{
    return random_below(&w->random, bound);
}

static CUstream any_stream(worker *w)
{
    return crowds_one_stream && pick(w, 4) ? CU_STREAM_LEGACY
                                           : w->streams[pick(w, VRK_COUNT(w->streams))];
}

/* What is left to refuse is a request that may not wait, one at a limit, or one that a capture kept
 * from waiting. */
static void check_refusal(CUstream stream, const vrk_alloc_options *options)
{
    vrk_oom_info info = {.struct_size = sizeof info};
    CUstreamCaptureStatus capture;
    assert_ok(vrk_last_oom(&info));
    assert_cu(cuStreamIsCapturing(stream, &capture));
    if (is_enough && !capture && !(options->flags & VRK_ALLOC_NO_WAIT) &&
        info.cause != VRK_OOM_LIMIT && info.kind == VRK_MEMORY_DEVICE && !options->pool) {
        assert_int_equal(info.cause, VRK_OOM_BUSY);
    }
}

/* Gives no pointer if memory is short. */
static buffer try_take(worker *w, CUstream stream, vrk_alloc_options options)
{
    void *pointer;
    size_t size = random_size(&w->random, options.kind == VRK_MEMORY_DEVICE ? 25 : 20);
    vrk_status status = options.struct_size ? vrk_malloc_ex(&pointer, size, stream, &options)
                                            : vrk_malloc(&pointer, size, stream);
    buffer taken = as_buffer(pointer, size);
    if (status == VRK_ERROR_OUT_OF_MEMORY) {
        refusals++;
        check_refusal(stream, &options);
        return taken;
    }
    assert_ok(status);
    allocations++;
    if (options.kind != VRK_MEMORY_DEVICE) {
        touch_on_host(taken);
    }
    touch(taken, stream);
    return taken;
}

static CUstream make_stream(worker *w)
{
    CUstream stream = new_stream();
    assert_ok(pick(w, 2) ? vrk_register_stream(stream) : VRK_OK);
    return stream;
}

static void fill(worker *w, item *slot, CUstream stream)
{
    vrk_alloc_options options = {0};
    if (pick(w, 8) == 0) {
        options = (vrk_alloc_options)VRK_ALLOC_OPTIONS_INIT;
        options.kind = (vrk_memory_kind)pick(w, 3);
        options.alignment = pick(w, 2) ? 0 : 64 * KIB;
        options.pool = pick(w, 4) ? VRK_POOL_DEFAULT : shared_pool;
        options.flags = pick(w, 4) ? 0 : VRK_ALLOC_NO_WAIT;
        size_t own_pages = options.kind == VRK_MEMORY_DEVICE ? pick(w, 8) : 2;
        options.max_size = own_pages == 0 ? 64 * MIB : 0;
        options.flags |= own_pages == 1 ? VRK_ALLOC_EXPORTABLE : 0;
    }
    slot->block = try_take(w, stream, options);
    if (slot->block.pointer) {
        assert_cu(cuEventCreate(&slot->ready, CU_EVENT_DISABLE_TIMING));
        assert_cu(cuEventRecord(slot->ready, stream));
    }
}

static void forget(item *slot)
{
    assert_cu(cuEventDestroy(slot->ready));
    *slot = (item){0};
}

static void touch_when_ready(const item *slot, CUstream stream)
{
    assert_cu(cuStreamWaitEvent(stream, slot->ready, 0));
    touch(slot->block, stream);
}

static void use(worker *w, const item *slot)
{
    CUstream stream = any_stream(w);
    touch_when_ready(slot, stream);
    if (pick(w, 2)) {
        assert_ok(vrk_mark_last_use(slot->block.pointer, stream));
    } else {
        assert_ok(vrk_record_stream(slot->block.pointer, stream));
        touch(slot->block, stream);
    }
}

/* Only the allocating stream is ordered before new bytes, so this follows the allocation at once.
 */
static void resize_a_while(worker *w, item *slot, CUstream stream)
{
    for (size_t i = pick(w, 4); i > 0; i--) {
        size_t size = random_size(&w->random, 25);
        vrk_status status = vrk_resize(slot->block.pointer, size);
        if (status == VRK_OK) {
            slot->block.size = size;
            touch(slot->block, stream);
            assert_cu(cuEventRecord(slot->ready, stream));
        } else if (status != VRK_ERROR_NOT_SUPPORTED && status != VRK_ERROR_OUT_OF_MEMORY) {
            assert_status(status, VRK_ERROR_CAPTURE);
        }
        if (pick(w, 2)) {
            use(w, slot);
        }
    }
}

static void drop(worker *w, item *slot)
{
    void *pointer = slot->block.pointer;
    size_t manner = pick(w, 256);
    if (manner == 0 && !has_room) {
        vrk_status status = vrk_free_sync(pointer);
        assert_ok(status == VRK_ERROR_CAPTURE ? vrk_free(pointer) : status);
    } else if (manner < 16) {
        assert_ok(vrk_free_deferred(pointer));
    } else if (manner < 48) {
        CUstream stream = any_stream(w);
        touch_when_ready(slot, stream);
        assert_ok(vrk_free_on_stream(pointer, stream));
    } else {
        assert_ok(vrk_free(pointer));
    }
    forget(slot);
}

static void trade(worker *w, item *slot)
{
    item *mailbox = &mailboxes[pick(w, MAILBOXES)];
    pthread_mutex_lock(&mail_mutex);
    item received = *mailbox;
    *mailbox = *slot;
    pthread_mutex_unlock(&mail_mutex);
    *slot = received;
}

static void retire(CUstream stream)
{
    assert_ok(vrk_release_stream(stream));
    assert_cu(cuStreamDestroy(stream));
}

static void drop_graph(worker *w)
{
    assert_ok(vrk_free(w->graph_output));
    assert_cu(w->graph ? cuGraphExecDestroy(w->graph) : CUDA_SUCCESS);
}

/* The graph has scratch, an output, and the slot's block as an input that it is the last to use. */
static void recapture(worker *w, item *slot, CUstream stream)
{
    drop_graph(w);
    if (slot->block.pointer) {
        touch_when_ready(slot, stream);
        fake_cuda_finish_stream(stream);
    }
    assert_ok(vrk_suspend_sync());
    assert_cu(cuStreamBeginCapture(stream, (CUstreamCaptureMode)pick(w, 3)));
    assert_ok(vrk_free(try_take(w, stream, (vrk_alloc_options){0}).pointer));
    w->graph_output = try_take(w, stream, (vrk_alloc_options){0}).pointer;
    if (slot->block.pointer) {
        touch(slot->block, stream);
        assert_ok(w->graph_output && pick(w, 2) && info_of(slot->block.pointer).device == w->device
                      ? vrk_free(slot->block.pointer)
                      : vrk_free_on_stream(slot->block.pointer, stream));
        forget(slot);
    }
    w->graph = end_capture(stream);
    assert_ok(vrk_resume_sync());
    captures++;
}

/* Any stream may use it at once, undeclared, and any free will do. */
static void use_everywhere(worker *w)
{
    void *pointer;
    size_t size = random_size(&w->random, 23);
    vrk_status status = vrk_malloc_sync(&pointer, size);
    if (status != VRK_ERROR_OUT_OF_MEMORY) {
        assert_ok(status);
        buffer block = as_buffer(pointer, size);
        touch(block, any_stream(w));
        touch(block, any_stream(w));
        assert_ok(pick(w, 2) ? vrk_free(pointer) : vrk_free_deferred(pointer));
    }
}

/* A thread that uses its own stream once, and leaves the block to its parent or frees it. */
static void *pass_through(void *argument)
{
    worker *w = argument;
    use_device(w->device);
    item *slot = &w->slots[pick(w, SLOTS)];
    if (slot->block.pointer) {
        touch_when_ready(slot, CU_STREAM_PER_THREAD);
        assert_ok(vrk_free_on_stream(slot->block.pointer, CU_STREAM_PER_THREAD));
        forget(slot);
    }
    fill(w, slot, CU_STREAM_PER_THREAD);
    if (slot->block.pointer && pick(w, 2)) {
        drop(w, slot);
    }
    return NULL;
}

/* A resume that runs short is tried again at a later turn, with the block freed meanwhile. */
static void pause_and_resume(worker *w)
{
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.pool = w->pool;
    options.max_size = 64 * MIB;
    if (vrk_pool_resume(w->pool) != VRK_OK) {
        return;
    }
    CUstream stream = any_stream(w);
    buffer block = try_take(w, stream, options);
    if (!block.pointer) {
        return;
    }
    unsigned char mark = (unsigned char)pick(w, 256), read = 0;
    fake_cuda_set_owner(block.owner);
    assert_cu(cuMemsetD8Async((CUdeviceptr)block.pointer + block.size - 1, mark, 1, stream));
    fake_cuda_set_owner(0);
    vrk_status status = vrk_pool_pause(w->pool, 0);
    assert_ok(status == VRK_ERROR_CAPTURE ? VRK_OK : status);
    if (status == VRK_OK && pick(w, 4) && vrk_pool_resume(w->pool) == VRK_OK) {
        assert_cu(cuMemcpyDtoHAsync(&read, (CUdeviceptr)block.pointer + block.size - 1, 1, stream));
        fake_cuda_finish_stream(stream);
        assert_int_equal(read, mark);
        pauses++;
    }
    assert_ok(vrk_free(block.pointer));
}

static void do_something_rare(worker *w, item *slot)
{
    CUstream *named = &w->streams[pick(w, NAMED_STREAMS)];
    size_t choice = pick(w, 24);
    if (choice == 23 && !has_room) {
        pause_and_resume(w);
    } else if (choice == 22 && !has_room) {
        vrk_status status = vrk_reserve(pick(w, 32) * MIB, *named);
        assert_ok(status == VRK_ERROR_OUT_OF_MEMORY ? VRK_OK : status);
    } else if (choice >= 19) {
        on_another_thread(pass_through, w);
    } else if (choice >= 16) {
        use_everywhere(w);
    } else if (choice < 6) {
        retire(*named);
        *named = make_stream(w);
    } else if (choice < 10 && !slot->block.pointer) {
        CUstream unannounced = new_stream();
        fill(w, slot, unannounced);
        assert_cu(cuStreamDestroy(unannounced));
    } else if (choice >= 10 && choice < 15 && !(crowds_one_stream && pick(w, 4))) {
        recapture(w, slot, *named);
    } else if (choice == 15 && !has_room) {
        assert_ok(pick(w, 4) ? vrk_trim(w->device, pick(w, 256) * MIB) : vrk_empty_cache());
    }
}

static void count_crossing(const vrk_watermark_info *info, void *unused)
{
    (void)unused;
    assert_true(info->allocated_bytes > info->watermark_bytes);
    crossings++;
}

static char trace_path[1024];
static char snapshot_path[1024];

/* Switches an observer on or off, or reads one, under the other threads' feet. */
static void observe(worker *w, item *slot)
{
    char text[2048];
    char *list;
    size_t bytes;
    vrk_scope scope;
    vrk_status status;
    switch (pick(w, 10)) {
    case 0:
        snprintf(text, sizeof text, "record_file:\"%s\",record_events:%zu,record_stacks:%s",
                 pick(w, 4) ? trace_path : "none", 100 * pick(w, 3), pick(w, 4) ? "False" : "True");
        assert_ok(vrk_configure(text));
        break;
    case 1:
        assert_ok(vrk_set_watermark(w->device, pick(w, 64) * MIB,
                                    pick(w, 4) ? count_crossing : NULL, NULL));
        break;
    case 2:
        assert_ok(vrk_scope_begin(&scope, w->device));
        assert_ok(vrk_push_tag("scoped"));
        assert_ok(vrk_free(try_take(w, any_stream(w), (vrk_alloc_options){0}).pointer));
        assert_ok(vrk_pop_tag());
        assert_ok(vrk_scope_end(scope, NULL));
        break;
    case 3:
        assert_ok(vrk_add_marker("step"));
        break;
    case 4:
        assert_ok(vrk_save_snapshot(snapshot_path));
        break;
    case 5:
        assert_ok(vrk_format_holders(&list, w->device, VRK_GROUP_BY_SITE, VRK_FORMAT_TABLE));
        free(list);
        break;
    case 6:
        assert_ok(vrk_describe_address(slot->block.pointer, text, sizeof text));
        break;
    case 7:
        status = is_debugged ? vrk_check_memory(&bytes) : VRK_OK;
        assert_ok(status == VRK_ERROR_CAPTURE ? VRK_OK : status);
        break;
    case 8:
        assert_ok(vrk_get_largest_allocation(any_stream(w), &bytes));
        break;
    default:
        assert_ok(vrk_get_device_memory(
            w->device, &(vrk_device_memory){.struct_size = sizeof(vrk_device_memory)}));
    }
}

static void step(worker *w)
{
    item *slot = &w->slots[pick(w, SLOTS)];
    if (is_observed && pick(w, 24) == 0) {
        observe(w, slot);
    }
    size_t choice = pick(w, 100);
    if (choice == 0) {
        do_something_rare(w, slot);
    } else if (choice == 1 && w->graph) {
        assert_cu(cuGraphLaunch(w->graph, any_stream(w)));
    } else if (choice < 6) {
        fake_cuda_finish_stream(any_stream(w));
    } else if (choice < 14) {
        trade(w, slot);
    } else if (!slot->block.pointer) {
        CUstream stream = any_stream(w);
        fill(w, slot, stream);
        if (slot->block.pointer && choice < 24 &&
            info_of(slot->block.pointer).kind == VRK_MEMORY_DEVICE) {
            resize_a_while(w, slot, stream);
        }
    } else if (choice < 44) {
        use(w, slot);
    } else {
        drop(w, slot);
    }
}

static void *work(void *argument)
{
    worker *w = argument;
    CUcontext context = use_device(w->device);
    assert_ok(vrk_pool_open(&w->pool, NULL));
    for (int i = 0; i < NAMED_STREAMS; i++) {
        w->streams[i] = make_stream(w);
    }
    w->streams[NAMED_STREAMS] = CU_STREAM_LEGACY;
    w->streams[NAMED_STREAMS + 1] = CU_STREAM_PER_THREAD;
    for (size_t i = 0; i < w->operations; i++) {
        step(w);
    }
    for (int i = 0; i < SLOTS; i++) {
        if (w->slots[i].block.pointer) {
            drop(w, &w->slots[i]);
        }
    }
    drop_graph(w);
    for (int i = 0; i < NAMED_STREAMS; i++) {
        retire(w->streams[i]);
    }
    assert_ptr_equal(current_context(), context);
    return NULL;
}

/* Left to itself, a small machine seldom switches threads while a cache's lock is let go. */
static void yield(const char *function, void *unused)
{
    (void)unused;
    if (!vrk_holds_none_within(VRK_RANK_CACHE)) {
        fail_msg("%s is called under a spin lock", function);
    }
    static _Thread_local uint64_t random;
    if (random_below(&random, 64) == 0) {
        sched_yield();
    }
}

static size_t number_from(const char *variable, size_t otherwise)
{
    const char *text = getenv(variable);
    return text ? strtoull(text, NULL, 10) : otherwise;
}

/* Each of some fifty streams keeps what it has needed at its most. Beyond that nothing may pile up,
 * however long the run. */
static void check_swelling(void)
{
    print_message("%zu records\n", count_records());
    assert_in_range(count_records(), 0, 10000);
    for (int i = 0; i < 6; i++) {
        vrk_stats stats = {.struct_size = sizeof stats};
        assert_ok(vrk_get_kind_stats(i % 2, (vrk_memory_kind)(i / 2), &stats));
        if (has_room) {
            print_message("kind %d, device %d: peak %s allocated, %s reserved\n", i / 2, i % 2,
                          vrk_bytes((size_t)stats.allocated_bytes.all.peak).text,
                          vrk_bytes((size_t)stats.reserved_bytes.all.peak).text);
        }
        assert_in_range(stats.reserved_bytes.all.peak, 0, i < 2 ? 8 * GIB : GIB);
    }
}

static void run_workers(size_t usual_operations)
{
    fake_cuda_config config = machine(has_room ? 1024 * GIB : is_enough ? 512 * MIB : 256 * MIB);
    config.finish_after_queries = 8;
    config.max_pending_work = 1024;
    config.background_destructors = true;
    config.events_lag = true;
    config.forgives_ended_captures = true; /* a whole capture may fall around a fence's event */
    start_on(config, 0);
    if (!has_room) {
        configure("pinned_memory_limit_mb:64,managed_memory_limit_mb:64");
    }
    assert_ok(vrk_enable_peer_access(0, 1));
    assert_ok(vrk_enable_peer_access(1, 0));
    assert_ok(vrk_pool_open(&shared_pool, "shared"));
    assert_ok(vrk_pool_set_limit(shared_pool, has_room ? VRK_NO_LIMIT : 96 * MIB));
    fake_cuda_set_call_hook(yield, NULL);

    size_t operations = number_from("VRK_STRESS_OPERATIONS", usual_operations);
    uint64_t seed = number_from("VRK_STRESS_SEED", 1);
    worker workers[WORKERS];
    pthread_t threads[WORKERS];
    for (int i = 0; i < WORKERS; i++) {
        workers[i] = (worker){
            .device = i % 2, .random = random_next(&seed), .operations = operations / WORKERS};
        assert_int_equal(pthread_create(&threads[i], NULL, work, &workers[i]), 0);
    }
    for (int i = 0; i < WORKERS; i++) {
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    }
    assert_consistent();
    for (int i = 0; i < MAILBOXES; i++) {
        if (mailboxes[i].block.pointer) {
            assert_ok(vrk_free(mailboxes[i].block.pointer));
            forget(&mailboxes[i]);
        }
    }
    size_t shortages = (size_t)(stats_of(0).num_alloc_retries + stats_of(1).num_alloc_retries);
    print_message(
        "%zu operations: %zu allocations, %zu shortages, %zu refusals, %zu captures, %zu pauses\n",
        operations, (size_t)allocations, shortages, (size_t)refusals, (size_t)captures,
        (size_t)pauses);
    /* At a ratio of 1 the cache may stay small enough never to run short. */
    assert_true(crowds_one_stream || (shortages == 0) == has_room);
    assert_true(captures > 0 && refusals < allocations / 4);
    check_swelling();
    fake_cuda_finish_all();
    fake_cuda_run_destructors();
    assert_all_returns();
    assert_int_equal(fake_cuda_count_live().streams, 0);
}

TEST(no_block_is_reused_early)
{
    run_workers(24000);
}

TEST(no_request_fails_that_could_be_served)
{
    is_enough = true;
    run_workers(48000);
}

/* An alias is made only while no capture is open, and from the holes of one stream. */
TEST(nor_through_an_alias)
{
    crowds_one_stream = true;
    run_workers(24000);
    assert_true(
        vrk_allocator_find_cache(vrk_process_allocator(), 0, VRK_MEMORY_DEVICE)->has_aliased);
}

TEST(and_each_comes_back_with_no_shortage_to_force_it)
{
    has_room = true;
    run_workers(48000);
}

static void run_observed_workers(size_t usual_operations)
{
    is_observed = true;
    snprintf(trace_path, sizeof trace_path, "%s", scratch_path("trace"));
    snprintf(snapshot_path, sizeof snapshot_path, "%s", scratch_path("snapshot"));
    run_workers(usual_operations);
    assert_true(crossings > 0);
    assert_ok(vrk_flush_recording());
    configure("record_file:none");
}

TEST(nor_while_observers_come_and_go)
{
    run_observed_workers(8000);
}

/* Blocks pass between devices, and are freed beside other threads' captures. It should warn of
 * nothing else. */
static void expect_wrong_device(const char *message, void *unused)
{
    (void)unused;
    if (!strstr(message, "may be another thread's")) {
        assert_contains(message, "wrong device");
    }
}

TEST(nor_in_debug_mode)
{
    is_debugged = true;
    configure("debug:True,quarantine_mb:16");
    vrk_set_warning_callback(expect_wrong_device, NULL);
    run_observed_workers(4000);
    size_t faults;
    assert_ok(vrk_check_memory(&faults));
    assert_int_equal(faults, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        BOTH_MODES(no_block_is_reused_early),
        BOTH_MODES(and_each_comes_back_with_no_shortage_to_force_it),
        CASE_WITH(no_block_is_reused_early, "_within_a_ratio", "max_reserved_ratio:1.1"),
        CASE_WITH(nor_through_an_alias, "",
                  "max_reserved_ratio:1,expandable_segments:True,page_size_mb:2"),
        CASE_WITH(no_request_fails_that_could_be_served, "",
                  "expandable_segments:True,page_size_mb:2"),
        BOTH_MODES(nor_while_observers_come_and_go),
        BOTH_MODES(nor_in_debug_mode)};
    return run_isolated(tests);
}
