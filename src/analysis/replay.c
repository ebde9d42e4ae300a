#include "analysis/replay.h"

#include "cache/cached.h"
#include "observe/oom.h"
#include "observe/stats.h"

#include <stdlib.h>

typedef struct player {
    vrk_allocator *allocator;
    vrk_caller caller;
    void **pointers; /* by slot */
    vrk_replay_result *result;
    bool has_failed;
} player;

/* Clear of the handles that mean the default streams. */
static vrk_stream handle_of(uint32_t stream)
{
    return stream ? (vrk_stream)(uintptr_t)(16 * (size_t)stream) : NULL;
}

static vrk_status note_oom(player *p, const vrk_shortage *shortage, size_t index)
{
    vrk_replay_result *result = p->result;
    result->ooms++;
    if (p->has_failed) {
        vrk_count_oom(shortage);
        return VRK_OK;
    }
    p->has_failed = true;
    result->first_oom_step = index;
    VRK_TRY(vrk_oom_diagnose(shortage, &result->first_oom));
    vrk_oom_report(shortage, &result->first_oom);
    snprintf(result->first_oom_message, sizeof result->first_oom_message, "%s", vrk_error_draft());
    return VRK_OK;
}

static vrk_status play(player *p, const vrk_step *step, size_t index)
{
    static const vrk_alloc_options plain = VRK_ALLOC_OPTIONS_INIT;
    void **pointer = &p->pointers[step->slot];
    if (step->kind == VRK_STEP_FREE) {
        return !*pointer || vrk_deallocate_cached(&p->caller, *pointer)
                   ? VRK_OK
                   : vrk_deallocate(p->allocator, &p->caller, *pointer, VRK_FREE_PLAIN, NULL);
    }
    vrk_stream stream = handle_of(step->stream);
    *pointer = vrk_allocate_cached(&p->caller, step->size, stream);
    if (*pointer || step->size == 0) {
        return VRK_OK;
    }
    vrk_shortage shortage;
    vrk_status status =
        vrk_allocate(p->allocator, &p->caller, step->size, stream, &plain, pointer, &shortage);
    return status == VRK_ERROR_OUT_OF_MEMORY ? note_oom(p, &shortage, index) : status;
}

vrk_status vrk_replay(const vrk_recording *recording, const vrk_replay_plan *plan,
                      vrk_replay_result *result)
{
    *result = (vrk_replay_result){0};
    player p = {.result = result};
    vrk_driver *driver;
    VRK_TRY(vrk_sim_open(&plan->settings, false, &driver));
    VRK_TRY(vrk_allocator_create(driver, &plan->settings, NULL, &p.allocator));
    p.pointers = calloc((size_t)recording->slot_count + 1, sizeof *p.pointers);
    vrk_status status = p.pointers ? VRK_OK : vrk_fail_host_memory();
    for (size_t i = 0;
         status == VRK_OK && i < recording->step_count && !(p.has_failed && plan->stops_at_oom);
         i++) {
        status = play(&p, &recording->steps[i], i);
    }
    result->stats = vrk_read_stats(p.allocator, p.allocator->caches);
    result->calls = vrk_sim_count_calls(driver);
    free(p.pointers);
    vrk_allocator_destroy(p.allocator);
    return status;
}

size_t vrk_driver_allocs(const vrk_sim_calls *calls)
{
    return calls->segments_allocated + calls->pages_created;
}

size_t vrk_driver_frees(const vrk_sim_calls *calls)
{
    return calls->segments_freed + calls->pages_released;
}

/* In microseconds. docs/replay.md gives the sources. */
double vrk_modelled_driver_seconds(const vrk_sim_calls *calls)
{
    const struct {
        size_t count;
        double each;
    } costs[] = {
        {calls->segments_allocated, 50},     {calls->segment_bytes_allocated / VRK_MIB, 1.2},
        {calls->segments_freed, 250},        {calls->segment_bytes_freed / VRK_MIB, 15},
        {calls->pages_created, 29 + 2 + 38}, /* create, map, set access */
        {calls->pages_released, 34 + 23},    /* unmap, release */
        {calls->ranges_reserved, 2},         {calls->ranges_freed, 1},
    };
    double microseconds = 0;
    for (size_t i = 0; i < VRK_COUNT(costs); i++) {
        microseconds += (double)costs[i].count * costs[i].each;
    }
    return microseconds / 1e6;
}
