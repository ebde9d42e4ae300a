/* The fake as an unmodified program meets it. CTest sets the variables. */
#include "support.h"

#include <stdatomic.h>
#include <unistd.h>

static void set_flag(void *flag)
{
    atomic_store((atomic_bool *)flag, true);
}

TEST(variables_shape_the_machine_and_everything_makes_progress)
{
    int value;
    size_t free_bytes;
    size_t total;
    OK(cuDriverGetVersion(&value));
    assert_int_equal(value, 12080);
    OK(cuInit(0));
    OK(cuDeviceGetCount(&value));
    assert_int_equal(value, 1);
    OK(cuDevicePrimaryCtxRetain(&primary, 0));
    OK(cuCtxSetCurrent(primary));
    OK(cuMemGetInfo(&free_bytes, &total));
    assert_int_equal(total, 8 * GIB);
    assert_int_equal(free_bytes, 7 * GIB);

    OK(cuMemAlloc(&block, 8));
    OK(cuMemsetD8(block, 1, 8));
    GIVES(cuStreamQuery(NULL), NOT_READY);
    OK(cuStreamQuery(NULL));

    static atomic_bool destroyed;
    CUuserObject object;
    OK(cuUserObjectCreate(&object, &destroyed, set_flag, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    OK(cuUserObjectRelease(object, 1));
    for (int i = 0; i < 10000 && !atomic_load(&destroyed); i++) {
        usleep(1000);
    }
    assert_true(atomic_load(&destroyed));
    fake_cuda_reset(NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(variables_shape_the_machine_and_everything_makes_progress)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
