#include "base/hash.h"

#include <stdlib.h>

void vrk_hash_init(vrk_hash *hash)
{
    *hash = (vrk_hash){.buckets = hash->first_buckets, .shift = 64 - VRK_HASH_FIRST_BITS};
}

void vrk_hash_destroy(vrk_hash *hash)
{
    if (hash->buckets != hash->first_buckets) {
        free(hash->buckets);
    }
}

static void push(const vrk_hash *hash, vrk_hash_link *link)
{
    vrk_hash_link **bucket = vrk_hash_bucket(hash, link->key);
    link->next = *bucket;
    *bucket = link;
}

static void grow(vrk_hash *hash, size_t size)
{
    vrk_hash larger = {.buckets = calloc(2 * size, sizeof *larger.buckets),
                       .shift = hash->shift - 1};
    if (!larger.buckets) {
        return;
    }
    for (size_t i = 0; i < size; i++) {
        for (vrk_hash_link *link = hash->buckets[i], *next; link; link = next) {
            next = link->next;
            push(&larger, link);
        }
    }
    vrk_hash_destroy(hash);
    hash->buckets = larger.buckets;
    hash->shift = larger.shift;
}

void vrk_hash_add(vrk_hash *hash, vrk_hash_link *link, uint64_t key)
{
    size_t size = (size_t)1 << (64 - hash->shift);
    if (++hash->count > size / 2) {
        grow(hash, size);
    }
    link->key = key;
    push(hash, link);
}

void vrk_hash_remove(vrk_hash *hash, vrk_hash_link *link)
{
    vrk_hash_link **place = vrk_hash_bucket(hash, link->key);
    while (*place && *place != link) {
        place = &(*place)->next;
    }
    if (*place) {
        *place = link->next;
        hash->count--;
    }
}
