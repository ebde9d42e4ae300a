/* Physical bytes. Device memory is kept in chunks, and a chunk that only repeats one word has no
 * storage, so allocating or filling a whole large device costs little. */
#include "memory.h"

#include <sys/mman.h>

enum {
    CHUNK_SIZE = 256 << 10
};

#define FRESH_PATTERN (FAKE_CUDA_FRESH_BYTE * 0x01010101U)

struct Chunk {
    unsigned char *bytes;
    uint32_t pattern; /* the contents while there are no bytes */
};

static size_t chunk_count(const Backing *backing)
{
    return round_up(backing->size, CHUNK_SIZE) / CHUNK_SIZE;
}

static size_t rest_of_chunk(size_t offset, size_t size)
{
    return smaller(size, CHUNK_SIZE - offset % CHUNK_SIZE);
}

/* `offset` is where `to` lies in the backing, which fixes the phase of the pattern. */
static void repeat_pattern(unsigned char *to, size_t offset, uint32_t pattern, size_t size)
{
    size_t done = smaller(size, sizeof pattern);
    for (size_t i = 0; i < done; i++) {
        to[i] = (unsigned char)(pattern >> (offset + i) % sizeof pattern * 8);
    }
    for (; done < size; done *= 2) {
        memcpy(to + done, to, smaller(done, size - done));
    }
}

Backing *new_backing(size_t size, bool host_visible)
{
    unsigned char *bytes = NULL;
    if (host_visible) {
        bytes = mmap(NULL, size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (bytes == MAP_FAILED) {
            return NULL;
        }
        /* Only the start is dirtied, to keep large blocks cheap. */
        memset(bytes, FAKE_CUDA_FRESH_BYTE, smaller(size, 4096));
    }
    Backing *backing = allocate_zeroed(sizeof *backing);
    *backing =
        (Backing){.references = 1, .size = size, .host_visible = host_visible, .bytes = bytes};
    return backing;
}

static void free_chunks(Backing *backing)
{
    for (size_t i = 0; backing->chunks && i < chunk_count(backing); i++) {
        free(backing->chunks[i].bytes);
    }
    free(backing->chunks);
    backing->chunks = NULL;
}

void release_backing(Backing *backing)
{
    if (--backing->references) {
        return;
    }
    if (backing->bytes) {
        munmap(backing->bytes, backing->size);
    }
    free_chunks(backing);
    free(backing);
}

bool move_backing_to_file(Backing *backing, int file, bool keep)
{
    unsigned char *bytes = mmap(NULL, backing->size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (bytes == MAP_FAILED) {
        return false;
    }
    if (keep) {
        backing_read(backing, 0, bytes, backing->size);
    }
    free_chunks(backing);
    backing->bytes = bytes;
    return true;
}

static Chunk *chunk_at(Backing *backing, size_t offset)
{
    if (!backing->chunks) {
        backing->chunks = allocate_zeroed(chunk_count(backing) * sizeof(Chunk));
        for (size_t i = 0; i < chunk_count(backing); i++) {
            backing->chunks[i].pattern = FRESH_PATTERN;
        }
    }
    return &backing->chunks[offset / CHUNK_SIZE];
}

/* Good up to the end of the chunk. */
static unsigned char *storage_at(Backing *backing, size_t offset)
{
    if (backing->bytes) {
        return backing->bytes + offset;
    }
    Chunk *chunk = chunk_at(backing, offset);
    if (!chunk->bytes) {
        size_t size = smaller(backing->size, CHUNK_SIZE);
        chunk->bytes = allocate_zeroed(size);
        repeat_pattern(chunk->bytes, 0, chunk->pattern, size);
    }
    return chunk->bytes + offset % CHUNK_SIZE;
}

void backing_read(const Backing *backing, size_t offset, unsigned char *to, size_t size)
{
    if (backing->bytes) {
        memcpy(to, backing->bytes + offset, size);
        return;
    }
    for (size_t part; size; offset += part, to += part, size -= part) {
        part = rest_of_chunk(offset, size);
        Chunk chunk =
            backing->chunks ? backing->chunks[offset / CHUNK_SIZE] : (Chunk){NULL, FRESH_PATTERN};
        if (chunk.bytes) {
            memcpy(to, chunk.bytes + offset % CHUNK_SIZE, part);
        } else {
            repeat_pattern(to, offset, chunk.pattern, part);
        }
    }
}

void backing_write(Backing *backing, size_t offset, const unsigned char *from, size_t size)
{
    for (size_t part; size; offset += part, from += part, size -= part) {
        part = rest_of_chunk(offset, size);
        memcpy(storage_at(backing, offset), from, part);
    }
}

void backing_fill(Backing *backing, size_t offset, uint32_t pattern, size_t size)
{
    for (size_t part; size; offset += part, size -= part) {
        part = rest_of_chunk(offset, size);
        if (part == CHUNK_SIZE && !backing->bytes) {
            Chunk *chunk = chunk_at(backing, offset);
            free(chunk->bytes);
            *chunk = (Chunk){NULL, pattern};
        } else {
            repeat_pattern(storage_at(backing, offset), offset, pattern, part);
        }
    }
}
