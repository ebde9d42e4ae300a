/* Statistics, under PyTorch's names and with its meanings. All are exact, peaks included. */
#ifndef VRAMKEEP_STATS_H
#define VRAMKEEP_STATS_H

#include <stdio.h>
#include <vramkeep/types.h>

/* These give 0, and set the last error, for a bad device. */
VRK_API size_t vrk_memory_allocated(int device);
VRK_API size_t vrk_memory_reserved(int device);
VRK_API size_t vrk_max_memory_allocated(int device);
VRK_API size_t vrk_max_memory_reserved(int device);

typedef struct vrk_stat {
    int64_t current;
    int64_t peak;
    int64_t allocated; /* the sum of increases */
    int64_t freed;     /* the sum of decreases */
} vrk_stat;

typedef struct vrk_stat_family {
    vrk_stat all;
    vrk_stat small_pool; /* requests of at most 1 MiB */
    vrk_stat large_pool;
} vrk_stat_family;

/* Name, whether it counts bytes, and its label in the summary. */
#define VRK_STAT_FAMILIES(X)                                                                 \
    X(allocated_bytes, true, "Allocated") /* in the program's hands, with rounding */        \
    X(active_bytes, true, "Active")       /* those, and freed ones that wait for a stream */ \
    X(requested_bytes, true, "Requested") /* active, without rounding */                     \
    X(reserved_bytes, true, "Reserved")   /* taken from the driver */                        \
    X(inactive_split_bytes, true, "Inactive split") /* free, in a fixed segment in use */    \
    X(allocation, false, "Allocations")                                                      \
    X(active, false, "Active blocks")                                                        \
    X(segment, false, "Fixed segments")                                                      \
    X(inactive_split, false, "Inactive split blocks")

/* Allocations and segments at least as large as max_split_size_mb. */
#define VRK_STAT_OVERSIZES(X)                       \
    X(oversize_allocations, "Oversize allocations") \
    X(oversize_segments, "Oversize segments")

#define VRK_STAT_COUNTERS(X)                                \
    X(num_alloc_retries, "Allocations that met a shortage") \
    X(num_ooms, "Out-of-memory errors")                     \
    X(num_sync_all_streams, "Waits for all streams")        \
    X(num_device_alloc, "Segments and page runs taken")     \
    X(num_device_free, "Segments and page runs returned")

/* Statistics of any of the three kinds that later releases add, in the order of their release. */
#define VRK_STAT_ADDITIONS(FAMILY, GAUGE, COUNTER)

typedef struct vrk_stats {
    size_t struct_size;
#define VRK_DECLARE_FAMILY(name, is_bytes, label) vrk_stat_family name;
#define VRK_DECLARE_OVERSIZE(name, label) vrk_stat name;
#define VRK_DECLARE_COUNTER(name, label) int64_t name;
    VRK_STAT_FAMILIES(VRK_DECLARE_FAMILY)
    VRK_STAT_OVERSIZES(VRK_DECLARE_OVERSIZE)
    VRK_STAT_COUNTERS(VRK_DECLARE_COUNTER)
    int64_t max_split_size; /* in bytes; -1 if unlimited */
    VRK_STAT_ADDITIONS(VRK_DECLARE_FAMILY, VRK_DECLARE_OVERSIZE, VRK_DECLARE_COUNTER)
#undef VRK_DECLARE_FAMILY
#undef VRK_DECLARE_OVERSIZE
#undef VRK_DECLARE_COUNTER
} vrk_stats;

VRK_API vrk_status vrk_get_stats(int device, vrk_stats *stats);

/* The same for any kind of memory. Pinned memory has one cache, whichever device is named. */
VRK_API vrk_status vrk_get_kind_stats(int device, vrk_memory_kind kind, vrk_stats *stats);

typedef struct vrk_stream_stats {
    size_t struct_size;
    size_t reserved_bytes;
    size_t cached_bytes; /* reserved and free */
} vrk_stream_stats;

/* The device memory in one stream's cache, private pools included. */
VRK_API vrk_status vrk_get_stream_stats(vrk_stream stream, vrk_stream_stats *stats);

/* Sets every peak to its current value, for all kinds of memory. */
VRK_API vrk_status vrk_reset_peak_stats(int device);

/* Zeroes every `allocated` and `freed` field and the counters, for all kinds of memory. */
VRK_API vrk_status vrk_reset_accumulated_stats(int device);

/* A summary, with a line for each stream. The caller frees `text` with free(). */
VRK_API vrk_status vrk_print_stats(FILE *out, int device, vrk_format format);
VRK_API vrk_status vrk_format_stats(char **text, int device, vrk_format format);

#ifdef VRK_PER_THREAD_DEFAULT_STREAM
#define vrk_get_stream_stats(stream, stats) vrk_get_stream_stats(vrk_caller_stream(stream), stats)
#endif

#endif
