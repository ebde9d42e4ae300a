/* The machine that the fake NVML reports. It is for one thread at a time.
 *
 * The variable FAKE_NVML holds its description, or @PATH for a file that does. That is read again
 * at each nvmlInit and nvmlDeviceGetCount. Records end with a newline or a semicolon:
 *
 *   driver  init=N          the result of nvmlInit
 *           old=1           it has no nvmlDeviceGetMemoryInfo_v2
 *   gpu     name=TEXT, uuid=TEXT   [the uuid of the fake CUDA driver's device at this place]
 *           total=SIZE, reserved=SIZE, used=SIZE [the sum over its processes]
 *           util=N, temp=N, slowdown=N, fan=N, power=WATTS, limit=WATTS, ecc=N
 *           handle=N, error=N, list=N   the result of finding it, of every query, of listing
 *   mig     an instance of the last gpu, with the same keys
 *   process pid=N or self, bytes=SIZE, util=N, graphics=1, mps=1, on the last gpu or mig
 *
 * as in "gpu total=80G, temp=61; process pid=self, bytes=3G". A figure that is left out is not
 * supported, so a gpu with no total is an integrated one. With no variable there are two GPUs of 80
 * GiB, like the fake CUDA driver's, each with 512 MiB held by the calling process. */
#ifndef FAKE_NVML_MACHINE_H
#define FAKE_NVML_MACHINE_H

#include <stdbool.h>
#include <stddef.h>

enum {
    ABSENT = -1,
    MOST_RECORDS = 2048
};

/* clang-format off */
#define NUMBERS(X)                                                                          \
    X(init) X(old) X(total) X(reserved) X(used) X(util) X(temp) X(slowdown) X(fan) X(power) \
    X(limit) X(ecc) X(handle) X(error) X(list) X(pid) X(bytes) X(graphics) X(mps)
/* clang-format on */

typedef enum record_kind {
    DRIVER,
    GPU,
    MIG,
    PROCESS
} record_kind;

/* A device's handle is its record. */
typedef struct nvmlDevice_st {
    record_kind kind;
    char name[96];
    char uuid[96];
#define DECLARE(key) long long key;
    NUMBERS(DECLARE)
#undef DECLARE
} record;

typedef struct machine {
    record records[MOST_RECORDS];
    size_t count;
} machine;

/* Aborts if the description is malformed. */
__attribute__((visibility("hidden"))) void read_machine(machine *described);

#endif
