#include "tools/formats/profile.h"

#include "config/setting_table.h"
#include "heap/sizes.h"

#include <string.h>

#define LATEST_TIME_US 1e18

enum {
    HOST = 0, /* of "Device Type" */
    MOST_MARKERS = 100000
};

static size_t total_under(const vrk_document *document, vrk_value args, const char *key)
{
    const vrk_node *node = vrk_node_of(document, vrk_member(document, args, key));
    return node->type == VRK_NODE_INTEGER && (size_t)node->integer <= VRK_REQUEST_MAX
               ? (size_t)node->integer
               : VRK_UNKNOWN_BYTES;
}

static double time_under(const vrk_document *document, vrk_value event, const char *key)
{
    double time_us = vrk_real_of(document, vrk_member(document, event, key));
    return time_us > 0 && time_us < LATEST_TIME_US ? time_us : 0;
}

/* Old files give some threads as text. */
static uint32_t thread_of(const vrk_document *document, vrk_value event)
{
    vrk_value thread = vrk_member(document, event, "tid");
    return (uint32_t)vrk_integer_of(document, thread) +
           (uint32_t)strtoul(vrk_text_of(document, thread), NULL, 10);
}

static vrk_status keep_event(vrk_profile_reader *r, vrk_value dict, bool is_failure)
{
    const vrk_document *document = r->document;
    vrk_value args = vrk_member(document, dict, "args");
    int64_t device = vrk_integer_of(document, vrk_member(document, args, "Device Id"));
    int64_t bytes = vrk_integer_of(document, vrk_member(document, args, "Bytes"));
    if (vrk_integer_of(document, vrk_member(document, args, "Device Type")) == HOST || device < 0 ||
        bytes == 0) {
        return VRK_OK;
    }
    if (device >= VRK_MAX_DEVICES) {
        return vrk_refuse("a memory event is not on a device from 0 to %d", VRK_MAX_DEVICES - 1);
    }
    if (!is_failure && (bytes > (int64_t)VRK_REQUEST_MAX || bytes < -(int64_t)VRK_REQUEST_MAX)) {
        return vrk_refuse("a memory event is larger than any device");
    }
    if (r->events.count == VRK_RECORDING_MAX_STEPS) {
        return vrk_refuse("it has more than the limit of %zu events", VRK_RECORDING_MAX_STEPS);
    }
    vrk_profile_event event = {
        .time_us = time_under(document, dict, "ts"),
        .address = (uint64_t)vrk_integer_of(document, vrk_member(document, args, "Addr")),
        .bytes = bytes,
        .allocated = total_under(document, args, "Total Allocated"),
        .reserved = total_under(document, args, "Total Reserved"),
        .thread = thread_of(document, dict),
        .order = (uint32_t)r->events.count,
        .device = (uint8_t)device,
        .is_failure = is_failure};
    return VRK_PUSH(r->events, event);
}

static vrk_status keep_span(vrk_profile_reader *r, vrk_value dict, const char *name, uint8_t kind)
{
    vrk_profile_span span = {.start_us = time_under(r->document, dict, "ts"),
                             .thread = thread_of(r->document, dict),
                             .kind = kind};
    span.end_us = span.start_us + time_under(r->document, dict, "dur");
    VRK_TRY(vrk_origins_keep_text(&r->builder.recording.origins, name, &span.name));
    return VRK_PUSH(r->spans, span);
}

