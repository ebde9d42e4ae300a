/* Mistakes return an error and change nothing. */
#include "modes.h"

#include <dlfcn.h>

#define assert_refused(call, expected, words)                \
    do {                                                     \
        vrk_stats before = stats_of(0);                      \
        assert_status(call, expected);                       \
        assert_contains(vrk_last_error(), words);            \
        vrk_stats after = stats_of(0);                       \
        assert_memory_equal(&before, &after, sizeof before); \
    } while (0)

TEST(bad_frees_are_refused)
{
    configure("driver:sim");
    int foreign = 0;
    char *live = allocate(4096, NULL);
    void *freed = allocate(512, NULL);
    assert_ok(vrk_free(freed));
    assert_refused(vrk_free(freed), VRK_ERROR_INVALID_POINTER, "freed already");
    assert_refused(vrk_free(live + 512), VRK_ERROR_INVALID_POINTER, "512 bytes into");
    assert_refused(vrk_free(&foreign), VRK_ERROR_INVALID_POINTER, "not vramkeep's");
    assert_refused(vrk_free_sync(freed), VRK_ERROR_INVALID_POINTER, "freed already");
    assert_refused(vrk_free_on_stream(freed, NULL), VRK_ERROR_INVALID_POINTER, "freed already");
    assert_refused(vrk_record_stream(freed, NULL), VRK_ERROR_INVALID_POINTER, "freed already");
    assert_ok(vrk_free(NULL));
    assert_ptr_not_equal(allocate(512, NULL), allocate(512, NULL));
    assert_consistent();
}

TEST(absurd_sizes_do_not_wrap)
{
    configure("driver:sim,roundup_power2_divisions:2");
    assert_ok(vrk_free(allocate(MIB, NULL)));
    const size_t sizes[] = {SIZE_MAX, SIZE_MAX - 511, SIZE_MAX - 2 * MIB, SIZE_MAX / 2 + 1};
    vrk_alloc_options aligned = VRK_ALLOC_OPTIONS_INIT;
    aligned.alignment = GIB;
    for (size_t i = 0; i < VRK_COUNT(sizes); i++) {
        void *pointer = &pointer;
        assert_refused(vrk_malloc(&pointer, sizes[i], NULL), VRK_ERROR_OUT_OF_MEMORY, "overflowed");
        assert_refused(vrk_malloc_ex(&pointer, sizes[i], NULL, &aligned), VRK_ERROR_OUT_OF_MEMORY,
                       "larger than the device");
        assert_null(pointer);
    }
    assert_null(allocate(0, NULL));
    assert_int_equal(stats_of(0).allocation.all.allocated, 1);
}

TEST(a_bad_device_is_refused)
{
    configure("driver:sim,sim_devices:2");
    allocate(MIB, NULL);
    size_t (*const getters[])(int) = {vrk_memory_allocated, vrk_memory_reserved,
                                      vrk_max_memory_allocated, vrk_max_memory_reserved};
    for (int i = 0; i < 4; i++) {
        char expected[32];
        snprintf(expected, sizeof expected, "no device %d", 2 + i);
        assert_int_equal(getters[i](2 + i), 0);
        assert_contains(vrk_last_error(), expected);
    }
    void *pointer;
    vrk_alloc_options options = VRK_ALLOC_OPTIONS_INIT;
    options.device = 2;
    assert_refused(vrk_malloc_ex(&pointer, 1, NULL, &options), VRK_ERROR_INVALID_DEVICE, "sees 2");
    assert_refused(vrk_sim_set_device(-1), VRK_ERROR_INVALID_DEVICE, "no device -1");
    assert_refused(vrk_trim(2, 0), VRK_ERROR_INVALID_DEVICE, "no device 2");
    assert_int_equal(vrk_to_cuda_error(VRK_ERROR_INVALID_DEVICE), 101);
}

TEST(bad_arguments_are_refused)
{
    configure("driver:sim");
    void *pointer;
    assert_refused(vrk_malloc(NULL, 1, NULL), VRK_ERROR_INVALID_ARGUMENT, "`ptr` is NULL");
    assert_refused(vrk_configure(NULL), VRK_ERROR_INVALID_ARGUMENT, "NULL");
    assert_refused(vrk_get_stats(0, &(vrk_stats){0}), VRK_ERROR_INVALID_ARGUMENT, "struct_size");
    static const struct {
        vrk_alloc_options options;
        const char *words;
    } cases[] = {
        {{0}, "struct_size is 0"},
        {{sizeof(vrk_alloc_options), .alignment = 768}, "power of two"},
        {{sizeof(vrk_alloc_options), .flags = 1U << 20}, "unknown flags"},
        {{sizeof(vrk_alloc_options), .kind = (vrk_memory_kind)9}, "kind of memory"},
        {{sizeof(vrk_alloc_options), .pool = 99}, "not open"},
    };
    for (size_t i = 0; i < VRK_COUNT(cases); i++) {
        assert_refused(vrk_malloc_ex(&pointer, 1, NULL, &cases[i].options),
                       VRK_ERROR_INVALID_ARGUMENT, cases[i].words);
    }
}

TEST(questions_about_pointers_are_answered)
{
    int foreign = 0;
    assert_false(vrk_owns(&foreign));
    configure("driver:sim");
    char *first = allocate(1000, NULL);
    char *second = allocate(3000, NULL);
    assert_true(vrk_owns(second));
    assert_false(vrk_owns(second + 1) || vrk_owns(&foreign) || vrk_owns(NULL));
    assert_string_equal(vrk_last_error(), "");

    vrk_pointer_info info = info_of(second + 2999);
    assert_ptr_equal(info.base, second);
    assert_int_equal(info.requested_bytes, 3000);
    assert_int_equal(info.allocated_bytes, 3072);
    assert_ptr_equal(info.segment_base, first);
    assert_int_equal(info.segment_offset, 1024);
}

TEST(with_no_driver_nothing_is_simulated_unasked)
{
    if (VRK_WITH_CUDA && dlopen("libcuda.so.1", RTLD_LAZY)) {
        skip();
    }
    void *pointer;
    assert_status(vrk_malloc(&pointer, 1, NULL), VRK_ERROR_NO_DRIVER);
    assert_contains(vrk_last_error(), VRK_WITH_CUDA ? "no CUDA driver" : "only the simulated");
    configure("driver:sim");
    allocate(1, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_BOTH_MODES(bad_frees_are_refused),
        IN_BOTH_MODES(absurd_sizes_do_not_wrap),
        cmocka_unit_test(a_bad_device_is_refused),
        cmocka_unit_test(bad_arguments_are_refused),
        IN_BOTH_MODES(questions_about_pointers_are_answered),
        cmocka_unit_test(with_no_driver_nothing_is_simulated_unasked),
    };
    return run_isolated(tests);
}
