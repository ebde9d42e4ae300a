/* What each kind of driver call costs the host on a real GPU, in nanoseconds. The stand-in answers
 * at once and keeps the bill. Unless a comment says otherwise, a price is what `vramkeep doctor`
 * measured on an H200 with driver 580.178.04, for 2 MiB, and is charged at any size. */
#ifndef BENCH_STANDIN_PRICES_H
#define BENCH_STANDIN_PRICES_H

#define STANDIN_PRICES(X)                                                               \
    X(CHEAP_QUERY, 14) /* cuCtxGetCurrent, and whatever has no other price */           \
    X(GET_ID, 34)                                                                       \
    X(CAPTURE_STATUS, 25)                                                               \
    X(EVENT_RECORD, 323) /* assumed for cuStreamWaitEvent too */                        \
    X(EVENT_QUERY, 356)                                                                 \
    X(EVENT_LIFE, 45)       /* creating or destroying one; published for an RTX 4090 */ \
    X(SYNCHRONIZE, 356)     /* with no work to wait for; assumed to equal a query */    \
    X(CONTEXT_EVENT, 33000) /* from a separate experiment on that H200 */               \
    X(MEMORY_INFO, 8900)                                                                \
    X(ALLOCATE, 60000) /* assumed for pinned memory too */                              \
    X(FREE, 48000)     /* the least measured; the most was 211 us */                    \
    X(ASYNC, 840)      /* half of that H200's 16 MiB pair, with memory kept */          \
    X(COPY, 323)       /* starting one; assumed to equal recording an event */          \
    X(ADDRESSES, 1100) /* reserving them; assumed for freeing them too */               \
    X(CREATE, 16600)                                                                    \
    X(MAP, 1300)                                                                        \
    X(SET_ACCESS, 34000)                                                                \
    X(UNMAP, 22000)                                                                     \
    X(RELEASE, 17000)

/* What a link of PCIe 5.0 by 16 is assumed to carry. No bill includes this. */
#define STANDIN_COPIED_BYTES_A_NS 50.0

typedef enum standin_call {
#define STANDIN_ENUMERATE(kind, ns) STANDIN_##kind,
    STANDIN_PRICES(STANDIN_ENUMERATE)
#undef STANDIN_ENUMERATE
    STANDIN_CALL_KINDS
} standin_call;

#endif
