/* The parts of bench_scale. All of them run in a child process, and end it if a call fails. */
#ifndef BENCH_SCALE_SCALE_H
#define BENCH_SCALE_SCALE_H

#include "standin/standin.h"

#include <stdatomic.h>
#include <vramkeep/vramkeep.h>

/* A state of the allocator with very many of one thing. */
typedef struct scale_scene {
    const char *name;
    size_t counts[2];
    void (*add)(size_t index, size_t count); /* one more of the thing */
    void (*finish)(size_t count);            /* optional, and counted as part of the adding */
} scale_scene;

typedef struct scale_query {
    const char *name;
    void (*ask)(void);
    bool changes_scene; /* so it is asked once, and after the others */
} scale_query;

enum {
    SCALE_SCENES = 13,
    SCALE_QUERIES = 10
};

extern const scale_scene scale_scenes[SCALE_SCENES];
extern const scale_query scale_queries[SCALE_QUERIES];
extern const standin_controls *scale_driver;
extern atomic_size_t scale_thread_calls; /* to the driver, by the threads of a scene */

#define SCALE_CAPACITY ((size_t)1 << 40)

void scale_check(vrk_status status);
void *scale_allocate(size_t size, vrk_stream stream);
void scale_pair(vrk_stream stream);
vrk_stream scale_new_stream(void);

typedef struct scale_stall {
    double query_ns; /* processor time */
    double stall_ns; /* the longest that it held up one pair of another thread */
} scale_stall;

scale_stall scale_time_query(const scale_query *query);

#endif
