#include "record/call_sites.h"

#include "base/cancel.h"
#include "base/lock.h"
#include "heap/block.h"
#include "record/symbols.h"

#include <execinfo.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    BUCKET_BITS = 14,
    OWN_FRAMES = 8, /* at most, above the program's */
    FRAMES_IN_MESSAGES = 5
};

struct vrk_call_sites {
    const vrk_warner *warner;
    vrk_lock lock; /* for adding */
    _Atomic(uint32_t) count;
    _Atomic(vrk_frame *) frame_buckets[1 << BUCKET_BITS];
    _Atomic(vrk_call_site *) site_buckets[1 << BUCKET_BITS];
    const vrk_call_site *by_id[VRK_MOST_SITES];
};

typedef struct site_key {
    uint32_t parent;
    const char *tag;
    size_t frame_count;
    const vrk_frame *frames[VRK_MOST_FRAMES];
} site_key;

static const vrk_call_site no_site = {.tag = ""};

vrk_call_sites *vrk_sites_create(const vrk_warner *warner)
{
    vrk_call_sites *sites = calloc(1, sizeof *sites);
    if (sites) {
        sites->warner = warner;
        sites->by_id[sites->count++] = &no_site;
    }
    return sites;
}

const vrk_call_site *vrk_site_of(const vrk_call_sites *sites, uint32_t id)
{
    return id < sites->count ? sites->by_id[id] : &no_site;
}

static vrk_frame *find_frame(vrk_frame *frame, uintptr_t address)
{
    while (frame && frame->address != address) {
        frame = frame->next_in_bucket;
    }
    return frame;
}

static vrk_frame *make_frame(uintptr_t address)
{
    vrk_symbol symbol = vrk_symbol_at(address - 1); /* within the call, not after it */
    size_t words = strlen(symbol.function.text) + strlen(symbol.place.text);
    vrk_frame *frame = malloc(sizeof *frame + 2 * words + sizeof " ()" + 2);
    if (frame) {
        char *function = frame->text + words + sizeof " ()";
        char *place = stpcpy(function, symbol.function.text) + 1;
        stpcpy(place, symbol.place.text);
        stpcpy(stpcpy(stpcpy(stpcpy(frame->text, function), " ("), symbol.place.text), ")");
        frame->address = address;
        frame->function = function;
        frame->place = place;
    }
    return frame;
}

static const vrk_frame *frame_at(vrk_call_sites *sites, uintptr_t address)
{
    _Atomic(vrk_frame *) *bucket =
        &sites->frame_buckets[vrk_scatter(address) >> (64 - BUCKET_BITS)];
    vrk_frame *frame = find_frame(*bucket, address);
    vrk_frame *made = frame ? NULL : make_frame(address);
    if (made) {
        vrk_lock_acquire(&sites->lock);
        frame = find_frame(*bucket, address);
        if (!frame) {
            made->next_in_bucket = *bucket;
            *bucket = frame = made;
            made = NULL;
        }
        vrk_lock_release(&sites->lock);
        free(made);
    }
    return frame;
}

static size_t bucket_of(const site_key *key)
{
    uint64_t hash = vrk_scatter(key->parent);
    for (const char *at = key->tag; *at; at++) {
        hash = vrk_scatter((hash ^ (hash >> 32)) + (unsigned char)*at);
    }
    for (size_t i = 0; i < key->frame_count; i++) {
        hash = vrk_scatter((hash ^ (hash >> 32)) + key->frames[i]->address);
    }
    return hash >> (64 - BUCKET_BITS);
}

static const vrk_call_site *find_site(const vrk_call_site *site, const site_key *key)
{
    while (site &&
           (site->parent != key->parent || site->frame_count != key->frame_count ||
            memcmp(site->frames, key->frames, key->frame_count * sizeof *key->frames) != 0 ||
            strcmp(site->tag, key->tag) != 0)) {
        site = site->next_in_bucket;
    }
    return site;
}

