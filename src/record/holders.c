#include "record/holders.h"

#include "base/cancel.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_LEAKS_SHOWN = 20
};

typedef struct group {
    const vrk_call_site *site;
    vrk_holder holder;
} group;

typedef struct groups {
    group *items;
    size_t count;
} groups;

static const char *const kind_names[] = {[VRK_MEMORY_DEVICE] = "device",
                                         [VRK_MEMORY_PINNED] = "pinned",
                                         [VRK_MEMORY_MANAGED] = "managed"};

static int compare(size_t a, size_t b)
{
    return (a > b) - (a < b);
}

static int by_key(const void *first, const void *second, void *argument)
{
    const group *a = first;
    const group *b = second;
    vrk_grouping grouping = *(const vrk_grouping *)argument;
    int order = compare(a->holder.kind, b->holder.kind);
    order = order ? order : strcmp(a->holder.tag, b->holder.tag);
    if (!order && grouping == VRK_GROUP_BY_SITE && (a->site->frame_count || b->site->frame_count)) {
        order =
            compare(a->site->frame_count ? a->site->id : 0, b->site->frame_count ? b->site->id : 0);
    }
    if (!order && grouping == VRK_GROUP_BY_ALLOCATION) {
        order = compare((uintptr_t)a->holder.pointer, (uintptr_t)b->holder.pointer);
    }
    return order;
}

static int largest_first(const void *first, const void *second, void *grouping)
{
    int order = compare(((const group *)second)->holder.allocated_bytes,
                        ((const group *)first)->holder.allocated_bytes);
    return order ? order : by_key(first, second, grouping);
}

static vrk_status add_live_blocks(const vrk_event_log *events, vrk_cache *cache, groups *all)
{
    vrk_block_list list;
    VRK_TRY(vrk_list_blocks(cache, &list));
    group *items = realloc(all->items, (all->count + list.count + 1) * sizeof *items);
    all->items = items ? items : all->items;
    for (size_t i = 0; items && i < list.count; i++) {
        const vrk_block_copy *block = &list.blocks[i];
        const vrk_call_site *site = vrk_site_of(events->sites, block->note & VRK_BLOCK_SITE);
        if (block->state == VRK_BLOCK_LIVE) {
            items[all->count++] = (group){site,
                                          {.struct_size = sizeof(vrk_holder),
                                           .kind = vrk_cache_kind(cache),
                                           .tag = site->tag,
                                           .pointer = (void *)block->pointer,
                                           .allocations = 1,
                                           .requested_bytes = block->requested,
                                           .allocated_bytes = block->size}};
        }
    }
    free(list.blocks);
    return items ? VRK_OK : vrk_fail_host_memory();
}

static void merge_and_rank(groups *all, vrk_grouping grouping)
{
    size_t last = 0;
    qsort_r(all->items, all->count, sizeof(group), by_key, &grouping);
    for (size_t i = 1; i < all->count; i++) {
        vrk_holder *sum = &all->items[last].holder;
        if (by_key(&all->items[last], &all->items[i], &grouping) != 0) {
            all->items[++last] = all->items[i];
            continue;
        }
        sum->allocations++;
        sum->requested_bytes += all->items[i].holder.requested_bytes;
        sum->allocated_bytes += all->items[i].holder.allocated_bytes;
    }
    all->count = last + 1;
    qsort_r(all->items, all->count, sizeof(group), largest_first, &grouping);
}

vrk_status vrk_holders_visit(vrk_event_log *events, int device, bool with_pinned,
                             vrk_grouping grouping, vrk_holder_visitor visit, void *user_data)
{
    VRK_NO_CANCEL;
    if ((unsigned)grouping > VRK_GROUP_BY_ALLOCATION) {
        return vrk_fail(VRK_ERROR_INVALID_ARGUMENT, "there is no grouping %d", (int)grouping);
    }
    groups all = {0};
    vrk_status status = VRK_OK;
    VRK_EACH_CACHE (cache, events->allocator) {
        if (status == VRK_OK &&
            (vrk_cache_kind(cache) == VRK_MEMORY_PINNED ? with_pinned
                                                        : vrk_cache_device(cache) == device)) {
            status = add_live_blocks(events, cache, &all);
        }
    }
    if (all.count > 0) {
        merge_and_rank(&all, grouping);
    }
    for (size_t i = 0; status == VRK_OK && i < all.count; i++) {
        const char *frames[VRK_MOST_FRAMES];
        vrk_holder holder = all.items[i].holder;
        holder.frames = frames;
        holder.frame_count = grouping == VRK_GROUP_BY_TAG ? 0 : all.items[i].site->frame_count;
        for (size_t depth = 0; depth < holder.frame_count; depth++) {
            frames[depth] = all.items[i].site->frames[depth]->text;
        }
        visit(&holder, user_data);
    }
    free(all.items);
    return status;
}

