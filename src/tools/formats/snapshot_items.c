/* A snapshot's frames, entries and blocks, each cut down to a few numbers as soon as it is read. */
#include "format/snapshot.h"
#include "heap/sizes.h"
#include "tools/formats/snapshot_reader.h"

#include <string.h>

/* A token is one of these, plus a place in the reader's list. */
#define ITEM_TOKEN VRK_TOKEN
#define FRAME_TOKEN (VRK_TOKEN + VRK_TOKEN / 2)
#define IGNORED_TOKEN (FRAME_TOKEN - 1)

#define LACKS(key) "it lacks a whole number under \"" key "\""

static vrk_status digest_frame(vrk_snapshot_reader *r, vrk_value dict, vrk_value *token)
{
    vrk_origin_frame frame = {vrk_text_field(r, dict, "name"), vrk_text_field(r, dict, "filename"),
                              (uint32_t)vrk_number_field(r, dict, "line")};
    uint64_t hash = vrk_hash_text(vrk_hash_text(frame.line, frame.function), frame.file);
    uint32_t number;
    VRK_TRY(vrk_id_map_number(&r->frame_hashes, hash, &number));
    if (number == r->frames.count) {
        vrk_origins *origins = &r->builder.recording.origins;
        VRK_TRY(vrk_origins_keep_text(origins, frame.function, &frame.function));
        VRK_TRY(vrk_origins_keep_text(origins, frame.file, &frame.file));
        VRK_TRY(VRK_PUSH(r->frames, frame));
    }
    *token = FRAME_TOKEN + number;
    if (dict > r->document->last_shared) {
        return VRK_OK;
    }
    /* A pickle names the same frame again and again, so it is hashed only once. */
    VRK_TRY(vrk_id_map_number(&r->shared_frames, dict, &number));
    return number == r->shared_tokens.count ? VRK_PUSH(r->shared_tokens, *token) : VRK_OK;
}

static vrk_status frame_at(vrk_snapshot_reader *r, vrk_value stack, size_t index, vrk_value *token)
{
    *token = vrk_list_at(r->document, stack, index);
    return *token >= FRAME_TOKEN ? VRK_OK : digest_frame(r, *token, token);
}

static vrk_status number_origin(vrk_snapshot_reader *r, vrk_value holder, uint32_t *origin)
{
    vrk_origins *origins = &r->builder.recording.origins;
    vrk_value stack = vrk_field(r, holder, "frames");
    size_t depth = vrk_min(vrk_list_length(r->document, stack), VRK_ORIGIN_MAX_FRAMES);
    const char *tag = vrk_text_field(r, holder, "user_metadata");
    if (depth == 0 && !*tag) {
        return VRK_OK;
    }
    vrk_value tokens[VRK_ORIGIN_MAX_FRAMES];
    uint64_t hash = vrk_hash_text(0, tag);
    for (size_t i = 0; i < depth; i++) {
        VRK_TRY(frame_at(r, stack, i, &tokens[i]));
        hash = vrk_hash_number(hash, tokens[i]);
    }
    size_t known = origins->list.count;
    VRK_TRY(vrk_origins_number(origins, hash, origin));
    if (*origin <= known) {
        return VRK_OK;
    }
    for (size_t i = 0; i < depth; i++) {
        VRK_TRY(
            VRK_PUSH(origins->list.items[known].frames, r->frames.items[tokens[i] - FRAME_TOKEN]));
    }
    return vrk_origins_keep_text(origins, tag, &origins->list.items[known].tag);
}

vrk_status vrk_snapshot_options(vrk_snapshot_reader *r, vrk_value dict, const char *pool_key,
                                uint32_t *options)
{
    vrk_value pair = vrk_field(r, dict, pool_key);
    uint64_t graph = (uint64_t)vrk_integer_of(r->document, vrk_list_at(r->document, pair, 0));
    uint32_t named = (uint32_t)vrk_integer_of(r->document, vrk_list_at(r->document, pair, 1));
    VRK_TRY(vrk_builder_use_options(&r->builder,
                                    (vrk_request_options){graph << VRK_GRAPH_POOL_SHIFT | named,
                                                          vrk_number_field(r, dict, "alignment"),
                                                          vrk_number_field(r, dict, "flags")}));
    *options = r->builder.options;
    return VRK_OK;
}

