/* Keeping the driver calls that would spoil a capture away from captures. */
#include "cache/internal.h"

enum {
    CAPTURE_PATIENCE_US = 500000
};

/* Whether a capture is open on the device, and was shown to us by the thread if that is not 0. */
static bool is_any_open(vrk_captures *captures, int device, uint64_t thread)
{
    bool is_open = false;
    vrk_captures_refresh(captures);
    vrk_lock_acquire(&captures->open_lock);
    VRK_LIST_EACH (vrk_capture, capture, &captures->open, open_link) {
        is_open |= (device == VRK_EVERY_DEVICE || capture->context->device == device) &&
                   (!thread || capture->thread == thread);
    }
    vrk_lock_release(&captures->open_lock);
    return is_open;
}

VRK_NOINLINE static bool stand_or_give_way(vrk_captures *captures, int device)
{
    if (captures->suspensions > 0 || is_any_open(captures, device, 0)) {
        captures->lockouts--;
        return false;
    }
    return true;
}

/* Each side raises its own count before it reads the other's, so one always sees the other. */
bool vrk_lockout_begin(vrk_allocator *allocator, int device)
{
    vrk_captures *captures = &allocator->captures;
    captures->lockouts++;
    return !(captures->suspensions | captures->open_count) || stand_or_give_way(captures, device);
}

void vrk_lockout_end(vrk_allocator *allocator)
{
    allocator->captures.lockouts--;
}

void vrk_captures_suspend(vrk_allocator *allocator, vrk_caller *caller)
{
    allocator->captures.suspensions++;
    caller->suspensions++;
    vrk_allocator_review(allocator);
    for (unsigned round = 0; allocator->captures.lockouts > 0; round++) {
        vrk_pause(round);
    }
}

vrk_status vrk_captures_resume(vrk_allocator *allocator, vrk_caller *caller)
{
    unsigned count = 1; /* the usual one; a failed exchange gives the true one */
    while (!atomic_compare_exchange_weak(&allocator->captures.suspensions, &count, count - 1)) {
        if (count == 0) {
            return vrk_fail(VRK_ERROR_INVALID_ARGUMENT,
                            "vrk_resume_sync was called with no vrk_suspend_sync before it");
        }
    }
    caller->suspensions -= caller->suspensions > 0;
    vrk_allocator_review(allocator);
    return VRK_OK;
}

static bool may_be_capturing(vrk_captures *captures)
{
    return captures->suspensions > 0 || is_any_open(captures, VRK_EVERY_DEVICE, 0);
}

bool vrk_captures_await_end(vrk_captures *captures, const vrk_caller *caller)
{
    if (!may_be_capturing(captures) || caller->suspensions > 0 ||
        is_any_open(captures, VRK_EVERY_DEVICE, caller->thread)) {
        return false;
    }
    vrk_patience patience = {.microseconds = CAPTURE_PATIENCE_US};
    while (may_be_capturing(captures)) {
        if (!vrk_patience_pause(&patience)) {
            return false;
        }
    }
    return true;
}
