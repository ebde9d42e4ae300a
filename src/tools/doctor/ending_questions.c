/* What can be learnt at the end of a thread, and at the end of a graph. */
#include "tools/doctor/probe.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct ending_thread {
    vrk_probe_env *env;
    pthread_key_t key;
    CUevent after_work[2], at_exit;
    unsigned long long id;
    bool has_recorded;
} ending_thread;

static void ask_in_destructor(void *argument)
{
    ending_thread *thread = argument;
    vrk_probe_env *env = thread->env;
    CUcontext current = NULL;
    unsigned long long id = 0;
    env->cu.CtxGetCurrent(&current);
    vrk_doctor_note(env, "The context is still current", "%s",
                    vrk_yes_or_no(current == env->context));
    if (current != env->context) {
        env->CtxSetCurrent(env->context);
    }
    CUresult result = env->cu.StreamGetId(CU_STREAM_PER_THREAD, &id);
    vrk_doctor_note(env, "cuStreamGetId", "%s",
                    result             ? vrk_doctor_result(env, result)
                    : id == thread->id ? "the same id"
                                       : "another id");
    result = env->cu.EventRecord(thread->at_exit, CU_STREAM_PER_THREAD);
    vrk_doctor_note(env, "cuEventRecord", "%s", vrk_doctor_result(env, result));
    thread->has_recorded = result == CUDA_SUCCESS;
}

static vrk_status work_and_end(vrk_probe_env *env, void *argument)
{
    ending_thread *thread = argument;
    DRIVER(CtxSetCurrent(env->context));
    DRIVER(cu.StreamGetId(CU_STREAM_PER_THREAD, &thread->id));
    VRK_TRY(vrk_doctor_delay(env, CU_STREAM_PER_THREAD));
    DRIVER(cu.EventRecord(thread->after_work[0], CU_STREAM_PER_THREAD));
    DRIVER(cu.EventRecord(thread->after_work[1], CU_STREAM_PER_THREAD));
    /* The newest key's destructor runs after any of the driver's, which is the worst case. */
    EXPECT(!pthread_key_create(&thread->key, ask_in_destructor) &&
               !pthread_setspecific(thread->key, thread),
           "cannot make a thread key");
    return VRK_OK;
}

static vrk_status ask_about_thread_exit(vrk_probe_env *env)
{
    ending_thread thread = {.env = env};
    DRIVER(cu.EventCreate(&thread.after_work[0], CU_EVENT_DISABLE_TIMING));
    DRIVER(cu.EventCreate(&thread.after_work[1], CU_EVENT_DISABLE_TIMING));
    DRIVER(cu.EventCreate(&thread.at_exit, CU_EVENT_DISABLE_TIMING));
    VRK_TRY(vrk_doctor_on_thread(env, work_and_end, &thread));
    bool is_pending = env->cu.EventQuery(thread.after_work[0]) == CUDA_ERROR_NOT_READY;
    vrk_doctor_note(env, "The thread's work outlives it", "%s", vrk_yes_or_no(is_pending));
    if (is_pending && thread.has_recorded) {
        DRIVER(cu.EventSynchronize(thread.at_exit));
        vrk_doctor_note(env, "The event covers that work", "%s",
                        vrk_yes_or_no(env->cu.EventQuery(thread.after_work[1]) == CUDA_SUCCESS));
    }
    DRIVER(cu.CtxSynchronize());
    return VRK_OK;
}

enum {
    ROUNDS = 10,
    GRAPHS = 4,
    PATIENCE_MS = 2000
};

/* Static, since a destructor may come after the probe has given up. */
static atomic_int graphs_ended, ended_before_last;

/* It is slow, so that a later destructor on another thread would overtake it. */
static void CUDA_CB note_end_of_graph(void *unused)
{
    (void)unused;
    vrk_doctor_sleep_ms(1);
    atomic_fetch_add(&graphs_ended, 1);
}

static void CUDA_CB note_last(void *unused)
{
    (void)unused;
    atomic_store(&ended_before_last, atomic_load(&graphs_ended));
}

static vrk_status make_watched_graph(vrk_probe_env *env, CUdeviceptr block, CUgraphExec *executable)
{
    CUgraph graph;
    CUuserObject object;
    DRIVER(StreamBeginCapture(env->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    DRIVER(MemsetD8Async(block, 0, VRK_MIB, env->stream));
    DRIVER(StreamEndCapture(env->stream, &graph));
    DRIVER(cu.UserObjectCreate(&object, &graphs_ended, note_end_of_graph, 1,
                               CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    DRIVER(cu.GraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
    DRIVER(GraphInstantiateWithFlags(executable, graph, 0));
    DRIVER(GraphDestroy(graph));
    return VRK_OK;
}

static vrk_status race_destructors(vrk_probe_env *env, CUdeviceptr block, bool is_in_flight,
                                   int *rounds_in_order)
{
    CUgraphExec executables[GRAPHS];
    CUuserObject last;
    atomic_store(&graphs_ended, 0);
    atomic_store(&ended_before_last, -1);
    for (int i = 0; i < GRAPHS; i++) {
        VRK_TRY(make_watched_graph(env, block, &executables[i]));
    }
    if (is_in_flight) {
        VRK_TRY(vrk_doctor_delay(env, env->stream));
    }
    for (int i = 0; i < GRAPHS; i++) {
        DRIVER(GraphLaunch(executables[i], env->stream));
    }
    if (!is_in_flight) {
        DRIVER(cu.CtxSynchronize());
    }
    for (int i = 0; i < GRAPHS; i++) {
        DRIVER(GraphExecDestroy(executables[i]));
    }
    DRIVER(cu.CtxSynchronize());
    DRIVER(cu.UserObjectCreate(&last, &ended_before_last, note_last, 1,
                               CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    DRIVER(cu.UserObjectRelease(last, 1));
    for (int waited = 0; atomic_load(&ended_before_last) < 0 || atomic_load(&graphs_ended) < GRAPHS;
         waited++) {
        EXPECT(waited < PATIENCE_MS, "a user object's destructor never ran");
        vrk_doctor_sleep_ms(1);
    }
    *rounds_in_order += atomic_load(&ended_before_last) == GRAPHS;
    return VRK_OK;
}

/* If it always does, one user object can show that all destroyed graphs have been reported. */
static vrk_status ask_about_destructors(vrk_probe_env *env)
{
    CUdeviceptr block;
    DRIVER(cu.MemAlloc(&block, VRK_MIB));
    for (int is_in_flight = 0; is_in_flight < 2; is_in_flight++) {
        int in_order = 0;
        for (int round = 0; round < ROUNDS; round++) {
            VRK_TRY(race_destructors(env, block, is_in_flight, &in_order));
        }
        vrk_doctor_note(env, is_in_flight ? "Graphs destroyed in flight" : "Graphs destroyed idle",
                        "%s (%d of %d rounds)", vrk_yes_or_no(in_order == ROUNDS), in_order,
                        ROUNDS);
    }
    return VRK_OK;
}

const vrk_probe vrk_ending_questions[] = {
    {"thread_exit", "The per-thread stream in a thread key's destructor", ask_about_thread_exit,
     NULL},
    {"destructor_order", "Whether a later user object's destructor follows those of graphs",
     ask_about_destructors, NULL},
    {0},
};
