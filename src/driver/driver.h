/* The one interface to a device. Every operation is thread-safe, leaves the caller's current
 * context as it was, and is legal while other streams are being captured unless it says not.
 *
 * A failure writes the error draft, except VRK_ERROR_OUT_OF_MEMORY, which the caller explains.
 * Operations that give something back cannot fail: what the driver refuses is kept for
 * `retry_releases`. */
#ifndef VRK_DRIVER_DRIVER_H
#define VRK_DRIVER_DRIVER_H

#include "base/lock.h"
#include "config/settings.h"
#include "heap/extent.h"

#include <stdatomic.h>
#include <vramkeep/memory.h>

/* Every address from a driver is a multiple of this. */
enum {
    VRK_BASE_ALIGNMENT = 256
};

/* The driver owns these, and keeps each until it closes, even after the context is gone. */
typedef struct vrk_context {
    int device;
    bool is_primary;
    atomic_bool is_lost; /* destroyed or reset, with all its streams, events and segments */
} vrk_context;

/* Names one stream for the life of the process. The per-thread streams of one context share a
 * key, so they need the thread as well. */
typedef uint64_t vrk_stream_key;
#define VRK_NO_STREAM_KEY ((vrk_stream_key)0)

static inline bool vrk_is_default_stream(vrk_stream stream)
{
    return (uintptr_t)stream <= (uintptr_t)VRK_STREAM_PER_THREAD;
}

typedef struct vrk_stream_facts {
    vrk_context *context;
    vrk_stream_key key; /* none while it is capturing */
    vrk_stream_key
        identity; /* for `record` to check; none if the handle cannot change its stream */
    bool is_capturing;
    uint64_t capture_id;
} vrk_stream_facts;

typedef struct vrk_device_facts {
    char name[96];
    char uuid[48]; /* as nvidia-smi shows it */
    size_t total_bytes;
    bool is_integrated; /* its memory is the host's */
} vrk_device_facts;

typedef struct vrk_mapping {
    size_t page_size;      /* the extent is cut into pages of this size, and one remainder */
    uint64_t peers;        /* a bit for each other device that may use them */
    bool is_exportable;    /* they are made with the handle types that NCCL asks for */
    bool will_be_exported; /* and the extent is one page, for `export_page` */
    bool may_be_aliased;
    bool may_unmap; /* nothing is being captured, so a failure can be undone at once */
} vrk_mapping;

typedef struct vrk_granules {
    size_t least;
    size_t for_export; /* a multiple of that */
} vrk_granules;

typedef struct vrk_copy {
    uintptr_t device, host; /* the host's memory is pinned */
    size_t size;
    bool to_host;
} vrk_copy;

typedef struct vrk_filling {
    uintptr_t address;
    size_t size;
    uint8_t byte;
    bool waits; /* until the stream has done it */
} vrk_filling;

enum {
    VRK_NO_DEVICE = -1
};

typedef struct vrk_driver_event vrk_driver_event;
typedef struct vrk_capture_probe vrk_capture_probe;
typedef struct vrk_copier vrk_copier;
typedef struct vrk_driver vrk_driver;

