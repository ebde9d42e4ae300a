/* The CSV log that `vramkeep top` writes, as a curve for each GPU and each process. */
#ifndef VRK_TOOLS_REPORT_MONITOR_LOG_H
#define VRK_TOOLS_REPORT_MONITOR_LOG_H

#include "tools/formats/input.h"
#include "tools/recording/origins.h"
#include "tools/report/packed_rows.h"

/* X(constant, column). The numbers come first; each is kept whole, and is -1 if unknown. */
#define VRK_LOG_NUMBERS(X)                \
    X(TIME, "time")                       \
    X(USED, "used_bytes")                 \
    X(ALLOCATED, "allocated_bytes")       \
    X(RESERVED, "reserved_bytes")         \
    X(TOTAL, "total_bytes")               \
    X(OOMS, "ooms")                       \
    X(UTILIZATION, "utilization_percent") \
    X(TEMPERATURE, "temperature_c")       \
    X(POWER, "power_watts")
#define VRK_LOG_TEXTS(X)  \
    X(FORMAT, "format")   \
    X(SCOPE, "scope")     \
    X(DEVICE, "device")   \
    X(UUID, "uuid")       \
    X(NAME, "name")       \
    X(PID, "pid")         \
    X(USER, "user")       \
    X(COMMAND, "command") \
    X(FLAGS, "marks")     \
    X(SIMULATED, "simulated")

#define VRK_LOG_CONSTANT(constant, column) VRK_LOG_##constant,
enum {
    VRK_LOG_NUMBERS(VRK_LOG_CONSTANT) VRK_LOG_TEXTS(VRK_LOG_CONSTANT) VRK_LOG_COLUMN_COUNT,
    VRK_LOG_NUMBER_COUNT = VRK_LOG_FORMAT
};
#undef VRK_LOG_CONSTANT

extern const char *const vrk_log_column_names[VRK_LOG_COLUMN_COUNT];

enum {
    VRK_LOG_MAX_LINE = 65536,
    VRK_LOG_MAX_ROWS = 50000000
};

/* A GPU, or one process on one GPU. */
typedef struct vrk_log_subject {
    bool is_process;
    const char *texts[VRK_LOG_COLUMN_COUNT]; /* from its latest row */
    vrk_packed_rows numbers;                 /* by time, in milliseconds since 1970 */
    int64_t peak_bytes;
} vrk_log_subject;

typedef struct vrk_monitor_log {
    VRK_ARRAY(vrk_log_subject) subjects;
    vrk_origins texts;
} vrk_monitor_log;

/* Reads and closes the input. Destroy the log even after a failure. */
vrk_status vrk_monitor_log_read(vrk_input *input, const vrk_warner *warner, vrk_monitor_log *log);
void vrk_monitor_log_destroy(vrk_monitor_log *log);

#endif
