/* Finding the overruns and uses after free that a cache would hide. See the setting debug:True. */
#ifndef VRAMKEEP_DEBUG_H
#define VRAMKEEP_DEBUG_H

#include <vramkeep/types.h>

/* Debug mode puts the first around each allocation, and fills freed memory with the second, which
 * reads as NaN in every IEEE format and as -1 in every signed integer. */
#define VRK_GUARD_BYTE 0xA5
#define VRK_POISON_BYTE 0xFF

/* Waits for the devices, checks every guard and all quarantined memory, and warns of any damage.
 * `*faults` is the number found so far in this process, those found by frees included. It needs
 * debug:True, and gives VRK_ERROR_CAPTURE if a capture kept it from looking. */
VRK_API vrk_status vrk_check_memory(size_t *faults);

/* Says what any address is or, in debug mode, was. Text that does not fit is dropped. */
VRK_API VRK_ADDRESS_ONLY(1) vrk_status
    vrk_describe_address(const void *address, char *text, size_t capacity);

/* The same, to standard error, for a debugger: call (void)vrk_print_address(pointer). Neither
 * call uses the driver or malloc, nor waits long for a thread that has been stopped. */
VRK_API VRK_ADDRESS_ONLY(1) void vrk_print_address(const void *address);

#endif
