// The library beside NVIDIA's runtime, with kernels. `test_gpu CASE` runs one case.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cuda.h>
#include <cuda_runtime.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <map>
#include <random>
#include <string>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>
#include <vramkeep/vramkeep.h>

constexpr size_t MIB = 1 << 20;
constexpr size_t SEGMENT = 12 * MIB; // a request of this size shares no fixed segment
constexpr int SKIPPED = 77;

static std::map<std::string, void (*)()> cases;
#define CASE(name)                                                    \
    static void name();                                               \
    static const bool has_##name = cases.emplace(#name, name).second; \
    static void name()

// It runs with expandable segments only.
#define PAGED_CASE CASE

static void expect(bool holds, const char *what, int line)
{
    if (!holds) {
        std::fprintf(stderr, "line %d: %s\n", line, what);
        std::_Exit(1);
    }
}

static void check(cudaError_t error, int line)
{
    expect(error == cudaSuccess, cudaGetErrorString(error), line);
}

static void check(vrk_status status, int line)
{
    expect(status == VRK_OK, vrk_last_error(), line);
}

#define CHECK(call) check(call, __LINE__)
#define EXPECT(condition) expect(condition, #condition, __LINE__)

[[noreturn]] static void skip(const char *why)
{
    std::printf("skipped: %s\n", why);
    std::exit(SKIPPED);
}

__device__ unsigned long long wrong_words;

__global__ void fill_words(unsigned *words, size_t count, unsigned seed)
{
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
        words[i] = seed + (unsigned)i;
    }
}

__global__ void verify_words(const unsigned *words, size_t count, unsigned seed)
{
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
        if (words[i] != seed + (unsigned)i) {
            atomicAdd(&wrong_words, 1ULL);
        }
    }
}

__global__ void spin(long long cycles)
{
    for (long long start = clock64(); clock64() - start < cycles;) {
    }
}

__global__ void trap()
{
    __trap();
}

struct block {
    unsigned *words;
    size_t bytes;
    unsigned seed;

    void fill(cudaStream_t stream) const
    {
        fill_words<<<64, 256, 0, stream>>>(words, bytes / sizeof *words, seed);
        CHECK(cudaGetLastError());
    }

    void verify(cudaStream_t stream) const
    {
        verify_words<<<64, 256, 0, stream>>>(words, bytes / sizeof *words, seed);
        CHECK(cudaGetLastError());
    }
};

static block filled(size_t bytes, unsigned seed, cudaStream_t stream)
{
    block made{nullptr, bytes, seed * 2654435761U};
    CHECK(vrk_malloc((void **)&made.words, bytes, stream));
    made.fill(stream);
    return made;
}

static cudaStream_t new_stream()
{
    cudaStream_t stream;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

static unsigned long long count_wrong_words()
{
    unsigned long long count;
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaMemcpyFromSymbol(&count, wrong_words, sizeof count));
    return count;
}

// Loading a kernel can wait for the whole device, which would hide a race.
static void load_kernels()
{
    spin<<<1, 1>>>(0);
    block{}.fill(nullptr);
    block{}.verify(nullptr);
    CHECK(cudaDeviceSynchronize());
}

static void verify_late(const block &b, cudaStream_t stream)
{
    spin<<<1, 1, 0, stream>>>(400000000);
    b.verify(stream);
}

static unsigned long long reuse_under_a_slow_reader(bool declares_it)
{
    cudaStream_t owner = new_stream(), reader = new_stream();
    block first = filled(SEGMENT, 1, owner);
    CHECK(cudaStreamSynchronize(owner));
    verify_late(first, reader);
    if (declares_it) {
        CHECK(vrk_record_stream(first.words, reader));
    }
    CHECK(vrk_free(first.words));
    filled(SEGMENT, 2, owner);
    return count_wrong_words();
}

CASE(a_recorded_stream_is_waited_for)
{
    EXPECT(reuse_under_a_slow_reader(true) == 0);
}

// Shows that the case above can fail on this GPU.
CASE(an_undeclared_stream_is_not)
{
    if (reuse_under_a_slow_reader(false) == 0) {
        skip("the streams did not overlap, so this GPU hides races");
    }
}

