/* Shorthand for a program on the fake driver. Every call here fails the test if it fails. */
#ifndef VRK_TESTS_CUDA_RIG_H
#define VRK_TESTS_CUDA_RIG_H

#include "support/check.h"

#include <fake_cuda.h>

#define assert_cu(call) assert_int_equal(call, CUDA_SUCCESS)

/* Rows for a table of tests. The consistency check follows each. */
#define CASE_WITH(test, suffix, settings)                       \
    {                                                           \
#test suffix, test, rig_set_up, rig_tear_down, settings \
    }
#define FIXED(test) CASE_WITH(test, "", "expandable_segments:False")
#define EXPANDABLE(test) CASE_WITH(test, "_expandable", "expandable_segments:True")
#define BOTH_MODES(test) FIXED(test), EXPANDABLE(test)
int rig_set_up(void **state);
int rig_tear_down(void **state);

/* The files of test_cuda. */
int run_device_tests(void);
int run_early_reuse_tests(void);
int run_graph_tests(void);
int run_kind_tests(void);
int run_page_tests(void);
int run_per_thread_tests(void);
int run_pressure_tests(void);
int run_process_tests(void);
int run_progress_tests(void);
int run_ratio_tests(void);
int run_registered_tests(void);
int run_resizing_tests(void);
int run_sabotage_tests(void);
int run_stream_tests(void);
int run_tenant_tests(void);

/* Two devices of this size. start_on() makes `device` current, and start() device 0. */
fake_cuda_config machine(size_t capacity);
void start_on(fake_cuda_config config, int device);
void start(size_t capacity);

/* As cudaSetDevice. */
CUcontext use_device(int device);
CUcontext current_context(void);
bool has_context(int device);

CUstream new_stream(void); /* a non-blocking one */
void order_after(CUstream later, CUstream earlier);
void on_another_thread(void *(*function)(void *), void *argument);

/* An allocation, with the number by which the fake tells its work from that of other ones. */
typedef struct buffer {
    void *pointer;
    size_t size;
    uint64_t owner;
} buffer;

buffer as_buffer(void *pointer, size_t size);
fake_cuda_work touch(buffer used, CUstream stream);
void touch_on_host(buffer used);

/* These allocate, and queue work on the block. The second frees it too. */
buffer take(size_t size, CUstream stream);
void *churn(size_t size, CUstream stream);

/* Pinned and managed memory is first touched by the host. */
buffer take_kind(size_t size, CUstream stream, vrk_memory_kind kind);

/* Declares and queues a use by a second stream, after the work of the first. */
fake_cuda_work share(buffer used, CUstream from, CUstream to);

/* These first finish all work. */
void write_word(void *pointer, uint32_t word);
uint32_t read_word(const void *pointer);

void begin_capture(CUstream stream);
CUgraphExec end_capture(CUstream stream);
void destroy_graph(CUgraphExec graph);

/* Empties the cache, and checks that the driver holds nothing of ours but contexts. */
void assert_all_returns(void);

/* The library's stream states, arenas and captures, on all devices. */
size_t count_records(void);

#endif