static void print_holder(const vrk_holder *holder, FILE *out)
{
    fprintf(out, "  %s of %s memory in %zu allocation%s %s %p",
            vrk_bytes(holder->allocated_bytes).text, kind_names[holder->kind], holder->allocations,
            holder->allocations == 1 ? "" : "s", holder->allocations == 1 ? "at" : "such as",
            holder->pointer);
    if (holder->tag[0]) {
        fprintf(out, ", with the tag \"%s\"", holder->tag);
    }
    for (size_t i = 0; i < holder->frame_count; i++) {
        fprintf(out, "\n    %s %s", i ? "from" : "in", holder->frames[i]);
    }
    fputc('\n', out);
}

static void emit_holder(const vrk_holder *holder, void *argument)
{
    vrk_emitter *emitter = argument;
    if (emitter->format == VRK_FORMAT_TABLE) {
        print_holder(holder, emitter->out); /* a stack fits no column */
        return;
    }
    vrk_emit_object(emitter, NULL, NULL);
    vrk_emit_text(emitter, "tag", NULL, holder->tag);
    vrk_emit_text(emitter, "kind", NULL, kind_names[holder->kind]);
    vrk_emit_count(emitter, "allocations", NULL, (int64_t)holder->allocations);
    vrk_emit_bytes(emitter, "requested_bytes", NULL, holder->requested_bytes);
    vrk_emit_bytes(emitter, "allocated_bytes", NULL, holder->allocated_bytes);
    vrk_emit_count(emitter, "address", NULL, (intptr_t)holder->pointer);
    vrk_emit_list(emitter, "frames", NULL);
    for (size_t i = 0; i < holder->frame_count; i++) {
        vrk_emit_text(emitter, NULL, NULL, holder->frames[i]);
    }
    vrk_emit_end(emitter);
    vrk_emit_end(emitter);
}

static const char *simulated_label(const vrk_event_log *events)
{
    return vrk_allocator_driver(events->allocator)->is_simulated ? " (simulated)" : "";
}

vrk_status vrk_holders_emit(vrk_event_log *events, int device, vrk_grouping grouping,
                            vrk_emitter *emitter)
{
    vrk_emit_count(emitter, "device", NULL, device);
    vrk_emit_bool(emitter, "simulated", NULL,
                  vrk_allocator_driver(events->allocator)->is_simulated);
    vrk_emit_note(emitter, "Live allocations on device %d%s", device, simulated_label(events));
    vrk_emit_list(emitter, "holders", NULL);
    vrk_status status = vrk_holders_visit(events, device, true, grouping, emit_holder, emitter);
    vrk_emit_end(emitter);
    return status;
}

typedef struct leak_report {
    FILE *out;
    int device;
    const char *label;
    size_t holders;
    size_t allocations;
    size_t bytes;
} leak_report;

static void report_leak(const vrk_holder *holder, void *argument)
{
    leak_report *report = argument;
    if (report->holders == 0) {
        fprintf(report->out, "vramkeep: never freed on device %d%s:\n", report->device,
                report->label);
    }
    if (report->holders++ < MOST_LEAKS_SHOWN) {
        print_holder(holder, report->out);
    }
    report->allocations += holder->allocations;
    report->bytes += holder->allocated_bytes;
}

void vrk_holders_report_leaks(vrk_event_log *events, bool has_stacks, FILE *out)
{
    for (int device = 0; device < vrk_allocator_driver(events->allocator)->device_count; device++) {
        leak_report report = {.out = out, .device = device, .label = simulated_label(events)};
        vrk_holders_visit(events, device, device == 0, VRK_GROUP_BY_SITE, report_leak, &report);
        if (report.holders > MOST_LEAKS_SHOWN) {
            fprintf(out, "  and less at %zu other sites\n", report.holders - MOST_LEAKS_SHOWN);
        }
        if (report.holders > 0) {
            fprintf(out, "  In all, %s in %zu allocation%s.%s\n", vrk_bytes(report.bytes).text,
                    report.allocations, report.allocations == 1 ? "" : "s",
                    has_stacks ? "" : " record_stacks:True would show where they were made.");
        }
    }
}
