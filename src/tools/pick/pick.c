#include "tools/pick/pick.h"

#include "driver/driver.h"
#include "tools/top/procfs.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* Numbers in the variable are in CUDA's order, which only CUDA knows. */
static vrk_status ask_cuda(vrk_picker *picker)
{
    vrk_driver *driver;
    VRK_TRY(vrk_cuda_open(NULL, &driver));
    vrk_status status = VRK_OK;
    for (int device = 0; device < driver->device_count && status == VRK_OK; device++) {
        vrk_device_facts facts;
        vrk_nvml_device allowed = {0};
        if (driver->ops.describe(driver, device, &facts) == VRK_OK) {
            snprintf(allowed.uuid, sizeof allowed.uuid, "%s", facts.uuid);
            status = VRK_PUSH(picker->allowed, allowed);
        }
    }
    driver->ops.close(driver);
    return status;
}

/* As in CUDA, the first entry that names nothing ends the list. */
static vrk_status read_variable(const char *list, vrk_picker *picker, bool *has_numbers)
{
    for (size_t length; (length = strcspn(list += strspn(list, " "), ", ")) > 0;
         list += length + strspn(list + length, ", ")) {
        vrk_nvml_device allowed = {0};
        if (strspn(list, "0123456789") == length && length < 4) {
            allowed.index = (int)strtol(list, NULL, 10);
            *has_numbers = true;
        } else if (length > strlen("GPU-") &&
                   (!strncmp(list, "GPU-", 4) || !strncmp(list, "MIG-", 4))) {
            snprintf(allowed.uuid, sizeof allowed.uuid, "%.*s", (int)length, list);
        } else {
            break;
        }
        VRK_TRY(VRK_PUSH(picker->allowed, allowed));
    }
    return VRK_OK;
}

static vrk_status find_allowed(const char *list, const vrk_warner *warner, vrk_picker *picker)
{
    bool has_numbers = false;
    VRK_TRY(read_variable(list, picker, &has_numbers));
    size_t typed = picker->allowed.count;
    if (has_numbers && ask_cuda(picker) == VRK_OK) {
        picker->allowed.count -= typed;
        memmove(picker->allowed.items, picker->allowed.items + typed,
                picker->allowed.count * sizeof *picker->allowed.items);
    } else if (has_numbers) {
        vrk_warn(warner,
                 "the numbers in " VRK_VISIBLE_VARIABLE
                 " are taken as nvidia-smi's, since CUDA cannot be asked: %s",
                 vrk_error_draft());
    }
    return VRK_OK;
}

vrk_status vrk_picker_open(const vrk_warner *warner, vrk_picker *picker)
{
    const char *list = getenv(VRK_VISIBLE_VARIABLE);
    *picker = (vrk_picker){.is_restricted = list};
    VRK_TRY(vrk_nvml_open(&picker->nvml));
    vrk_status status = list ? find_allowed(list, warner, picker) : VRK_OK;
    if (status != VRK_OK) {
        vrk_picker_close(picker);
    }
    return status;
}

void vrk_picker_close(vrk_picker *picker)
{
    vrk_nvml_close(picker->nvml);
    free(picker->allowed.items);
}

static bool is_allowed(const vrk_picker *picker, const vrk_nvml_device *device)
{
    for (size_t i = 0; i < picker->allowed.count; i++) {
        const vrk_nvml_device *allowed = &picker->allowed.items[i];
        if (*allowed->uuid ? !strncasecmp(allowed->uuid, device->uuid, strlen(allowed->uuid)) ||
                                 vrk_is_same_uuid(allowed->uuid, device->uuid)
                           : allowed->index == device->index) {
            return true;
        }
    }
    return !picker->is_restricted;
}

static bool read_memory(const vrk_picker *picker, const vrk_nvml_device *device,
                        vrk_nvml_memory *memory)
{
    if (vrk_nvml_read_memory(picker->nvml, device->handle, memory) == VRK_OK) {
        return true;
    }
    if (device->instance >= 0 || !vrk_nvml_is_integrated(picker->nvml, device->handle)) {
        return false;
    }
    int proc = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    vrk_proc_memory host = vrk_proc_read_memory(proc);
    close(proc);
    if (!(host.total_bytes >= host.used_bytes)) {
        return false;
    }
    *memory = (vrk_nvml_memory){.total = (size_t)host.total_bytes,
                                .free = (size_t)(host.total_bytes - host.used_bytes)};
    return true;
}

static int compare_choices(const void *left, const void *right)
{
    const vrk_choice *a = left;
    const vrk_choice *b = right;
    if (a->free_bytes != b->free_bytes) {
        return VRK_ORDER(b->free_bytes, a->free_bytes);
    }
    int by_load = VRK_ORDER(a->utilization_percent, b->utilization_percent);
    return by_load ? by_load : VRK_ORDER(a->order, b->order);
}

vrk_status vrk_picker_list(const vrk_picker *picker, bool for_several, vrk_choices *choices)
{
    vrk_nvml_device *devices;
    size_t count;
    VRK_TRY(vrk_nvml_list_devices(picker->nvml, &devices, &count));
    vrk_status status = VRK_OK;
    choices->count = 0;
    for (size_t i = 0; i < count && status == VRK_OK; i++) {
        const vrk_nvml_device *device = &devices[i];
        vrk_nvml_memory memory;
        if (device->status != VRK_OK || device->is_divided || !*device->uuid ||
            (for_several && device->instance >= 0) || !is_allowed(picker, device) ||
            !read_memory(picker, device, &memory)) {
            continue;
        }
        double load = vrk_nvml_read_sensors(picker->nvml, device->handle).utilization_percent;
        vrk_choice choice = {.free_bytes = memory.free,
                             .total_bytes = memory.total,
                             .utilization_percent = isnan(load) ? 0 : load,
                             .order = i};
        memcpy(choice.uuid, device->uuid, sizeof choice.uuid);
        memcpy(choice.name, device->name, sizeof choice.name);
        status = VRK_PUSH(*choices, choice);
    }
    free(devices);
    VRK_SORT(*choices, compare_choices);
    return status;
}
