#include "base/descriptor.h"

#include "base/cancel.h"
#include "base/signals.h"
#include "base/size.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    STANDARD_STREAMS = 3,
    USUAL_LIMIT = 1024 /* a number far above it would make the kernel's table large */
};

static int move_high(int low)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    size_t lowest = vrk_max(vrk_min(limit.rlim_cur, USUAL_LIMIT) * 3 / 4, STANDARD_STREAMS);
    int high = fcntl(low, F_DUPFD_CLOEXEC, (int)lowest);
    high =
        high < 0 && low < STANDARD_STREAMS ? fcntl(low, F_DUPFD_CLOEXEC, STANDARD_STREAMS) : high;
    if (high < 0 && low >= STANDARD_STREAMS) {
        return low;
    }
    close(low);
    return high;
}

static bool make(vrk_descriptor *file, const char *name, int flags, bool is_memory)
{
    VRK_NO_CANCEL;
    /* Not even for a moment may the file stand in for a closed standard stream, since another
     * thread may be printing. To that thread, a descriptor of a mere path is as good as closed. */
    int fillers[STANDARD_STREAMS];
    for (int i = 0; i < STANDARD_STREAMS; i++) {
        fillers[i] = fcntl(i, F_GETFD) < 0 ? open("/", O_PATH | O_CLOEXEC) : -1;
    }
    int number = is_memory ? memfd_create(name, (unsigned)flags | MFD_CLOEXEC)
                           : open(name, flags | O_CLOEXEC, 0666);
    number = number < 0 ? number : move_high(number);
    int error = errno;
    for (int i = 0; i < STANDARD_STREAMS; i++) {
        if (fillers[i] >= 0) {
            close(fillers[i]);
        }
    }
    struct stat status = {0};
    if (number >= 0) {
        fstat(number, &status);
    }
    *file = (vrk_descriptor){number, status.st_dev, status.st_ino};
    errno = error;
    return number >= 0;
}

bool vrk_descriptor_open(vrk_descriptor *file, const char *path, int flags)
{
    return make(file, path, flags, false);
}

bool vrk_descriptor_open_memory(vrk_descriptor *file, const char *name, int flags)
{
    return make(file, name, flags, true);
}

static bool is_ours(const vrk_descriptor *file)
{
    struct stat status;
    bool is_same = file->number >= 0 && fstat(file->number, &status) == 0 &&
                   status.st_dev == file->file_system && status.st_ino == file->inode;
    errno = is_same ? errno : EBADF;
    return is_same;
}

bool vrk_descriptor_write(const vrk_descriptor *file, const char *bytes, size_t size)
{
    return is_ours(file) && vrk_write_all(file->number, bytes, size);
}

bool vrk_descriptor_close(vrk_descriptor *file)
{
    VRK_NO_CANCEL;
    bool is_closed = !is_ours(file) || close(file->number) == 0;
    file->number = -1;
    return is_closed;
}

bool vrk_write_all(int number, const char *bytes, size_t size)
{
    VRK_NO_CANCEL;
    sigset_t before = vrk_block_write_signals();
    int error = 0;
    while (size > 0 && !error) {
        ssize_t written = write(number, bytes, size);
        if (written > 0) {
            bytes += written;
            size -= (size_t)written;
        } else if (written == 0 || errno != EINTR) {
            error = written ? errno : EIO;
        }
    }
    vrk_unblock_write_signals(&before, error);
    return !error;
}
