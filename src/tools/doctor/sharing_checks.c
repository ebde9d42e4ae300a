/* A block that two processes use. The partner exports it. */
#include "tools/doctor/checks.h"

#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct envelope {
    char byte;
    struct iovec data;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message;
} envelope;

static struct cmsghdr *prepare(envelope *e)
{
    *e = (envelope){.data = {&e->byte, 1},
                    .message = {.msg_iov = &e->data,
                                .msg_iovlen = 1,
                                .msg_control = e->control,
                                .msg_controllen = sizeof e->control}};
    return (struct cmsghdr *)(void *)e->control;
}

static vrk_status export_and_die(vrk_probe_env *env)
{
    void *block;
    int descriptor;
    envelope e;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.flags = VRK_ALLOC_EXPORTABLE;
    LIBRARY(vrk_malloc_ex(&block, BLOCK, env->stream, &options));
    DRIVER(MemsetD8Async(at(block), 0xB0, BLOCK, env->stream));
    DRIVER(cu.CtxSynchronize());
    LIBRARY(vrk_export(block, &descriptor));

    struct cmsghdr *rights = prepare(&e);
    *rights = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof descriptor), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
    EXPECT(sendmsg(env->socket, &e.message, MSG_NOSIGNAL) == 1 &&
               read(env->socket, &e.byte, 1) == 1,
           "the importer did not answer");
    VRK_TRY(vrk_doctor_verify(env, block, BLOCK, 0xB1, "a block that its importer wrote"));
    raise(SIGKILL);
    return VRK_OK;
}

static vrk_status import_and_outlive(vrk_probe_env *env)
{
    void *block;
    int descriptor, status;
    envelope e;
    struct cmsghdr *rights = prepare(&e);
    EXPECT(recvmsg(env->socket, &e.message, 0) == 1 && rights->cmsg_type == SCM_RIGHTS,
           "the exporter sent no descriptor");
    memcpy(&descriptor, CMSG_DATA(rights), sizeof descriptor);
    LIBRARY(vrk_import(&block, descriptor, BLOCK, env->device));
    close(descriptor);
    VRK_TRY(vrk_doctor_verify(env, block, BLOCK, 0xB0, "an imported block"));
    DRIVER(MemsetD8Async(at(block), 0xB1, BLOCK, env->stream));
    DRIVER(cu.CtxSynchronize());
    EXPECT(send(env->socket, &e.byte, 1, MSG_NOSIGNAL) == 1 &&
               waitpid(env->partner, &status, 0) == env->partner && WIFSIGNALED(status) &&
               WTERMSIG(status) == SIGKILL,
           "the exporter ended early");

    /* If the pages had gone with the exporter, this could be given them. */
    void *copy;
    VRK_TRY(vrk_doctor_allocate(env, &copy, BLOCK, 0xB2));
    VRK_TRY(vrk_doctor_copy(env, at(copy), at(block), BLOCK));
    VRK_TRY(vrk_doctor_verify(env, copy, BLOCK, 0xB1, "a block whose exporter has died"));
    LIBRARY(vrk_close_import(block));
    return VRK_OK;
}

static vrk_status check_export(vrk_probe_env *env)
{
    if (!vrk_doctor_has(env, env->device,
                        CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)) {
        return vrk_doctor_end(env, VRK_SKIPPED, "the device cannot export pages");
    }
    if (vrk_doctor_has(env, env->device, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE)) {
        return vrk_doctor_end(env, VRK_SKIPPED, "the device takes one process at a time");
    }
    VRK_TRY(vrk_doctor_find_calls(env));
    VRK_TRY(vrk_doctor_enter(env));
    return env->partner ? import_and_outlive(env) : export_and_die(env);
}

const vrk_probe vrk_sharing_checks[] = {
    {"export", "An exported block is shared, and outlives its exporter", check_export, NULL},
    {0},
};