CASE(emptying_the_cache_waits_for_kernels)
{
    cudaStream_t stream = new_stream();
    block b = filled(64 * MIB, 1, stream);
    verify_late(b, stream);
    CHECK(vrk_free(b.words));
    CHECK(vrk_empty_cache());
    EXPECT(vrk_memory_reserved(0) == 0);
    EXPECT(count_wrong_words() == 0);
}

CASE(a_destroyed_streams_work_is_respected)
{
    for (unsigned i = 0; i < 4; i++) {
        cudaStream_t stream = new_stream();
        block b = filled(SEGMENT, i, stream);
        verify_late(b, stream);
        CHECK(vrk_free(b.words));
        CHECK(cudaStreamDestroy(stream));
    }
    EXPECT(count_wrong_words() == 0);
}

static void churn(unsigned seed, cudaStream_t stream)
{
    std::mt19937 random(seed);
    std::vector<block> live(32);
    for (int step = 0; step < 2000; step++) {
        block &b = live[random() % live.size()];
        b.verify(stream);
        CHECK(vrk_free(b.words));
        size_t ceiling = size_t{16} << random() % 20;
        b = filled(4 + random() % ceiling, (unsigned)random(), stream);
        if (step % 500 == 0) {
            CHECK(vrk_empty_cache());
        }
    }
    for (block &b : live) {
        CHECK(vrk_free(b.words));
    }
}

CASE(threads_churn_on_every_kind_of_stream)
{
    std::vector<std::thread> threads;
    for (cudaStream_t stream :
         {new_stream(), new_stream(), cudaStreamLegacy, cudaStreamPerThread, cudaStreamPerThread}) {
        threads.emplace_back(churn, (unsigned)threads.size(), stream);
    }
    for (std::thread &thread : threads) {
        thread.join();
    }
    EXPECT(count_wrong_words() == 0);
    EXPECT(vrk_memory_allocated(0) == 0);
}

CASE(a_graph_keeps_its_scratch)
{
    cudaStream_t stream = new_stream();
    for (cudaStreamCaptureMode mode : {cudaStreamCaptureModeGlobal, cudaStreamCaptureModeRelaxed,
                                       cudaStreamCaptureModeThreadLocal}) {
        cudaGraph_t graph;
        cudaGraphExec_t executable;
        CHECK(cudaStreamBeginCapture(stream, mode));
        block scratch = filled(SEGMENT, 1, stream);
        scratch.verify(stream);
        CHECK(vrk_free(scratch.words));
        CHECK(cudaStreamEndCapture(stream, &graph));
        CHECK(cudaGraphInstantiateWithFlags(&executable, graph, 0));
        CHECK(cudaGraphDestroy(graph));
        CHECK(vrk_empty_cache());
        block bystander = filled(SEGMENT, 2, stream);
        CHECK(cudaGraphLaunch(executable, stream));
        bystander.verify(stream);
        EXPECT(count_wrong_words() == 0);
        CHECK(cudaGraphExecDestroy(executable));
        CHECK(vrk_free(bystander.words));
    }
}

template <class Work> static cudaGraphExec_t captured(cudaStream_t stream, Work work)
{
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    work();
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    CHECK(cudaGraphDestroy(graph));
    return executable;
}

static vrk_pool use_new_pool()
{
    vrk_pool pool;
    CHECK(vrk_pool_open(&pool, nullptr));
    CHECK(vrk_pool_use(pool));
    return pool;
}

PAGED_CASE(graphs_share_pages_in_any_order)
{
    cudaStream_t stream = new_stream();
    std::vector<cudaGraphExec_t> graphs;
    use_new_pool();
    for (unsigned i = 1; i <= 32; i++) {
        graphs.push_back(captured(stream, [&] {
            block scratch = filled(i * 16 * MIB, i, stream);
            scratch.verify(stream);
            CHECK(vrk_free(scratch.words));
        }));
    }
    CHECK(vrk_empty_cache());
    EXPECT(vrk_memory_reserved(0) <= 550 * MIB);
    for (cudaGraphExec_t graph : graphs) {
        CHECK(cudaGraphLaunch(graph, stream));
    }
    EXPECT(count_wrong_words() == 0);
}

