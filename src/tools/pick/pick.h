/* The GPUs that a job could be given, by how much room they have. It makes no context on any. */
#ifndef VRK_TOOLS_PICK_PICK_H
#define VRK_TOOLS_PICK_PICK_H

#include "base/array.h"
#include "driver/nvml/nvml.h"

#define VRK_VISIBLE_VARIABLE "CUDA_VISIBLE_DEVICES"

typedef struct vrk_choice {
    char uuid[VRK_NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    char name[VRK_NVML_DEVICE_NAME_V2_BUFFER_SIZE];
    size_t free_bytes, total_bytes;
    double utilization_percent;
    size_t order; /* NVML's */
} vrk_choice;

typedef VRK_ARRAY(vrk_choice) vrk_choices;

typedef struct vrk_picker {
    vrk_nvml *nvml;
    bool is_restricted;
    VRK_ARRAY(vrk_nvml_device) allowed; /* each by the start of its uuid, or else by its index */
} vrk_picker;

/* It keeps to the GPUs that the variable allows, as a scheduler may have set it. */
vrk_status vrk_picker_open(const vrk_warner *warner, vrk_picker *picker);
void vrk_picker_close(vrk_picker *picker);

/* Replaces the choices, best first. A process can use only one MIG instance, so none is listed
 * `for_several`. */
vrk_status vrk_picker_list(const vrk_picker *picker, bool for_several, vrk_choices *choices);

#endif
