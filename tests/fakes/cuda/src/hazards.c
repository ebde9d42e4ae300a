/* Who is using which bytes, and whether a new use or a free is ordered after them. */
#include "streams.h"

#include <inttypes.h>

/* Captured uses of reserved addresses that have no page now. */
static LIST_HEAD(, Access) detached;

static bool may_access(const Mapping *mapping, Accessor by)
{
    if (!by.context || mapping->backing->host_visible) {
        return true;
    }
    if (mapping->kind == DEVICE_MEMORY) {
        return by.is_copy || context_reaches(by.context, mapping->context);
    }
    return mapping->rights[by.context->device] >=
           (by.writes ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_READ);
}

static const char *obstacle(const Mapping *mapping, const Mapping *previous, Accessor by)
{
    if (!mapping) {
        return "is not allocated or mapped";
    }
    if (previous && (!mapping->reservation || mapping->reservation != previous->reservation)) {
        return "belongs to another allocation than the bytes before it";
    }
    return may_access(mapping, by) ? NULL : "is not accessible from the stream's context";
}

CUresult resolve_footprint(Footprint *footprint, CUdeviceptr address, size_t size, Accessor by)
{
    for (const Mapping *previous = NULL; size;) {
        const Mapping *mapping = mapping_at(address);
        const char *problem = obstacle(mapping, previous, by);
        if (problem) {
            return VIOLATION(BAD_ACCESS, CUDA_ERROR_INVALID_VALUE, "%#llx %s", address, problem);
        }
        size_t offset = address - mapping->range.base;
        Access access = {.backing = mapping->backing,
                         .offset = offset,
                         .size = smaller(size, mapping->range.size - offset),
                         .address = address,
                         .mapping_id = mapping->id,
                         .owner = by.owner,
                         .writes = by.writes};
        PUSH(*footprint, access);
        mapping->backing->references++;
        address += access.size;
        size -= access.size;
        previous = mapping;
    }
    return CUDA_SUCCESS;
}

void release_footprint(Footprint *footprint)
{
    for (size_t i = 0; i < footprint->count; i++) {
        Access *access = &footprint->items[i];
        if (access->linked) {
            LIST_REMOVE(access, link);
        }
        if (access->backing) {
            release_backing(access->backing);
        }
    }
    CLEAR(*footprint);
}

static bool overlap(const Access *a, const Access *b)
{
    return a->offset < b->offset + b->size && b->offset < a->offset + a->size;
}

static bool conflict(const Access *a, const Access *b)
{
    return overlap(a, b) && (a->owner && b->owner ? a->owner != b->owner : a->writes || b->writes);
}

static void report_race(const Access *access, const Access *earlier, const char *state)
{
    report(FAKE_CUDA_RACE,
           "owner %" PRIu64 " uses %zu bytes at %#llx with no order after %s work of owner %" PRIu64
           " on %zu bytes at %#llx",
           access->owner, access->size, access->address, state, earlier->owner, earlier->size,
           earlier->address);
}

/* With no stream the user is the host, which is ordered after no pending work. */
static void check_against_pending(const Access *access, const Stream *stream)
{
    for (Access *other = LIST_FIRST(&access->backing->pending); other;
         other = LIST_NEXT(other, link)) {
        if (other->stream != stream && conflict(access, other) &&
            !(stream && clock_covers(&stream->clock, other->stream, other->step))) {
            report_race(access, other, "pending");
            return;
        }
    }
}

void track_pending(Footprint *footprint, const Stream *stream, uint64_t work)
{
    for (size_t i = 0; i < footprint->count; i++) {
        Access *access = &footprint->items[i];
        check_against_pending(access, stream);
        access->stream = stream;
        access->step = work;
        access->linked = true;
        LIST_INSERT_HEAD(&access->backing->pending, access, link);
    }
}

/* Later pages may have other sizes, but none of them ends inside a granule. */
static void split_into_granules(Footprint *footprint)
{
    Footprint whole = *footprint;
    *footprint = (Footprint){0};
    for (size_t i = 0; i < whole.count; i++) {
        Access rest = whole.items[i];
        bool on_pages = mapping_at(rest.address)->physical;
        while (rest.size) {
            Access part = rest;
            size_t room = FAKE_CUDA_GRANULARITY - rest.address % FAKE_CUDA_GRANULARITY;
            part.size = on_pages ? smaller(rest.size, room) : rest.size;
            part.backing->references++;
            PUSH(*footprint, part);
            rest.address += part.size;
            rest.offset += part.size;
            rest.size -= part.size;
        }
    }
    release_footprint(&whole);
}

