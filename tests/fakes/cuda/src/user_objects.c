/* User objects, whose destructors run on another thread some time after the last reference goes. */
#include "graphs.h"

#include <limits.h>

struct UserObject {
    uintptr_t handle;
    CUhostFn destructor;
    void *data;
    size_t program_references;
    size_t graph_references;
};

static Table user_objects = {.tag = 7};
static VECTOR(UserObject) doomed;
static size_t destructors_running;
static bool background_thread_alive;

static void run_next_doomed(void)
{
    size_t next = config.destructors_in_order ? 0 : doomed.count - 1;
    UserObject object = doomed.items[next];
    memmove(&doomed.items[next], &doomed.items[next + 1], (--doomed.count - next) * sizeof object);
    destructors_running++;
    run_on_driver_thread(object.destructor, object.data);
    destructors_running--;
    announce_change();
}

static void *background_main(void *unused)
{
    (void)unused;
    CONTROL();
    while (doomed.count && config.background_destructors) {
        if (config.destructor_delay_us) {
            sleep_us(config.destructor_delay_us);
        }
        if (doomed.count) {
            run_next_doomed();
        }
    }
    background_thread_alive = false;
    announce_change();
    return NULL;
}

static void doom_if_unreferenced(UserObject *object)
{
    if (object->program_references || object->graph_references) {
        return;
    }
    PUSH(doomed, *object);
    table_remove(&user_objects, object->handle);
    free(object);
    if (config.background_destructors && !background_thread_alive) {
        start_background_thread(background_main);
        background_thread_alive = true;
    }
}

size_t fake_cuda_run_destructors(void)
{
    CONTROL();
    size_t due = doomed.count;
    while (doomed.count) {
        run_next_doomed();
    }
    while (destructors_running) {
        wait_for_change();
    }
    return due;
}

void copy_references(References *to, const References *from)
{
    for (size_t i = 0; i < from->count; i++) {
        from->items[i]->graph_references++;
        PUSH(*to, from->items[i]);
    }
}

void drop_references(References *references)
{
    for (size_t i = 0; i < references->count; i++) {
        references->items[i]->graph_references--;
        doom_if_unreferenced(references->items[i]);
    }
    CLEAR(*references);
}

size_t count_user_objects(void)
{
    return table_count(&user_objects) + doomed.count;
}

void pause_destructors(void)
{
    config.background_destructors = false;
    doomed.count = 0;
    /* Threads do not survive a fork. */
    if (process.forked) {
        background_thread_alive = false;
        destructors_running = 0;
    }
    while (background_thread_alive || destructors_running) {
        wait_for_change();
    }
}

void reset_user_objects(void)
{
    for (size_t i = 0; i < user_objects.slots.count; i++) {
        UserObject *object = user_objects.slots.items[i];
        if (object) {
            table_remove(&user_objects, object->handle);
            free(object);
        }
    }
    CLEAR(doomed);
}

CUresult cuUserObjectCreate(CUuserObject *object_out, void *ptr, CUhostFn destroy,
                            unsigned initialRefcount, unsigned flags)
{
    ENTER(cuUserObjectCreate);
    REQUIRE(object_out && destroy && initialRefcount > 0 && initialRefcount <= INT_MAX);
    REQUIRE(flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    UserObject *object = allocate_zeroed(sizeof *object);
    *object = (UserObject){table_add(&user_objects, object), destroy, ptr, initialRefcount, 0};
    *object_out = (CUuserObject)object->handle;
    return CUDA_SUCCESS;
}

CUresult cuUserObjectRetain(CUuserObject object, unsigned count)
{
    ENTER(cuUserObjectRetain);
    UserObject *found;
    FIND(found, user_objects, object);
    REQUIRE(count > 0 && count <= INT_MAX);
    found->program_references += count;
    return CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned count)
{
    ENTER(cuUserObjectRelease);
    UserObject *found;
    FIND(found, user_objects, object);
    REQUIRE(count > 0 && count <= found->program_references);
    found->program_references -= count;
    doom_if_unreferenced(found);
    return CUDA_SUCCESS;
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count, unsigned flags)
{
    ENTER(cuGraphRetainUserObject);
    Graph *holder;
    UserObject *found;
    FIND(holder, graphs, graph);
    FIND(found, user_objects, object);
    REQUIRE(count > 0 && count <= INT_MAX && flags <= CU_GRAPH_USER_OBJECT_MOVE);
    if (flags == CU_GRAPH_USER_OBJECT_MOVE) {
        REQUIRE(count <= found->program_references);
        found->program_references -= count;
    }
    found->graph_references += count;
    for (unsigned i = 0; i < count; i++) {
        PUSH(outermost(holder)->references, found);
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphReleaseUserObject(CUgraph graph, CUuserObject object, unsigned count)
{
    ENTER(cuGraphReleaseUserObject);
    Graph *holder;
    UserObject *found;
    FIND(holder, graphs, graph);
    FIND(found, user_objects, object);
    References *references = &outermost(holder)->references;
    size_t held = 0;
    for (size_t i = 0; i < references->count; i++) {
        held += references->items[i] == found;
    }
    REQUIRE(count > 0 && count <= held);
    found->graph_references -= count;
    for (size_t i = references->count; count && i-- > 0;) {
        if (references->items[i] == found) {
            references->items[i] = references->items[--references->count];
            count--;
        }
    }
    doom_if_unreferenced(found);
    return CUDA_SUCCESS;
}
