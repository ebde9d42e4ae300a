#include "cache/cuda/rig.h"
#include "cache/types.h"

#include "api/process.h"

int rig_set_up(void **state)
{
    return vrk_configure(*state) != VRK_OK;
}

int rig_tear_down(void **state)
{
    (void)state;
    assert_consistent();
    return 0;
}

fake_cuda_config machine(size_t capacity)
{
    fake_cuda_config config = fake_cuda_defaults();
    config.capacity = capacity;
    return config;
}

void start_on(fake_cuda_config config, int device)
{
    fake_cuda_reset(&config);
    assert_cu(cuInit(0));
    use_device(device);
}

void start(size_t capacity)
{
    start_on(machine(capacity), 0);
}

CUcontext use_device(int device)
{
    CUcontext context;
    assert_cu(cuDevicePrimaryCtxRetain(&context, device));
    assert_cu(cuCtxSetCurrent(context));
    return context;
}

CUcontext current_context(void)
{
    CUcontext context;
    assert_cu(cuCtxGetCurrent(&context));
    return context;
}

bool has_context(int device)
{
    unsigned flags;
    int is_active;
    assert_cu(cuDevicePrimaryCtxGetState(device, &flags, &is_active));
    return is_active;
}

CUstream new_stream(void)
{
    CUstream stream;
    assert_cu(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

/* `earlier` is in the current context. */
void order_after(CUstream later, CUstream earlier)
{
    CUevent event;
    assert_cu(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    assert_cu(cuEventRecord(event, earlier));
    assert_cu(cuStreamWaitEvent(later, event, 0));
    assert_cu(cuEventDestroy(event));
}

void on_another_thread(void *(*function)(void *), void *argument)
{
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, function, argument), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
}

buffer as_buffer(void *pointer, size_t size)
{
    static atomic_uint_fast64_t last_owner;
    return (buffer){pointer, size, ++last_owner};
}

fake_cuda_work touch(buffer used, CUstream stream)
{
    return fake_cuda_touch(stream, (CUdeviceptr)used.pointer, used.size, used.owner);
}

void touch_on_host(buffer used)
{
    fake_cuda_host_access((CUdeviceptr)used.pointer, used.size, used.owner);
}

buffer take(size_t size, CUstream stream)
{
    buffer taken = as_buffer(allocate(size, stream), size);
    touch(taken, stream);
    return taken;
}

void *churn(size_t size, CUstream stream)
{
    void *pointer = take(size, stream).pointer;
    assert_ok(vrk_free(pointer));
    return pointer;
}

buffer take_kind(size_t size, CUstream stream, vrk_memory_kind kind)
{
    void *pointer;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.kind = kind;
    assert_ok(vrk_malloc_ex(&pointer, size, stream, &options));
    buffer taken = as_buffer(pointer, size);
    if (kind != VRK_MEMORY_DEVICE) {
        touch_on_host(taken);
    }
    touch(taken, stream);
    return taken;
}

fake_cuda_work share(buffer used, CUstream from, CUstream to)
{
    order_after(to, from);
    assert_ok(vrk_record_stream(used.pointer, to));
    return touch(used, to);
}

void write_word(void *pointer, uint32_t word)
{
    fake_cuda_finish_all();
    assert_cu(cuMemcpyHtoD((CUdeviceptr)pointer, &word, sizeof word));
    fake_cuda_finish_all();
}

uint32_t read_word(const void *pointer)
{
    uint32_t word;
    fake_cuda_finish_all();
    assert_cu(cuMemcpyDtoH(&word, (CUdeviceptr)pointer, sizeof word));
    return word;
}

void begin_capture(CUstream stream)
{
    assert_cu(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
}

CUgraphExec end_capture(CUstream stream)
{
    CUgraph graph;
    CUgraphExec executable;
    assert_cu(cuStreamEndCapture(stream, &graph));
    assert_cu(cuGraphInstantiate(&executable, graph, 0));
    assert_cu(cuGraphDestroy(graph));
    return executable;
}

void destroy_graph(CUgraphExec graph)
{
    assert_cu(cuGraphExecDestroy(graph));
    fake_cuda_finish_all();
    fake_cuda_run_destructors();
}

void assert_all_returns(void)
{
    assert_ok(vrk_empty_cache());
    fake_cuda_live live = fake_cuda_count_live();
    assert_int_equal(live.device_bytes, 0);
    assert_int_equal(live.host_allocations + live.managed_allocations, 0);
    assert_int_equal(live.reservations, 0);
    assert_int_equal(live.events, 0);
    assert_int_equal(vrk_memory_reserved(0), 0);
}

static size_t length_of(const vrk_list *list)
{
    size_t length = 0;
    for (const vrk_list *link = list->next; link != list; link = link->next) {
        length++;
    }
    return length;
}

size_t count_records(void)
{
    vrk_allocator *allocator = vrk_process_allocator();
    size_t count = length_of(&allocator->captures.known);
    for (vrk_cache *cache = allocator->caches; cache; cache = cache->next) {
        VRK_LIST_EACH (vrk_stream_state, stream, &cache->streams, link) {
            count += 1 + length_of(&stream->arenas);
        }
    }
    return count;
}
