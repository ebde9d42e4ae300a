/* Two real processes share a block, on the fake driver and on the simulated device. */
#include "support/check.h"

#include <fake_cuda.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIZE (3 * MIB + 1000)

static bool is_simulated;
static int channel;

/* It gives 0 in the exporter. Neither has started the driver before. */
static pid_t start_both(const char *settings)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    pid_t exporter = fork();
    assert_true(exporter >= 0);
    channel = ends[exporter == 0];
    close(ends[exporter != 0]);
    if (exporter == 0) {
        setenv("CMOCKA_TEST_ABORT", "1", 1);
    }
    configure("%s", settings);
    is_simulated = strstr(settings, "driver:sim");
    if (!is_simulated) {
        CUcontext context;
        assert_int_equal(cuInit(0), CUDA_SUCCESS);
        assert_int_equal(cuDevicePrimaryCtxRetain(&context, 0), CUDA_SUCCESS);
        assert_int_equal(cuCtxSetCurrent(context), CUDA_SUCCESS);
    }
    return exporter;
}

/* Sends the descriptor, or receives one if that is -1. */
static int pass(int descriptor)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof descriptor)] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    struct cmsghdr *rights = (struct cmsghdr *)(void *)control;
    rights->cmsg_len = CMSG_LEN(sizeof descriptor);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
    assert_int_equal(descriptor < 0 ? recvmsg(channel, &message, 0) : sendmsg(channel, &message, 0),
                     1);
    memcpy(&descriptor, CMSG_DATA(rights), sizeof descriptor);
    return descriptor;
}

static void fill(void *block, size_t size, unsigned char value)
{
    if (is_simulated) {
        memset(block, value, size);
    } else {
        assert_int_equal(cuMemsetD8((uintptr_t)block, value, size), CUDA_SUCCESS);
        assert_int_equal(cuCtxSynchronize(), CUDA_SUCCESS);
    }
}

static size_t count(const void *block, size_t size, unsigned char value)
{
    static unsigned char copy[4 * MIB];
    if (is_simulated) {
        memcpy(copy, block, size);
    } else {
        assert_int_equal(cuMemcpyDtoH(copy, (uintptr_t)block, size), CUDA_SUCCESS);
    }
    size_t found = 0;
    for (size_t i = 0; i < size; i++) {
        found += copy[i] == value;
    }
    return found;
}

static void *allocate_exportable(size_t size, unsigned char value)
{
    void *block;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.flags = VRK_ALLOC_EXPORTABLE;
    assert_ok(vrk_malloc_ex(&block, size, NULL, &options));
    fill(block, size, value);
    return block;
}

/* After the importer's turn it frees the block, and fills others that might be given its bytes. */
static void be_exporter(void)
{
    int descriptor;
    assert_ok(vrk_free(allocate_exportable(4 * MIB, 0x55)));
    void *block = allocate_exportable(SIZE, 0x11);
    fill(allocate(1000, NULL), 1000, 0x55);
    allocate_exportable(1000, 0x55);
    assert_ok(vrk_export(block, &descriptor));
    close(pass(descriptor));
    assert_int_equal(read(channel, &(char){0}, 1), 1);
    assert_int_equal(count(block, SIZE, 0x22), SIZE);
    assert_ok(vrk_free(block));
    allocate_exportable(SIZE, 0x33);
    fill(allocate(SIZE, NULL), SIZE, 0x33);
    raise(SIGKILL);
}

static void share(const char *settings)
{
    pid_t exporter = start_both(settings);
    if (exporter == 0) {
        be_exporter();
    }
    void *block;
    int status;
    int descriptor = pass(-1);
    int other_file = open("/dev/null", O_RDWR);
    assert_int_not_equal(vrk_import(&block, other_file, SIZE, 0), VRK_OK);
    assert_int_not_equal(vrk_import(&block, descriptor, 2 * SIZE, 0), VRK_OK);
    assert_ok(vrk_import(&block, descriptor, SIZE, 0));
    close(descriptor);
    close(other_file);
    assert_int_equal(count(block, SIZE, 0x11), SIZE);
    assert_int_equal(count(block, 4 * MIB, 0x55), 0);
    fill(block, SIZE, 0x22);
    assert_int_equal(write(channel, "", 1), 1);

    assert_int_equal(waitpid(exporter, &status, 0), exporter);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    assert_int_equal(count(block, SIZE, 0x22), SIZE);
    assert_ok(vrk_close_import(block));
    assert_status(vrk_close_import(block), VRK_ERROR_INVALID_POINTER);
    fake_cuda_live live = fake_cuda_count_live();
    assert_int_equal(live.handles + live.mappings + live.reservations, 0);
}

TEST(on_the_fake_driver)
{
    share("expandable_segments:False");
}

TEST(beside_expandable_segments)
{
    share("expandable_segments:True,exportable_pages:True");
}

TEST(where_fabric_handles_are_advertised_and_barred)
{
    fake_cuda_config machine = fake_cuda_defaults();
    machine.fabric_handles = FAKE_CUDA_FABRIC_NOT_PERMITTED;
    machine.recommended_granularity = 4 * MIB;
    fake_cuda_reset(&machine);
    share("expandable_segments:False");
}

TEST(on_the_simulated_device)
{
    share("driver:sim");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(on_the_fake_driver),
        cmocka_unit_test(beside_expandable_segments),
        cmocka_unit_test(where_fabric_handles_are_advertised_and_barred),
        cmocka_unit_test(on_the_simulated_device),
    };
    return run_isolated(tests);
}
