#include "tools/formats/profile.h"

#include <string.h>

typedef struct open_span {
    const vrk_profile_span *span;
    uint64_t hash;   /* of its name, and the names of those around it */
    const char *tag; /* the outermost operator, which is the one that the program called */
} open_span;

typedef VRK_ARRAY(open_span) open_spans;

static int compare_events(const void *left, const void *right)
{
    const vrk_profile_event *a = left;
    const vrk_profile_event *b = right;
    return a->thread != b->thread ? VRK_ORDER(a->thread, b->thread)
                                  : VRK_ORDER(a->time_us, b->time_us);
}

static int compare_spans(const void *left, const void *right)
{
    const vrk_profile_span *a = left;
    const vrk_profile_span *b = right;
    if (a->thread != b->thread) {
        return VRK_ORDER(a->thread, b->thread);
    }
    return a->start_us != b->start_us ? VRK_ORDER(a->start_us, b->start_us)
                                      : VRK_ORDER(b->end_us, a->end_us);
}

static void close_until(open_spans *stack, uint32_t thread, double time_us)
{
    while (stack->count > 0 && (stack->items[stack->count - 1].span->thread != thread ||
                                stack->items[stack->count - 1].span->end_us < time_us)) {
        stack->count--;
    }
}

static vrk_status open_one(open_spans *stack, const vrk_profile_span *span)
{
    close_until(stack, span->thread,
                span->end_us > span->start_us ? (span->start_us + span->end_us) / 2
                                              : span->start_us);
    open_span around = stack->count ? stack->items[stack->count - 1] : (open_span){0};
    const char *tag = around.tag || span->kind != VRK_SPAN_OPERATOR ? around.tag : span->name;
    return VRK_PUSH(*stack,
                    (open_span){span, vrk_hash_number(around.hash, (uintptr_t)span->name), tag});
}

/* A Python function is named "train.py(12): step". */
static vrk_status add_frame(vrk_origins *origins, uint32_t number, const vrk_profile_span *span)
{
    const char *end = span->kind == VRK_SPAN_PYTHON ? strstr(span->name, "): ") : NULL;
    const char *line = end ? memrchr(span->name, '(', (size_t)(end - span->name)) : NULL;
    if (!line) {
        return vrk_origins_add_frame(origins, number, (vrk_origin_frame){span->name, "", 0});
    }
    char file[VRK_ORIGIN_MAX_TEXT + 1];
    snprintf(file, sizeof file, "%.*s", (int)(line - span->name), span->name);
    return vrk_origins_add_frame(
        origins, number,
        (vrk_origin_frame){end + strlen("): "), file, (uint32_t)strtoul(line + 1, NULL, 10)});
}

static vrk_status number_origin(const open_spans *stack, vrk_origins *origins, uint32_t *number)
{
    const open_span *innermost = &stack->items[stack->count - 1];
    size_t known = origins->list.count;
    VRK_TRY(vrk_origins_number(origins, innermost->hash, number));
    if (*number <= known) {
        return VRK_OK;
    }
    origins->list.items[known].tag = innermost->tag ? innermost->tag : "";
    for (size_t i = 0; i < vrk_min(stack->count, VRK_ORIGIN_MAX_FRAMES); i++) {
        VRK_TRY(add_frame(origins, *number, (innermost - i)->span));
    }
    return VRK_OK;
}

static vrk_status sweep(vrk_profile_events *events, const vrk_profile_spans *spans,
                        open_spans *stack, vrk_origins *origins)
{
    size_t next = 0;
    for (size_t i = 0; i < events->count; i++) {
        vrk_profile_event *event = &events->items[i];
        for (; next < spans->count; next++) {
            const vrk_profile_span *span = &spans->items[next];
            if (span->thread > event->thread ||
                (span->thread == event->thread && span->start_us > event->time_us)) {
                break;
            }
            VRK_TRY(open_one(stack, span));
        }
        close_until(stack, event->thread, event->time_us);
        if (event->bytes > 0 && stack->count > 0) {
            VRK_TRY(number_origin(stack, origins, &event->origin));
        }
    }
    return VRK_OK;
}

vrk_status vrk_profile_find_holders(vrk_profile_events *events, vrk_profile_spans *spans,
                                    vrk_origins *origins)
{
    open_spans stack = {0};
    VRK_SORT(*events, compare_events);
    VRK_SORT(*spans, compare_spans);
    vrk_status status = sweep(events, spans, &stack, origins);
    free(stack.items);
    return status;
}
