/* Call sites: where allocations come from. Each is a tag and a call stack, stored once, and known
 * by a number that fits in a block's note. Nothing is ever removed, so reading takes no lock. */
#ifndef VRK_RECORD_CALL_SITES_H
#define VRK_RECORD_CALL_SITES_H

#include "base/error.h"

enum {
    VRK_NO_SITE = 0,
    VRK_MOST_SITES = 1 << 18,
    VRK_MOST_FRAMES = 32
};

typedef struct vrk_frame {
    struct vrk_frame *next_in_bucket;
    uintptr_t address;
    const char *function;
    const char *place; /* the file and any line, and for native code the place in its binary */
    const char *file;
    uint32_t line;
    char text[]; /* "function (place)" */
} vrk_frame;

typedef struct vrk_call_site {
    struct vrk_call_site *next_in_bucket;
    uint32_t id;
    uint32_t parent; /* the tag that was in force when this one was pushed */
    const char *tag;
    size_t frame_count;
    const vrk_frame *frames[]; /* innermost first */
} vrk_call_site;

typedef struct vrk_call_sites vrk_call_sites;

/* NULL for want of host memory. */
vrk_call_sites *vrk_sites_create(const vrk_warner *warner);

/* Any unknown number gives the site with no tag and no frames. */
const vrk_call_site *vrk_site_of(const vrk_call_sites *sites, uint32_t id);

/* These give VRK_NO_SITE, and warn, when there is no room for another. No lock may be held. */

/* The tag `name` inside the tag of `parent`. */
uint32_t vrk_site_for_tag(vrk_call_sites *sites, uint32_t parent, const char *name);
/* The calling thread's stack, from the frame that `return_address` lies in, with that tag. */
uint32_t vrk_site_for_stack(vrk_call_sites *sites, uint32_t tagged, const void *return_address);

/* Appends a line with the verb and the tag, and one for each of the first few frames. */
void vrk_site_append(const vrk_call_sites *sites, uint32_t id, const char *verb, char *text,
                     size_t capacity);

#endif
