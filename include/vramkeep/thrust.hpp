// An allocator for Thrust's containers, and for its algorithms' temporary storage.
#ifndef VRAMKEEP_THRUST_HPP
#define VRAMKEEP_THRUST_HPP

#include <thrust/device_malloc_allocator.h>
#include <vramkeep/vramkeep.hpp>

namespace vrk
{

// Memory is allocated and freed in the order of one stream. Use on another needs
// vrk_record_stream(), or a synchronisation on either side.
template <class T> class thrust_allocator : public thrust::device_malloc_allocator<T>
{
  public:
    using pointer = typename thrust::device_malloc_allocator<T>::pointer;
    template <class U> struct rebind {
        using other = thrust_allocator<U>;
    };

    // The stream goes with the memory.
    using is_always_equal = std::false_type;
    using propagate_on_container_move_assignment = std::true_type;
    using propagate_on_container_swap = std::true_type;

    thrust_allocator() = default;
    explicit thrust_allocator(vrk_stream stream) : stream_(stream)
    {
    }
    template <class U> thrust_allocator(const thrust_allocator<U> &other) : stream_(other.stream())
    {
    }

    pointer allocate(std::size_t count)
    {
        return pointer(vrk::allocate<T>(count, stream_));
    }
    void deallocate(pointer ptr, std::size_t) noexcept
    {
        vrk_free(ptr.get());
    }

    vrk_stream stream() const noexcept
    {
        return stream_;
    }
    bool operator==(const thrust_allocator &other) const noexcept
    {
        return stream_ == other.stream_;
    }
    bool operator!=(const thrust_allocator &other) const noexcept
    {
        return stream_ != other.stream_;
    }

  private:
    vrk_stream stream_ = nullptr;
};

} // namespace vrk

#endif
