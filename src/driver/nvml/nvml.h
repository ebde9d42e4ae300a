/* What NVML knows of the GPUs and of who uses them. It is opened at run time, makes no context,
 * and serves diagnosis only: it may be absent or broken where CUDA works.
 *
 * A figure that the driver does not give is NAN, never 0. */
#ifndef VRK_DRIVER_NVML_NVML_H
#define VRK_DRIVER_NVML_NVML_H

#include "base/error.h"
#include "driver/nvml/abi.h"

#include <math.h>

typedef struct vrk_nvml vrk_nvml;

/* VRK_ERROR_NO_DRIVER means that the library is missing, VRK_ERROR_DRIVER that it will not start.
 */
vrk_status vrk_nvml_open(vrk_nvml **nvml);
void vrk_nvml_close(vrk_nvml *nvml); /* takes NULL too */

/* Such as "580.65.06", or "". */
const char *vrk_nvml_driver_version(const vrk_nvml *nvml);

/* Every call below fails with VRK_ERROR_DEVICE_FAULT for a GPU that has been lost, with
 * VRK_ERROR_NOT_SUPPORTED for what it lacks or we may not ask, and otherwise VRK_ERROR_DRIVER. */

typedef struct vrk_nvml_device {
    vrk_nvml_handle handle; /* NULL unless `status` is VRK_OK */
    vrk_status status;
    int index;    /* NVML's, which need not be CUDA's */
    int instance; /* its number within a GPU that MIG has divided, or -1 */
    bool is_divided;
    char name[VRK_NVML_DEVICE_NAME_V2_BUFFER_SIZE];
    char uuid[VRK_NVML_DEVICE_UUID_V2_BUFFER_SIZE];
} vrk_nvml_device;

/* Every GPU, each followed by its MIG instances. The caller frees `*devices`. */
vrk_status vrk_nvml_list_devices(const vrk_nvml *nvml, vrk_nvml_device **devices, size_t *count);

/* Finds a GPU or MIG instance by the uuid in vrk_device_facts. */
vrk_status vrk_nvml_find(const vrk_nvml *nvml, const char *uuid, vrk_nvml_handle *handle);

/* CUDA gives a uuid as bytes, which we spell GPU-..., where NVML may spell them MIG-... */
bool vrk_is_same_uuid(const char *a, const char *b);

/* `used` leaves out the driver's own reserve, as nvidia-smi does, if the driver can tell. */
typedef struct vrk_nvml_memory {
    size_t total, free, used;
} vrk_nvml_memory;

vrk_status vrk_nvml_read_memory(const vrk_nvml *nvml, vrk_nvml_handle handle,
                                vrk_nvml_memory *memory);

/* Whether the GPU has no memory of its own and shares the host's, so that there is none to read. */
bool vrk_nvml_is_integrated(const vrk_nvml *nvml, vrk_nvml_handle handle);

typedef struct vrk_nvml_sensors {
    double utilization_percent;
    double temperature_c;
    double slowdown_c;
    double fan_percent;
    double power_watts;
    double power_limit_watts;
    double ecc_errors; /* uncorrected, since the driver was loaded */
} vrk_nvml_sensors;

vrk_nvml_sensors vrk_nvml_read_sensors(const vrk_nvml *nvml, vrk_nvml_handle handle);

typedef struct vrk_nvml_process {
    int pid; /* inside a container, perhaps the host's: a match with ours may be chance */
    double used_bytes;
    double utilization_percent;
} vrk_nvml_process;

/* Compute, graphics and MPS processes, each once, largest first, with no utilisation yet. The
 * caller frees `*processes`. */
vrk_status vrk_nvml_list_processes(const vrk_nvml *nvml, vrk_nvml_handle handle,
                                   vrk_nvml_process **processes, size_t *count);

/* Fills in each one's mean utilisation over the last `seconds`, if the driver can tell. */
void vrk_nvml_read_loads(const vrk_nvml *nvml, vrk_nvml_handle handle, double seconds,
                         vrk_nvml_process *processes, size_t count);

#endif
