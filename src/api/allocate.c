/* The public calls that allocate, and what follows when memory runs out. */
#include "api/arguments.h"
#include "api/recorder.h"
#include "base/cancel.h"
#include "cache/fast_path.h"
#include "diagnose/oom.h"

#define LARGEST_ALIGNMENT VRK_GIB
#define LARGEST_MAX_SIZE (16384 * VRK_GIB)
#define KNOWN_FLAGS ((uint64_t)(VRK_ALLOC_NO_WAIT | VRK_ALLOC_SHAREABLE | VRK_ALLOC_EXPORTABLE))

typedef struct oom_handler {
    vrk_oom_callback callback;
    void *user_data;
} oom_handler;

static vrk_lock handler_lock;
static oom_handler handler;

static VRK_THREAD_LOCAL vrk_oom_info last_oom;
static VRK_THREAD_LOCAL bool is_in_callback;

void vrk_set_oom_callback(vrk_oom_callback callback, void *user_data)
{
    vrk_lock_acquire(&handler_lock);
    handler = (oom_handler){callback, user_data};
    vrk_lock_release(&handler_lock);
}

vrk_status vrk_last_oom(vrk_oom_info *info)
{
    return vrk_set_last_error(
        last_oom.struct_size
            ? vrk_write_struct(info, &last_oom, sizeof last_oom)
            : vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "this thread has not run out of memory"));
}

static bool program_asks_for_retry(const vrk_oom_info *info, int attempt)
{
    VRK_NO_CANCEL;
    vrk_lock_acquire(&handler_lock);
    oom_handler current = handler;
    vrk_lock_release(&handler_lock);
    if (!current.callback || is_in_callback || info->cause == VRK_OOM_LARGER_THAN_DEVICE) {
        return false;
    }
    is_in_callback = true;
    bool retries = current.callback(info, attempt, current.user_data);
    is_in_callback = false;
    return retries;
}

static vrk_status check_own_pages(size_t size, const vrk_alloc_options *options)
{
    bool is_exportable = options->flags & VRK_ALLOC_EXPORTABLE;
    if (options->kind != VRK_MEMORY_DEVICE || options->flags & VRK_ALLOC_SHAREABLE ||
        (is_exportable && options->max_size)) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT,
                        "max_size and VRK_ALLOC_EXPORTABLE are for device memory, and go neither "
                        "with each other nor with VRK_ALLOC_SHAREABLE");
    }
    if (is_exportable && options->alignment > VRK_SEGMENT_UNIT) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT,
                        "an exportable block is aligned to 2 MiB, and no more");
    }
    if (!is_exportable && (options->max_size < size || options->max_size > LARGEST_MAX_SIZE)) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT,
                        "max_size is %zu, and must be from the size, %zu, up to 16 TiB",
                        options->max_size, size);
    }
    return VRK_OK;
}

static vrk_status check_options(const vrk_allocator *allocator, size_t size,
                                const vrk_alloc_options *options)
{
    if (options->device != VRK_DEVICE_OF_STREAM) {
        VRK_TRY(vrk_allocator_check_device(allocator, options->device));
    }
    if ((unsigned)options->kind > VRK_MEMORY_MANAGED) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "there is no kind of memory %d",
                        (int)options->kind);
    }
    if (options->alignment &&
        (!vrk_is_power_of_two(options->alignment) || options->alignment > LARGEST_ALIGNMENT)) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT,
                        "the alignment is %zu, and must be a power of two up to 1 GiB",
                        options->alignment);
    }
    if (options->flags & ~KNOWN_FLAGS) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "the options have unknown flags (%#llx)",
                        (unsigned long long)(options->flags & ~KNOWN_FLAGS));
    }
    if (options->flags & VRK_ALLOC_SHAREABLE &&
        (options->alignment > VRK_BASE_ALIGNMENT || options->kind != VRK_MEMORY_DEVICE)) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT,
                        "a shareable block is device memory, aligned as the driver gives it");
    }
    return options->max_size || options->flags & VRK_ALLOC_EXPORTABLE
               ? check_own_pages(size, options)
               : VRK_OK;
}

typedef struct retries {
    int callbacks;
    vrk_patience patience;
} retries;

/* VRK_OK means that the request is to be tried again. */
static vrk_status after_shortage(const vrk_shortage *shortage, retries *so_far,
                                 const vrk_alloc_options *options, const void *resized,
                                 const void *from)
{
    vrk_oom_info info;
    VRK_TRY(vrk_oom_diagnose(shortage, &info));
    if (program_asks_for_retry(&info, ++so_far->callbacks) ||
        (!(options->flags & VRK_ALLOC_NO_WAIT) &&
         vrk_wait_for_room(shortage, &info, &so_far->patience))) {
        return VRK_OK;
    }
    last_oom = info;
    vrk_watch_after_call();
    vrk_status status = vrk_oom_report(shortage, &info);
    vrk_record_oom(shortage, &info, options, resized, from);
    return status;
}