static const vrk_call_site *add_site(vrk_call_sites *sites, _Atomic(vrk_call_site *) *bucket,
                                     const site_key *key)
{
    size_t frame_bytes = key->frame_count * sizeof *key->frames;
    size_t tag_bytes = strlen(key->tag) + 1;
    vrk_call_site *site =
        sites->count < VRK_MOST_SITES ? malloc(sizeof *site + frame_bytes + tag_bytes) : NULL;
    if (site) {
        site->next_in_bucket = *bucket;
        site->id = sites->count;
        site->parent = key->parent;
        site->frame_count = key->frame_count;
        memcpy(site->frames, key->frames, frame_bytes);
        site->tag = memcpy(site->frames + key->frame_count, key->tag, tag_bytes);
        sites->by_id[site->id] = site;
        sites->count++;
        *bucket = site;
    }
    return site;
}

static uint32_t intern(vrk_call_sites *sites, const site_key *key)
{
    _Atomic(vrk_call_site *) *bucket = &sites->site_buckets[bucket_of(key)];
    const vrk_call_site *site = find_site(*bucket, key);
    if (!site) {
        vrk_lock_acquire(&sites->lock);
        site = find_site(*bucket, key);
        site = site ? site : add_site(sites, bucket, key);
        vrk_lock_release(&sites->lock);
    }
    if (!site) {
        vrk_warn(sites->warner,
                 "there is no room for more tags and call stacks (the limit is %d), so new ones "
                 "are left out",
                 VRK_MOST_SITES);
    }
    return site ? site->id : VRK_NO_SITE;
}

uint32_t vrk_site_for_tag(vrk_call_sites *sites, uint32_t parent, const char *name)
{
    char joined[2 * sizeof(vrk_shown_text)];
    const char *outer = vrk_site_of(sites, parent)->tag;
    char *end = stpcpy(stpcpy(joined, outer), outer[0] && name[0] ? "/" : "");
    size_t length = strnlen(name, sizeof(vrk_shown_text));
    memcpy(end, name, length);
    vrk_shown_text tag = vrk_show(joined, (size_t)(end - joined) + length);
    return intern(sites, &(site_key){.parent = parent, .tag = tag.text});
}

uint32_t vrk_site_for_stack(vrk_call_sites *sites, uint32_t tagged, const void *return_address)
{
    VRK_NO_CANCEL;
    void *addresses[OWN_FRAMES + VRK_MOST_FRAMES];
    int count = backtrace(addresses, (int)VRK_COUNT(addresses));
    int first = 0;
    while (first < count && addresses[first] != return_address) {
        first++;
    }
    site_key key = {.tag = vrk_site_of(sites, tagged)->tag};
    for (int i = first < count ? first : 0; i < count && key.frame_count < VRK_MOST_FRAMES; i++) {
        const vrk_frame *frame = frame_at(sites, (uintptr_t)addresses[i]);
        /* Whether the public function has a frame of its own is up to the compiler. */
        if (frame && (key.frame_count > 0 || strncmp(frame->function, "vrk_", 4) != 0)) {
            key.frames[key.frame_count++] = frame;
        }
        if (frame && !strcmp(frame->function, "main")) {
            break; /* the rest is the C library's start */
        }
    }
    uint32_t id = intern(sites, &key);
    return id == VRK_NO_SITE ? tagged : id;
}

void vrk_site_append(const vrk_call_sites *sites, uint32_t id, const char *verb, char *text,
                     size_t capacity)
{
    const vrk_call_site *site = vrk_site_of(sites, id);
    if (site->tag[0]) {
        vrk_append(text, capacity, "\n  %s with the tag \"%.80s\"", verb, site->tag);
    } else if (site->frame_count > 0) {
        vrk_append(text, capacity, "\n  %s", verb);
    }
    for (size_t i = 0; i < site->frame_count && i < FRAMES_IN_MESSAGES; i++) {
        vrk_append(text, capacity, "\n    %s %.72s (%s)", i ? "from" : "in",
                   site->frames[i]->function, site->frames[i]->place);
    }
}
