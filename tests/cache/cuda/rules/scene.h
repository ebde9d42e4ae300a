/* Shorthand for the cases in this folder. Each pins one clause of the rules of reuse. */
#ifndef VRK_TESTS_CUDA_RULES_SCENE_H
#define VRK_TESTS_CUDA_RULES_SCENE_H

#include "cache/cuda/rig.h"

/* A block of this size is a whole fixed segment. */
#define WHOLE (32 * MIB)

/* An error that leaves the device usable. */
#define PASSING_ERROR CUDA_ERROR_OPERATING_SYSTEM

/* The cast of a case, which its threads and hooks share. begin_scene() makes the streams. */
extern CUstream own, other, third;
extern buffer subject;
void begin_scene(void);
void begin_scene_on(fake_cuda_config config);

CUstream stream_on_device(int device);

/* Takes a block of the same size and kind, and uses it. Tells whether it is the same memory. */
bool comes_back(buffer freed, CUstream stream);
bool comes_back_as(buffer freed, CUstream stream, vrk_memory_kind kind);
/* From vrk_malloc_sync, with work queued on the stream. */
buffer take_unordered(size_t size, CUstream stream);
/* These leave `subject` on `own`, with work on `other` too. */
void take_shared(void);
void take_marked(size_t size);
/* Leaves `subject` on `own`, with no work pending. */
void take_idle(void);
void free_subject(void);
vrk_pool use_new_pool(void);

/* Begins a capture that allows other threads' calls, and shows it to the library. */
void open_capture(CUstream stream);
void open_third(void); /* the same on `third`, where it leaves a block live */
/* Unlike destroy_graph(), this finishes no work. */
void drop_graph(CUgraphExec graph);
/* The fake aborts if the graph's memory has gone back to the driver, or to another block. */
void assert_graph_is_whole(CUgraphExec graph);

/* Runs to its end on a new thread, with device 0 current. */
void elsewhere(void (*action)(void));
/* From now on another thread counts as a caller. */
void keep_company(void);
/* As elsewhere(), but the thread then stays. */
void linger_after(void (*action)(void));
/* Runs once, just before the Nth call from now of a driver function. */
void before_call(const char *function, size_t nth, void (*action)(void));
/* Sends every free down the slow path. It forbids synchronising too. */
void slow_all_frees(void);
/* Has the library meet an error that ends the device. */
void meet_fault(void);

/* clock.c. From now on this thread's clock moves only by its sleeps, which return at once. */
void stop_time(void);
int64_t time_asleep(void); /* in microseconds since then */
/* Stops time, and runs once in place of the next sleep. */
void at_next_sleep(void (*action)(void));

/* starved.c. The calls of malloc and calloc so far, less those of free. */
long host_allocations(void);

struct vrk_cache *device_cache(void); /* of device 0 */
size_t pending_blocks(void);          /* there */
size_t context_proofs(void);
size_t host_waits(void);

int run_alias_rules(void);
int run_beside_capture_rules(void);
int run_capture_rules(void);
int run_donor_rules(void);
int run_fence_rules(void);
int run_free_rules(void);
int run_handle_rules(void);
int run_held_byte_rules(void);
int run_mark_rules(void);
int run_offer_rules(void);
int run_patience_rules(void);
int run_quarantine_rules(void);
int run_record_rules(void);
int run_starved_rules(void);
int run_unseen_capture_rules(void);
int run_wait_rules(void);

#endif
