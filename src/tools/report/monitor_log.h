/* A log of `vramkeep top` or of nvidia-smi, as a curve for each GPU and each process. */
#ifndef VRK_TOOLS_REPORT_MONITOR_LOG_H
#define VRK_TOOLS_REPORT_MONITOR_LOG_H

#include "tools/formats/input.h"
#include "tools/recording/origins.h"
#include "tools/report/packed_rows.h"

/* X(constant, our column, the names that nvidia-smi's CSV and dmon have for it). The numbers come
 * first; each is kept whole, and is -1 if unknown. */
/* clang-format off */
#define VRK_LOG_NUMBERS(X)                                                        \
    X(TIME, "time", "timestamp time")                                             \
    X(USED, "used_bytes", "memory.used used_gpu_memory used_memory fb")           \
    X(ALLOCATED, "allocated_bytes", "")                                           \
    X(RESERVED, "reserved_bytes", "")                                             \
    X(PEAK, "peak_allocated_bytes", "")                                           \
    X(TOTAL, "total_bytes", "memory.total")                                       \
    X(OOMS, "ooms", "")                                                           \
    X(UTILIZATION, "utilization_percent", "utilization.gpu sm")                   \
    X(TEMPERATURE, "temperature_c", "temperature.gpu gtemp temp")                 \
    X(POWER, "power_watts", "power.draw power.draw.average power.draw.instant pwr")
#define VRK_LOG_TEXTS(X)                                         \
    X(FORMAT, "format", "")                                      \
    X(SCOPE, "scope", "")                                        \
    X(DEVICE, "device", "index gpu")                             \
    X(UUID, "uuid", "uuid gpu_uuid pci.bus_id gpu_bus_id serial") \
    X(NAME, "name", "name gpu_name")                             \
    X(PID, "pid", "pid")                                         \
    X(USER, "user", "")                                          \
    X(COMMAND, "command", "process_name command")                \
    X(FLAGS, "marks", "")                                        \
    X(SIMULATED, "simulated", "")
/* clang-format on */

#define VRK_LOG_CONSTANT(constant, ...) VRK_LOG_##constant,
enum {
    VRK_LOG_NUMBERS(VRK_LOG_CONSTANT) VRK_LOG_TEXTS(VRK_LOG_CONSTANT) VRK_LOG_COLUMN_COUNT,
    VRK_LOG_NUMBER_COUNT = VRK_LOG_FORMAT
};
#undef VRK_LOG_CONSTANT

extern const char *const vrk_log_column_names[VRK_LOG_COLUMN_COUNT];

enum {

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
    bool is_from_smi; /* so its times are local */
    bool lacks_dates;
    bool lacks_times; /* so a time is the number of a sample */
} vrk_monitor_log;

/* Reads and closes the input. Destroy the log even after a failure. */
vrk_status vrk_monitor_log_read(vrk_input *input, const vrk_warner *warner, vrk_monitor_log *log);
void vrk_monitor_log_destroy(vrk_monitor_log *log);

#endif
