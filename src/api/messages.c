/* What the library tells the program: statuses, errors, warnings and its version. */
#include "api/process.h"
#include "base/stderr.h"

/* Past this many distinct warnings the library keeps quiet. */
enum {
    MOST_WARNINGS = 256
};

static struct {
    vrk_mutex mutex;
    vrk_warning_callback callback;
    void *user_data;
    uint64_t given[MOST_WARNINGS]; /* their hashes */
    size_t count;
} warnings = {.mutex = VRK_MUTEX(VRK_RANK_LEAF)};

void vrk_warnings_lock(void)
{
    vrk_mutex_lock(&warnings.mutex);
}

void vrk_warnings_unlock(void)
{
    vrk_mutex_unlock(&warnings.mutex);
}

static bool is_first_time(const char *message)
{
    uint64_t hash = 0;
    for (; *message; message++) {
        hash = vrk_scatter((hash ^ (hash >> 32)) + (unsigned char)*message);
    }
    for (size_t i = 0; i < warnings.count; i++) {
        if (warnings.given[i] == hash) {
            return false;
        }
    }
    if (warnings.count == MOST_WARNINGS) {
        return false;
    }
    warnings.given[warnings.count++] = hash;
    return true;
}

static void deliver(const char *message, void *unused)
{
    VRK_NO_CANCEL;
    (void)unused;
    vrk_warnings_lock();
    bool is_new = is_first_time(message);
    vrk_warning_callback callback = warnings.callback;
    void *user_data = warnings.user_data;
    vrk_warnings_unlock();
    if (is_new && callback) {
        callback(message, user_data);
    } else if (is_new) {
        vrk_print_to_stderr("vramkeep: warning: %s\n", message);
    }
}

const vrk_warner vrk_process_warner = {deliver, NULL};

void vrk_set_warning_callback(vrk_warning_callback callback, void *user_data)
{
    vrk_warnings_lock();
    warnings.callback = callback;
    warnings.user_data = user_data;
    vrk_warnings_unlock();
}

const char *vrk_last_error(void)
{
    return vrk_error_last();
}

static const struct {
    const char *name;
    int cuda_error;
} statuses[] = {
#define DESCRIBE(name, value, cuda_error) [value] = {#name, cuda_error},
    VRK_STATUSES(DESCRIBE)
#undef DESCRIBE
};

const char *vrk_status_name(vrk_status status)
{
    return (size_t)status < VRK_COUNT(statuses) ? statuses[status].name : "an unknown status";
}

int vrk_to_cuda_error(vrk_status status)
{
    vrk_allocator *allocator = vrk_process_allocator();
    int fault = allocator && status == VRK_ERROR_DEVICE_FAULT
                    ? vrk_allocator_driver(allocator)->fault_code
                    : 0;
    if (fault) {
        return fault; /* the driver and the runtime number these alike */
    }
    return statuses[(size_t)status < VRK_COUNT(statuses) ? status : VRK_ERROR_DRIVER].cuda_error;
}

#define SPELL(major, minor, patch) #major "." #minor "." #patch
#define SPELL_VERSION(major, minor, patch) SPELL(major, minor, patch)

const char *vrk_version(void)
{
    return SPELL_VERSION(VRK_VERSION_MAJOR, VRK_VERSION_MINOR, VRK_VERSION_PATCH);
}
