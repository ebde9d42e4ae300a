/* Export and import. Exported bytes move to a file in memory, with a label after them. Each export
 * opens the file anew and locks it, and the lock lasts until the last copy of that descriptor is
 * closed in any process. So the exporter can tell whether the memory is still held. */
#include "capture.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define LABEL_MARK "fake cuda page"

typedef struct {
    char mark[sizeof LABEL_MARK];
    int physical_index;
    CUmemAllocationProp properties;
} Label;

static VECTOR(Physical *) shared;

static void start_sharing(Physical *physical, int file)
{
    physical->shared = true;
    physical->file = file;
    PUSH(shared, physical);
}

void stop_sharing(Physical *physical)
{
    for (size_t i = 0; physical->shared && i < shared.count; i++) {
        if (shared.items[i] == physical) {
            shared.items[i] = shared.items[--shared.count];
            close(physical->file);
        }
    }
}

bool is_held_by_export(const Physical *physical)
{
    struct flock lock = {.l_type = F_WRLCK};
    return physical->shared && !physical->foreign &&
           fcntl(physical->file, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

void forget_closed_exports(void)
{
    for (size_t i = shared.count; i-- > 0;) {
        free_physical_if_unused(shared.items[i]);
    }
}

static bool move_to_file(Physical *physical)
{
    Label label = {LABEL_MARK, devices[physical->properties.location.id].physical_index,
                   physical->properties};
    int file = memfd_create(LABEL_MARK, MFD_CLOEXEC);
    if (file < 0) {
        return false;
    }
    if (pwrite(file, &label, sizeof label, (off_t)physical->backing->size) != sizeof label ||
        !move_backing_to_file(physical->backing, file, true)) {
        close(file);
        return false;
    }
    start_sharing(physical, file);
    return true;
}

static int open_and_lock(int file)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    int descriptor = open(path, O_RDWR | O_CLOEXEC);
    if (descriptor >= 0 && fcntl(descriptor, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK})) {
        die("an exported page cannot be locked");
    }
    return descriptor;
}

CUresult cuMemExportToShareableHandle(void *shareableHandle, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType handleType,
                                      unsigned long long flags)
{
    ENTER(cuMemExportToShareableHandle);
    Physical *physical;
    TRY(find_physical(handle, &physical));
    REQUIRE(shareableHandle && flags == 0);
    REQUIRE(handleType & physical->properties.requestedHandleTypes);
    if (handleType != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    int descriptor =
        physical->shared || move_to_file(physical) ? open_and_lock(physical->file) : -1;
    if (descriptor < 0) {
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    *(int *)shareableHandle = descriptor;
    return CUDA_SUCCESS;
}

static Physical *known_here(const struct stat *wanted)
{
    for (size_t i = 0; i < shared.count; i++) {
        struct stat known;
        if (fstat(shared.items[i]->file, &known) == 0 && known.st_dev == wanted->st_dev &&
            known.st_ino == wanted->st_ino) {
            return shared.items[i];
        }
    }
    return NULL;
}

static CUresult adopt(int descriptor, off_t file_size, Physical **adopted)
{
    Label label;
    off_t size = file_size - (off_t)sizeof label;
    if (size <= 0 || pread(descriptor, &label, sizeof label, size) != sizeof label ||
        memcmp(label.mark, LABEL_MARK, sizeof label.mark) != 0) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    CUdevice device = 0;
    while (device < device_count && devices[device].physical_index != label.physical_index) {
        device++;
    }
    TRY(check_device(device));
    label.properties.location.id = device;
    int file = open_and_lock(descriptor);
    if (file < 0) {
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    Physical *physical = add_physical(&label.properties, (size_t)size);
    physical->foreign = true;
    start_sharing(physical, file);
    if (!move_backing_to_file(physical->backing, file, false)) {
        die("an imported page cannot be mapped");
    }
    *adopted = physical;
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *osHandle,
                                        CUmemAllocationHandleType shHandleType)
{
    ENTER(cuMemImportFromShareableHandle);
    REQUIRE(handle && shHandleType == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    int descriptor = (int)(intptr_t)osHandle;
    struct stat file;
    if (fstat(descriptor, &file) != 0) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    Physical *physical = known_here(&file);
    if (physical) {
        physical->references++;
    } else {
        TRY(adopt(descriptor, file.st_size, &physical));
    }
    physical->imported = true;
    *handle = physical->handle;
    return CUDA_SUCCESS;
}
