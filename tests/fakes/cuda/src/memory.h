/* A Backing is physical bytes. A Mapping puts a Backing at an address. An Access is the part of a
 * Backing that some work uses, so hazards are found through aliases too. */
#ifndef FAKE_CUDA_MEMORY_H
#define FAKE_CUDA_MEMORY_H

#include "devices.h"

#include <sys/queue.h>

typedef struct Access Access;
typedef struct Chunk Chunk;
typedef struct Physical Physical;
typedef struct Recording Recording;

typedef struct {
    size_t references; /* its allocation or handle, and each Access */
    size_t size;
    bool host_visible;
    unsigned char *bytes; /* pinned, managed and exported memory */
    Chunk *chunks;        /* other device memory, once written */
    LIST_HEAD(, Access) pending;
    LIST_HEAD(, Access) captured;
} Backing;

Backing *new_backing(size_t size, bool host_visible);
void release_backing(Backing *backing);
/* From now on the bytes are those at the start of the file. With `keep` the present ones go there.
 */
bool move_backing_to_file(Backing *backing, int file, bool keep);
void backing_read(const Backing *backing, size_t offset, unsigned char *to, size_t size);
void backing_write(Backing *backing, size_t offset, const unsigned char *from, size_t size);
void backing_fill(Backing *backing, size_t offset, uint32_t pattern, size_t size);

typedef enum {
    DEVICE_MEMORY,
    PINNED_MEMORY,
    MANAGED_MEMORY,
    VIRTUAL_MEMORY,
    MEMORY_KINDS
} MemoryKind;

typedef struct {
    Range range;
    MemoryKind kind;
    uint64_t id;
    CUdevice device;
    Backing *backing;
    Context *context; /* NULL for virtual memory, which has the three below */
    Physical *physical;
    const Range *reservation;
    CUmemAccess_flags rights[FAKE_CUDA_MAX_DEVICES];
} Mapping;

extern RangeSet mappings;

static inline Mapping *mapping_at(CUdeviceptr address)
{
    return ranges_find(&mappings, address, 1);
}

/* Gives the range the lowest free device address that is `skew` past a multiple of `alignment`. */
bool claim_addresses(Range *range, size_t alignment, size_t skew);
void release_addresses(const Range *range);
Mapping *add_mapping(const Mapping *model);
void remove_mapping(Mapping *mapping);
size_t free_device_bytes(CUdevice device);
void destroy_allocations(const Context *context);
void count_memory(fake_cuda_live *live);

/* The memory behind a handle of cuMemCreate. It lasts until both counts are zero and nobody
 * holds an export of it. */
struct Physical {
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp properties;
    Backing *backing;
    size_t references, mapping_count;
    bool shared;   /* it has been exported, or came from another process */
    bool foreign;  /* another process made it, and pays for it */
    bool imported; /* so its size is hearsay to whoever maps it */
    int file;      /* if shared */
};

extern Table physical_handles;

CUresult find_physical(CUmemGenericAllocationHandle handle, Physical **physical);
Physical *add_physical(const CUmemAllocationProp *properties, size_t size);
void free_physical_if_unused(Physical *physical);
bool is_held_by_export(const Physical *physical);
void stop_sharing(Physical *physical);
void forget_closed_exports(void);
void reset_physical_handles(void);
void revoke_vmm_access(CUdevice device);
void count_vmm(fake_cuda_live *live);
void reset_vmm(void);

struct Access {
    LIST_ENTRY(Access) link;
    bool linked;
    Backing *backing; /* NULL for captured work while its addresses are unmapped */
    size_t offset, size;
    CUdeviceptr address;
    uint64_t mapping_id;
    uint64_t owner;
    bool writes;
    uint64_t step;              /* the work's id, or its number on one branch of a capture */
    const Stream *stream;       /* pending work only */
    const Recording *recording; /* captured work only, as are the rest */
    size_t branch;
    const char *spoiled; /* what has happened to the bytes since the capture */
};

/* One run of addresses, in order. */
typedef VECTOR(Access) Footprint;

typedef struct {
    const Context *context; /* NULL for the host */
    uint64_t owner;
    bool writes;
    bool is_copy; /* copies reach other contexts' cuMemAlloc memory with no peer access */
} Accessor;

CUresult resolve_footprint(Footprint *footprint, CUdeviceptr address, size_t size, Accessor by);
void release_footprint(Footprint *footprint);
/* These report races, then enter the footprint in its backings' lists. */
void track_pending(Footprint *footprint, const Stream *stream, uint64_t work);
void track_captured(Footprint *footprint, const Recording *recording, size_t branch,
                    const uint32_t *steps_seen);
/* Tells graphs that captured these bytes under another owner that they have lost them. */
void take_from_graphs(const Footprint *footprint);
void check_not_spoiled(const Footprint *footprint);
/* Reports pending work that uses the mapping from the device, or from any if that is -1. */
void check_mapping_idle(const Mapping *mapping, CUdevice device);
/* A graph names addresses, so its uses pass from page to page until their reservation is freed. */
void detach_captured_uses(const Mapping *mapping);
void attach_captured_uses(const Mapping *mapping);
void spoil_detached_uses(const Range *reservation);

#endif
