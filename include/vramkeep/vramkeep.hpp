// For C++14 and later: exceptions, and a buffer that frees itself. It needs no CUDA header.
#ifndef VRAMKEEP_VRAMKEEP_HPP
#define VRAMKEEP_VRAMKEEP_HPP

#include <cstddef>
#include <limits>
#include <new>
#include <stdexcept>
#include <type_traits>
#include <utility>
#include <vramkeep/vramkeep.h>

namespace vrk
{

// Any failure but a lack of memory.
class error : public std::runtime_error
{
  public:
    error(vrk_status status, const char *message) : std::runtime_error(message), status_(status)
    {
    }
    vrk_status status() const noexcept
    {
        return status_;
    }

  private:
    vrk_status status_;
};

// what() gives the diagnosis, and vrk_last_oom() the figures.
class out_of_memory : public std::bad_alloc
{
  public:
    explicit out_of_memory(const char *message) : message_(message)
    {
    }
    const char *what() const noexcept override
    {
        return message_.what();
    }

  private:
    std::runtime_error message_; // text that can be copied without throwing
};

inline void check(vrk_status status)
{
    if (status == VRK_ERROR_OUT_OF_MEMORY || status == VRK_ERROR_OUT_OF_HOST_MEMORY) {
        throw out_of_memory(vrk_last_error());
    }
    if (status != VRK_OK) {
        throw error(status, vrk_last_error());
    }
}

// Room for `count` uninitialised values, to be freed with vrk_free().
template <class T>
T *allocate(std::size_t count, vrk_stream stream, vrk_memory_kind kind = VRK_MEMORY_DEVICE)
{
    if (count > std::numeric_limits<std::size_t>::max() / sizeof(T)) {
        throw std::bad_array_new_length();
    }
    void *ptr;
    if (kind == VRK_MEMORY_DEVICE && alignof(T) <= 256) {
        check(vrk_malloc(&ptr, count * sizeof(T), stream));
    } else {
        vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
        options.kind = kind;
        options.alignment = alignof(T);
        check(vrk_malloc_ex(&ptr, count * sizeof(T), stream, &options));
    }
    return static_cast<T *>(ptr);
}

// Owns uninitialised values, and frees them in the order of its stream without waiting.
template <class T> class buffer
{
    static_assert(std::is_trivially_destructible<T>::value, "a buffer runs no destructors");

  public:
    buffer() noexcept = default;
    explicit buffer(std::size_t count, vrk_stream stream = nullptr,
                    vrk_memory_kind kind = VRK_MEMORY_DEVICE)
        : data_(allocate<T>(count, stream, kind)), size_(count)
    {
    }
    buffer(buffer &&other) noexcept
    {
        swap(other);
    }
    buffer &operator=(buffer &&other) noexcept
    {
        buffer(std::move(other)).swap(*this);
        return *this;
    }
    ~buffer()
    {
        vrk_free(data_);
    }

    T *data() const noexcept
    {
        return data_;
    }
    std::size_t size() const noexcept
    {
        return size_;
    }
    std::size_t size_bytes() const noexcept
    {
        return size_ * sizeof(T);
    }

    // Declares that another stream uses the buffer: see vrk_record_stream().
    void record(vrk_stream stream) const
    {
        check(vrk_record_stream(data_, stream));
    }

    // Gives up the memory, for the caller to pass to vrk_free().
    T *release() noexcept
    {
        size_ = 0;
        return std::exchange(data_, nullptr);
    }
    void swap(buffer &other) noexcept
    {
        std::swap(data_, other.data_);
        std::swap(size_, other.size_);
    }

  private:
    T *data_ = nullptr;
    std::size_t size_ = 0;
};

} // namespace vrk

#endif
