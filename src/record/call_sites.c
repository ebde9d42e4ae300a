#include "record/call_sites.h"

#include "base/cancel.h"
#include "base/lock.h"
#include "heap/block.h"
#include "record/python_stack.h"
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

/* The place is the file, the line if there is one, and any place in the binary. */
static vrk_frame *make_frame(uintptr_t address, const char *function, const char *file,
                             uint32_t line, const char *binary)
{
    char place[2 * sizeof(vrk_shown_text) + 16] = "";
    vrk_append(place, sizeof place, line ? "%s:%u" : "%s", file, line);
    vrk_append(place, sizeof place, "%s%s", *binary ? ", " : "", binary);
    size_t words = strlen(function) + strlen(place);
    vrk_frame *frame = malloc(sizeof *frame + 2 * words + strlen(file) + sizeof " ()" + 3);
    if (frame) {
        char *end = stpcpy(stpcpy(stpcpy(stpcpy(frame->text, function), " ("), place), ")");
        frame->function = ++end;
        frame->place = end = stpcpy(end, function) + 1;
        frame->file = end = stpcpy(end, place) + 1;
        stpcpy(end, file);
        frame->address = address;
        frame->line = line;
    }
    return frame;
}

static vrk_frame *name_frame(uintptr_t address, const vrk_python_frame *python)
{
    if (python) {
        return make_frame(address, vrk_show(python->function, strlen(python->function)).text,
                          vrk_show(python->file, strlen(python->file)).text, python->line, "");
    }
    vrk_symbol symbol = vrk_symbol_at(address - 1); /* within the call, not after it */
    return symbol.line ? make_frame(address, symbol.function.text, symbol.source.text, symbol.line,
                                    symbol.place.text)
                       : make_frame(address, symbol.function.text, symbol.place.text, 0, "");
}

static const vrk_frame *frame_at(vrk_call_sites *sites, uintptr_t address,
                                 const vrk_python_frame *python)
{
    _Atomic(vrk_frame *) *bucket =
        &sites->frame_buckets[vrk_scatter(address) >> (64 - BUCKET_BITS)];
    vrk_frame *frame = find_frame(*bucket, address);
    vrk_frame *made = frame ? NULL : name_frame(address, python);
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

static uint64_t hash_text(uint64_t hash, const char *text)
{
    for (const char *at = text; *at; at++) {
        hash = vrk_scatter((hash ^ (hash >> 32)) + (unsigned char)*at);
    }
    return hash;
}

static size_t bucket_of(const site_key *key)
{
    uint64_t hash = hash_text(vrk_scatter(key->parent), key->tag);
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

typedef struct python_walk {
    vrk_call_sites *sites;
    site_key *key;
} python_walk;

/* A hash stands for the address, with a top bit that no code of a program has. */
static bool add_python_frame(const vrk_python_frame *python, void *data)
{
    const python_walk *walk = data;
    uint64_t hash = hash_text(hash_text(vrk_scatter(python->line), python->function), python->file);
    const vrk_frame *frame = frame_at(walk->sites, hash | (uint64_t)1 << 63, python);
    if (frame) {
        walk->key->frames[walk->key->frame_count++] = frame;
    }
    return walk->key->frame_count < VRK_MOST_FRAMES;
}

static void add_native_frames(vrk_call_sites *sites, site_key *key, const void *return_address)
{
    void *addresses[OWN_FRAMES + VRK_MOST_FRAMES];
    int count = backtrace(addresses, (int)VRK_COUNT(addresses));
    int first = 0;
    while (first < count && addresses[first] != return_address) {
        first++;
    }
    for (int i = first < count ? first : 0; i < count && key->frame_count < VRK_MOST_FRAMES; i++) {
        const vrk_frame *frame = frame_at(sites, (uintptr_t)addresses[i], NULL);
        /* Whether the public function has a frame of its own is up to the compiler. */
        if (frame && (key->frame_count > 0 || strncmp(frame->function, "vrk_", 4) != 0)) {
            key->frames[key->frame_count++] = frame;
        }
        if (frame && !strcmp(frame->function, "main")) {
            break; /* the rest is the C library's start */
        }
    }
}

uint32_t vrk_site_for_stack(vrk_call_sites *sites, uint32_t tagged, const void *return_address)
{
    VRK_NO_CANCEL;
    site_key key = {.tag = vrk_site_of(sites, tagged)->tag};
    vrk_python_stack_walk(add_python_frame, &(python_walk){sites, &key});
    if (key.frame_count == 0) {
        add_native_frames(sites, &key, return_address);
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