static vrk_status as_flawed(vrk_item *item, const char *flaw)
{
    *item = (vrk_item){.kind = VRK_ITEM_FLAWED, .flaw = flaw};
    return VRK_OK;
}

static vrk_status read_named(vrk_snapshot_reader *r, vrk_value dict, vrk_item *item)
{
    const char *word = vrk_text_field(r, dict, "event");
    vrk_named_event event = {.name = vrk_event_named(word)};
    if (event.name == VRK_NAMED_COUNT) {
        item->kind = !*word                                ? VRK_ITEM_IGNORED
                     : !strcmp(word, VRK_SNAPSHOT_EMPTIED) ? VRK_ITEM_EMPTIED
                                                           : VRK_ITEM_UNKNOWN;
        return VRK_OK;
    }
    vrk_value numbers = vrk_field(r, dict, "numbers");
    for (size_t i = 0; vrk_named_forms[event.name].number_names[i]; i++) {
        event.numbers[i] =
            (uint64_t)vrk_integer_of(r->document, vrk_list_at(r->document, numbers, i));
    }
    if (event.name == VRK_NAMED_NAME_POOL) {
        VRK_TRY(number_origin(r, dict, &item->origin));
        event.numbers[1] = item->origin;
    }
    item->named = r->named.count;
    return VRK_PUSH(r->named, event);
}

static vrk_item item_for_action(const char *name)
{
    static const struct {
        const char *name;
        vrk_item item;
    } actions[] = {
        {"alloc", {.kind = VRK_ITEM_ALLOC}},
        {"free_requested", {.kind = VRK_ITEM_FREE_REQUESTED}},
        {"free_completed", {.kind = VRK_ITEM_FREE}},
        {"free", {.kind = VRK_ITEM_FREE}},
        {"segment_alloc", {.kind = VRK_ITEM_ADDED}},
        {"segment_map", {.kind = VRK_ITEM_ADDED, .is_expandable = true}},
        {"segment_free", {.kind = VRK_ITEM_RELEASED}},
        {"segment_unmap", {.kind = VRK_ITEM_RELEASED, .is_expandable = true}},
        {"oom", {.kind = VRK_ITEM_OOM}},
        {"snapshot", {.kind = VRK_ITEM_NAMED}},
        {"annotate", {.kind = VRK_ITEM_IGNORED}},
    };
    for (size_t i = 0; i < VRK_COUNT(actions); i++) {
        if (!strcmp(name, actions[i].name)) {
            return actions[i].item;
        }
    }
    return (vrk_item){.kind = VRK_ITEM_UNKNOWN};
}

static vrk_status read_entry(vrk_snapshot_reader *r, vrk_value dict, vrk_item *item)
{
    const char *action = vrk_text_field(r, dict, "action");
    if (!*action) {
        return as_flawed(item, "it has no \"action\"");
    }
    *item = item_for_action(action);
    r->has_completed_frees |= item->kind == VRK_ITEM_FREE;
    if (item->kind == VRK_ITEM_FREE_REQUESTED && r->has_completed_frees) {
        item->kind = VRK_ITEM_IGNORED;
    }
    if (item->kind == VRK_ITEM_IGNORED || item->kind == VRK_ITEM_UNKNOWN) {
        return VRK_OK;
    }
    item->time_us = vrk_number_field(r, dict, "time_us");
    if (item->kind == VRK_ITEM_NAMED) {
        return read_named(r, dict, item);
    }
    item->stream = vrk_number_field(r, dict, "stream");
    if (!vrk_whole_field(r, dict, "size", &item->size)) {
        return as_flawed(item, LACKS("size"));
    }
    if (item->kind == VRK_ITEM_OOM) {
        bool is_known = vrk_whole_field(r, dict, "device_free", &item->device_free);
        item->device_free = is_known ? item->device_free : VRK_UNKNOWN_BYTES;
    } else if (item->size > VRK_REQUEST_MAX) {
        return as_flawed(item, "its size is negative, or larger than any device");
    } else if (!vrk_whole_field(r, dict, "addr", &item->address)) {
        return as_flawed(item, LACKS("addr"));
    }
    item->has_pool = vrk_field(r, dict, "pool_id");
    VRK_TRY(vrk_snapshot_options(r, dict, "pool_id", &item->options));
    bool is_free = item->kind == VRK_ITEM_FREE || item->kind == VRK_ITEM_FREE_REQUESTED;
    return is_free || item->kind == VRK_ITEM_ADDED ? VRK_OK : number_origin(r, dict, &item->origin);
}