static vrk_status allocate(void **ptr, size_t size, vrk_stream stream,
                           const vrk_alloc_options *given, uint64_t own_flags, const void *from)
{
    if (!ptr) {
        return vrk_fail_as_null("ptr");
    }
    *ptr = NULL;
    vrk_allocator *allocator;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    VRK_TRY(vrk_process_start(&allocator));
    if (given) {
        VRK_TRY(vrk_read_struct(&options, sizeof options, given));
        VRK_TRY(check_options(allocator, size, &options));
        options.alignment = options.flags & VRK_ALLOC_EXPORTABLE ? 0 : options.alignment;
    }
    options.flags |= own_flags;
    for (retries so_far = {0}; size > 0;) {
        vrk_shortage shortage;
        vrk_status status =
            vrk_recorded_allocate(allocator, size, stream, &options, from, ptr, &shortage);
        if (status == VRK_OK) {
            vrk_watch_after_allocation(allocator, *ptr);
        }
        if (status != VRK_ERROR_OUT_OF_MEMORY) {
            return status;
        }
        VRK_TRY(after_shortage(&shortage, &so_far, &options, NULL, from));
    }
    return VRK_OK;
}

/* These are reached by a jump, so the return address is that of the public call. */

VRK_NOINLINE static vrk_status allocate_and_publish(void **ptr, size_t size, vrk_stream stream,
                                                    const vrk_alloc_options *given,
                                                    uint64_t own_flags)
{
    return vrk_set_last_error(
        allocate(ptr, size, stream, given, own_flags, __builtin_return_address(0)));
}

/* Whether the options are valid at a glance, and ask for nothing that only the slow path gives. */
static bool are_usual(const vrk_alloc_options *options)
{
    return (options->struct_size == sizeof *options
                ? !options->max_size
                : options->struct_size == offsetof(vrk_alloc_options, max_size)) &&
           !(options->flags & ~(uint64_t)VRK_ALLOC_NO_WAIT) &&
           options->device >= VRK_DEVICE_OF_STREAM &&
           !(options->alignment & (options->alignment - 1)) &&
           options->alignment <= LARGEST_ALIGNMENT;
}

/* The cache's events tell of neither a tag, an alignment nor flags. */
VRK_INLINE void *allocate_cached(size_t size, vrk_stream stream, const vrk_alloc_options *options)
{
    return VRK_UNLIKELY(options->tag ||
                        (vrk_process_recorder && options->alignment | options->flags))
               ? vrk_recorded_allocate_cached(size, stream, options)
               : vrk_allocate_cached(&vrk_this_thread, size, stream, options);
}

vrk_status vrk_malloc(void **ptr, size_t size, vrk_stream stream)
{
    if (VRK_LIKELY(ptr && (*ptr = vrk_allocate_fast(&vrk_this_thread, size, stream)))) {
        return VRK_OK;
    }
    return allocate_and_publish(ptr, size, stream, NULL, 0);
}

static bool are_plain(const vrk_alloc_options *options)
{
    return options->struct_size == sizeof *options && options->device == VRK_DEVICE_OF_STREAM &&
           !(options->kind | options->pool | (uintptr_t)options->tag | options->flags |
             options->max_size) &&
           options->alignment <= VRK_BASE_ALIGNMENT &&
           !(options->alignment & (options->alignment - 1));
}

/* Its prefix keeps it out of recorded stacks, where it is not reached by a jump. */
VRK_NOINLINE static vrk_status vrk_malloc_with(void **ptr, size_t size, vrk_stream stream,
                                               const vrk_alloc_options *options)
{
    if (VRK_LIKELY(ptr && are_usual(options) && (*ptr = allocate_cached(size, stream, options)))) {
        return VRK_OK;
    }
    return allocate_and_publish(ptr, size, stream, options, 0);
}

vrk_status vrk_malloc_ex(void **ptr, size_t size, vrk_stream stream,
                         const vrk_alloc_options *options)
{
    return !options || are_plain(options) ? vrk_malloc(ptr, size, stream)
                                          : vrk_malloc_with(ptr, size, stream, options);
}

vrk_status vrk_malloc_sync(void **ptr, size_t size)
{
    static const vrk_alloc_options for_context = {.device = VRK_DEVICE_OF_STREAM,
                                                  .flags = VRK_ALLOC_FOR_CONTEXT};
    if (VRK_LIKELY(ptr && (*ptr = allocate_cached(size, NULL, &for_context)))) {
        return VRK_OK;
    }
    return allocate_and_publish(ptr, size, NULL, NULL, VRK_ALLOC_FOR_CONTEXT);
}

vrk_status vrk_reserve(size_t bytes, vrk_stream stream)
{
    void *none;
    size_t size = bytes > VRK_REQUEST_MAX ? bytes : vrk_round_up(bytes, VRK_SEGMENT_UNIT);
    return vrk_set_last_error(
        allocate(&none, size, stream, NULL, VRK_ALLOC_RESERVE, __builtin_return_address(0)));
}

static vrk_status resize(void *ptr, size_t size, const void *from)
{
    vrk_allocator *allocator;
    VRK_TRY(ptr ? vrk_process_owner_of(ptr, &allocator) : vrk_fail_as_null("ptr"));
    if (size == 0) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT,
                        "a block cannot be resized to nothing: free it");
    }
    for (retries so_far = {0};;) {
        vrk_shortage shortage;
        vrk_status status = vrk_recorded_resize(allocator, ptr, size, &shortage);
        if (status == VRK_OK) {
            vrk_watch_after_allocation(allocator, ptr);
        }
        if (status != VRK_ERROR_OUT_OF_MEMORY) {
            return status;
        }
        VRK_TRY(after_shortage(&shortage, &so_far, &vrk_plain_options, ptr, from));
    }
}

vrk_status vrk_resize(void *ptr, size_t size)
{
    return vrk_set_last_error(resize(ptr, size, __builtin_return_address(0)));
}
