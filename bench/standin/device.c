/* The stand-in's memory. Addresses only rise, since PyTorch breaks ties by them. */
#include "base/size.h"
#include "standin/standin.h"

#include <stdatomic.h>
#include <stdlib.h>

#define ADDRESS_UNIT (2 * VRK_MIB)

typedef struct account {
    uintptr_t address;
    size_t size;
} account;

VRK_THREAD_LOCAL size_t standin_calls[STANDIN_CALL_KINDS];
VRK_THREAD_LOCAL int standin_device;

static VRK_THREAD_LOCAL size_t copied_bytes;
static atomic_uintptr_t next_address = (uintptr_t)1 << 40;
static atomic_uintptr_t next_handle = 4096;
static size_t capacity = 80 * VRK_GIB;
static bool keeps_accounts;
static atomic_bool is_stalled;
static account *accounts; /* in the order of their addresses */
static size_t account_room;
static size_t used_bytes;
static standin_usage usage;

uintptr_t standin_reserve(size_t size)
{
    return atomic_fetch_add(&next_address, vrk_round_up(size, ADDRESS_UNIT));
}

uintptr_t standin_new_handle(void)
{
    return atomic_fetch_add(&next_handle, 256);
}

int standin_allocate(standin_call kind, uintptr_t *address, size_t size)
{
    standin_calls[kind]++;
    *address = standin_reserve(size);
    if (!keeps_accounts) {
        return 0;
    }
    if (size > capacity - used_bytes) {
        return STANDIN_OUT_OF_MEMORY;
    }
    if (usage.allocations == account_room) {
        account_room = 2 * account_room + 1024;
        account *larger = realloc(accounts, account_room * sizeof *accounts);
        if (!larger) {
            abort();
        }
        accounts = larger;
    }
    accounts[usage.allocations++] = (account){*address, size};
    used_bytes += size;
    usage.peak_bytes = vrk_max(usage.peak_bytes, used_bytes);
    return 0;
}

static int compare(const void *key, const void *element)
{
    uintptr_t address = ((const account *)element)->address;
    return (*(const uintptr_t *)key > address) - (*(const uintptr_t *)key < address);
}

int standin_free(standin_call kind, uintptr_t address)
{
    standin_calls[kind]++;
    account *found =
        accounts ? bsearch(&address, accounts, usage.allocations, sizeof *accounts, compare) : NULL;
    if (found) {
        used_bytes -= found->size;
        found->size = 0;
    }
    return 0;
}

int standin_memory_info(size_t *free_bytes, size_t *total_bytes)
{
    *total_bytes = capacity;
    return STANDIN_ANSWER_AS(MEMORY_INFO, free_bytes, capacity - used_bytes);
}

int standin_query_event(void)
{
    standin_calls[STANDIN_EVENT_QUERY]++;
    return is_stalled ? STANDIN_NOT_READY : 0;
}

int standin_copy(uintptr_t to, uintptr_t from, size_t size)
{
    (void)to, (void)from;
    copied_bytes += size;
    return STANDIN_CHARGE(COPY);
}

static void configure(size_t bytes, bool with_accounts)
{
    capacity = bytes;
    keeps_accounts = with_accounts;
}

static void stall(bool stalls)
{
    is_stalled = stalls;
}

static standin_bill read_bill(void)
{
#define PRICE(kind, ns) ns,
    static const double prices[] = {STANDIN_PRICES(PRICE)};
    standin_bill bill = {.copied_bytes = copied_bytes};
    for (int kind = 0; kind < STANDIN_CALL_KINDS; kind++) {
        bill.calls += standin_calls[kind];
        bill.ns += (double)standin_calls[kind] * prices[kind];
    }
    return bill;
}

static standin_usage read_usage(void)
{
    return usage;
}

STANDIN_EXPORT const standin_controls standin = {configure, stall, read_bill, read_usage};