static vrk_status read_block(vrk_snapshot_reader *r, vrk_value dict, vrk_item *item)
{
    bool is_live = !strncmp(vrk_text_field(r, dict, "state"), "active", strlen("active"));
    *item = (vrk_item){.kind = is_live ? VRK_ITEM_LIVE_BLOCK : VRK_ITEM_FREE_BLOCK,
                       .requested = vrk_number_field(r, dict, "requested_size")};
    if (!vrk_whole_field(r, dict, "size", &item->size)) {
        return as_flawed(item, LACKS("size"));
    }
    /* Before PyTorch 2.1 a block kept its stack and its size in a history of its own. */
    vrk_value old_style = vrk_list_at(r->document, vrk_field(r, dict, "history"), 0);
    if (old_style) {
        r->has_block_histories = true;
        item->requested = vrk_number_field(r, old_style, "real_size");
    }
    return is_live ? number_origin(r, old_style ? old_style : dict, &item->origin) : VRK_OK;
}

vrk_status vrk_snapshot_digest(vrk_snapshot_reader *r, vrk_value *dict)
{
    uint32_t number;
    if (*dict <= r->document->last_shared && vrk_id_map_find(&r->shared_frames, *dict, &number)) {
        *dict = r->shared_tokens.items[number];
        return VRK_OK;
    }
    bool is_entry = vrk_field(r, *dict, "action");
    if (!is_entry && !vrk_field(r, *dict, "state")) {
        return vrk_field(r, *dict, "filename") ? digest_frame(r, *dict, dict) : VRK_OK;
    }
    if (r->items.count == VRK_RECORDING_MAX_STEPS) {
        return vrk_refuse("it has more than the limit of %zu events", VRK_RECORDING_MAX_STEPS);
    }
    vrk_item item;
    VRK_TRY((is_entry ? read_entry : read_block)(r, *dict, &item));
    *dict = item.kind == VRK_ITEM_IGNORED ? IGNORED_TOKEN : ITEM_TOKEN + (vrk_value)r->items.count;
    return item.kind == VRK_ITEM_IGNORED ? VRK_OK : VRK_PUSH(r->items, item);
}

/* What was not digested, such as an item of a tuple, is read now. */
static vrk_status item_of(vrk_snapshot_reader *r, vrk_value value, bool wants_block, vrk_item *item)
{
    if (value == IGNORED_TOKEN) {
        *item = (vrk_item){.kind = VRK_ITEM_IGNORED};
    } else if (value >= ITEM_TOKEN && value < IGNORED_TOKEN) {
        *item = r->items.items[value - ITEM_TOKEN];
    } else {
        VRK_TRY((wants_block ? read_block : read_entry)(r, value, item));
    }
    if (item->kind == VRK_ITEM_FLAWED) {
        return vrk_refuse("%s", item->flaw);
    }
    bool is_block = item->kind == VRK_ITEM_LIVE_BLOCK || item->kind == VRK_ITEM_FREE_BLOCK;
    if (is_block != wants_block) {
        return vrk_refuse("%s",
                          is_block ? "it has no \"action\"" : "one of its blocks is an event");
    }
    return VRK_OK;
}

vrk_status vrk_snapshot_entry(vrk_snapshot_reader *r, vrk_value value, vrk_item *item)
{
    return item_of(r, value, false, item);
}

vrk_status vrk_snapshot_block(vrk_snapshot_reader *r, vrk_value value, vrk_item *item)
{
    return item_of(r, value, true, item);
}
