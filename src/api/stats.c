/* The public calls that read and reset statistics. */
#include "diagnose/stats_text.h"

#include "api/arguments.h"
#include "api/process.h"

static vrk_status read_stats(int device, vrk_memory_kind kind, vrk_stats *stats)
{
    vrk_allocator *allocator;
    VRK_TRY(vrk_process_start_on(device, &allocator));
    if ((unsigned)kind > VRK_MEMORY_MANAGED) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "there is no kind of memory %d", (int)kind);
    }
    *stats = vrk_read_stats(allocator, vrk_allocator_find_cache(allocator, device, kind));
    return VRK_OK;
}

static vrk_stats stats_or_zero(int device)
{
    vrk_stats stats = {0};
    vrk_set_last_error(read_stats(device, VRK_MEMORY_DEVICE, &stats));
    return stats;
}

size_t vrk_memory_allocated(int device)
{
    return (size_t)stats_or_zero(device).allocated_bytes.all.current;
}

size_t vrk_memory_reserved(int device)
{
    return (size_t)stats_or_zero(device).reserved_bytes.all.current;
}

size_t vrk_max_memory_allocated(int device)
{
    return (size_t)stats_or_zero(device).allocated_bytes.all.peak;
}

size_t vrk_max_memory_reserved(int device)
{
    return (size_t)stats_or_zero(device).reserved_bytes.all.peak;
}

vrk_status vrk_get_kind_stats(int device, vrk_memory_kind kind, vrk_stats *stats)
{
    vrk_stats read;
    vrk_status status = read_stats(device, kind, &read);
    return vrk_set_last_error(status == VRK_OK ? vrk_write_struct(stats, &read, sizeof read)
                                               : status);
}

vrk_status vrk_get_stats(int device, vrk_stats *stats)
{
    return vrk_get_kind_stats(device, VRK_MEMORY_DEVICE, stats);
}

static vrk_status get_stream_stats(vrk_stream stream, vrk_stream_stats *stats)
{
    vrk_allocator *allocator;
    vrk_stream_stats read;
    VRK_TRY(vrk_process_start(&allocator));
    VRK_TRY(vrk_read_stream_stats(allocator, &vrk_this_thread, stream, &read));
    return vrk_write_struct(stats, &read, sizeof read);
}

vrk_status vrk_get_stream_stats(vrk_stream stream, vrk_stream_stats *stats)
{
    return vrk_set_last_error(get_stream_stats(stream, stats));
}

static vrk_status reset(int device, void (*reset_counters)(vrk_counters *))
{
    vrk_allocator *allocator;
    VRK_TRY(vrk_process_start_on(device, &allocator));
    VRK_EACH_CACHE (cache, allocator) {
        if (vrk_cache_device(cache) == device || vrk_cache_kind(cache) == VRK_MEMORY_PINNED) {
            vrk_cache_reset_counters(cache, reset_counters);
        }
    }
    return VRK_OK;
}

vrk_status vrk_reset_peak_stats(int device)
{
    return vrk_set_last_error(reset(device, vrk_counters_reset_peaks));
}

vrk_status vrk_reset_accumulated_stats(int device)
{
    return vrk_set_last_error(reset(device, vrk_counters_reset_sums));
}

static vrk_status describe_device(vrk_emitter *emitter, const void *subject)
{
    int device = *(const int *)subject;
    vrk_allocator *allocator;
    VRK_TRY(vrk_process_start_on(device, &allocator));
    return vrk_emit_device_stats(allocator, device, emitter);
}

vrk_status vrk_print_stats(FILE *out, int device, vrk_format format)
{
    return vrk_set_last_error(vrk_describe_to_file(out, format, describe_device, &device));
}

vrk_status vrk_format_stats(char **text, int device, vrk_format format)
{
    return vrk_set_last_error(vrk_describe_to_text(text, format, describe_device, &device));
}
