#include "base/file.h"

#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The innermost launcher comes first: torchrun may run under mpirun, and either under Slurm. */
static const char *rank(void)
{
    static const char *const names[] = {
        "RANK",      "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PMI_RANK",
        "PMIX_RANK", "SLURM_PROCID"};
    for (size_t i = 0; i < VRK_COUNT(names); i++) {
        const char *value = getenv(names[i]);
        if (value && value[0] && !value[strspn(value, "0123456789")]) {
            return value;
        }
    }
    return "0";
}

vrk_status vrk_expand_path(const char *pattern, char path[PATH_MAX])
{
    const char *at = pattern;
    const char *home = secure_getenv("HOME");
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    path[0] = '\0';
    if (home && !strncmp(at, "~/", 2)) {
        vrk_append(path, PATH_MAX, "%s", home);
        at++;
    }
    for (; *at; at++) {
        switch (at[0] == '%' && at[1] && strchr("prh%", at[1]) ? *++at : '\0') {
        case 'p':
            vrk_append(path, PATH_MAX, "%d", (int)getpid());
            break;
        case 'r':
            vrk_append(path, PATH_MAX, "%s", rank());
            break;
        case 'h':
            vrk_append(path, PATH_MAX, "%s", host);
            break;
        default:
            vrk_append(path, PATH_MAX, "%c", *at);
        }
    }
    if (strlen(path) == PATH_MAX - 1) {
        errno = ENAMETOOLONG;
        return vrk_fail_to_write(pattern);
    }
    return VRK_OK;
}

vrk_status vrk_fail_to_write(const char *path)
{
    const char *reason = strerror(errno);
    return vrk_fail(VRK_ERROR_IO, "cannot write \"%s\": %s", vrk_show(path, strlen(path)).text,
                    reason);
}

vrk_status vrk_flush(FILE *out, const char *path)
{
    if (fflush(out) == 0 && !ferror(out)) {
        return VRK_OK;
    }
    return out == stdout ? vrk_fail(VRK_ERROR_IO, "cannot write the output: %s", strerror(errno))
                         : vrk_fail_to_write(path);
}

static ssize_t write_output(void *cookie, const char *bytes, size_t size)
{
    vrk_output *output = cookie;
    if (!output->error && !vrk_descriptor_write(&output->file, bytes, size)) {
        output->error = errno;
    }
    return (ssize_t)size;
}

/* Beside the file, under a name that is short enough however long the file's own is. */
static void name_draft(vrk_output *output)
{
    const char *slash = strrchr(output->path, '/');
    int folder_length = slash ? (int)(slash + 1 - output->path) : 0;
    snprintf(output->draft, sizeof output->draft, "%.*s.%d.part", folder_length + NAME_MAX - 32,
             output->path, (int)syscall(SYS_gettid));
}

vrk_status vrk_output_open(vrk_output *output, const char *path, bool waits)
{
    int flags = waits ? 0 : O_NONBLOCK;
    struct stat earlier;
    *output = (vrk_output){.path = path};
    bool exists = lstat(path, &earlier) == 0;
    bool replaces = exists && S_ISREG(earlier.st_mode);
    if (replaces && faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) != 0) {
        return vrk_fail_to_write(path);
    }
    if (replaces || !exists) {
        name_draft(output);
        flags |= O_NOFOLLOW;
    }
    if (!vrk_descriptor_open(&output->file, output->draft[0] ? output->draft : path,
                             O_WRONLY | O_CREAT | O_TRUNC | flags)) {
        return vrk_fail_to_write(path);
    }
    if (replaces) {
        fchmod(output->file.number, earlier.st_mode & 0777);
    }
    fcntl(output->file.number, F_SETFL, 0);
    output->stream = fopencookie(output, "w", (cookie_io_functions_t){.write = write_output});
    return output->stream ? VRK_OK : vrk_output_close(output, vrk_fail_host_memory());
}

vrk_status vrk_output_close(vrk_output *output, vrk_status status)
{
    if (output->stream) {
        fclose(output->stream);
    }
    if (!vrk_descriptor_close(&output->file) && !output->error) {
        output->error = errno;
    }
    if (status == VRK_OK && !output->error && output->draft[0] &&
        rename(output->draft, output->path) != 0) {
        output->error = errno;
    }
    if (status == VRK_OK && output->error) {
        errno = output->error;
        status = vrk_fail_to_write(output->path);
    }
    if (status != VRK_OK && output->draft[0]) {
        unlink(output->draft);
    }
    return status;
}
