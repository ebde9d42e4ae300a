// For C++14 and later: exceptions, a buffer that frees itself, and pools. It needs no CUDA header.
#ifndef VRAMKEEP_VRAMKEEP_HPP
#define VRAMKEEP_VRAMKEEP_HPP

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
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

namespace detail
{
template <class T> std::size_t bytes_for(std::size_t count)
{
    if (count > std::numeric_limits<std::size_t>::max() / sizeof(T)) {
        throw std::bad_array_new_length();
    }
    return count * sizeof(T);
}
} // namespace detail

// Room for `count` uninitialised values, to be freed with vrk_free().
template <class T> T *allocate(std::size_t count, vrk_stream stream, vrk_alloc_options options)
{
    void *ptr;
    if (alignof(T) > 256 && alignof(T) > options.alignment) {
        options.alignment = alignof(T);
    }
    check(vrk_malloc_ex(&ptr, detail::bytes_for<T>(count), stream, &options));
    return static_cast<T *>(ptr);
}

template <class T>
T *allocate(std::size_t count, vrk_stream stream, vrk_memory_kind kind = VRK_MEMORY_DEVICE)
{
    if (kind != VRK_MEMORY_DEVICE || alignof(T) > 256) {
        vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
        options.kind = kind;
        return allocate<T>(count, stream, options);
    }
    void *ptr;
    check(vrk_malloc(&ptr, detail::bytes_for<T>(count), stream));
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
    buffer(std::size_t count, vrk_stream stream, const vrk_alloc_options &options)
        : data_(allocate<T>(count, stream, options)), size_(count)
    {
    }
    // A buffer that resize() can grow to `max_count` values. `count` must be at least 1.
    static buffer growable(std::size_t count, std::size_t max_count, vrk_stream stream = nullptr)
    {
        vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
        options.max_size = detail::bytes_for<T>(max_count);
        return buffer(count, stream, options);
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

    // Changes the size without moving the data, or throws: see vrk_resize().
    void resize(std::size_t count)
    {
        check(vrk_resize(data_, detail::bytes_for<T>(count)));
        size_ = count;
    }

    // Needs VRK_ALLOC_EXPORTABLE: see vrk_export(). The caller closes the descriptor.
    int export_descriptor() const
    {
        int descriptor;
        check(vrk_export(data_, &descriptor));
        return descriptor;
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

// Another process's exported buffer. The caller must still close the descriptor.
template <class T> class imported
{
  public:
    imported(int descriptor, std::size_t count, int device) : size_(count)
    {
        void *ptr;
        check(vrk_import(&ptr, descriptor, detail::bytes_for<T>(count), device));
        data_.reset(static_cast<T *>(ptr));
    }

    T *data() const noexcept
    {
        return data_.get();
    }
    std::size_t size() const noexcept
    {
        return data_ ? size_ : 0;
    }

  private:
    struct closer {
        void operator()(const void *ptr) const noexcept
        {
            vrk_close_import(const_cast<void *>(ptr));
        }
    };
    std::unique_ptr<T, closer> data_;
    std::size_t size_;
};

// Keeps a private pool open. Each call is the vrk_pool_ function of its name.
class pool
{
  public:
    explicit pool(const char *name = nullptr)
    {
        check(vrk_pool_open(&id_, name));
    }
    pool(pool &&other) noexcept : id_(std::exchange(other.id_, VRK_POOL_DEFAULT))
    {
    }
    pool &operator=(pool &&other) noexcept
    {
        pool old(std::move(other));
        std::swap(id_, old.id_);
        return *this;
    }
    ~pool()
    {
        if (id_ != VRK_POOL_DEFAULT) {
            vrk_pool_release(id_);
        }
    }

    vrk_pool id() const noexcept
    {
        return id_;
    }
    void use() const
    {
        check(vrk_pool_use(id_));
    }
    void set_limit(std::size_t bytes) const
    {
        check(vrk_pool_set_limit(id_, bytes));
    }
    vrk_pool_stats stats(int device = 0) const
    {
        vrk_pool_stats figures{};
        figures.struct_size = sizeof figures;
        check(vrk_pool_get_stats(id_, device, &figures));
        return figures;
    }
    void pause(std::uint64_t flags = 0) const
    {
        check(vrk_pool_pause(id_, flags));
    }
    void resume() const
    {
        check(vrk_pool_resume(id_));
    }

  private:
    vrk_pool id_ = VRK_POOL_DEFAULT;
};

} // namespace vrk

#endif
