/* Which devices are visible, and what they say about themselves. */
#include "devices.h"

#include <stdio.h>

Device devices[FAKE_CUDA_MAX_DEVICES];
int device_count;

static unsigned char uuid_byte(int physical_index, int position)
{
    return (unsigned char)(0xA0 + physical_index + 17 * position);
}

static bool uuid_starts_with(int physical_index, const char *prefix, size_t length)
{
    char text[48] = "GPU";
    char *end = text + 3;
    for (int i = 0; i < 16; i++) {
        bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        end += snprintf(end, 4, "%s%02x", starts_group ? "-" : "", uuid_byte(physical_index, i));
    }
    return strncmp(text, prefix, length) == 0;
}

/* The physical index that one entry of CUDA_VISIBLE_DEVICES names, or -1. */
static int device_named(const char *entry, size_t length)
{
    char *end;
    long index = strtol(entry, &end, 10);
    if (length && end == entry + length) {
        return index >= 0 && index < config.device_count ? (int)index : -1;
    }
    int found = -1;
    int matches = 0;
    for (int i = 0; i < config.device_count && length > strlen("GPU-"); i++) {
        if (uuid_starts_with(i, entry, length)) {
            found = i;
            matches++;
        }
    }
    return matches == 1 ? found : -1;
}

static void add_device(int physical_index)
{
    devices[device_count++] =
        (Device){.physical_index = physical_index, .other_processes = config.other_processes};
}

CUresult discover_devices(void)
{
    if (config.device_count > FAKE_CUDA_MAX_DEVICES) {
        die("there can be at most %d devices", FAKE_CUDA_MAX_DEVICES);
    }
    const char *list =
        config.visible_devices ? config.visible_devices : getenv("CUDA_VISIBLE_DEVICES");
    device_count = 0;
    for (int i = 0; !list && i < config.device_count; i++) {
        add_device(i);
    }
    for (unsigned seen = 0; list;) {
        size_t length = strcspn(list, ",");
        int index = device_named(list, length);
        if (index < 0 || seen & 1U << index) {
            break;
        }
        seen |= 1U << index;
        add_device(index);
        list = list[length] ? list + length + 1 : NULL;
    }
    return device_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult check_device(CUdevice device)
{
    return device >= 0 && device < device_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

void fake_cuda_set_other_processes(CUdevice device, size_t bytes)
{
    CONTROL();
    if (!process.initialized || check_device(device) != CUDA_SUCCESS) {
        die("there is no device %d (before cuInit, set other_processes in the config)", device);
    }
    devices[device].other_processes = bytes;
}

CUresult cuDeviceGetCount(int *count)
{
    ENTER(cuDeviceGetCount);
    REQUIRE(count);
    *count = device_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    ENTER(cuDeviceGet);
    REQUIRE(device);
    TRY(check_device(ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
    ENTER(cuDeviceGetName);
    REQUIRE(name && len > 0);
    TRY(check_device(dev));
    snprintf(name, (size_t)len, "Fake GPU %d", devices[dev].physical_index);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev)
{
    ENTER(cuDeviceGetPCIBusId);
    REQUIRE(pciBusId && len > 0);
    TRY(check_device(dev));
    snprintf(pciBusId, (size_t)len, "0000:%02X:00.0", (unsigned)devices[dev].physical_index + 1);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice dev)
{
    ENTER(cuDeviceGetUuid);
    REQUIRE(uuid);
    TRY(check_device(dev));
    for (int i = 0; i < 16; i++) {
        uuid->bytes[i] = (char)uuid_byte(devices[dev].physical_index, i);
    }
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice dev)
{
    ENTER(cuDeviceTotalMem);
    REQUIRE(bytes);
    TRY(check_device(dev));
    *bytes = config.capacity;
    return CUDA_SUCCESS;
}

static int attribute_value(CUdevice_attribute attribute, CUdevice device)
{
    switch ((int)attribute) {
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
        return config.vmm;
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
        return config.vmm && config.descriptor_handles;
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED:
        return config.vmm && config.fabric_handles != FAKE_CUDA_FABRIC_ABSENT;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
        return config.vmm && config.rdma;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
        return config.rdma;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
        return config.integrated;
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
        return !config.integrated;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
        return 1;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return 9;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        return MULTIPROCESSORS;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
        return 32;
    case CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT:
        return 512;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
        return devices[device].physical_index + 1;
    default:
        return 0;
    }
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    ENTER(cuDeviceGetAttribute);
    REQUIRE(pi);
    TRY(check_device(dev));
    if (attrib < 1 || attrib >= CU_DEVICE_ATTRIBUTE_MAX) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    *pi = attribute_value(attrib, dev);
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *canAccessPeer, CUdevice dev, CUdevice peerDev)
{
    ENTER(cuDeviceCanAccessPeer);
    REQUIRE(canAccessPeer);
    TRY(check_device(dev));
    TRY(check_device(peerDev));
    *canAccessPeer = config.peer_access && dev != peerDev;
    return CUDA_SUCCESS;
}