CASE(a_block_is_resized_under_a_live_graph)
{
    cudaStream_t stream = new_stream();
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.max_size = 4096 * MIB;
    block start{nullptr, SEGMENT, 1};
    CHECK(vrk_malloc_ex((void **)&start.words, start.bytes, stream, &options));
    start.fill(stream);
    cudaGraphExec_t graph = captured(stream, [&] { verify_late(start, stream); });
    CHECK(cudaGraphLaunch(graph, stream));

    block whole{start.words, 256 * MIB, start.seed};
    CHECK(vrk_resize(whole.words, whole.bytes));
    whole.fill(stream);
    verify_late(whole, stream);
    CHECK(vrk_resize(start.words, start.bytes));
    filled(128 * MIB, 2, stream);
    CHECK(vrk_empty_cache());
    EXPECT(vrk_memory_reserved(0) < whole.bytes);
    CHECK(cudaGraphLaunch(graph, stream));
    EXPECT(count_wrong_words() == 0);
}

PAGED_CASE(a_graph_runs_again_after_a_pause)
{
    cudaStream_t stream = new_stream();
    vrk_pool pool = use_new_pool();
    block weights = filled(100 * MIB, 1, stream), result = filled(weights.bytes, 2, stream);
    cudaGraphExec_t graph = captured(stream, [&] {
        // With seed 0 the first word is 0, which only the memset gives it.
        block flag{nullptr, sizeof(unsigned), 0}, scratch = filled(weights.bytes, 3, stream);
        flag.words = scratch.words;
        CHECK(cudaMemsetAsync(flag.words, 0, flag.bytes, stream));
        flag.verify(stream);
        CHECK(cudaMemcpyAsync(result.words, weights.words, weights.bytes, cudaMemcpyDeviceToDevice,
                              stream));
        block{result.words, result.bytes, weights.seed}.verify(stream);
        result.fill(stream);
        CHECK(vrk_free(scratch.words));
    });
    CHECK(vrk_pool_use(VRK_POOL_DEFAULT));
    for (uint64_t flags : {uint64_t{0}, uint64_t{VRK_PAUSE_DISCARD}}) {
        spin<<<1, 1, 0, stream>>>(100000000);
        CHECK(cudaGraphLaunch(graph, stream));
        CHECK(vrk_pool_pause(pool, flags));
        EXPECT(vrk_memory_reserved(0) == 0);
        block stand_in = filled(300 * MIB, 4, stream);
        CHECK(vrk_pool_resume(pool));
        if (flags == VRK_PAUSE_DISCARD) {
            weights.fill(stream);
        } else {
            result.verify(stream);
        }
        CHECK(cudaGraphLaunch(graph, stream));
        stand_in.verify(stream);
        CHECK(vrk_free(stand_in.words));
        CHECK(vrk_empty_cache());
        EXPECT(count_wrong_words() == 0);
    }
}

// The second process is this program again, and inherits the descriptor.
CASE(a_second_process_imports_a_block)
{
    block first{nullptr, SEGMENT, 1}, second{nullptr, SEGMENT, 2};
    if (const char *inherited = std::getenv("TEST_GPU_DESCRIPTOR")) {
        CHECK(vrk_import((void **)&first.words, std::atoi(inherited), first.bytes, 0));
        second.words = first.words;
        first.verify(nullptr);
        second.fill(nullptr);
        EXPECT(count_wrong_words() == 0);
        CHECK(vrk_close_import(first.words));
        return;
    }
    int descriptor, status;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.flags = VRK_ALLOC_EXPORTABLE;
    CHECK(vrk_malloc_ex((void **)&first.words, first.bytes, nullptr, &options));
    second.words = first.words;
    first.fill(nullptr);
    CHECK(cudaDeviceSynchronize());
    CHECK(vrk_export(first.words, &descriptor));
    EXPECT(fcntl(descriptor, F_SETFD, 0) == 0);
    setenv("TEST_GPU_DESCRIPTOR", std::to_string(descriptor).c_str(), 1);
    pid_t child = fork();
    if (child == 0) {
        execl("/proc/self/exe", "test_gpu", __func__, nullptr);
        std::_Exit(1);
    }
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
    second.verify(nullptr);
    EXPECT(count_wrong_words() == 0);
}

// Looked up, so that the program starts where there is no driver.
#define DRIVER(name, ...)                                                                    \
    EXPECT(((decltype(&name))dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name))(__VA_ARGS__) == \
           CUDA_SUCCESS)

