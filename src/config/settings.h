/* Every setting, declared once. The struct, the parser and `vramkeep config` follow this table. */
#ifndef VRK_CONFIG_SETTINGS_H
#define VRK_CONFIG_SETTINGS_H

#include "base/emitter.h"
#include "base/error.h"
#include "base/size.h"

#define VRK_SETTINGS_VARIABLE "VRAMKEEP_ALLOC_CONF"
#define VRK_UNLIMITED SIZE_MAX

enum {
    VRK_SETTINGS_MAX_LENGTH = 4096,
    VRK_PATH_MAX = 1024,
    VRK_MAX_DEVICES = 64,
    VRK_DIVISION_SLOTS = 16
};
enum {
    VRK_DRIVER_CUDA,
    VRK_DRIVER_SIM
};
enum {
    VRK_COMPAT_NONE,
    VRK_COMPAT_PYTORCH
};

/* Slot i covers sizes from 2^i MiB up to 2^(i+1); the end slots take the rest. 0 is off. */
typedef struct vrk_divisions {
    uint32_t slots[VRK_DIVISION_SLOTS];
} vrk_divisions;

/* A file name as it was typed, with its % fields unexpanded. Empty means none. */
typedef struct vrk_path {
    char text[VRK_PATH_MAX];
} vrk_path;

/* X(type, field, key, the rest of its vrk_setting). A `mebibytes` field holds bytes. */
/* clang-format off */
#define VRK_SETTINGS(X)                                                                            \
    X(mebibytes, max_split_size, "max_split_size_mb",                                              \
      .initial = "unlimited", .lowest = 11, .may_be_unlimited = true, .affects_placement = true)   \
    X(mebibytes, max_non_split_rounding, "max_non_split_rounding_mb",                              \
      .initial = "20", .lowest = 11, .may_be_unlimited = true, .affects_placement = true)          \
    X(mebibytes, large_segment_size, "large_segment_size_mb",                                      \
      .initial = "20", .lowest = 11, .affects_placement = true)                                    \
    X(divisions, divisions, "roundup_power2_divisions", .initial = "0", .affects_placement = true) \
    X(fraction, gc_threshold, "garbage_collection_threshold",                                      \
      .initial = "0", .below_one = true, .affects_placement = true)                                \
    X(ratio, max_reserved_ratio, "max_reserved_ratio", .initial = "0", .affects_placement = true)  \
    X(count, room_wait_ms, "wait_for_room_ms", .initial = "0", .highest = 86400000)                \
    X(fraction, memory_fraction, "per_process_memory_fraction",                                    \
      .initial = "1", .affects_placement = true)                                                   \
    X(mebibytes, memory_limit, "memory_limit_mb",                                                  \
      .initial = "unlimited", .lowest = 1, .may_be_unlimited = true, .affects_placement = true)    \
    X(mebibytes, pinned_limit, "pinned_memory_limit_mb",                                           \
      .initial = "unlimited", .lowest = 1, .may_be_unlimited = true)                               \
    X(mebibytes, managed_limit, "managed_memory_limit_mb",                                         \
      .initial = "unlimited", .lowest = 1, .may_be_unlimited = true)                               \
    X(mebibytes, headroom, "headroom_mb", .initial = "0", .affects_placement = true)               \
    X(boolean, expandable, "expandable_segments", .initial = "False", .affects_placement = true)   \
    X(mebibytes, page_size, "page_size_mb",                                                        \
      .initial = "16", .lowest = 2, .affects_placement = true)                                     \
    X(boolean, exportable_pages, "exportable_pages", .initial = "False")                           \
    X(mebibytes, paused_limit, "paused_memory_limit_mb",                                           \
      .initial = "unlimited", .may_be_unlimited = true)                                            \
    X(boolean, caching, "caching", .initial = "True", .affects_placement = true)                   \
    X(boolean, context_sync, "context_sync", .initial = "True")                                    \
    X(boolean, publishes, "publish_stats", .initial = "True", .at_start = true)                    \
    X(boolean, cuda_free_waits, "cuda_free_waits", .initial = "True", .at_start = true)            \
    X(boolean, cuda_malloc_shareable, "cuda_malloc_shareable",                                     \
      .initial = "False", .at_start = true)                                                        \
    X(boolean, exit_summary, "exit_summary", .initial = "False")                                   \
    X(path, record_file, "record_file", .initial = "none")                                         \
    X(count, record_events, "record_events", .initial = "0", .highest = 100000000)                 \
    X(boolean, record_stacks, "record_stacks", .initial = "False")                                 \
    X(path, oom_snapshot_file, "oom_snapshot_file", .initial = "none")                             \
    X(boolean, leak_report, "leak_report", .initial = "False")                                     \
    X(boolean, debug, "debug", .initial = "False", .at_start = true)                               \
    X(count, guard_size, "guard_bytes",                                                            \
      .initial = "512", .lowest = 512, .highest = 1 << 30, .at_start = true)                       \
    X(mebibytes, quarantine, "quarantine_mb", .initial = "256")                                    \
    X(boolean, nvtx, "nvtx", .initial = "False", .at_start = true)                                 \
    X(choice, compat, "compat",                                                                    \
      .initial = "none", .choices = {"none", "pytorch"}, .affects_placement = true)                \
    X(choice, driver, "driver", .initial = "cuda", .choices = {"cuda", "sim"}, .at_start = true)   \
    X(mebibytes, sim_capacity, "sim_capacity_mb",                                                  \
      .initial = "81920", .lowest = 1, .at_start = true)                                           \
    X(mebibytes, sim_outside, "sim_outside_mb", .initial = "0", .at_start = true)                  \
    X(count, sim_devices, "sim_devices",                                                           \
      .initial = "1", .lowest = 1, .highest = VRK_MAX_DEVICES, .at_start = true)
/* clang-format on */

typedef size_t vrk_mebibytes_value;
typedef size_t vrk_count_value;
typedef double vrk_fraction_value;
typedef double vrk_ratio_value; /* 0 is off */
typedef bool vrk_boolean_value;
typedef int vrk_choice_value;
typedef vrk_divisions vrk_divisions_value;
typedef vrk_path vrk_path_value;

typedef struct vrk_settings {
#define VRK_DECLARE_SETTING(type, field, ...) vrk_##type##_value field;
    VRK_SETTINGS(VRK_DECLARE_SETTING)
#undef VRK_DECLARE_SETTING
    uint64_t given;      /* a bit for each row of the table that some string has named */
    uint64_t just_given; /* and that the latest string named */
} vrk_settings;

vrk_settings vrk_settings_default(void);

/* Applies `text`, whole or not at all. `origin` names it in messages: a variable, flag or call. */
vrk_status vrk_settings_apply(vrk_settings *settings, const char *text, const char *origin,
                              const vrk_warner *warner);

/* Applies VRAMKEEP_ALLOC_CONF, if it is set. */
vrk_status vrk_settings_apply_environment(vrk_settings *settings, const vrk_warner *warner);

/* Warns of each setting that the others leave with no effect. */
void vrk_settings_warn_idle(const vrk_settings *settings, const vrk_warner *warner);

/* Fails if `next` changes a setting that is read only when the driver opens. */
vrk_status vrk_settings_check_change(const vrk_settings *now, const vrk_settings *next);

/* One value for each setting, under its key and in its own unit. */
void vrk_settings_emit(const vrk_settings *settings, vrk_emitter *emitter);

/* The settings that were named, but for file names, as a string that would set them again. */
vrk_status vrk_settings_spell(const vrk_settings *settings, char text[VRK_SETTINGS_MAX_LENGTH]);

#endif
