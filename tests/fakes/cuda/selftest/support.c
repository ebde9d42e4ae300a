#include "support.h"

#include <pthread.h>
#include <stdlib.h>

CUcontext primary;
CUstream a, b;
CUevent event;
CUdeviceptr block;

void start(const fake_cuda_config *config)
{
    QUIET();
    unsetenv("CUDA_VISIBLE_DEVICES");
    fake_cuda_reset(config);
    fake_cuda_collect_violations(true);
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&primary, 0));
    OK(cuCtxSetCurrent(primary));
    a = make_stream(CU_STREAM_NON_BLOCKING);
    b = make_stream(CU_STREAM_NON_BLOCKING);
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    OK(cuMemAlloc(&block, 4 * MIB));
}

int set_up(void **state)
{
    (void)state;
    start(NULL);
    return 0;
}

int tear_down(void **state)
{
    (void)state;
    QUIET();
    fake_cuda_reset(NULL);
    assert_memory_equal(&(fake_cuda_live){0}, (fake_cuda_live[]){fake_cuda_count_live()},
                        sizeof(fake_cuda_live));
    return 0;
}

CUstream make_stream(unsigned flags)
{
    CUstream stream = NULL;
    OK(cuStreamCreate(&stream, flags));
    return stream;
}

void order_after(CUstream later, CUstream earlier)
{
    OK(cuEventRecord(event, earlier));
    OK(cuStreamWaitEvent(later, event, 0));
}

unsigned read_word(CUdeviceptr address)
{
    unsigned word = 0;
    OK(cuMemcpyDtoH(&word, address, sizeof word));
    return word;
}

void on_another_thread(void *(*function)(void *), void *argument)
{
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, function, argument), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
}