vrk_status vrk_profile_digest(vrk_profile_reader *r, vrk_value *dict)
{
    vrk_value event = *dict;
    const char *name = vrk_text_of(r->document, vrk_member(r->document, event, "name"));
    const char *category = vrk_text_of(r->document, vrk_member(r->document, event, "cat"));
    r->has_events = true;
    *dict = VRK_TOKEN;
    if (vrk_is_one_of(name, "[memory] [OutOfMemory]")) {
        return keep_event(r, event, strcasecmp(name, "[memory]") != 0);
    }
    if (vrk_is_one_of(category, "cpu_op Operator")) {
        return keep_span(r, event, name, VRK_SPAN_OPERATOR);
    }
    if (!strcmp(category, "user_annotation")) {
        return keep_span(r, event, name, VRK_SPAN_ANNOTATION);
    }
    /* The name of a built-in method has the address of its object, so they are endless. */
    bool is_python = !strcmp(category, "python_function") &&
                     strncmp(name, "<built-in", strlen("<built-in")) != 0;
    return is_python ? keep_span(r, event, name, VRK_SPAN_PYTHON) : VRK_OK;
}

static vrk_status keep_one_device(vrk_profile_reader *r, int wanted)
{
    vrk_recording *recording = &r->builder.recording;
    size_t interests[VRK_MAX_DEVICES] = {0};
    for (size_t i = 0; i < r->events.count; i++) {
        interests[r->events.items[i].device] +=
            vrk_device_interest(1, r->events.items[i].is_failure);
    }
    recording->device = vrk_choose_device(interests, wanted, &recording->devices_in_file);
    size_t kept = 0;
    for (size_t i = 0; i < r->events.count; i++) {
        if (r->events.items[i].device == recording->device) {
            r->events.items[kept++] = r->events.items[i];
        }
    }
    r->events.count = kept;
    vrk_value devices = vrk_member(r->document, r->document->root, "deviceProperties");
    for (size_t i = 0; i < vrk_list_length(r->document, devices); i++) {
        vrk_value device = vrk_list_at(r->document, devices, i);
        size_t id = total_under(r->document, device, "id");
        size_t total = total_under(r->document, device, "totalGlobalMem");
        if ((id == VRK_UNKNOWN_BYTES ? i : id) == (size_t)recording->device &&
            total != VRK_UNKNOWN_BYTES) {
            recording->total_bytes = total;
        }
    }
    return recording->devices_in_file ? VRK_OK
                                      : vrk_refuse("this profiler trace has no memory events of a "
                                                   "GPU; profile with profile_memory=True");
}

static int compare_times(const void *left, const void *right)
{
    const vrk_profile_event *a = left;
    const vrk_profile_event *b = right;
    return a->time_us != b->time_us ? VRK_ORDER(a->time_us, b->time_us)
                                    : VRK_ORDER(a->order, b->order);
}

static size_t size_of(const vrk_profile_event *event)
{
    return event->bytes < 0 ? -(size_t)event->bytes : (size_t)event->bytes;
}

/* For each size, the latest live allocation, as one more than its place among the events. */
typedef struct latest_by_size {
    vrk_id_map sizes;
    VRK_ARRAY(uint32_t) tops;
} latest_by_size;

/* An allocation's `order` is used for the one of its size before it. */
static vrk_status invent_address(latest_by_size *latest, vrk_profile_event *events, uint32_t index)
{
    vrk_profile_event *event = &events[index];
    uint32_t number;
    VRK_TRY(vrk_id_map_number(&latest->sizes, size_of(event), &number));
    while (latest->tops.count <= number) {
        VRK_TRY(VRK_PUSH(latest->tops, 0));
    }
    uint32_t *top = &latest->tops.items[number];
    event->address = event->bytes < 0 && *top ? *top : index + 1;
    event->order = *top;
    *top = event->bytes > 0 ? index + 1 : *top ? events[*top - 1].order : 0;
    return VRK_OK;
}

/* Old files have no addresses, so a free is paired with the latest allocation of its size. */
static vrk_status invent_addresses(vrk_profile_events *events)
{
    latest_by_size latest = {0};
    vrk_status status = VRK_OK;
    for (uint32_t i = 0; i < events->count && status == VRK_OK; i++) {
        status = invent_address(&latest, events->items, i);
    }
    vrk_id_map_destroy(&latest.sizes);
    free(latest.tops.items);
    return status;
}

/* Small blocks show the segments that they lie in. One that came with no growth was there before.
 */
