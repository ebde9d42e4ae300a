/* Finding the overruns and uses after free that a cache would hide. See the setting debug:True. */
#ifndef VRAMKEEP_DEBUG_H
#define VRAMKEEP_DEBUG_H

#include <vramkeep/types.h>

/* Debug mode surrounds each allocation with guard bytes, and fills freed memory with poison bytes.
 * Poison reads as NaN in every IEEE format, and as -1 in every signed integer. */
#define VRK_GUARD_BYTE 0xA5
#define VRK_POISON_BYTE 0xFF

/* Waits for the devices, checks all guard bytes and poison bytes, and warns of any that changed.
 * `*faults` is the number of faults found so far in this process, by this call or by frees. It
 * needs debug:True, and gives VRK_ERROR_CAPTURE if a graph capture prevented the check. */
VRK_API vrk_status vrk_check_memory(size_t *faults);

/* Describes the allocation that an address belongs to. In debug mode it knows freed ones too. The
 * text is cut short if it does not fit. */
VRK_API VRK_ADDRESS_ONLY(1) vrk_status
    vrk_describe_address(const void *address, char *text, size_t capacity);

/* Prints the same to standard error. In a debugger: call (void)vrk_print_address(pointer). Neither
 * call uses the driver or malloc, or hangs if a thread is stopped inside the library. */
VRK_API VRK_ADDRESS_ONLY(1) void vrk_print_address(const void *address);

#endif