typedef struct vrk_driver_ops {
    /* The fast path's only question. It gives no key whenever there is more to know. */
    vrk_stream_key (*identify)(vrk_driver *, vrk_stream);
    /* With a default stream, `device` picks the device. `resolve` takes VRK_DEVICE_OF_STREAM too.
     */
    vrk_stream_key (*identify_on)(vrk_driver *, vrk_stream, int device);
    vrk_status (*resolve)(vrk_driver *, vrk_stream, int device, vrk_stream_facts *);
    vrk_status (*describe)(vrk_driver *, int device, vrk_device_facts *);
    vrk_status (*free_bytes)(vrk_driver *, vrk_context *, size_t *bytes);

    /* These may block. */
    vrk_status (*allocate)(vrk_driver *, vrk_context *, vrk_memory_kind, size_t, uintptr_t *);
    void (*release)(vrk_driver *, vrk_context *, vrk_memory_kind, uintptr_t, size_t);
    /* It unmaps only on the device named, where nothing may be being captured. */
    vrk_status (*retry_releases)(vrk_driver *, int unmap_device);

    /* Virtual memory; these may block too. `map` succeeds or fails whole, and gives
     * VRK_ERROR_NOT_SUPPORTED if it never will succeed. `unmap` takes whole pages that no work
     * is using; unless `may_unmap` it leaves them for `retry_releases`, since it could spoil a
     * capture. */
    vrk_status (*granule)(vrk_driver *, vrk_context *, vrk_granules *);
    vrk_status (*reserve)(vrk_driver *, vrk_context *, size_t, uintptr_t *);
    void (*unreserve)(vrk_driver *, vrk_context *, uintptr_t, size_t);
    vrk_status (*map)(vrk_driver *, vrk_context *, vrk_extent, const vrk_mapping *);
    void (*unmap)(vrk_driver *, vrk_context *, vrk_extent, bool may_unmap);
    vrk_status (*grant)(vrk_driver *, vrk_context *, uintptr_t, size_t, uint64_t peers);
    vrk_status (*can_reach)(vrk_driver *, int device, int peer, bool *); /* makes no context */
    vrk_status (*enable_peer)(vrk_driver *, int device, int peer);

    /* Maps whole pages a second time, at `address`, as far as `*mapped`. They then need a `grant`,
     * and `unmap` undoes them given granules that have no handles. */
    vrk_status (*alias)(vrk_driver *, vrk_context *, vrk_extent pages, uintptr_t address,
                        size_t *mapped);

    /* An extent that is one exportable page, and the same page as another process maps it. */
    vrk_status (*export_page)(vrk_driver *, vrk_context *, vrk_extent, int *descriptor);
    vrk_status (*import_page)(vrk_driver *, vrk_context *, vrk_extent, int descriptor);

    /* Copies run one after another, beside all else, until `finish_copies`. The first makes the
     * copier, which must be finished even after a failure. */
    vrk_status (*start_copy)(vrk_driver *, vrk_context *, vrk_copier **, vrk_copy);
    vrk_status (*finish_copies)(vrk_driver *, vrk_context *, vrk_copier *);

    /* Events. Any of these may stall behind another thread's call. The first two record `*event`
     * again, or a new one for NULL, and after a failure leave NULL there.
     *
     * `record` gives VRK_ERROR_CAPTURE, and does no harm, if the stream is capturing. Given an
     * identity, it fails if the handle has become another stream's; that check spoils a capture
     * that another thread begins at the same moment. It gives VRK_ERROR_NOT_SUPPORTED for a stream
     * that this thread cannot name now: the default one of a green context that is not current.
     * `record_all` covers the whole context, and may give VRK_ERROR_NOT_SUPPORTED too. It and
     * `synchronize` spoil any capture there. */
    vrk_status (*record)(vrk_driver *, vrk_context *, vrk_stream, vrk_stream_key identity,
                         vrk_driver_event **event);
    vrk_status (*record_all)(vrk_driver *, vrk_context *, vrk_driver_event **event);
    /* Of some events of one stream, oldest first, `*finished` counts up to one that has finished.
     */
    vrk_status (*query)(vrk_driver *, vrk_context *, vrk_driver_event *const *, size_t count,
                        size_t *finished);
    vrk_status (*await)(vrk_driver *, vrk_context *, vrk_driver_event *);
    vrk_status (*order_after)(vrk_driver *, vrk_context *, vrk_stream, vrk_driver_event *);
    void (*drop_event)(vrk_driver *, vrk_context *, vrk_driver_event *);
    vrk_status (*synchronize)(vrk_driver *, vrk_context *);

    /* Fills in only `is_capturing` and `capture_id`, and can harm no capture. */
    vrk_status (*ask_capture)(vrk_driver *, vrk_context *, vrk_stream, vrk_stream_facts *);
    /* A probe answers for a capture after the call that named its stream has returned. A failure
     * to join may still have set the probe. Drop one only when its capture has ended. Every stream
     * made later has a higher key than `*newest`. */
    vrk_status (*join_capture)(vrk_driver *, vrk_context *, vrk_stream, vrk_capture_probe **,
                               vrk_stream_key *newest);
    vrk_status (*ask_probe)(vrk_driver *, vrk_context *, vrk_capture_probe *, bool *is_open);
    void (*drop_probe)(vrk_driver *, vrk_context *, vrk_capture_probe *);
    /* Sets the flag, from some thread, once the graph and all its copies are gone. It does so
     * after a failure too, and then the flag says nothing of the graph. */
    vrk_status (*watch_graph)(vrk_driver *, vrk_context *, vrk_stream, atomic_bool *is_gone);

    /* For debug mode. The first two may block, and give VRK_ERROR_CAPTURE where they would join or
     * spoil a capture. `read` follows the legacy stream. A thread with no context has device -1. */
    vrk_status (*fill)(vrk_driver *, vrk_context *, vrk_stream, vrk_filling);
    vrk_status (*read)(vrk_driver *, vrk_context *, uintptr_t, size_t, void *bytes);
    int (*current_device)(vrk_driver *);

    /* The device's primary context, or NULL if no call has met it. */
    vrk_context *(*known_primary)(vrk_driver *, int device);
    /* The context is about to be destroyed, and nothing of ours is left in it. */
    void (*forget)(vrk_driver *, vrk_context *);
    void (*close)(vrk_driver *);
} vrk_driver_ops;

struct vrk_driver {
    vrk_driver_ops ops; /* by value, to spare the fast path a load */
    int device_count;
    bool is_simulated;
    atomic_uint contexts_lost; /* that the program did not tell of */
    atomic_int fault_code;     /* the sticky error, once one has been seen */
};

/* Opens the CUDA driver, or says why there is none. */
vrk_status vrk_cuda_open(const vrk_warner *warner, vrk_driver **driver);

#endif