static vrk_status find_earlier_small_bytes(const vrk_profile_events *events, size_t reserved,
                                           size_t *bytes)
{
    vrk_id_map segments = {0};
    vrk_status status = VRK_OK;
    for (size_t i = 0; i < events->count && status == VRK_OK; i++) {
        const vrk_profile_event *event = &events->items[i];
        uint32_t known = segments.count;
        uint32_t number;
        if (size_of(event) <= VRK_SMALL_MAX && !event->is_failure) {
            status = vrk_id_map_number(&segments, event->address / VRK_SEGMENT_UNIT, &number);
        }
        *bytes += segments.count > known && event->reserved <= reserved ? VRK_SEGMENT_UNIT : 0;
        reserved = event->reserved;
    }
    vrk_id_map_destroy(&segments);
    return status;
}

static vrk_status build_earlier_cache(vrk_profile_reader *r, size_t allocated, size_t *reserved)
{
    const vrk_profile_event *first = r->events.items;
    vrk_settings usual = vrk_settings_default();
    if (first->reserved == VRK_UNKNOWN_BYTES ||
        (allocated == 0 && first->reserved <= vrk_segment_size_for(size_of(first), &usual))) {
        return VRK_OK;
    }
    vrk_named_event held = {VRK_NAMED_RESERVED, { *reserved = first->reserved}};
    VRK_TRY(find_earlier_small_bytes(&r->events, *reserved, &held.numbers[1]));
    return vrk_builder_named(&r->builder, 0, held);
}

/* Blocks whose first event is a free were live at the start. The rest is known only as a sum. */
static vrk_status build_earlier_blocks(vrk_profile_reader *r, size_t *allocated)
{
    vrk_id_map seen = {0};
    vrk_status status = VRK_OK;
    size_t known = 0;
    for (size_t i = 0; i < r->events.count && status == VRK_OK; i++) {
        const vrk_profile_event *event = &r->events.items[i];
        uint32_t count = seen.count;
        uint32_t number;
        status = event->is_failure ? VRK_OK : vrk_id_map_number(&seen, event->address, &number);
        if (seen.count > count && event->bytes < 0) {
            status = vrk_builder_alloc(&r->builder, (vrk_step_detail){event->address, 0},
                                       size_of(event), 0, 0);
            known += size_of(event);
        }
    }
    uint64_t spare_id = 0;
    for (uint32_t number; vrk_id_map_find(&seen, spare_id, &number);) {
        spare_id++;
    }
    vrk_id_map_destroy(&seen);
    if (status == VRK_OK && *allocated > known) {
        vrk_origins *origins = &r->builder.recording.origins;
        uint32_t origin;
        VRK_TRY(vrk_origins_number(origins, 0, &origin));
        origins->list.items[origin - 1].tag = "allocated before profiling began";
        status = vrk_builder_alloc(&r->builder, (vrk_step_detail){spare_id, 0}, *allocated - known,
                                   0, origin);
    }
    *allocated = vrk_max(*allocated, known);
    return status;
}

static vrk_status build_totals(vrk_builder *builder, const vrk_profile_event *event,
                               size_t *reserved)
{
    uint64_t time_us = (uint64_t)event->time_us;
    if (event->reserved == VRK_UNKNOWN_BYTES || event->reserved == *reserved) {
        return VRK_OK;
    }
    if (event->reserved < *reserved && !event->is_failure) {
        VRK_TRY(vrk_builder_note(builder, (vrk_note){VRK_NOTE_EMPTY_CACHE, .time_us = time_us}, 0));
    }
    *reserved = event->reserved;
    return vrk_builder_named(builder, time_us, (vrk_named_event){VRK_NAMED_RESERVED, {*reserved}});
}