static unsigned *map_anew(CUmemGenericAllocationHandle page, size_t bytes)
{
    CUdeviceptr address;
    CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    DRIVER(cuMemAddressReserve, &address, bytes, 0, 0, 0);
    DRIVER(cuMemMap, address, bytes, 0, page, 0);
    DRIVER(cuMemSetAccess, address, bytes, &access, 1);
    return (unsigned *)address;
}

PAGED_CASE(two_addresses_of_a_page_agree)
{
    cudaStream_t stream = new_stream();
    CUmemGenericAllocationHandle page;
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    DRIVER(cuMemCreate, &page, 2 * MIB, &properties, 0);
    unsigned *addresses[2] = {map_anew(page, 2 * MIB)};
    block{addresses[0], 2 * MIB, 0}.fill(stream);
    verify_late({addresses[0], 2 * MIB, 0}, stream);

    auto start = std::chrono::steady_clock::now();
    addresses[1] = map_anew(page, 2 * MIB);
    std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
    std::printf("mapping behind a kernel took %.3f ms, and %s for it\n", taken.count(),
                cudaStreamQuery(stream) == cudaErrorNotReady ? "did not wait" : "waited");
    cudaGetLastError();
    for (unsigned round = 1; round <= 1000; round++) {
        block{addresses[round % 2], 2 * MIB, round}.fill(stream);
        block{addresses[1 - round % 2], 2 * MIB, round}.verify(stream);
    }
    EXPECT(count_wrong_words() == 0);
}

CASE(running_out_leaves_the_runtime_no_error)
{
    void *ptr;
    size_t free_bytes, total_bytes;
    CHECK(vrk_configure("memory_limit_mb:64"));
    CHECK(cudaMemGetInfo(&free_bytes, &total_bytes));
    EXPECT(vrk_malloc(&ptr, 128 * MIB, nullptr) == VRK_ERROR_OUT_OF_MEMORY);
    CHECK(vrk_configure("memory_limit_mb:unlimited"));
    EXPECT(vrk_malloc(&ptr, 2 * total_bytes, nullptr) == VRK_ERROR_OUT_OF_MEMORY);
    CHECK(cudaGetLastError());
    filled(SEGMENT, 1, nullptr).verify(nullptr);
    EXPECT(count_wrong_words() == 0);
}

CASE(a_device_reset_is_survived)
{
    filled(SEGMENT, 1, nullptr);
    CHECK(vrk_release_device(0));
    CHECK(cudaDeviceReset());
    filled(SEGMENT, 2, nullptr).verify(nullptr);
    EXPECT(count_wrong_words() == 0);
}

CASE(a_faulted_kernel_is_reported_as_itself)
{
    void *ptr;
    filled(SEGMENT, 1, nullptr);
    trap<<<1, 1>>>();
    EXPECT(cudaDeviceSynchronize() != cudaSuccess);
    EXPECT(vrk_malloc(&ptr, 256 * MIB, nullptr) == VRK_ERROR_DEVICE_FAULT);
}

CASE(memory_goes_to_the_streams_device)
{
    int count, current;
    CHECK(cudaGetDeviceCount(&count));
    if (count < 2) {
        skip("it needs two GPUs");
    }
    CHECK(cudaSetDevice(1));
    cudaStream_t stream = new_stream();
    CHECK(cudaSetDevice(0));
    void *ptr;
    cudaPointerAttributes attributes;
    CHECK(vrk_malloc(&ptr, SEGMENT, stream));
    CHECK(cudaPointerGetAttributes(&attributes, ptr));
    CHECK(cudaGetDevice(&current));
    EXPECT(attributes.device == 1 && current == 0 && vrk_memory_reserved(0) == 0);
}

int main(int argc, char **argv)
{
    if (argc != 2 || !cases.count(argv[1])) {
        std::fputs("usage: test_gpu CASE, one of:\n", stderr);
        for (const auto &named : cases) {
            std::fprintf(stderr, "  %s\n", named.first.c_str());
        }
        return 2;
    }
    int count;
    if (vrk_device_count(&count) != VRK_OK) {
        skip(vrk_last_error());
    }
    load_kernels();
    cases[argv[1]]();
}
