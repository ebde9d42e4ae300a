#include "cache/cuda/rules/scene.h"

#include "api/process.h"

#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <unistd.h>

CUstream own, other, third;
buffer subject;

void begin_scene_on(fake_cuda_config config)
{
    start_on(config, 0);
    own = new_stream();
    other = new_stream();
    third = new_stream();
}

void begin_scene(void)
{
    begin_scene_on(machine(GIB));
}

CUstream stream_on_device(int device)
{
    CUcontext before = current_context();
    use_device(device);
    CUstream stream = new_stream();
    assert_cu(cuCtxSetCurrent(before));
    return stream;
}

bool comes_back_as(buffer freed, CUstream stream, vrk_memory_kind kind)
{
    return take_kind(freed.size, stream, kind).pointer == freed.pointer;
}

bool comes_back(buffer freed, CUstream stream)
{
    return take(freed.size, stream).pointer == freed.pointer;
}

buffer take_unordered(size_t size, CUstream stream)
{
    void *pointer;
    assert_ok(vrk_malloc_sync(&pointer, size));
    buffer taken = as_buffer(pointer, size);
    touch(taken, stream);
    return taken;
}

void take_shared(void)
{
    subject = take(WHOLE, own);
    share(subject, own, other);
}

void take_marked(size_t size)
{
    subject = take(size, own);
    order_after(other, own);
    touch(subject, other);
    assert_ok(vrk_mark_last_use(subject.pointer, other));
}

void take_idle(void)
{
    subject = take(WHOLE, own);
    fake_cuda_finish_stream(own);
}

void free_subject(void)
{
    assert_ok(vrk_free(subject.pointer));
}

vrk_pool use_new_pool(void)
{
    vrk_pool pool;
    assert_ok(vrk_pool_open(&pool, NULL));
    assert_ok(vrk_pool_use(pool));
    return pool;
}

void open_capture(CUstream stream)
{
    assert_cu(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    churn(KIB, stream);
}

void open_third(void)
{
    assert_cu(cuStreamBeginCapture(third, CU_STREAM_CAPTURE_MODE_RELAXED));
    take(KIB, third);
}

void drop_graph(CUgraphExec graph)
{
    assert_cu(cuGraphExecDestroy(graph));
    fake_cuda_run_destructors();
}

void assert_graph_is_whole(CUgraphExec graph)
{
    fake_cuda_finish_all();
    assert_ok(vrk_empty_cache());
    assert_cu(cuGraphLaunch(graph, new_stream()));
    destroy_graph(graph);
}

static void *act(void *action)
{
    use_device(0);
    (*(void (**)(void))action)();
    return NULL;
}

void elsewhere(void (*action)(void))
{
    on_another_thread(act, (void *)&action);
}

static sem_t has_acted;

static void *act_and_stay(void *action)
{
    act(action);
    sem_post(&has_acted);
    pause();
    return NULL;
}

void linger_after(void (*action)(void))
{
    pthread_t thread;
    assert_int_equal(sem_init(&has_acted, 0, 0), 0);
    assert_int_equal(pthread_create(&thread, NULL, act_and_stay, (void *)&action), 0);
    assert_int_equal(pthread_detach(thread), 0);
    sem_wait(&has_acted);
}

static void make_a_call(void)
{
    take(KIB, NULL);
}

void keep_company(void)
{
    linger_after(make_a_call);
}

static struct {
    const char *function;
    size_t left;
    void (*action)(void);
} cue;

static void watch_for_cue(const char *function, void *unused)
{
    (void)unused;
    if (!strcmp(function, cue.function) && --cue.left == 0) {
        fake_cuda_set_call_hook(NULL, NULL);
        cue.action();
    }
}

void before_call(const char *function, size_t nth, void (*action)(void))
{
    cue.function = function;
    cue.left = nth;
    cue.action = action;
    fake_cuda_set_call_hook(watch_for_cue, NULL);
}

void slow_all_frees(void)
{
    assert_ok(vrk_register_stream(new_stream()));
    assert_ok(vrk_suspend_sync());
}

void meet_fault(void)
{
    void *pointer;
    fake_cuda_set_sticky_error(CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_status(vrk_malloc(&pointer, 200 * MIB, NULL), VRK_ERROR_DEVICE_FAULT);
}

vrk_cache *device_cache(void)
{
    return vrk_allocator_find_cache(vrk_process_allocator(), 0, VRK_MEMORY_DEVICE);
}

size_t pending_blocks(void)
{
    vrk_stats stats = stats_of(0);
    return (size_t)(stats.active.all.current - stats.allocation.all.current);
}

size_t context_proofs(void)
{
    return fake_cuda_calls("cuCtxSynchronize") + fake_cuda_calls("cuCtxRecordEvent");
}

size_t host_waits(void)
{
    return fake_cuda_calls("cuCtxSynchronize") + fake_cuda_calls("cuEventSynchronize");
}
