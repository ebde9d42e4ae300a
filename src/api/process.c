/* The process's settings, and starting its allocator. */
#include "api/process.h"

#include "api/arguments.h"
#include "api/lifecycle.h"
#include "api/recorder.h"
#include "base/cancel.h"
#include "driver/sim/sim.h"

VRK_THREAD_LOCAL vrk_caller vrk_this_thread;

static struct {
    _Atomic(vrk_allocator *) allocator;
    atomic_bool has_tried_cuda;
    bool is_forked;
    /* cuInit may itself fork, so no fork handler may take this; the child makes it anew. */
    vrk_mutex mutex;
    bool has_settings;
    vrk_settings settings;
} process = {.mutex = VRK_MUTEX(VRK_RANK_SETTINGS)};

void vrk_process_in_child(void)
{
    process.mutex = (vrk_mutex)VRK_MUTEX(VRK_RANK_SETTINGS);
    process.is_forked |= process.allocator || process.has_tried_cuda;
    process.allocator = NULL;
    vrk_this_thread = (vrk_caller){0};
}

static vrk_status fail_as_forked(void)
{
    return vrk_fail(VRK_ERROR_FORKED,
                    "this process was forked from one that had used vramkeep, and a GPU cannot be "
                    "used across fork: fork before the first call, or exec a new program");
}

/* Takes the mutex if it succeeds. A bad variable fails every call until it is put right. */
static vrk_status lock_settings(void)
{
    vrk_note_caller();
    if (process.is_forked) {
        return fail_as_forked();
    }
    vrk_mutex_lock(&process.mutex);
    vrk_status status = VRK_OK;
    if (!process.has_settings) {
        process.settings = vrk_settings_default();
        status = vrk_settings_apply_environment(&process.settings, &vrk_process_warner);
        process.has_settings = status == VRK_OK;
    }
    if (status != VRK_OK) {
        vrk_mutex_unlock(&process.mutex);
    }
    return status;
}

static vrk_status open_allocator(void)
{
    VRK_NO_CANCEL;
    vrk_driver *driver;
    if (process.settings.driver == VRK_DRIVER_SIM) {
        VRK_TRY(vrk_sim_open(&process.settings, true, &driver));
    } else {
        process.has_tried_cuda = true;
        vrk_status status = vrk_cuda_open(&vrk_process_warner, &driver);
        process.has_tried_cuda = status == VRK_OK;
        VRK_TRY(status);
    }
    vrk_allocator *allocator;
    VRK_TRY(vrk_allocator_create(driver, &process.settings, &vrk_process_warner, &allocator));
    vrk_settings_warn_idle(&process.settings, &vrk_process_warner);
    vrk_watch_start(allocator, &process.settings);
    if (vrk_recorder_configure(allocator, &process.settings) != VRK_OK) {
        vrk_warn(&vrk_process_warner, "the program goes on without recording: %s",
                 vrk_error_draft());
    }
    process.allocator = allocator;
    return VRK_OK;
}

vrk_allocator *vrk_process_allocator(void)
{
    return process.allocator;
}

vrk_status vrk_process_start(vrk_allocator **allocator)
{
    vrk_note_caller();
    *allocator = process.allocator;
    if (*allocator) {
        return VRK_OK;
    }
    VRK_TRY(lock_settings());
    vrk_status status = process.allocator ? VRK_OK : open_allocator();
    *allocator = process.allocator;
    vrk_mutex_unlock(&process.mutex);
    return status;
}

vrk_status vrk_process_start_on(int device, vrk_allocator **allocator)
{
    VRK_TRY(vrk_process_start(allocator));
    return vrk_allocator_check_device(*allocator, device);
}

vrk_status vrk_process_owner_of(const void *pointer, vrk_allocator **allocator)
{
    vrk_note_caller();
    *allocator = process.allocator;
    if (*allocator) {
        return VRK_OK;
    }
    VRK_TRY(lock_settings());
    vrk_mutex_unlock(&process.mutex);
    return vrk_fail(VRK_ERROR_INVALID_POINTER, "%p is not vramkeep's, which has allocated nothing",
                    pointer);
}

static vrk_status apply_settings(const char *text)
{
    vrk_settings next = process.settings;
    VRK_TRY(vrk_settings_apply(&next, text, "the argument of vrk_configure", &vrk_process_warner));
    if (process.allocator) {
        VRK_TRY(vrk_settings_check_change(&process.settings, &next));
        VRK_TRY(vrk_recorder_configure(process.allocator, &next));
        vrk_allocator_configure(process.allocator, &next);
        vrk_settings_warn_idle(&next, &vrk_process_warner);
    }
    process.settings = next;
    return VRK_OK;
}

vrk_status vrk_configure(const char *settings)
{
    vrk_status status = settings ? lock_settings() : vrk_fail_as_null("settings");
    if (status == VRK_OK) {
        status = apply_settings(settings);
        vrk_mutex_unlock(&process.mutex);
    }
    return vrk_set_last_error(status);
}

vrk_status vrk_process_settings(vrk_settings *settings)
{
    VRK_TRY(lock_settings());
    *settings = process.settings;
    vrk_mutex_unlock(&process.mutex);
    return VRK_OK;
}

vrk_status vrk_process_with_settings(vrk_status (*action)(vrk_allocator *, const vrk_settings *))
{
    vrk_allocator *allocator;
    VRK_TRY(vrk_process_start(&allocator));
    VRK_TRY(lock_settings());
    vrk_status status = action(allocator, &process.settings);
    vrk_mutex_unlock(&process.mutex);
    return status;
}

static vrk_status describe_settings(vrk_emitter *emitter, const void *unused)
{
    (void)unused;
    vrk_settings settings;
    VRK_TRY(vrk_process_settings(&settings));
    vrk_settings_emit(&settings, emitter);
    return VRK_OK;
}

vrk_status vrk_format_settings(char **text, vrk_format format)
{
    return vrk_set_last_error(vrk_describe_to_text(text, format, describe_settings, NULL));
}
