#include "base/size.h"
#include "scale/scale.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    BLOCK_SIZE = 4096,
    THREAD_STACK = 256 * 1024,
    THREAD_BATCH = 100,
    CROWDED_SEGMENTS = 64
};

void scale_check(vrk_status status)
{
    if (status != VRK_OK) {
        fprintf(stderr, "bench_scale: %s\n", vrk_last_error());
        _exit(1);
    }
}

void *scale_allocate(size_t size, vrk_stream stream)
{
    void *ptr;
    scale_check(vrk_malloc(&ptr, size, stream));
    return ptr;
}

void scale_pair(vrk_stream stream)
{
    scale_check(vrk_free(scale_allocate(BLOCK_SIZE, stream)));
}

/* To the stand-in, any even number is a stream of the first device. */
vrk_stream scale_new_stream(void)
{
    static uintptr_t latest = (uintptr_t)1 << 32;
    return (vrk_stream)(latest += 256);
}

static void add_stream(size_t index, size_t count)
{
    (void)index, (void)count;
    scale_pair(scale_new_stream());
}

static void add_busy_stream(size_t index, size_t count)
{
    (void)index, (void)count;
    scale_allocate(BLOCK_SIZE, scale_new_stream());
}

static void add_registered_stream(size_t index, size_t count)
{
    (void)index, (void)count;
    vrk_stream stream = scale_new_stream();
    scale_check(vrk_register_stream(stream));
    scale_pair(stream);
}

/* Behind a stall, so that none can pass its memory on. */
static void add_released_stream(size_t index, size_t count)
{
    (void)index, (void)count;
    vrk_stream stream = scale_new_stream();
    scale_driver->stall(true);
    scale_pair(stream);
    scale_check(vrk_release_stream(stream));
}

/* The device has room for only a few, so each must take memory from an earlier one. */
static void add_crowded_stream(size_t index, size_t count)
{
    if (index == 0) {
        size_t room = (size_t)CROWDED_SEGMENTS * 2 * VRK_MIB;
        scale_driver->configure(vrk_memory_reserved(0) + room, true);
    }
    add_stream(index, count);
}

static void make_room(size_t count)
{
    (void)count;
    scale_driver->configure(SCALE_CAPACITY, true);
}

static sem_t has_allocated;
atomic_size_t scale_thread_calls;

static void *allocate_in_thread(void *stays)
{
    scale_pair(VRK_STREAM_PER_THREAD);
    scale_thread_calls += scale_driver->bill().calls;
    sem_post(&has_allocated);
    if (stays) {
        pause();
    }
    return NULL;
}

/* They are awaited in batches, since one at a time takes minutes on a busy machine. */
static void add_thread(size_t index, size_t count, bool stays)
{
    static pthread_t batch[THREAD_BATCH];
    size_t place = index % THREAD_BATCH;
    pthread_attr_t small;
    if ((index == 0 && sem_init(&has_allocated, 0, 0)) || pthread_attr_init(&small) ||
        pthread_attr_setstacksize(&small, THREAD_STACK) ||
        pthread_create(&batch[place], &small, allocate_in_thread, stays ? batch : NULL)) {
        fprintf(stderr, "bench_scale: cannot start thread number %zu\n", index + 1);
        _exit(1);
    }
    pthread_attr_destroy(&small);
    for (size_t i = 0; (place + 1 == THREAD_BATCH || index + 1 == count) && i <= place; i++) {
        sem_wait(&has_allocated);
        if (!stays) {
            pthread_join(batch[i], NULL);
        }
    }
}

static void add_ended_thread(size_t index, size_t count)
{
    add_thread(index, count, false);
}

static void add_staying_thread(size_t index, size_t count)
{
    add_thread(index, count, true);
}

static void add_pool(size_t index, size_t count)
{
    (void)count;
    char name[32];
    vrk_pool pool;
    snprintf(name, sizeof name, "pool %zu", index);
    scale_check(vrk_pool_open(&pool, name));
    scale_check(vrk_pool_use(pool));
    scale_pair(NULL);
    scale_check(vrk_pool_use(VRK_POOL_DEFAULT));
}

static void **kept;

static void keep(size_t index, size_t count, void *ptr)
{
    if (index == 0 && !(kept = malloc(count * sizeof *kept))) {
        fputs("bench_scale: the host is out of memory\n", stderr);
        _exit(1);
    }
    kept[index] = ptr;
}

static void add_block(size_t index, size_t count)
{
    keep(index, count, scale_allocate(BLOCK_SIZE, NULL));
}

static void add_hole(size_t index, size_t count)
{
    add_block(index, count);
    scale_allocate(BLOCK_SIZE, NULL);
}

static void free_kept(size_t count)
{
    for (size_t i = 0; i < count; i++) {
        scale_check(vrk_free(kept[i]));
    }
}

static void free_every_other(size_t count)
{
    for (size_t i = 0; i < count; i += 2) {
        scale_check(vrk_free(kept[i]));
    }
}

static vrk_stream stalled_stream(size_t index)
{
    static vrk_stream stream;
    scale_driver->stall(true);
    return index == 0 ? stream = scale_new_stream() : stream;
}

static void add_fence(size_t index, size_t count)
{
    (void)count;
    void *ptr = scale_allocate(BLOCK_SIZE, NULL);
    scale_check(vrk_record_stream(ptr, stalled_stream(index)));
    scale_check(vrk_free(ptr));
}

static void add_mark(size_t index, size_t count)
{
    add_block(index, count);
    scale_check(vrk_mark_last_use(kept[index], stalled_stream(index)));
}

static void *shared_block;

static void add_user(size_t index, size_t count)
{
    (void)count;
    if (index == 0) {
        shared_block = scale_allocate(BLOCK_SIZE, NULL);
    }
    scale_check(vrk_record_stream(shared_block, scale_new_stream()));
}

static void free_shared_block(size_t count)
{
    (void)count;
    scale_driver->stall(true);
    scale_check(vrk_free(shared_block));
}

const scale_scene scale_scenes[SCALE_SCENES] = {
    {"idle-streams", {1000, 10000}, add_stream, NULL},
    {"busy-streams", {1000, 10000}, add_busy_stream, NULL},
    {"registered-streams", {1000, 10000}, add_registered_stream, NULL},
    {"released-streams", {1000, 10000}, add_released_stream, NULL},
    {"crowded-streams", {1000, 10000}, add_crowded_stream, make_room},
    {"ended-threads", {1000, 10000}, add_ended_thread, NULL},
    {"staying-threads", {1000, 10000}, add_staying_thread, NULL},
    {"pools", {1000, 10000}, add_pool, NULL},
    {"holes", {1000, 10000}, add_hole, free_kept},
    {"fences", {1000, 10000}, add_fence, NULL},
    {"marks", {1000, 10000}, add_mark, free_kept},
    {"users", {1000, 10000}, add_user, free_shared_block},
    {"blocks", {100000, 1000000}, add_block, free_every_other},
};
