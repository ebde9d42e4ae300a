/* Shared by the self-tests. Violations are collected, and any that a test leaves fail it. */
#ifndef FAKE_CUDA_SELFTEST_SUPPORT_H
#define FAKE_CUDA_SELFTEST_SUPPORT_H

#include "fake_cuda.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
#define PAGE FAKE_CUDA_GRANULARITY

#define REPORTED(violation) \
    assert_int_equal(fake_cuda_take_violations().kind, FAKE_CUDA_##violation)
#define QUIET() assert_string_equal(fake_cuda_take_violations().message, "")
#define OK(call)                              \
    do {                                      \
        assert_int_equal(call, CUDA_SUCCESS); \
        QUIET();                              \
    } while (0)
#define GIVES(call, error)                          \
    do {                                            \
        assert_int_equal(call, CUDA_ERROR_##error); \
        QUIET();                                    \
    } while (0)
#define BREAKS(call, error, violation)              \
    do {                                            \
        assert_int_equal(call, CUDA_ERROR_##error); \
        REPORTED(violation);                        \
    } while (0)
#define REFUSED(call) BREAKS(call, INVALID_VALUE, BAD_ARGUMENT)
#define LIVE(field) fake_cuda_count_live().field
#define TEST(name) static void name(void **state __attribute__((unused)))
#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

/* Starts again with one setting changed. */
#define RESTART_WITH(field, value)                       \
    do {                                                 \
        fake_cuda_config changed = fake_cuda_defaults(); \
        changed.field = (value);                         \
        start(&changed);                                 \
    } while (0)

/* After start: device 0's primary context, which is current, two non-blocking streams, an event
 * and a 4 MiB allocation. */
extern CUcontext primary;
extern CUstream a, b;
extern CUevent event;
extern CUdeviceptr block;

void start(const fake_cuda_config *config);
int set_up(void **state);
int tear_down(void **state);

CUstream make_stream(unsigned flags);
void order_after(CUstream later, CUstream earlier);
unsigned read_word(CUdeviceptr address);
void on_another_thread(void *(*function)(void *), void *argument);

#endif
