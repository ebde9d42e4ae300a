// The C++ headers against the toolkit's own Thrust and CCCL. With the argument "gpu" it also runs
// kernels; without, it uses the simulated device.
#include <vramkeep/memory_resource.hpp>
#include <vramkeep/thrust.hpp>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <unistd.h>

#define EXPECT(condition)                                                \
    do {                                                                 \
        if (!(condition)) {                                              \
            std::fprintf(stderr, "line %d: %s\n", __LINE__, #condition); \
            std::exit(1);                                                \
        }                                                                \
    } while (0)

using int_vector = thrust::device_vector<int, vrk::thrust_allocator<int>>;
static const vrk_stream first = reinterpret_cast<vrk_stream>(0x100);
static const vrk_stream second = reinterpret_cast<vrk_stream>(0x200);

static vrk_pointer_info info_of(const void *ptr)
{
    vrk_pointer_info info = {sizeof info};
    vrk::check(vrk_get_pointer_info(ptr, &info));
    return info;
}

template <class Error, class Call> static bool throws(const char *words, Call call)
{
    try {
        call();
    } catch (const Error &error) {
        return std::strstr(error.what(), words);
    }
    return false;
}

static void check_buffer()
{
    vrk::buffer<float> values(1024, first);
    EXPECT(info_of(values.data()).requested_bytes == 4096 && values.size_bytes() == 4096);
    values.record(second);
    vrk::buffer<float> moved(std::move(values));
    EXPECT(!values.data() && values.size() == 0 && moved.size() == 1024);
    moved = vrk::buffer<float>(1, first, VRK_MEMORY_PINNED);
    EXPECT(vrk_memory_allocated(0) == 0 && info_of(moved.data()).kind == VRK_MEMORY_PINNED);
    EXPECT(vrk_free(moved.release()) == VRK_OK);

    EXPECT(throws<std::bad_alloc>("larger than the device", [] { vrk::buffer<char>(1ULL << 40); }));
    EXPECT(throws<std::bad_array_new_length>("", [] { vrk::buffer<int>(1ULL << 62); }));
    EXPECT(throws<vrk::error>("nearest", [] { vrk::check(vrk_configure("cachin:True")); }));
}

static void check_serving()
{
    vrk::check(vrk_configure("expandable_segments:True"));
    vrk::pool model;
    model = vrk::pool("model");
    model.set_limit(64 << 20);
    model.use();
    auto cache = vrk::buffer<int>::growable(1, 1 << 30);
    cache.data()[0] = 7;
    cache.resize(8 << 20);
    EXPECT(throws<vrk::out_of_memory>("model", [&] { cache.resize(1 << 30); }));
    EXPECT(cache.size() == 8 << 20 && model.stats().allocated_bytes == cache.size_bytes());
    model.pause();
    EXPECT(model.stats().is_paused && throws<vrk::error>("paused", [] { vrk::buffer<int>(1); }));
    model.resume();
    EXPECT(cache.data()[0] == 7);
    vrk::check(vrk_pool_use(VRK_POOL_DEFAULT));

    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.flags = VRK_ALLOC_EXPORTABLE;
    vrk::buffer<int> shared(1000, first, options);
    int descriptor = shared.export_descriptor();
    vrk::imported<const int> view(descriptor, shared.size(), 0);
    close(descriptor);
    shared.data()[999] = 8;
    EXPECT(view.data() != shared.data() && view.data()[view.size() - 1] == 8);
}

static void check_thrust()
{
    int_vector one{vrk::thrust_allocator<int>(first)};
    int_vector two{vrk::thrust_allocator<int>(second)};
    one.reserve(1000);
    EXPECT(info_of(one.data().get()).stream == first && vrk_memory_allocated(0) == 4096);
    one.swap(two);
    EXPECT(two.get_allocator().stream() == first && info_of(two.data().get()).stream == first);
    EXPECT(vrk::thrust_allocator<char>(two.get_allocator()).stream() == first);
}

static void check_resource()
{
    vrk::memory_resource resource;
#if CCCL_VERSION < 3001000
    cuda::mr::async_resource_ref<cuda::mr::device_accessible> ref(resource);
    void *ordered = ref.allocate_async(1000, 4096, first);
    EXPECT(info_of(ordered).stream == first && reinterpret_cast<uintptr_t>(ordered) % 4096 == 0);
    ref.deallocate_async(ordered, 1000, 4096, second);
    ref.deallocate(ref.allocate(1000, 256), 1000, 256);
#else
    cuda::mr::resource_ref<cuda::mr::device_accessible> ref(resource);
    ref.deallocate(cuda::stream_ref(second), ref.allocate(cuda::stream_ref(first), 1000, 4096),
                   1000, 4096);
    ref.deallocate_sync(ref.allocate_sync(1000, 256), 1000, 256);
#endif
    void *on_legacy = vrk::buffer<char>(1000).data();
    void *for_any_stream = resource.allocate_sync(1000);
    EXPECT(for_any_stream != on_legacy);
    resource.deallocate_sync(for_any_stream, 1000);
}

static void check_kernels()
{
    int_vector ones(1 << 20, 1);
    vrk::thrust_allocator<char> temporary;
    EXPECT(thrust::reduce(thrust::cuda::par(temporary), ones.begin(), ones.end()) == 1 << 20);
    EXPECT(vrk_max_memory_allocated(0) > vrk_memory_allocated(0));
}

int main(int argc, char **argv)
{
    if (argc > 1 && !std::strcmp(argv[1], "gpu")) {
        check_kernels();
        return 0;
    }
    vrk::check(vrk_configure("driver:sim"));
    for (void (*check)() : {check_buffer, check_thrust, check_resource, check_serving}) {
        check();
        EXPECT(vrk_memory_allocated(0) == 0);
    }
}