void track_captured(Footprint *footprint, const Recording *recording, size_t branch,
                    const uint32_t *steps_seen)
{
    split_into_granules(footprint);
    for (size_t i = 0; i < footprint->count; i++) {
        Access *access = &footprint->items[i];
        for (Access *other = LIST_FIRST(&access->backing->captured); other;
             other = LIST_NEXT(other, link)) {
            if (other->recording == recording && other->step > steps_seen[other->branch] &&
                conflict(access, other)) {
                report_race(access, other, "captured");
                break;
            }
        }
        access->recording = recording;
        access->branch = branch;
        access->step = steps_seen[branch];
        access->linked = true;
        LIST_INSERT_HEAD(&access->backing->captured, access, link);
    }
}

void take_from_graphs(const Footprint *footprint)
{
    for (size_t i = 0; i < footprint->count; i++) {
        const Access *access = &footprint->items[i];
        for (Access *other = LIST_FIRST(&access->backing->captured); other;
             other = LIST_NEXT(other, link)) {
            if (access->owner && other->owner && conflict(access, other)) {
                other->spoiled = "used by another owner";
            }
        }
    }
}

void detach_captured_uses(const Mapping *mapping)
{
    for (Access *use = LIST_FIRST(&mapping->backing->captured), *next; use; use = next) {
        next = LIST_NEXT(use, link);
        if (use->mapping_id != mapping->id) {
            continue;
        }
        if (!mapping->physical) {
            use->spoiled = "freed";
            continue;
        }
        LIST_REMOVE(use, link);
        LIST_INSERT_HEAD(&detached, use, link);
        release_backing(use->backing);
        use->backing = NULL;
    }
}

static bool lies_in(const Access *use, const Range *range)
{
    return use->address - range->base < range->size;
}

void attach_captured_uses(const Mapping *mapping)
{
    for (Access *use = LIST_FIRST(&detached), *next; use; use = next) {
        next = LIST_NEXT(use, link);
        if (lies_in(use, &mapping->range)) {
            LIST_REMOVE(use, link);
            LIST_INSERT_HEAD(&mapping->backing->captured, use, link);
            use->backing = mapping->backing;
            use->backing->references++;
            use->offset = use->address - mapping->range.base;
            use->mapping_id = mapping->id;
        }
    }
}

void spoil_detached_uses(const Range *reservation)
{
    for (Access *use = LIST_FIRST(&detached), *next; use; use = next) {
        next = LIST_NEXT(use, link);
        if (lies_in(use, reservation)) {
            LIST_REMOVE(use, link);
            use->linked = false;
            use->spoiled = "freed";
        }
    }
}

void check_not_spoiled(const Footprint *footprint)
{
    for (size_t i = 0; i < footprint->count; i++) {
        const Access *access = &footprint->items[i];
        if (access->spoiled || !access->backing) {
            report(FAKE_CUDA_STALE_GRAPH,
                   "%zu bytes at %#llx, of owner %" PRIu64 ", were %s after they were captured",
                   access->size, access->address, access->owner,
                   access->spoiled ? access->spoiled : "unmapped");
            return;
        }
    }
}

void check_mapping_idle(const Mapping *mapping, CUdevice device)
{
    for (Access *use = LIST_FIRST(&mapping->backing->pending); use; use = LIST_NEXT(use, link)) {
        if (use->mapping_id == mapping->id &&
            (device < 0 || use->stream->context->device == device)) {
            report(FAKE_CUDA_FREED_IN_USE,
                   "pending work of owner %" PRIu64 " on stream %p still uses %zu bytes at %#llx",
                   use->owner, (void *)use->stream->handle, use->size, use->address);
            return;
        }
    }
}

void fake_cuda_host_access(CUdeviceptr address, size_t size, uint64_t owner)
{
    CONTROL();
    Footprint footprint = {0};
    resolve_footprint(&footprint, address, size, (Accessor){.owner = owner, .writes = true});
    for (size_t i = 0; i < footprint.count; i++) {
        check_against_pending(&footprint.items[i], NULL);
    }
    take_from_graphs(&footprint);
    release_footprint(&footprint);
}

bool fake_cuda_range_is_busy(CUdeviceptr address, size_t size)
{
    CONTROL();
    CUdeviceptr end = address + size;
    for (const Mapping *mapping;
         address < end && (mapping = ranges_find(&mappings, address, end - address));) {
        CUdeviceptr start = address > mapping->range.base ? address : mapping->range.base;
        Access asked = {.offset = start - mapping->range.base, .size = end - start};
        for (Access *use = LIST_FIRST(&mapping->backing->pending); use;
             use = LIST_NEXT(use, link)) {
            if (overlap(&asked, use)) {
                return true;
            }
        }
        address = mapping->range.base + mapping->range.size;
    }
    return false;
}
