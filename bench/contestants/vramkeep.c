#include "harness/contestant.h"

#include <stdlib.h>
#include <vramkeep/vramkeep.h>

static void *allocate(void *state, size_t size, vrk_stream stream)
{
    (void)state;
    void *ptr;
    vrk_status status = vrk_malloc(&ptr, size, stream);
    if (status != VRK_OK && status != VRK_ERROR_OUT_OF_MEMORY) {
        fprintf(stderr, "%s\n", vrk_last_error());
    }
    return ptr;
}

static void release(void *state, void *ptr, size_t size, vrk_stream stream)
{
    (void)state, (void)size, (void)stream;
    if (vrk_free(ptr) != VRK_OK) {
        fprintf(stderr, "%s\n", vrk_last_error());
        abort();
    }
}

BENCH_CONTESTANT(vramkeep) = {NULL, allocate, release};
