/* An intrusive hash table of 64-bit keys, which need not be distinct. Adding never fails: a table
 * that cannot grow is only slower. */
#ifndef VRK_BASE_HASH_H
#define VRK_BASE_HASH_H

#include "base/attributes.h"

#include <stdint.h>

enum {
    VRK_HASH_FIRST_BITS = 4
};

typedef struct vrk_hash_link {
    struct vrk_hash_link *next;
    uint64_t key;
} vrk_hash_link;

/* It must not move once it is set up. */
typedef struct vrk_hash {
    vrk_hash_link **buckets;
    unsigned shift; /* 64 less the bits of a bucket's index */
    size_t count;
    vrk_hash_link *first_buckets[1 << VRK_HASH_FIRST_BITS];
} vrk_hash;

void vrk_hash_init(vrk_hash *hash);
void vrk_hash_destroy(vrk_hash *hash);
void vrk_hash_add(vrk_hash *hash, vrk_hash_link *link, uint64_t key);
/* Removing a link that is not there is harmless. */
void vrk_hash_remove(vrk_hash *hash, vrk_hash_link *link);

/* Spreads regular addresses evenly. The high bits are the good ones. */
static inline uint64_t vrk_scatter(uint64_t value)
{
    return value * UINT64_C(0x9e3779b97f4a7c15);
}

VRK_INLINE vrk_hash_link **vrk_hash_bucket(const vrk_hash *hash, uint64_t key)
{
    return &hash->buckets[vrk_scatter(key) >> hash->shift];
}

VRK_INLINE void *vrk_hash_item(vrk_hash_link *link, uint64_t key, size_t offset)
{
    while (link && VRK_UNLIKELY(link->key != key)) {
        link = link->next;
    }
    return link ? (char *)link - offset : NULL;
}

/* Visits each item that has the key. */
#define VRK_HASH_EACH(type, item, hash, wanted, member)                                     \
    for (type *item =                                                                       \
             vrk_hash_item(*vrk_hash_bucket(hash, wanted), wanted, offsetof(type, member)); \
         item; item = vrk_hash_item(item->member.next, wanted, offsetof(type, member)))

#endif