static vrk_status build_event(vrk_builder *builder, const vrk_profile_event *event,
                              size_t *allocated)
{
    vrk_step_detail detail = {event->address, (uint64_t)event->time_us};
    if (event->is_failure) {
        vrk_note note = {VRK_NOTE_OOM, .time_us = detail.time_us, .size = size_of(event),
                         .device_free = VRK_UNKNOWN_BYTES, .origin = event->origin};
        return vrk_builder_note(builder, note, 0);
    }
    if (vrk_builder_state_of(builder, detail.id) == VRK_ID_LIVE) {
        VRK_TRY(vrk_builder_free(builder, detail));
        *allocated -= builder->recording.steps[builder->recording.step_count - 1].size;
    }
    *allocated += event->bytes > 0 ? size_of(event) : 0;
    return event->bytes > 0 ? vrk_builder_alloc(builder, detail, size_of(event), 0, event->origin)
                            : VRK_OK;
}

static int compare_starts(const void *left, const void *right)
{
    return VRK_ORDER(((const vrk_profile_span *)left)->start_us,
                     ((const vrk_profile_span *)right)->start_us);
}

static void keep_markers(vrk_profile_spans *spans)
{
    size_t kept = 0;
    for (size_t i = 0; i < spans->count && kept < MOST_MARKERS; i++) {
        if (spans->items[i].kind == VRK_SPAN_ANNOTATION) {
            spans->items[kept++] = spans->items[i];
        }
    }
    spans->count = kept;
    VRK_SORT(*spans, compare_starts);
}

static vrk_status build(vrk_profile_reader *r)
{
    const vrk_profile_event *first = r->events.items;
    const vrk_profile_event *last = first + r->events.count - 1;
    size_t allocated = first->allocated == VRK_UNKNOWN_BYTES ? 0
                       : first->is_failure                   ? first->allocated
                       : first->bytes < 0                    ? first->allocated + size_of(first)
                                          : vrk_excess(first->allocated, size_of(first));
    size_t reserved = 0;
    VRK_TRY(build_earlier_cache(r, allocated, &reserved));
    VRK_TRY(build_earlier_blocks(r, &allocated));
    vrk_builder_begin_history(&r->builder);
    size_t next = 0;
    for (const vrk_profile_event *event = first; event <= last; event++) {
        for (; next < r->spans.count && r->spans.items[next].start_us <= event->time_us; next++) {
            const vrk_profile_span *span = &r->spans.items[next];
            vrk_note note = {VRK_NOTE_MARKER, .time_us = (uint64_t)span->start_us,
                             .text = span->name};
            VRK_TRY(vrk_builder_note(&r->builder, note, 0));
        }
        VRK_TRY(build_totals(&r->builder, event, &reserved));
        VRK_TRY(build_event(&r->builder, event, &allocated));
    }
    if (last->allocated != VRK_UNKNOWN_BYTES && last->allocated != allocated) {
        r->builder.recording.lacks |= VRK_LACKS_EVENTS;
    }
    return VRK_OK;
}

vrk_status vrk_profile_interpret(vrk_profile_reader *r, int device, vrk_recording *recording)
{
    vrk_recording *built = &r->builder.recording;
    built->writer = VRK_BY_PYTORCH;
    VRK_TRY(keep_one_device(r, device));
    VRK_TRY(vrk_profile_find_holders(&r->events, &r->spans, &built->origins));
    keep_markers(&r->spans);
    VRK_SORT(r->events, compare_times);
    bool has_addresses = false;
    for (size_t i = 0; i < r->events.count; i++) {
        has_addresses |= r->events.items[i].address || r->events.items[i].is_failure;
    }
    if (!has_addresses) {
        built->lacks |= VRK_LACKS_ADDRESSES;
        VRK_TRY(invent_addresses(&r->events));
    }
    VRK_TRY(r->events.count ? build(r) : VRK_OK);
    *recording = vrk_builder_finish(&r->builder);
    return VRK_OK;
}

void vrk_profile_reader_destroy(vrk_profile_reader *r)
{
    vrk_builder_destroy(&r->builder);
    free(r->events.items);
    free(r->spans.items);
}
