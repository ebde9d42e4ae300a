// A memory resource for CCCL's cuda::mr. Up to CCCL 3.0, that needs the macro
// LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE.
#ifndef VRAMKEEP_MEMORY_RESOURCE_HPP
#define VRAMKEEP_MEMORY_RESOURCE_HPP

#include <cuda/std/version>

#if CCCL_VERSION < 3001000 && !defined(LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE)
#error "With this CCCL, compile with -DLIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE"
#endif

#include <cuda/memory_resource>
#include <vramkeep/vramkeep.hpp>

namespace vrk
{

// Device memory. All instances are equal, since the process has one allocator.
class memory_resource
{
  public:
    static constexpr std::size_t default_alignment = 256;

    void *allocate(cuda::stream_ref stream, std::size_t bytes,
                   std::size_t alignment = default_alignment)
    {
        return take(stream.get(), bytes, alignment, VRK_POOL_DEFAULT);
    }
    void deallocate(cuda::stream_ref stream, void *ptr, std::size_t,
                    std::size_t = default_alignment) noexcept
    {
        vrk_free_on_stream(ptr, stream.get());
    }

    // As cudaMalloc and cudaFree: any stream may use the memory at once. It has a pool of its own,
    // so that it never gets a block that queued work may still be using.
    void *allocate_sync(std::size_t bytes, std::size_t alignment = default_alignment)
    {
        static const vrk_pool pool = open_pool();
        return take(VRK_STREAM_LEGACY, bytes, alignment, pool);
    }
    void deallocate_sync(void *ptr, std::size_t, std::size_t = default_alignment) noexcept
    {
        vrk_free_sync(ptr);
    }

#if CCCL_VERSION < 3001000
    // The same four, under their earlier names.
    void *allocate_async(std::size_t bytes, std::size_t alignment, cuda::stream_ref stream)
    {
        return allocate(stream, bytes, alignment);
    }
    void deallocate_async(void *ptr, std::size_t bytes, std::size_t alignment,
                          cuda::stream_ref stream) noexcept
    {
        deallocate(stream, ptr, bytes, alignment);
    }
    void *allocate(std::size_t bytes, std::size_t alignment = default_alignment)
    {
        return allocate_sync(bytes, alignment);
    }
    void deallocate(void *ptr, std::size_t bytes, std::size_t = default_alignment) noexcept
    {
        deallocate_sync(ptr, bytes);
    }
#endif

    bool operator==(const memory_resource &) const noexcept
    {
        return true;
    }
    bool operator!=(const memory_resource &) const noexcept
    {
        return false;
    }
    friend constexpr void get_property(const memory_resource &,
                                       cuda::mr::device_accessible) noexcept
    {
    }

  private:
    static vrk_pool open_pool()
    {
        vrk_pool pool;
        check(vrk_pool_open(&pool, "cuda::mr"));
        return pool;
    }
    static void *take(vrk_stream stream, std::size_t bytes, std::size_t alignment, vrk_pool pool)
    {
        if (pool == VRK_POOL_DEFAULT && alignment == default_alignment) {
            return vrk::allocate<char>(bytes, stream);
        }
        void *ptr;
        vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
        options.alignment = alignment;
        options.pool = pool;
        check(vrk_malloc_ex(&ptr, bytes, stream, &options));
        return ptr;
    }
};

} // namespace vrk

#endif
